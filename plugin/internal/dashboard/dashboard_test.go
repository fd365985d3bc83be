package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/plugin/view"
	"quotient.dev/quotient/test/objects"
)

func TestItListensOnlyOnLoopback(t *testing.T) {
	for address, want := range map[string]string{
		"127.0.0.1": "127.0.0.1:1", " LocalHost ": "127.0.0.1:1", "::1": "[::1]:1", "[::1]": "[::1]:1",
		"": "", "0.0.0.0": "", "::": "", "192.0.2.1": "", "localhost.example": "",
	} {
		got, err := options{address: address, port: 1}.endpoint()
		if (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("--address %q: got %v, %v, want %q", address, got, err, want)
		}
	}
	if _, err := (options{address: "::1", port: 65536}).endpoint(); err == nil {
		t.Error("port 65536 was taken")
	}
}

func TestItAnswersOnlyGETsForLoopbackNames(t *testing.T) {
	for _, tc := range []struct {
		method, host, path string
		want               int
	}{
		{http.MethodGet, "127.0.0.1:8484", "/", http.StatusOK},
		{http.MethodGet, "localhost:9000", "/main.js", http.StatusOK},
		{http.MethodGet, "[::1]", "/style.css", http.StatusOK},
		{http.MethodGet, "localhost", "/server.go", http.StatusNotFound},
		{http.MethodGet, "127.0.0.1.example:8484", "/", http.StatusForbidden},
		{http.MethodGet, "", "/events", http.StatusForbidden},
		{http.MethodGet, "127.0.0.1.example", "/usage", http.StatusForbidden},
		{http.MethodPost, "localhost", "/events", http.StatusMethodNotAllowed},
	} {
		request, response := httptest.NewRequest(tc.method, tc.path, nil), httptest.NewRecorder()
		request.Host = tc.host
		newHandler(nil, nil).ServeHTTP(response, request)
		if policy := response.Header().Get("Content-Security-Policy"); response.Code != tc.want || !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("%+v: got %d under the policy %q", tc, response.Code, policy)
		}
	}
}

func TestItShowsAsMuchAsTheUserMaySee(t *testing.T) {
	type outcome struct {
		Namespace string
		Hidden    []view.Kind
		Fails     bool
	}
	for name, tc := range map[string]struct {
		// allowed holds the namespaces in which lists succeed.
		allowed   []string
		namespace string
		widen     bool
		want      outcome
	}{
		"an admin":         {[]string{"", "a", "own"}, "a", true, outcome{}},
		"an admin with -n": {[]string{"", "a", "own"}, "a", false, outcome{Namespace: "a"}},
		"a tenant":         {[]string{"a"}, "a", true, outcome{Namespace: "a", Hidden: []view.Kind{view.GPUNodes, view.Nodes, view.Leases, view.Slices, view.Classes, view.Teams}}},
		"a tenant with -A": {[]string{"a"}, "", false, outcome{Fails: true}},
		"a stranger":       {[]string{"b"}, "a", true, outcome{Fails: true}},
	} {
		c := interceptor.NewClient(nil, interceptor.Funcs{List: func(_ context.Context, _ client.WithWatch, _ client.ObjectList, opts ...client.ListOption) error {
			if slices.Contains(tc.allowed, (&client.ListOptions{}).ApplyOptions(opts).Namespace) {
				return nil
			}
			return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("not yours"))
		}})
		got := outcome{Fails: true}
		if f, err := newFeed(t.Context(), c, view.Scope{Namespace: tc.namespace, QuotientNamespace: "own"}, tc.widen); err == nil {
			got = outcome{Namespace: f.scope.Namespace, Hidden: f.hidden}
		}
		if diff := cmp.Diff(tc.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAClusterWithoutDRAOrTeamsIsFollowedWithoutTheirKinds(t *testing.T) {
	c := interceptor.NewClient(nil, interceptor.Funcs{List: func(_ context.Context, _ client.WithWatch, list client.ObjectList, _ ...client.ListOption) error {
		switch list.(type) {
		case *resourcev1.ResourceClaimList, *resourcev1.ResourceSliceList, *resourcev1.DeviceClassList, *v1alpha1.GPUTeamList:
			return &meta.NoKindMatchError{}
		}
		return nil
	}})
	f, err := newFeed(t.Context(), c, view.Scope{}, false)
	if err != nil {
		t.Fatal(err)
	}
	if len(f.sources) != 6 || len(f.hidden) > 0 {
		t.Errorf("it follows %d kinds, and calls %v hidden", len(f.sources), f.hidden)
	}
}

// listedFeed returns a feed that has listed one node, whose agent's Lease has 40 s left.
func listedFeed(t *testing.T) (*feed, *source) {
	f := &feed{}
	s := newSource(view.GPUNodes, &f.changed)
	f.sources = []*source{s}
	if f.content(time.Now()).Model != nil {
		t.Error("a cluster that is not listed yet passes for an empty one")
	}
	node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
	if err := s.Replace([]any{gpuNode, heartbeat.Lease("own", node, 10*time.Second, time.Now())}, "1"); err != nil {
		t.Fatal(err)
	}
	return f, s
}

func TestChangesShareAFrame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, s := listedFeed(t)
		first := f.current()
		for _, name := range []string{"a", "b"} {
			if err := s.Add(objects.VRAMQuota(name, "1Gi")); err != nil || f.current() != first {
				t.Fatalf("a change got a frame at once (%v)", err)
			}
		}
		time.Sleep(minPause)
		second := f.current()
		if got := strings.Count(string(second.json), "thresholdPercent"); got != 2 {
			t.Errorf("the next frame has %d quotas", got)
		}
		time.Sleep(minPause)
		if err := s.Update(objects.VRAMQuota("a", "1Gi")); err != nil || f.current() != second {
			t.Errorf("a change that shows nowhere got a frame (%v)", err)
		}
	})
}

func TestABrokenWatchIsToldOfAndSilencesNoAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, s := listedFeed(t)
		for range 2 {
			s.note("watching", errors.New("broken"))
			time.Sleep(time.Minute)
		}
		if c := f.content(time.Now()); c.Problem != "watching GPUNodes: broken" || c.Model.Nodes[0].State != view.Ready {
			t.Errorf("the problem is %q and the node is %s", c.Problem, c.Model.Nodes[0].State)
		}
		s.note("watching", nil)
		if c := f.content(time.Now()); c.Problem != "" || c.Model.Nodes[0].State != view.NodeSilent {
			t.Errorf("with the watch back, the problem is %q and the node is %s", c.Problem, c.Model.Nodes[0].State)
		}
	})
}
