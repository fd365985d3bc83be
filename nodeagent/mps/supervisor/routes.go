//go:build linux

package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
)

// stalledAfter is how long a probe may take before it counts as stalled. Every part of one has a shorter timeout.
const stalledAfter = 5 * time.Minute

// agentRoutes answers mps.Remote until ctx ends.
func (s *supervisor) agentRoutes(ctx context.Context) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc(mps.RouteStatus, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(s.report()) // If this fails, the agent asks again.
	})
	routes.HandleFunc(mps.RouteAcknowledge, func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseUint(r.FormValue("id"), 10, 64)
		if err != nil {
			http.Error(w, "id is not the number of an incident", http.StatusBadRequest)
			return
		}
		s.acknowledge(ctx, id)
	})
	routes.HandleFunc(mps.RouteUse, func(w http.ResponseWriter, r *http.Request) {
		var sets []mps.CardSet
		for _, cards := range r.URL.Query()["cards"] {
			uuids := mps.CardSet(cards).UUIDs()
			if slices.Contains(uuids, "") {
				http.Error(w, "cards is not a list of UUIDs", http.StatusBadRequest)
				return
			}
			sets = append(sets, mps.SetOf(uuids...))
		}
		s.use(ctx, sets)
	})
	return routes
}

// healthRoutes answers the kubelet.
func (s *supervisor) healthRoutes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if s.stalled() {
			http.Error(w, fmt.Sprint("the probe of every server has been under way for more than ", stalledAfter), http.StatusServiceUnavailable)
		}
	})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		status := s.report()
		if !settled(status) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintln(w, status.State, status.Message)
		for _, server := range status.Servers {
			fmt.Fprintln(w, server.Cards, server.State, server.Message)
		}
	})
	return routes
}

// stalled reports whether there are servers, and the probes of all have stalled. A restart of the pod would hit every one.
func (s *supervisor) stalled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, server := range s.servers {
		if server.probing.IsZero() || s.Clock.Since(server.probing) <= stalledAfter {
			return false
		}
	}
	return len(s.servers) > 0
}

// settled reports whether the pod counts as ready. Neither one failed card nor a node that cannot have MPS blocks a rollout.
func settled(status mps.Status) bool {
	return status.State == mps.Unsupported ||
		slices.ContainsFunc(status.Servers, func(server mps.Server) bool { return server.State == mps.Ready || server.State == mps.Unsupported })
}
