package webhook

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

func TestRequestsAreCountedByWhoseFaultARefusalIs(t *testing.T) {
	c, m := newCluster(t), newRequestMetrics()
	mutate := m.measure("mutate-pod", c.mutatePod)
	for _, vram := range []string{"1Gi", "2Gi", "3Gi", "6GB", "NaN"} {
		mutate(t.Context(), c.request(podWith(objects.VRAM(vram))))
	}
	c.down = map[string]error{"inventory": errors.New("not listed yet")}
	mutate(t.Context(), c.request(podWith(objects.VRAM("1Gi"))))
	panics := admission.Webhook{Handler: m.measure("panics", func(context.Context, admission.Request) admission.Response { panic("a bug") })}
	panics.Handle(t.Context(), admission.Request{})

	all := metricstest.Collect(t, m.requests, m.duration)
	if diff := cmp.Diff([]metricstest.Series{
		{"mutate-pod allowed": 3, "mutate-pod denied": 2, "mutate-pod error": 1, "panics allowed": 0, "panics denied": 0, "panics error": 1},
		{"mutate-pod": 6, "panics": 1},
	}, []metricstest.Series{
		metricstest.Sum(all, "quotient_admission_requests_total", "webhook", "result"),
		metricstest.Sum(all, "quotient_admission_duration_seconds_count", "webhook"),
	}); diff != "" {
		t.Errorf("requests and timings (-want +got):\n%s", diff)
	}
}

func TestExpiryFollowsTheCertificateThatIsServed(t *testing.T) {
	var served *tls.Certificate
	expiry := certificateExpiry(func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return served, nil })
	for _, seconds := range []int64{2e9, 3e9} {
		served = &tls.Certificate{Leaf: &x509.Certificate{NotAfter: time.Unix(seconds, 0)}}
		if got := testutil.ToFloat64(expiry); got != float64(seconds) {
			t.Errorf("got %v, want %d", got, seconds)
		}
	}
}
