// Package apiproxy stands between Quotient's kube-scheduler and the API server, and changes two things that
// kube-scheduler reads and has no setting for. Nothing that is stored changes.
//
//   - A parked pod has a scheduling gate, so that events in the cluster do not make kube-scheduler try it again.
//   - No DeviceClass backs a resource that Quotient serves, so that kube-scheduler allocates no whole card for a share.
//
// The proxy keeps no state and has no rights of its own: each request goes on with its caller's token.
package apiproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// pageSize is the most objects of a list that the proxy holds at a time.
const pageSize = "500"

// edited matches the paths at which kube-scheduler lists and watches what the proxy changes.
var edited = regexp.MustCompile(`^/(api/v1/pods|apis/resource\.k8s\.io/[^/]+/deviceclasses)$`)

// Serve answers on the listener until ctx ends. It serves TLS with a self-signed certificate, since kube-scheduler sends
// its token only over TLS.
func Serve(ctx context.Context, listener net.Listener, apiServer *rest.Config) error {
	defer listener.Close()
	handler, err := newHandler(apiServer)
	if err != nil {
		return err
	}
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	stop := context.AfterFunc(ctx, func() { _ = server.Close() }) // Watches never end, so there is nothing to wait for.
	defer stop()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func newHandler(apiServer *rest.Config) (http.Handler, error) {
	target, _, err := rest.DefaultServerUrlFor(apiServer)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(apiServer))
	if err != nil {
		return nil, err
	}
	base := httputil.ReverseProxy{
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0), // kube-scheduler logs each call that fails.
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("Quotient's API proxy: %v", err), http.StatusBadGateway)
		},
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
	}
	editing := base
	editing.ModifyResponse = editResponse
	editing.Rewrite = func(r *httputil.ProxyRequest) {
		base.Rewrite(r)
		r.Out.Header.Del("Accept-Encoding") // The transport then decompresses the answer.
		paginate(r.Out)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && edited.MatchString(r.URL.Path) {
			editing.ServeHTTP(w, r)
		} else {
			base.ServeHTTP(w, r)
		}
	}), nil
}

// paginate asks for a list in pages, which an informer follows whether or not it asked for them. The API server may
// ignore the limit unless the list is of the newest version, which is never older than the one asked for.
func paginate(request *http.Request) {
	query := request.URL.Query()
	if query.Has("watch") {
		return
	}
	query.Del("resourceVersion")
	query.Del("resourceVersionMatch")
	query.Set("limit", pageSize)
	request.URL.RawQuery = query.Encode()
}
