package main

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"quotient.dev/quotient/internal/manifests"
)

// drainingServer lets a replica stop without failing a request. Without it the manager would first stop the caches and the
// ledger's writer, which requests in flight need.
type drainingServer struct {
	ctrlwebhook.Server
	draining atomic.Bool
	inFlight atomic.Int64
}

func (s *drainingServer) Register(path string, hook http.Handler) {
	s.Server.Register(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.inFlight.Add(1)
		defer s.inFlight.Add(-1)
		if s.draining.Load() {
			// Otherwise the API server would keep using this connection after the pod has left the Service.
			w.Header().Set("Connection", "close")
		}
		hook.ServeHTTP(w, r)
	}))
}

// drainAfter returns the context for the manager. Once ctx ends, it waits for the delay and for the requests in flight, and then ends too.
func (s *drainingServer) drainAfter(ctx context.Context, delay time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		defer cancel()
		s.draining.Store(true)
		<-time.After(delay)
		// After manifests.Timeout the API server has given up on every request, so there is no point in waiting longer.
		_ = wait.PollUntilContextTimeout(later, 10*time.Millisecond, manifests.Timeout, true, func(context.Context) (bool, error) { return s.inFlight.Load() == 0, nil })
	})
	return later, cancel
}

func (s *drainingServer) check(*http.Request) error {
	if s.draining.Load() {
		return errors.New("the replica is stopping")
	}
	return nil
}
