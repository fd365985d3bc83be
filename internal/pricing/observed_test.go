package pricing

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

// observedOnly returns a device-plugin node whose cards no label names, and its observer's GPUNode as a cache holds it.
func observedOnly(name string, cards ...gpu.Model) machine {
	reported := managed(name, cards...).gpus
	reported.Status.Observed = true
	trimmed, _ := TrimGPUNode(reported)
	return machine{unlabelled(name).node, trimmed.(*v1alpha1.GPUNode)}
}

func TestAnObservedNodeNeedsNoLabelToBePricedAndPinned(t *testing.T) {
	mixed := []machine{observedOnly("t1", t4), observedOnly("t2", t4), observedOnly("h", h100), unlabelled("u"), plugin("labelled", t4)}
	var crowd []machine
	for i := range maxObservedHosts + 1 {
		crowd = append(crowd, observedOnly(fmt.Sprint("t", i), t4))
	}
	ample := roomFor("9000", "900Gi")
	for name, test := range map[string]struct {
		cluster  []machine
		pod      *corev1.Pod
		headroom Headroom
		want     gpu.Model
		guessed  bool
		// on lists the nodes that the pod can reach. It is nil for all.
		on []string
	}{
		"its true card":              {cluster: mixed[:2], pod: podWith(oneGPU), headroom: ample, want: t4},
		"only what the quota holds":  {cluster: mixed, pod: podWith(oneGPU), headroom: roomFor("100", "20Gi"), want: t4, on: []string{"t1", "t2", "labelled"}},
		"the same once it is lifted": {cluster: mixed[:3], pod: podWith(oneGPU, gated, requiring(term("zone", corev1.NodeSelectorOpDoesNotExist))), headroom: roomFor("100", "20Gi"), want: t4, on: []string{"t1", "t2"}},
		"the model that it wants":    {cluster: mixed[:3], pod: podWith(oneGPU, wants("H100")), headroom: ample, want: h100, on: []string{"h"}},
		"unknown cards, but not the model that it avoids": {
			cluster: mixed, pod: podWith(oneGPU, avoids("T4")), headroom: ample, want: h100, guessed: true, on: []string{"h", "u"},
		},
		"two nodes with one host name": {
			cluster: []machine{observedOnly("t", t4), observedOnly("h", h100).labelled(corev1.LabelHostname, "t")}, pod: podWith(oneGPU), headroom: ample, want: h100, guessed: true,
		},
		"a node of two models": {cluster: []machine{observedOnly("t", t4, l4)}, pod: podWith(oneGPU), headroom: ample, want: h100, guessed: true},
		"under Karpenter":      {cluster: []machine{observedOnly("t", t4).labelled(labelKarpenterPool, "gpus")}, pod: podWith(oneGPU), headroom: ample, want: h100, guessed: true},
		"too many to name":     {cluster: crowd, pod: podWith(oneGPU), headroom: ample, want: h100, guessed: true},
	} {
		t.Run(name, func(t *testing.T) {
			inv := inventoryOf(test.cluster)
			quote, err := inv.Price(test.pod, setOf(t, test.pod, true), test.headroom)
			if err != nil {
				t.Fatal(err)
			}
			if got := quote.Set.GPURequests[0].Price.Requests; got != test.want.Capacity || quote.Set.Guessed != test.guessed {
				t.Errorf("the price is %v, guessed: %t; want that of %v, guessed: %t", got, quote.Set.Guessed, test.want, test.guessed)
			}
			pod := pinned(t, test.pod, quote.Pin)
			for _, m := range test.cluster {
				if got, want := selects(pod, m.node), test.on == nil || slices.Contains(test.on, m.node.Name); got != want {
					t.Errorf("the pod can reach %s: %t, want %t", m.node.Name, got, want)
				}
			}
			if err := inv.Verify(pod, quote.Set, true); err != nil {
				t.Errorf("Verify() of the pinned pod = %v", err)
			}
			if ChoosesNodes(&pod.Spec) != ChoosesNodes(&test.pod.Spec) {
				t.Error("the pin is taken for the author's choice of nodes")
			}
		})
	}
}

func TestAPodThatPaidForAnObservedCardReachesNoOtherUnlabelledNode(t *testing.T) {
	inv, pod := inventoryOf([]machine{observedOnly("t", t4)}), podWith(oneGPU)
	quote, err := inv.Price(pod, setOf(t, pod, true), roomFor("9000", "900Gi"))
	if err != nil {
		t.Fatal(err)
	}
	if selects(pinned(t, pod, quote.Pin), unlabelled("later").node) {
		t.Error("the pod can reach a node that joins later")
	}
	if inv.Verify(pod, quote.Set, true) == nil {
		t.Error("Verify() accepts the price without the pin")
	}
}

func TestABoundPodCostsItsObservedCard(t *testing.T) {
	for name, m := range map[string]machine{"named by its host": observedOnly("t", t4), "not named": observedOnly("t", t4).labelled(corev1.LabelHostname, "")} {
		charge := inventoryOf([]machine{m}).Charge(podWith(oneGPU, objects.OnNode("t")), dialect.Options{})
		want := gpu.CardsOf(gpu.SetOf(t4.Name), gpu.WholeCard)
		if got := charge.Current.Total; got.Requests != t4.Capacity || got.Cards != want || charge.Guessed {
			t.Errorf("%s: the pod costs %+v, guessed: %t", name, got, charge.Guessed)
		}
	}
}

func TestNoShareIsPricedAsIfAnObservedNodeCouldTakeIt(t *testing.T) {
	pod := podWith(objects.VRAM("8Gi"))
	quote, err := inventoryOf([]machine{observedOnly("b", big), managed("s", small)}).Price(pod, setOf(t, pod, false), nil)
	if diff := cmp.Diff([]string{small.Name}, quote.Set.PricedOn); err != nil || diff != "" {
		t.Errorf("Price() = %v, on (-want +got):\n%s", err, diff)
	}
}
