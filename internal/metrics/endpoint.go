package metrics

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const path = "/metrics"

// Endpoint says where and how metrics are served. Its zero value serves none.
type Endpoint struct {
	// Address is HOST:PORT.
	Address string
	// Insecure serves plain HTTP, to anyone.
	Insecure bool
	// CertDir holds tls.crt and tls.key, which are reloaded when they change. Without it the certificate is self-signed.
	CertDir string
}

// Start serves the source's metrics on controller-runtime's metrics server until stop is called, even if ctx ends first.
// It returns once the server listens, and calls the API server only when it is scraped.
func (e Endpoint) Start(ctx context.Context, cluster *rest.Config, source prometheus.Gatherer) (stop func(), err error) {
	if e.Address == "" {
		return func() {}, nil
	}
	if err := e.checkCertDir(); err != nil {
		return nil, err
	}
	handler, err := e.handler(ctx, cluster, source)
	if err != nil {
		return nil, err
	}

	// The server's own handler reads a global registry, so the filter replaces it. The server calls the filter once it listens.
	listening := make(chan struct{})
	var filter metricsserver.Filter = func(logr.Logger, http.Handler) (http.Handler, error) {
		close(listening)
		return handler, nil
	}
	server, err := metricsserver.NewServer(metricsserver.Options{
		BindAddress:    e.Address,
		SecureServing:  !e.Insecure,
		CertDir:        e.CertDir,
		TLSOpts:        []func(*tls.Config){func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }},
		FilterProvider: func(*rest.Config, *http.Client) (metricsserver.Filter, error) { return filter, nil },
	}, nil, nil)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan error, 1)
	go func() { ended <- server.Start(ctx) }()
	select {
	case err := <-ended:
		cancel()
		return nil, fmt.Errorf("%w; choose another --metrics-bind-address", err)
	case <-listening:
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := <-ended; err != nil {
			log.FromContext(ctx).Error(err, "Stopped serving metrics")
		}
	}()
	return func() {
		cancel()
		<-stopped
	}, nil
}

// checkCertDir returns an error if CertDir has no usable certificate. The server would silently use a self-signed one instead.
func (e Endpoint) checkCertDir() error {
	if e.CertDir == "" {
		return nil
	}
	if _, err := tls.LoadX509KeyPair(filepath.Join(e.CertDir, "tls.crt"), filepath.Join(e.CertDir, "tls.key")); err != nil {
		return fmt.Errorf("--metrics-cert-dir %q: %w; put tls.crt and tls.key there, or leave the flag out for a self-signed certificate", e.CertDir, err)
	}
	return nil
}

func (e Endpoint) handler(ctx context.Context, cluster *rest.Config, source prometheus.Gatherer) (http.Handler, error) {
	handler := promhttp.HandlerFor(source, promhttp.HandlerOpts{
		ErrorHandling:      promhttp.ContinueOnError,
		ErrorLog:           slog.NewLogLogger(logr.ToSlogHandler(log.FromContext(ctx).WithName("metrics")), slog.LevelError),
		DisableCompression: true, // A compressor takes more memory than a full node's metrics.
	})
	if e.Insecure {
		return handler, nil
	}
	return newGuard(cluster, handler)
}
