package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/nodeagent/agent"
)

// serve starts the probes and the metrics, and returns the function that stops them.
func (r *runner) serve(ctx context.Context, config *rest.Config, own prometheus.Collector, health http.Handler) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", r.HealthAddress)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --health-probe-bind-address", err)
	}
	stopMetrics, err := r.Metrics.Start(ctx, config, newRegistry(own))
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: health, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It ends only by Close.
	return func() {
		server.Close()
		stopMetrics()
	}, nil
}

func probes(healthy, ready func() error) http.Handler {
	mux := http.NewServeMux()
	answer := func(path string, check func() error) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	answer("/healthz", healthy)
	answer("/readyz", ready)
	return mux
}

func notReady(a *agent.Agent) error {
	if ready := a.Ready(); ready.Status != metav1.ConditionTrue {
		return errors.New(ready.Message)
	}
	return nil
}
