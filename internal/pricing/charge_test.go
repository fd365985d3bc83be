package pricing

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func trim[T any](t failer, transform func(any) (any, error), object T) T {
	t.Helper()
	out, err := transform(object)
	trimmed, ok := out.(T)
	if err != nil || !ok {
		t.Fatalf("trimming a %T gave %T, %v", object, out, err)
	}
	return trimmed
}

func TestCharge(t *testing.T) {
	inv := inventoryOf([]machine{managed("s", small), managed("mixed", small, big), plugin("t", t4), plugin("a", a100), unlabelled("u")})
	admitted := func(countOnly bool) objects.PodOption {
		return func(pod *corev1.Pod) {
			quote, err := inv.Price(pod, setOf(t, pod, countOnly), nil)
			if err != nil {
				t.Fatal(err)
			}
			store(t, pod, quote.Set)
		}
	}
	priced, counted, on, half := admitted(false), admitted(true), objects.OnNode, objects.VRAM("50%")
	given := func(uuid, tflops, vram string) objects.PodOption {
		return objects.Annotated(v1alpha1.AnnotationAllocation,
			fmt.Sprintf(`{"version":1,"claims":[{"containers":["main"],"gpus":[{"uuid":%q,"tflops":%q,"vram":%q}]}]}`, uuid, tflops, vram))
	}
	in := func(phase corev1.PodPhase) objects.PodOption {
		return func(pod *corev1.Pod) { pod.Status.Phase = phase }
	}
	terminating := func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{} }
	claims := func(text string) objects.PodOption { return objects.Annotated(v1alpha1.AnnotationClaims, text) }
	halfOfSmall, halfOfBig := amounts("50", "8Gi"), amounts("200", "40Gi")

	for name, c := range map[string]struct {
		pod *corev1.Pod
		// limits is left out where it equals requests.
		requests, limits gpu.Amounts
		problem          string
	}{
		"no GPU":            {pod: podWith()},
		"nvidia.com/gpu: 0": {pod: podWith(objects.Limits("nvidia.com/gpu", "0"))},
		"succeeded":         {pod: podWith(half, priced, on("s"), in(corev1.PodSucceeded))},
		"failed":            {pod: podWith(half, priced, in(corev1.PodFailed))},
		"terminating":       {pod: podWith(half, priced, on("s"), in(corev1.PodRunning), terminating), requests: halfOfSmall},
		"phase unknown":     {pod: podWith(half, priced, on("s"), in(corev1.PodUnknown)), requests: halfOfSmall},

		"pending costs its price":             {pod: podWith(half, priced), requests: halfOfBig},
		"pending has no allocation":           {pod: podWith(half, priced, given("s-0", "1", "1Gi")), requests: halfOfBig},
		"bound costs its real card":           {pod: podWith(half, priced, on("mixed"), given("mixed-0", "50", "8Gi")), requests: halfOfSmall},
		"bound without an allocation":         {pod: podWith(half, priced, on("mixed")), requests: halfOfBig},
		"bound with more than it claims":      {pod: podWith(half, priced, on("s"), given("s-0", "60", "9Gi")), requests: amounts("60", "9Gi")},
		"bound with less than it claims":      {pod: podWith(half, priced, on("s"), given("s-0", "1", "1Gi")), requests: halfOfSmall},
		"bound to a node that is gone":        {pod: podWith(half, priced, on("gone"), given("x", "50", "8Gi")), requests: halfOfSmall},
		"a lost card costs at least its size": {pod: podWith(objects.VRAM("8Gi"), priced, on("gone"), given("x", "50", "1Gi")), requests: halfOfSmall},
		"a lost card keeps its limits": {
			pod:      podWith(half, objects.Annotated(v1alpha1.AnnotationTFlopsRequest, "0"), priced, on("gone"), given("x", "0", "8Gi")),
			requests: amounts("0", "8Gi"), limits: amounts("400", "8Gi"),
		},
		"an unreadable allocation": {
			pod: podWith(half, priced, on("mixed"), objects.Annotated(v1alpha1.AnnotationAllocation, "{")), requests: halfOfBig, problem: v1alpha1.AnnotationAllocation,
		},

		"count-only and pending":           {pod: podWith(oneGPU, counted), requests: h100.Capacity.Max(a100.Capacity)},
		"count-only and bound":             {pod: podWith(oneGPU, counted, on("t")), requests: t4.Capacity},
		"count-only on an unlabelled node": {pod: podWith(oneGPU, wants("A10"), counted, on("u")), requests: h100.Capacity.Max(big.Capacity)},
		"count-only has no allocation":     {pod: podWith(oneGPU, counted, on("t"), given("x", "0", "1Mi")), requests: t4.Capacity},

		"behind another controller's gate":                   {pod: podWith(oneGPU, gated, counted)},
		"older, behind a gate":                               {pod: podWith(oneGPU, gated, selecting(LabelProduct, "Tesla-T4")), requests: t4.Capacity},
		"older, a whole card with the annotation of a share": {pod: podWith(oneGPU, objects.VRAM("1Gi"), on("t")), requests: t4.Capacity},

		"older than the install":                 {pod: podWith(objects.Limits("nvidia.com/gpu", "2"), on("t")), requests: t4.Capacity.Times(2)},
		"older, pending":                         {pod: podWith(oneGPU, requiring(term(LabelProduct, "Exists"))), requests: a100.Capacity},
		"older, on an unlabelled node":           {pod: podWith(oneGPU, on("u")), requests: h100.Capacity.Max(big.Capacity)},
		"older, on a model that it did not want": {pod: podWith(oneGPU, wants("T4"), on("a")), requests: a100.Capacity},
		"older, with a copied allocation":        {pod: podWith(oneGPU, on("t"), given("x", "0", "1Mi")), requests: t4.Capacity},
		"older, in a peer's dialect": {
			pod: podWith(objects.Limits("nvidia.com/gpumem", "3000"), on("t")), requests: amounts("0", "3000Mi"), limits: amounts("65", "3000Mi"),
		},
		"older, with a sidecar": {
			pod: podWith(oneGPU, objects.Sidecar("side", "nvidia.com/gpu", "1"), objects.InitContainer("init", "nvidia.com/gpu", "1"), on("t")), requests: t4.Capacity.Times(2),
		},
		"older, with an unreadable request": {pod: podWith(objects.VRAM("lots"), on("s")), requests: small.Capacity, problem: `"lots"`},

		"damaged claims":           {pod: podWith(half, claims("{")), requests: halfOfBig, problem: "charged from its spec"},
		"claims of a newer format": {pod: podWith(half, claims(`{"version":2}`), on("s")), requests: halfOfSmall, problem: "version 2"},
		"emptied claims":           {pod: podWith(half, claims(`{"version":1,"claims":[]}`)), requests: halfOfBig, problem: v1alpha1.AnnotationClaims},
		"damaged claims alone":     {pod: podWith(claims("")), requests: big.Capacity, problem: v1alpha1.AnnotationClaims},
	} {
		t.Run(name, func(t *testing.T) {
			want := gpu.Usage{Requests: c.requests, Limits: c.limits.Max(c.requests)}
			if want != (gpu.Usage{}) {
				want.Workers = 1
			}
			for form, pod := range map[string]*corev1.Pod{"whole": c.pod, "trimmed": TrimPod(c.pod)} {
				charge := inv.Charge(pod, dialect.Options{})
				cost, problem := charge.Current, charge.Problem
				if diff := cmp.Diff(want, cost.Total, cmpopts.IgnoreTypes(gpu.Cards(""))); diff != "" {
					t.Errorf("Charge(%s pod) (-want +got):\n%s", form, diff)
				}
				if (problem != nil) != (c.problem != "") || !strings.Contains(fmt.Sprint(problem), c.problem) {
					t.Errorf("Charge(%s pod) reports %v, want %q", form, problem, c.problem)
				}
			}
		})
	}
}

