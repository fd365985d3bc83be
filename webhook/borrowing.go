package webhook

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// fromTheQueue reports whether the controller has sent an update. Its plan has then decided whether the pod borrows.
func (h *handlers) fromTheQueue(request admission.Request) bool {
	return request.UserInfo.Username == manifests.ControllerUser(h.options.Namespace)
}

func changesMark(old, pod *corev1.Pod) bool {
	return old.Annotations[v1alpha1.AnnotationBorrowed] != pod.Annotations[v1alpha1.AnnotationBorrowed]
}

func markIsQuotients() error {
	return reason.ImmutableField.Errorf("%s cannot be added, changed or removed, since Quotient decides which pods borrow; leave it as it is", v1alpha1.AnnotationBorrowed)
}

// markIfBorrowing marks a pod that someone else releases or resizes beyond its team's guarantee, if it can borrow. It returns warnings.
func (h *handlers) markIfBorrowing(ctx context.Context, request admission.Request, u *update, pod *corev1.Pod) ([]string, error) {
	switch {
	case h.fromTheQueue(request):
		return nil, nil
	case changesMark(u.old, pod):
		return nil, markIsQuotients()
	case borrow.Marked(pod) || workload.Held(pod):
		return nil, nil
	}
	canBorrow, err := h.quotas.CanBorrow(ctx, pod)
	if err != nil {
		return nil, unavailable(err)
	} else if !canBorrow {
		return nil, nil
	}
	terms, err := h.quotas.Terms(ctx, pod.Namespace, pod)
	if err != nil {
		return nil, unavailable(err)
	}
	quote, err := u.quote(pod, terms)
	if err != nil || !terms.Enforced() || terms.Headroom(workload.PodCost(&pod.Spec, quote.Set.GPURequests).Above(u.before)) == pricing.FitsNow {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationBorrowed, "true")
	return []string{"the team's guarantee has no room for this, so the pod now borrows, and may be evicted"}, nil
}

// verifyMark refuses a change of the mark that markIfBorrowing could not have made.
func (h *handlers) verifyMark(ctx context.Context, request admission.Request, old, pod *corev1.Pod) error {
	if h.fromTheQueue(request) || !changesMark(old, pod) {
		return nil
	}
	canBorrow, err := h.quotas.CanBorrow(ctx, pod)
	if err != nil {
		return unavailable(err)
	}
	if !canBorrow || !borrow.Marked(pod) {
		return markIsQuotients()
	}
	return nil
}
