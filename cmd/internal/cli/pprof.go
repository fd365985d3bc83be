package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"
)

// serveProfiles serves Go's profiles until stop is called, unless the address is empty or "0".
func serveProfiles(ctx context.Context, address string) (stop func(), err error) {
	const flag = "--pprof-bind-address"
	if address == "" || address == "0" {
		return func() {}, nil
	}
	if _, _, err := SplitAddress(flag, address); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another %s", err, flag)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
	return func() { _ = server.Close() }, nil
}
