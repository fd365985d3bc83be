package webhook

import (
	"context"
	"crypto/tls"
	"math"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/internal/metrics"
)

// The controller's metrics endpoint asks who is scraping.
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

type requestMetrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newRequestMetrics() requestMetrics {
	return requestMetrics{
		prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "quotient_admission_requests_total", Help: "Admission requests. An error is a refusal that is no fault of the request's.",
		}, []string{"webhook", "result"}),
		metrics.Latency("quotient_admission_duration_seconds", "Time to decide on an admission request.", "webhook"),
	}
}

// measure counts and times the requests of a webhook, whose series start at 0. One that panics is an error.
func (m requestMetrics) measure(webhook string, handle admission.HandlerFunc) admission.HandlerFunc {
	count := func(result string) prometheus.Counter { return m.requests.WithLabelValues(webhook, result) }
	allowed, denied, failed, duration := count("allowed"), count("denied"), count("error"), m.duration.WithLabelValues(webhook)
	return func(ctx context.Context, request admission.Request) admission.Response {
		began, result := time.Now(), failed
		defer func() {
			result.Inc()
			duration.Observe(time.Since(began).Seconds())
		}()
		response := handle(ctx, request)
		if response.Allowed {
			result = allowed
		} else if response.Result.Code < http.StatusInternalServerError {
			result = denied
		}
		return response
	}
}

func certificateExpiry(served func(*tls.ClientHelloInfo) (*tls.Certificate, error)) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "quotient_certificate_expiry_timestamp_seconds", Help: "When the certificate that the webhooks serve expires, in Unix time.",
	}, func() float64 {
		certificate, err := served(nil)
		if err != nil || certificate.Leaf == nil {
			return math.NaN()
		}
		return float64(certificate.Leaf.NotAfter.Unix())
	})
}
