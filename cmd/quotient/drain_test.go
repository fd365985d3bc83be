package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"quotient.dev/quotient/internal/manifests"
)

func TestAStoppingReplicaAnswersItsRequestsFirst(t *testing.T) {
	const delay = 5 * time.Second
	type outcome struct {
		Ready      bool
		Connection string
		StopsAfter time.Duration
	}
	for takes, want := range map[time.Duration]time.Duration{time.Second: delay, 8 * time.Second: 9 * time.Second, time.Hour: delay + manifests.Timeout} {
		synctest.Test(t, func(t *testing.T) {
			server := &drainingServer{Server: ctrlwebhook.NewServer(ctrlwebhook.Options{})}
			server.Register("/hook", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-time.After(takes) }))
			call := func() string {
				reply := httptest.NewRecorder()
				server.WebhookMux().ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/hook", nil))
				return reply.Header().Get("Connection")
			}
			signalled, signal := context.WithCancel(t.Context())
			running, stop := server.drainAfter(signalled, delay)
			defer stop()
			if diff := cmp.Diff(outcome{Ready: true}, outcome{Ready: server.check(nil) == nil, Connection: call()}); diff != "" {
				t.Errorf("before the signal (-want +got):\n%s", diff)
			}

			signal()
			began, connection := time.Now(), make(chan string)
			time.AfterFunc(time.Second, func() { connection <- call() })
			<-running.Done()
			got := outcome{Ready: server.check(nil) == nil, StopsAfter: time.Since(began).Round(time.Second)}
			got.Connection = <-connection
			if diff := cmp.Diff(outcome{Connection: "close", StopsAfter: want}, got); diff != "" {
				t.Errorf("with a request that takes %s (-want +got):\n%s", takes, diff)
			}
		})
	}
}
