// Package webhook serves Quotient's admission webhooks: they rewrite GPU pods, keep those rewrites when a manifest is
// applied again, charge pods to their quotas when they are created, released or resized, charge ResourceClaims, and check quotas and teams.
package webhook

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
)

// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch

// answerWithin leaves time to give a reason before the API server gives up.
const answerWithin = manifests.Timeout - 2*time.Second

// quotas is the part of quota.Store that the webhooks use.
type quotas interface {
	Terms(ctx context.Context, namespace string, pod *corev1.Pod) (budget.Terms, error)
	CanBorrow(ctx context.Context, pod *corev1.Pod) (bool, error)
	Admit(ctx context.Context, pod *corev1.Pod, cost workload.Cost, dryRun bool) ([]string, error)
	AdmitUpdate(ctx context.Context, update quota.Update) ([]string, error)
	AdmitClaim(ctx context.Context, write quota.ClaimWrite) ([]string, error)
}

type handlers struct {
	options Options
	quotas  quotas
	live    client.Reader
	clock   clock.PassiveClock
	// countsNoClaims is true if the syncer leaves out ResourceClaims, as when the cluster had no API for them at the start.
	countsNoClaims bool
	inventory      func(context.Context) (*pricing.Inventory, error)
	members        func(context.Context) (*team.Members, error)
	namespace      func(ctx context.Context, name string) (*corev1.Namespace, error)
}

// Add registers the webhooks with a manager that has not been started.
func Add(ctx context.Context, mgr manager.Manager, options Options) error {
	if _, err := mgr.GetCache().GetInformer(ctx, &corev1.Namespace{}); err != nil {
		return fmt.Errorf("watching namespaces: %w", err)
	}
	h := &handlers{
		options: options, quotas: options.Quotas, live: mgr.GetAPIReader(), members: options.Teams.Members, clock: clock.RealClock{},
		inventory: options.Inventory.Inventory, countsNoClaims: !options.Inventory.ServesDRA(),
	}
	h.namespace = func(ctx context.Context, name string) (*corev1.Namespace, error) {
		namespace, key := &corev1.Namespace{}, client.ObjectKey{Name: name}
		err := mgr.GetCache().Get(ctx, key, namespace)
		if apierrors.IsNotFound(err) { // It was created a moment ago.
			err = mgr.GetAPIReader().Get(ctx, key, namespace)
		}
		return namespace, err
	}

	callers := newCallerCheck(h.namespace, options.Namespace)
	if err := callers.addTo(mgr); err != nil {
		return err
	}

	requestMetrics, reviews := newRequestMetrics(), newReviewReader()
	for _, hook := range []struct {
		name, path string
		handle     admission.HandlerFunc
	}{
		{"mutate-pod", manifests.PathMutatePod, withRetryNames(h.mutatePod, options.Quotas.RetryName)},
		{"reapply-pod", manifests.PathReapplyPod, h.reapplyPod},
		{"validate-pod", manifests.PathValidatePod, h.validatePod},
		{"mutate-pod-update", manifests.PathMutateUpdate, h.mutateUpdate},
		{"validate-pod-update", manifests.PathValidateUpdate, h.validateUpdate},
		{"validate-claim", manifests.PathValidateClaim, h.validateClaim},
		{"validate-quota", manifests.PathValidateQuota, h.validateQuota},
		{"validate-team", manifests.PathValidateTeam, h.validateTeam},
	} {
		refused := func(status int) {
			result := "denied"
			if status >= http.StatusInternalServerError {
				result = "error"
			}
			requestMetrics.requests.WithLabelValues(hook.name, result).Inc()
		}
		handle := requestMetrics.measure(hook.name, func(ctx context.Context, request admission.Request) admission.Response {
			// The server listens before the caches are filled, but a read waits for its cache or fails, and never finds it empty.
			return adviseRetry(request, options.Namespace, hook.handle(ctx, request))
		})
		mgr.GetWebhookServer().Register(hook.path, withDeadline(callers.guard(reviews.serve(handle, refused), refused)))
	}
	collectors := []prometheus.Collector{requestMetrics.requests, requestMetrics.duration}
	if options.Certificate != nil {
		collectors = append(collectors, certificateExpiry(options.Certificate))
	}
	return metrics.Register(options.Metrics, collectors...)
}

func withDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), answerWithin)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func isDryRun(request admission.Request) bool { return request.DryRun != nil && *request.DryRun }
