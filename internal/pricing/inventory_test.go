package pricing

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func unreadCard(m gpu.Model) machine {
	n := managed("n", m).unhealthy("ProbeFailed")
	n.gpus.Status.GPUs[0].Amounts = v1alpha1.Amounts{}
	return n
}

func noDriver(m gpu.Model) machine {
	n := managed("n", m)
	n.gpus.Status.GPUs = nil
	return n
}

func TestAManagedPodIsPricedOnCardsThatMayRecoverButNotOnThoseInOtherUse(t *testing.T) {
	for name, c := range map[string]struct {
		node machine
		want gpu.Model
	}{
		"an Xid":                        {managed("n", a100).unhealthy("Xid"), a100},
		"no size":                       {unreadCard(a100), a100},
		"no driver":                     {noDriver(a100), a100},
		"pods of a plugin that is gone": {managed("n", a100).unhealthy("OtherOwner").offering("nvidia.com/gpu", "0"), a100},
		"a plugin":                      {managed("n", a100).unhealthy("OtherOwner").offering("nvidia.com/gpu", "1"), t4},
		"MIG":                           {managed("n", a100).unhealthy("MIG"), t4},
	} {
		pod := podWith(objects.VRAM("100%"))
		quote, err := inventoryOf([]machine{managed("cheap", t4), c.node}).Price(pod, setOf(t, pod, false), nil)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(flat(c.want.Capacity), quote.Set.GPURequests[0].Price); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestACountOnlyPodCostsItsCardThoughQuotientCannotHandThatOut(t *testing.T) {
	const slice = "nvidia.com/mig-1g.10gb"
	onSlice := podWith(objects.Limits(slice, "1"))
	sliceCost := setOf(t, onSlice, true).GPURequests[0].On(a100).Requests
	for name, c := range map[string]struct {
		node machine
		pod  *corev1.Pod
		want gpu.Amounts
	}{
		"a plugin's card":     {managed("n", a100).unhealthy("OtherOwner").offering("nvidia.com/gpu", "1"), podWith(oneGPU), a100.Capacity},
		"one without a label": {managed("n", a100).unhealthy("OtherOwner").offering("nvidia.com/gpu", "1").withoutProduct(), podWith(oneGPU), a100.Capacity},
		"one without a size":  {unreadCard(a100).offering("nvidia.com/gpu", "1"), podWith(oneGPU), a100.Capacity},
		"no driver":           {noDriver(a100).offering("nvidia.com/gpu", "1"), podWith(oneGPU), a100.Capacity},
		"a MIG instance":      {managed("n", a100).unhealthy("MIG").offering(slice, "7").withoutProduct(), onSlice, sliceCost},
	} {
		for _, node := range []string{"", "n"} {
			if node == "" && c.node.node.Labels[LabelProduct] == "" {
				continue // Only labels can keep a pod off a node, so until it is bound it costs the guess.
			}
			c.pod.Spec.NodeName = node
			charge := inventoryOf([]machine{c.node}).Charge(c.pod, dialect.Options{})
			if cost, err := charge.Current, charge.Problem; err != nil || cost.Total.Requests != c.want {
				t.Errorf("%s, on the node %q: got %v, %v, want %v", name, node, cost.Total.Requests, err, c.want)
			}
		}
	}
}
