package metrics

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"quotient.dev/quotient/test/metricstest"
)

const leading = `quotient_leader{component="test"} 1`

// reviewer is an API server that knows the tokens "reader" and "tenant", and lets only the first get /metrics.
type reviewer struct {
	calls atomic.Int64
	// failing is the end of the paths that fail, if it is set.
	failing string
	revoked bool
}

func (r *reviewer) config() *rest.Config {
	return &rest.Config{Host: "http://api.invalid", Transport: r, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
}

func (r *reviewer) RoundTrip(request *http.Request) (*http.Response, error) {
	r.calls.Add(1)
	if r.failing != "" && strings.HasSuffix(request.URL.Path, r.failing) {
		return nil, errors.New("no route to 10.0.0.1")
	}
	var answer any
	var err error
	if strings.HasSuffix(request.URL.Path, "/tokenreviews") {
		var review authenticationv1.TokenReview
		err, answer = json.NewDecoder(request.Body).Decode(&review), &review
		token := review.Spec.Token
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: token == "reader" || token == "tenant", User: authenticationv1.UserInfo{
			Username: token, UID: "uid", Groups: []string{"group"}, Extra: map[string]authenticationv1.ExtraValue{"scope": {"all"}},
		}}
	} else {
		var review authorizationv1.SubjectAccessReview
		err, answer = json.NewDecoder(request.Body).Decode(&review), &review
		review.Status.Allowed = !r.revoked && cmp.Equal(review.Spec, authorizationv1.SubjectAccessReviewSpec{
			User: "reader", UID: "uid", Groups: []string{"group"}, Extra: map[string]authorizationv1.ExtraValue{"scope": {"all"}},
			NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: "/metrics", Verb: "get"},
		})
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	err = errors.Join(err, json.NewEncoder(w).Encode(answer))
	return w.Result(), err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func source() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(Leader("test", func() bool { return true }))
	return registry
}

// guarded returns what asks a guard in front of a page that says "secret".
func guarded(t *testing.T, api *reviewer) func(authorization string) *httptest.ResponseRecorder {
	g, err := newGuard(api.config(), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "secret") }))
	must(t, err)
	return func(authorization string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
		r.Header.Set("Authorization", authorization)
		g.ServeHTTP(w, r)
		return w
	}
}

func TestOnlyAReadersTokenGetsTheMetrics(t *testing.T) {
	for name, test := range map[string]struct {
		header, failing string
		status          int
		says            string
	}{
		"a reader":               {header: "Bearer reader", status: 200, says: "secret"},
		"in another case":        {header: "bearer  reader ", status: 200, says: "secret"},
		"no header":              {status: 401, says: "no token"},
		"no token":               {header: "Bearer ", status: 401, says: "no token"},
		"another scheme":         {header: "Basic reader", status: 401, says: "no token"},
		"an unknown token":       {header: "Bearer other", status: 401, says: "does not accept"},
		"a huge token":           {header: "Bearer " + strings.Repeat("x", 65<<10), failing: "reviews", status: 401, says: "longer than 64 KiB"},
		"a tenant":               {header: "Bearer tenant", status: 403, says: "quotient-metrics-reader"},
		"no review of the token": {header: "Bearer reader", failing: "/tokenreviews", status: 503, says: "try again"},
		"no review of access":    {header: "Bearer reader", failing: "/subjectaccessreviews", status: 503, says: "try again"},
	} {
		w := guarded(t, &reviewer{failing: test.failing})(test.header)
		body := w.Body.String()
		if w.Code != test.status || !strings.Contains(body, test.says) || w.Code != 200 && strings.Contains(body, "secret") || strings.Contains(body, "10.0.0.1") {
			t.Errorf("%s: got %d %q, want %d with %q", name, w.Code, body, test.status, test.says)
		}
	}
}