func TestAPodHoldsOnlyItsAllocationWhileAResizeWaitsForRoom(t *testing.T) {
	inv := inventoryOf([]machine{managed("s", small)})
	pod := podWith(objects.VRAM("50%"))
	quote, err := inv.Price(pod, setOf(t, pod, false), nil)
	if err != nil {
		t.Fatal(err)
	}
	quote.Set.Revision = 1
	store(t, pod, quote.Set)
	pod.Spec.NodeName = "s"
	for _, uuid := range []string{"not-published", "s-0"} {
		pod.Annotations[v1alpha1.AnnotationAllocation] = `{"version":1,"claims":[{"containers":["main"],"gpus":[{"uuid":"` + uuid + `","tflops":"25","vram":"4Gi"}]}]}`
		held := inv.Held(pod, workload.Parse(pod), dialect.Options{})
		if held.Requests != amounts("25", "4Gi") || held.Cards.Total() != gpu.WholeCard/4 {
			t.Errorf("on the GPU %s it holds %v and %d thousandths, want a quarter", uuid, held.Requests, held.Cards.Total())
		}
	}
	if charged := inv.Charge(pod, dialect.Options{}).Current.Total.Requests; charged != amounts("50", "8Gi") {
		t.Errorf("it is charged %v, want the half that it asks for", charged)
	}
}

func TestAShareFreesNoQuotaWhileItsNodeHasNoGPUNode(t *testing.T) {
	pod := podWith(objects.VRAM("8Gi"))
	quote, err := inventoryOf([]machine{managed("s", small), managed("b", big)}).Price(pod, setOf(t, pod, false), nil)
	if err != nil {
		t.Fatal(err)
	}
	store(t, pod, quote.Set)
	unpublished := machine{node: managed("n", small).node}
	for name, n := range map[string]machine{"an unknown model": unpublished, "no model": machine{node: unpublished.node.DeepCopy()}.withoutProduct()} {
		inv := inventoryOf([]machine{n, managed("b", big)})
		pod.Spec.NodeName = "n"
		pod.Annotations[v1alpha1.AnnotationAllocation] = `{"version":1,"claims":[{"containers":["main"],"gpus":[{"uuid":"n-0","tflops":"50","vram":"8Gi"}]}]}`
		if charged := inv.Charge(pod, dialect.Options{}).Current.Total.Cards.Total(); charged != gpu.WholeCard/2 {
			t.Errorf("if the node's labels name %s, the pod is charged %d thousandths of a GPU, want the half that it has paid for", name, charged)
		}
		// A report is never above the truth, and the card may be the big one.
		if held := inv.Held(pod, workload.Parse(pod), dialect.Options{}).Cards.Total(); held > gpu.WholeCard/10 {
			t.Errorf("if the node's labels name %s, the pod is reported to hold %d thousandths of a GPU, want at most a tenth", name, held)
		}
	}
}

func TestTrimPodKeepsOnlyTheIdentityOfAPlainPod(t *testing.T) {
	want := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "p", UID: "u", ResourceVersion: "7"}}
	pod := podWith(objects.Limits("cpu", "1"), objects.Labelled("app", "web"))
	pod.Namespace, pod.UID, pod.ResourceVersion = "ml", "u", "7"
	if diff := cmp.Diff(want, TrimPod(pod)); diff != "" {
		t.Errorf("TrimPod() (-want +got):\n%s", diff)
	}
}
