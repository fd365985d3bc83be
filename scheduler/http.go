package scheduler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manifests"
)

// maxRequest is far above the largest pod with the names of 5,000 nodes.
const maxRequest = 16 << 20

// lenient takes whatever kube-scheduler can send of a stored pod, and the protocol's names in any case.
var lenient = jsonv2.JoinOptions(jsonv2.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

var errNotLeading = errors.New("this replica of Quotient's scheduler does not lead, or its cache is not current yet; try again")

// badRequestError is an error in the caller's request.
type badRequestError string

func (e badRequestError) Error() string { return "malformed extender request: " + string(e) }

// failure is the body of an error reply. It has the field that the protocol's results have.
type failure struct{ Error string }

func (e *extender) serving() bool { return e.current.Load() && e.leads() }

func (e *extender) routes() http.Handler {
	mux := http.NewServeMux()
	for name, handle := range map[string]http.HandlerFunc{
		manifests.VerbFilter: verb(e.filter), manifests.VerbPrioritize: verb(e.prioritize),
		manifests.VerbPreempt: verb(e.preemptFor), manifests.VerbBind: verb(e.bind),
	} {
		mux.Handle("POST /"+name, e.timed(name, handle))
	}
	mux.HandleFunc("GET /nodes", func(w http.ResponseWriter, r *http.Request) {
		reply(w, r, http.StatusOK, map[string]any{"nodes": e.cache.Inspect("")})
	})
	mux.HandleFunc("GET /nodes/{name}", func(w http.ResponseWriter, r *http.Request) {
		if found := e.cache.Inspect(r.PathValue("name")); len(found) > 0 {
			reply(w, r, http.StatusOK, found[0])
		} else {
			reply(w, r, http.StatusNotFound, failure{fmt.Sprintf("there is no node %.253q; /nodes lists them all", r.PathValue("name"))})
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !e.serving() {
			reply(w, r, http.StatusServiceUnavailable, failure{errNotLeading.Error()})
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (e *extender) probes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !e.serving() {
			http.Error(w, errNotLeading.Error(), http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /readyz/standby", func(w http.ResponseWriter, _ *http.Request) {
		err := e.followsCluster()
		if err == nil && e.leads() && !e.current.Load() {
			err = errors.New("this replica is taking over")
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

// verb serves one call of the extender protocol. kube-scheduler shows a result's Error field on the pod. For any other failure it
// shows only the HTTP status.
func verb[Args, Result any](handle func(context.Context, *Args) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var args Args
		if err := jsonv2.UnmarshalRead(http.MaxBytesReader(w, r.Body, maxRequest), &args, lenient); err != nil {
			reply(w, r, http.StatusBadRequest, failure{badRequestError(fmt.Sprintf("the body is not a JSON %T of up to 16 MiB: %.200s", args, err)).Error()})
			return
		}
		result, err := handle(r.Context(), &args)
		_, malformed := errors.AsType[badRequestError](err)
		switch {
		case malformed:
			reply(w, r, http.StatusBadRequest, failure{err.Error()})
		case err != nil:
			reply(w, r, http.StatusServiceUnavailable, failure{err.Error()})
		default:
			reply(w, r, http.StatusOK, result)
		}
	}
}

func reply(w http.ResponseWriter, r *http.Request, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.FromContext(r.Context()).V(1).Info("Could not reply", "path", r.URL.Path, "error", err.Error())
	}
}