func TestAVerdictIsKeptForAWhileAndAFailureNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &reviewer{failing: "reviews"}
		ask := guarded(t, api)
		var got []int
		after := func(d time.Duration) {
			<-time.After(d)
			got = append(got, ask("Bearer reader").Code)
		}
		after(0)
		api.failing = ""
		after(0)
		api.revoked = true
		after(59 * time.Second)
		got = append(got, ask("Bearer tenant").Code)
		after(2 * time.Second)
		api.revoked = false
		after(9 * time.Second)
		after(2 * time.Second)
		if want := []int{503, 200, 200, 403, 403, 403, 200}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func freeAddress(t *testing.T) string {
	listener := listen(t)
	must(t, listener.Close())
	return listener.Addr().String()
}

func fetch(t *testing.T, url, token string, trust *tls.Config) (string, error) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.Status + " " + string(body), err
}

func TestAnEndpointIsGuardedHTTPSUnlessItIsInsecure(t *testing.T) {
	for name, test := range map[string]struct {
		insecure            bool
		scheme, token, want string
	}{
		"a reader":       {scheme: "https", token: "reader", want: leading},
		"no token":       {scheme: "https", want: "401"},
		"plain HTTP":     {scheme: "http", token: "reader", want: "400"},
		"open to anyone": {insecure: true, scheme: "http", want: leading},
	} {
		api, endpoint := &reviewer{}, Endpoint{Address: freeAddress(t), Insecure: test.insecure}
		stop, err := endpoint.Start(t.Context(), api.config(), source())
		must(t, err)
		if api.calls.Load() > 0 {
			t.Errorf("%s: it called the API server to start", name)
		}
		url := test.scheme + "://" + endpoint.Address + path
		if got, err := fetch(t, url, test.token, &tls.Config{InsecureSkipVerify: true}); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, test.want)
		}
		stop()
		if got, err := fetch(t, url, test.token, &tls.Config{InsecureSkipVerify: true}); err == nil {
			t.Errorf("%s: got %q after it was stopped", name, got)
		}
	}
}

func TestARenewedCertificateIsServed(t *testing.T) {
	endpoint := Endpoint{Address: freeAddress(t), CertDir: t.TempDir()}
	renew := func() *tls.Config {
		certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		must(t, errors.Join(err, os.WriteFile(filepath.Join(endpoint.CertDir, "tls.key"), keyPEM, 0o600), os.WriteFile(filepath.Join(endpoint.CertDir, "tls.crt"), certPEM, 0o600)))
		trust := &tls.Config{RootCAs: x509.NewCertPool()}
		trust.RootCAs.AppendCertsFromPEM(certPEM)
		return trust
	}
	first := renew()
	stop, err := endpoint.Start(t.Context(), new(reviewer).config(), source())
	must(t, err)
	defer stop()
	_, err = fetch(t, "https://"+endpoint.Address+path, "reader", first)
	must(t, err)
	for second, began := renew(), time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err = fetch(t, "https://"+endpoint.Address+path, "reader", second); err == nil || time.Since(began) > time.Minute {
			break
		}
	}
	must(t, err)
}

func TestAnEndpointThatCannotStartNamesItsFlag(t *testing.T) {
	for flag, endpoint := range map[string]Endpoint{
		"--metrics-bind-address": {Address: listen(t).Addr().String()},
		"--metrics-cert-dir":     {Address: freeAddress(t), CertDir: t.TempDir()},
	} {
		if _, err := endpoint.Start(t.Context(), new(reviewer).config(), source()); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("got %v, want an error about %s", err, flag)
		}
	}
}

func TestALabelThatIsNotUTF8IsRepaired(t *testing.T) {
	desc := prometheus.NewDesc("card_info", "A card.", []string{"model"}, nil)
	got := metricstest.Collect(t, prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { Gauge(out, desc, 1, "H\xff100") }))
	if diff := cmp.Diff(metricstest.Series{"card_info{model=\"H\uFFFD100\"}": 1}, got); diff != "" {
		t.Error(diff)
	}
}
