package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
	"time"
)

// backend is one replica's server.
type backend struct {
	*process
	port port
}

// candidates returns the replicas that are ready, else those that at least answer, else all, since a probe may only have been slow.
func candidates(backends []backend) []backend {
	for _, unfit := range []func(backend) bool{func(b backend) bool { return !b.ready.Load() }, func(b backend) bool { return !b.answers.Load() }} {
		if fit := slices.DeleteFunc(slices.Clone(backends), unfit); len(fit) > 0 {
			return fit
		}
	}
	return backends
}

// balance stands in for a Service, and gives its URL. Unlike one it takes turns request by request, so that every
// ready replica serves even if the API server keeps to one connection.
func (s *Sandbox) balance(scheme string, backends []backend) (string, error) {
	if len(backends) == 1 { // A Service costs no hop either.
		return scheme + "://" + backends[0].port.address(), nil
	}
	// Each path has its own turn. A pod makes two calls, so with one turn each of two replicas could get only one kind.
	var mu sync.Mutex
	turns := map[string]int{}
	var http1 http.Protocols // The API server uses HTTP/2 only on loopback, and never for a Service.
	http1.SetHTTP1(true)
	return s.proxy(scheme, &http1, s.transport, func(r *http.Request) string {
		ready := candidates(backends)
		mu.Lock()
		defer mu.Unlock()
		turns[r.URL.Path]++
		return ready[turns[r.URL.Path]%len(ready)].port.address()
	})
}

// proxy passes each request on to the address that route gives for it, and gives its own URL. With nil protocols it serves Go's default ones.
func (s *Sandbox) proxy(scheme string, protocols *http.Protocols, transport http.RoundTripper, route func(*http.Request) string) (string, error) {
	quiet := log.New(io.Discard, "", 0) // A caller that gives up is no news.
	proxy := &httputil.ReverseProxy{
		Transport: transport, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = scheme, route(r.In) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("the server did not answer: %v", err), http.StatusBadGateway)
		},
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: WithWholeBody(proxy), ReadHeaderTimeout: time.Minute, ErrorLog: quiet, Protocols: protocols}
	s.background(func(ctx context.Context) error {
		context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports it.
		if scheme == "http" {
			return server.Serve(listener)
		}
		return server.ServeTLS(listener, s.serving.cert(), s.serving.key())
	})
	return scheme + "://" + listener.Addr().String(), nil
}

// WithWholeBody reads each request's body before a proxy sees it. An HTTP/1 server closes the body once the answer starts, and a proxy
// that has not seen its end by then cuts that answer short.
func WithWholeBody(proxy http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	})
}
