//go:build linux

package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/mps"
)

// stalledAfter is how long a probe may take before the supervisor counts as dead. Every part of one has a shorter timeout.
const stalledAfter = 5 * time.Minute

// agentRoutes answers mps.Remote until ctx ends.
func (s *supervisor) agentRoutes(ctx context.Context) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc(mps.RouteStatus, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(s.current()) // If this fails, the agent asks again.
	})
	routes.HandleFunc(mps.RouteAcknowledge, func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseUint(r.FormValue("id"), 10, 64)
		if err != nil {
			http.Error(w, "id is not the number of an incident", http.StatusBadRequest)
			return
		}
		s.acknowledge(ctx, id)
	})
	routes.HandleFunc(mps.RouteTerminate, func(w http.ResponseWriter, r *http.Request) {
		container := r.FormValue("container")
		if container == "" {
			http.Error(w, "no container is named", http.StatusBadRequest)
			return
		}
		select {
		case s.commandLock <- struct{}{}:
			defer func() { <-s.commandLock }()
		case <-r.Context().Done():
			return
		}
		// A command continues if the agent stops waiting, so that the next is not sent on top of it.
		if err := s.terminate(log.IntoContext(ctx, log.FromContext(ctx).WithValues("container", container)), container); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	return routes
}

// healthRoutes answers the kubelet. A node that cannot have MPS counts as ready, so that it does not block a rollout.
func (s *supervisor) healthRoutes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		s.mu.Lock()
		since := s.probing
		s.mu.Unlock()
		if !since.IsZero() && s.Clock.Since(since) > stalledAfter {
			http.Error(w, fmt.Sprint("a probe has been under way for more than ", stalledAfter), http.StatusServiceUnavailable)
		}
	})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		status := s.current()
		if status.State == mps.Unavailable {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, "%s\n%s", status.State, status.Message)
	})
	return routes
}
