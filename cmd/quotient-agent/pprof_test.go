//go:build linux && cgo

package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestProfilesAreServedWhereAskedFor(t *testing.T) {
	free := httptest.NewServer(nil)
	free.Close()
	stop, err := serveProfiles(t.Context(), free.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	response, err := http.Get(free.URL + "/debug/pprof/goroutine?debug=1")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); !strings.Contains(string(text), t.Name()) {
		t.Errorf("the profile lacks this test: %s", text)
	}
}
