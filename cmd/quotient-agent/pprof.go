//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	_ "net/http/pprof" // It adds /debug/pprof/ to http.DefaultServeMux.
	"time"
)

// serveProfiles serves Go's profiles until stop is called, unless the address is empty.
// controller-runtime serves them only as part of a manager, and the agent has none.
func serveProfiles(ctx context.Context, address string) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --pprof-bind-address", err)
	}
	server := &http.Server{Handler: http.DefaultServeMux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
	return func() { _ = server.Close() }, nil
}
