package pricing

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/test/objects"
)

const (
	instanceType  = corev1.LabelInstanceTypeStable
	gkePool       = "cloud.google.com/gke-nodepool"
	gkeCard       = "cloud.google.com/gke-accelerator"
	gkeStrategy   = "cloud.google.com/gke-gpu-sharing-strategy"
	gkeClients    = "cloud.google.com/gke-max-shared-clients-per-gpu"
	gkePartition  = "cloud.google.com/gke-gpu-partition-size"
	karpenterCard = "karpenter.k8s.aws/instance-gpu-name"
)

type labels = []string

func TestANodeCostsWhatItsLabelsSay(t *testing.T) {
	for name, c := range map[string]struct {
		labels  labels
		want    gpu.Amounts
		guessed bool
	}{
		"GKE":                   {labels: labels{gkeCard, "nvidia-l4"}, want: amounts("121", "23034Mi")},
		"GKE, a B200":           {labels: labels{gkeCard, "nvidia-b200"}, want: amounts("2250", "183359Mi")},
		"GKE, time-shared":      {labels: labels{gkeCard, "nvidia-l4", gkeStrategy, "time-sharing", gkeClients, "4"}, want: amounts("30.25", "5758.5Mi")},
		"GKE, MIG":              {labels: labels{gkeCard, "nvidia-tesla-a100", gkePartition, "1g.5gb"}, want: amounts("44.571", "5Gi")},
		"GKE, time-shared MIG":  {labels: labels{gkeCard, "nvidia-tesla-a100", gkePartition, "1g.5gb", gkeStrategy, "time-sharing", gkeClients, "2"}, want: amounts("22.285", "2560Mi")},
		"GKE, with discovery":   {labels: labels{gkeCard, "nvidia-l4", LabelProduct, "NVIDIA-L4", gkeStrategy, "mps", gkeClients, "2"}, want: amounts("60.5", "11517Mi")},
		"EKS":                   {labels: labels{instanceType, "g4dn.xlarge"}, want: amounts("65", "15Gi")},
		"EKS, time-sliced":      {labels: labels{instanceType, "g4dn.xlarge", LabelProduct, "Tesla-T4-SHARED", labelReplicas, "5"}, want: amounts("13", "3Gi")},
		"EKS Auto Mode":         {labels: labels{"eks.amazonaws.com/instance-gpu-name", "l4"}, want: amounts("121", "23034Mi")},
		"Karpenter, a new size": {labels: labels{instanceType, "g5.999xlarge", karpenterCard, "a10g"}, want: amounts("70", "23028Mi")},
		"Karpenter, a variant":  {labels: labels{instanceType, "p4d.24xlarge", karpenterCard, "a100"}, want: amounts("312", "40Gi")},
		"AKS":                   {labels: labels{instanceType, "Standard_NC24ads_A100_v4"}, want: amounts("312", "80Gi")},
		"AKS, part of a card":   {labels: labels{instanceType, "Standard_NV18ads_A10_v5", LabelProduct, "NVIDIA-A10-12Q"}, want: amounts("62.5", "11514Mi")},

		"the admin's label":                {labels: labels{v1alpha1.LabelGPUModel, "l40s"}, want: amounts("362", "46068Mi")},
		"the admin's label wins":           {labels: labels{v1alpha1.LabelGPUModel, "L4", LabelProduct, "Tesla-T4", gkeCard, "nvidia-b200"}, want: amounts("121", "23034Mi")},
		"the admin's label names a pool":   {labels: labels{v1alpha1.LabelGPUModel, "Small"}, want: amounts("100", "16Gi")},
		"discovery wins over the cloud":    {labels: labels{instanceType, "g4dn.xlarge", LabelProduct, "NVIDIA-L4"}, want: amounts("121", "23034Mi")},
		"a short product and its memory":   {labels: labels{LabelProduct, "NVIDIA-V100", labelMemory, "32768"}, want: amounts("125", "32Gi")},
		"no label":                         {want: h100.Capacity, guessed: true},
		"an unknown instance type":         {labels: labels{instanceType, "g4dn.mega"}, want: h100.Capacity, guessed: true},
		"an unknown accelerator":           {labels: labels{gkeCard, "nvidia-l4-next"}, want: h100.Capacity, guessed: true},
		"a product that names no model":    {labels: labels{LabelProduct, "Tesla"}, want: h100.Capacity, guessed: true},
		"a typing mistake of the admin's":  {labels: labels{v1alpha1.LabelGPUModel, "T44", LabelProduct, "Tesla-T4"}, want: h100.Capacity, guessed: true},
		"sharing that is not understood":   {labels: labels{gkeCard, "nvidia-l4", gkeStrategy, "time-sharing", gkeClients, "many"}, want: amounts("121", "23034Mi")},
		"a partition that the card cannot": {labels: labels{gkeCard, "nvidia-l4", gkePartition, "1g.5gb"}, want: amounts("121", "23034Mi")},
	} {
		t.Run(name, func(t *testing.T) {
			inv := inventoryOf([]machine{labelledOnly("n", c.labels...).labelled("pool", "p")}, small)
			for how, pod := range map[string]*corev1.Pod{
				"selects it": podWith(oneGPU, selecting(corev1.LabelHostname, "n")), "names it": podWith(oneGPU, objects.OnNode("n")),
			} {
				quote, err := inv.Price(pod, setOf(t, pod, true), nil)
				if err != nil {
					t.Fatal(err)
				}
				if got := quote.Set.GPURequests[0].Price.Requests; got != c.want || quote.Set.Guessed != c.guessed {
					t.Errorf("a pod that %s costs %v, guessed: %v; want %v, %v", how, got, quote.Set.Guessed, c.want, c.guessed)
				}
				store(t, pod, quote.Set)
				pod.Spec.NodeName = "n"
				if charge := inv.Charge(pod, dialect.Options{}); charge.Current.Total.Requests != c.want || charge.Guessed != c.guessed {
					t.Errorf("once bound, a pod that %s costs %+v, want %v, guessed: %v", how, charge, c.want, c.guessed)
				}
			}
			if unknown := inv.UnknownNodes(); (len(unknown) > 0) != c.guessed {
				t.Errorf("UnknownNodes() = %v", unknown)
			}
		})
	}
}

func TestWhereNoLabelDividesACardItsInstanceTypeCan(t *testing.T) {
	for name, c := range map[string]struct {
		instanceType, resource, offered string
		want                            gpu.Amounts
	}{
		"time slices on EKS":       {"g4dn.xlarge", "nvidia.com/gpu.shared", "5", amounts("13", "3Gi")},
		"MIG's sevenths on AKS":    {"Standard_ND96asr_v4", "nvidia.com/gpu", "56", amounts("44.571", "6135667565")},
		"whole cards on that size": {"Standard_ND96asr_v4", "nvidia.com/gpu", "8", amounts("312", "40Gi")},
		"an unknown size":          {"g99.xlarge", "nvidia.com/gpu.shared", "5", h100.Capacity},
	} {
		inv := inventoryOf([]machine{labelledOnly("n", instanceType, c.instanceType).offering(c.resource, c.offered)})
		if cost := inv.Charge(podWith(objects.Limits(c.resource, "1"), objects.OnNode("n")), dialect.Options{}).Current; cost.Total.Requests != c.want {
			t.Errorf("%s: a bound pod costs %v, want %v", name, cost.Total.Requests, c.want)
		}
	}
}

func TestAPodLandsOnlyWhereItHasPaidAndAPoolCanGrowFromZero(t *testing.T) {
	cpuOnEKS := labelledOnly("cpu", instanceType, "m5.large").offering()
	cpuOnGKE := labelledOnly("cpu", instanceType, "e2-medium", gkePool, "default").offering()
	sharedL4 := labels{gkeCard, "nvidia-l4", gkeStrategy, "time-sharing", gkeClients, "4"}
	slicedT4 := labels{instanceType, "g4dn.xlarge", LabelProduct, "Tesla-T4-SHARED", labelReplicas, "5"}
	anH100 := []labels{{LabelProduct, "NVIDIA-H100-80GB-HBM3"}, {gkeCard, "nvidia-h100-80gb"}, {instanceType, "p5.48xlarge"}, {v1alpha1.LabelGPUModel, "H100"}, {}, {LabelProduct, "NVIDIA-Z9"}}
	aT4 := []labels{{LabelProduct, "Tesla-T4"}, {gkeCard, "nvidia-tesla-t4"}, {instanceType, "g4dn.xlarge"}, {instanceType, "Standard_NC4as_T4_v3"}, {v1alpha1.LabelGPUModel, "T4"}}

	for name, c := range map[string]struct {
		cluster  []machine
		headroom Headroom
		pod      *corev1.Pod
		want     gpu.Amounts
		// open and closed are nodes that join later. Each also gets the label pool=new.
		open, closed []labels
	}{
		"only T4s exist": {cluster: []machine{plugin("t", t4)}, pod: podWith(oneGPU), want: t4.Capacity, open: aT4, closed: anH100},
		"a named model in an empty pool": {
			cluster: []machine{plugin("h", h100)}, pod: podWith(oneGPU, wants("T4"), selecting("pool", "new")), want: t4.Capacity, open: aT4, closed: anH100,
		},
		"nothing is known": {
			pod: podWith(oneGPU), want: h100.Capacity, open: append(append([]labels{}, aT4...), anH100[:5]...),
			closed: []labels{{gkeCard, "nvidia-b200"}, {instanceType, "p5en.48xlarge"}, {karpenterCard, "h200"}, {LabelProduct, "NVIDIA-B200"}, {v1alpha1.LabelGPUModel, "B200"}},
		},
		"GKE from zero": {
			cluster: []machine{cpuOnGKE}, pod: podWith(oneGPU, selecting(gkeCard, "nvidia-l4")), want: l4.Capacity,
			open:   []labels{{gkeCard, "nvidia-l4"}, sharedL4, {gkeCard, "nvidia-l4", LabelProduct, "NVIDIA-L4"}},
			closed: []labels{{gkeCard, "nvidia-l4", v1alpha1.LabelGPUModel, "H100"}},
		},
		"GKE's time-sharing from zero": {
			cluster: []machine{cpuOnGKE}, pod: podWith(oneGPU, selecting(sharedL4...)), want: amounts("30.25", "5758.5Mi"), open: []labels{sharedL4},
		},
		"a quarter of an L4 is no whole one": {
			cluster: []machine{labelledOnly("s", sharedL4...)}, pod: podWith(oneGPU), want: amounts("30.25", "5758.5Mi"),
			open: []labels{sharedL4}, closed: []labels{{gkeCard, "nvidia-l4"}, {gkeCard, "nvidia-l4", gkeStrategy, "time-sharing", gkeClients, "2"}},
		},
		"Karpenter from zero, and once discovery has labelled the node": {
			cluster: []machine{cpuOnEKS}, pod: podWith(oneGPU, requiring(term(karpenterCard, "In", "t4", "h100"))), headroom: roomFor("100", "1Ti"), want: t4.Capacity,
			open:   []labels{{instanceType, "g4dn.xlarge", karpenterCard, "t4"}, {instanceType, "g4dn.xlarge", karpenterCard, "t4", LabelProduct, "Tesla-T4-SHARED"}},
			closed: []labels{{instanceType, "p5.48xlarge", karpenterCard, "h100"}},
		},
		"a new node is not time-sliced until discovery says so": {
			cluster: []machine{labelledOnly("s", slicedT4...)}, pod: podWith(oneGPU), want: t4.Capacity, open: []labels{slicedT4, slicedT4[:2]},
		},
		"a pod that can pay only for a slice waits for one": {
			cluster: []machine{labelledOnly("s", slicedT4...)}, headroom: roomFor("20", "1Ti"), pod: podWith(oneGPU), want: amounts("13", "3Gi"),
			open: []labels{slicedT4}, closed: []labels{slicedT4[:2]},
		},
		"a cloud's label that has been wrong is not trusted beside discovery": {
			cluster: []machine{plugin("t", t4), plugin("h", h100).labelled(instanceType, "g4dn.xlarge")}, headroom: roomFor("100", "1Ti"), pod: podWith(oneGPU), want: t4.Capacity,
			open: []labels{{instanceType, "g4dn.xlarge"}}, closed: []labels{{instanceType, "g4dn.xlarge", LabelProduct, "NVIDIA-L4"}},
		},
		"a peer's share": {
			cluster: []machine{plugin("t", t4)}, pod: podWith(objects.Annotated("gpu-fraction", "0.5")), want: amounts("32.5", "7680Mi"), open: aT4, closed: anH100,
		},
	} {
		for _, withGate := range []bool{false, true} {
			t.Run(name+", gated: "+strconv.FormatBool(withGate), func(t *testing.T) {
				pod, headroom := c.pod.DeepCopy(), c.headroom
				if withGate {
					gated(pod)
				}
				if headroom == nil {
					headroom = roomFor("1M", "1Pi")
				}
				quote, err := inventoryOf(c.cluster).Price(pod, setOf(t, pod, true), headroom)
				if err != nil || quote.Set.GPURequests[0].Price.Requests != c.want {
					t.Fatalf("Price() = %+v, %v, want %v", quote.Set, err, c.want)
				}
				pod = pinned(t, pod, quote.Pin)
				for want, nodes := range map[bool][]labels{true: c.open, false: c.closed} {
					for _, pairs := range nodes {
						if got := selects(pod, labelledOnly("later", pairs...).labelled("pool", "new").node); got != want {
							t.Errorf("the pod selects a node with %q: %v, want %v", pairs, got, want)
						}
					}
				}
			})
		}
	}
}

// docs/concepts/clouds.md says what each autoscaler does with the requirements that are ruled out here.
func TestAPinHasOnlyWhatItsCloudAccepts(t *testing.T) {
	gke := func(name string) machine {
		return labelledOnly(name, instanceType, "g2-standard-4", gkePool, "a", gkeCard, "nvidia-l4")
	}
	eks := labelledOnly("n", instanceType, "g99.xlarge", karpenterCard, "z9")
	googles := func(r affinity.Requirement) bool { return strings.HasPrefix(r.Key, "cloud.google.com/") }
	for name, c := range map[string]struct {
		cluster []machine
		pod     *corev1.Pod
		accepts func(affinity.Requirement) bool
	}{
		"GKE": {[]machine{gke("gke-a"), gke("gke-b").labelled(LabelProduct, "NVIDIA-L4")}, podWith(oneGPU), func(r affinity.Requirement) bool {
			return googles(r) || r.Operator == corev1.NodeSelectorOpDoesNotExist || r.Operator == corev1.NodeSelectorOpNotIn
		}},
		"Autopilot":      {[]machine{gke("gk3-a")}, podWith(oneGPU, selecting("pool", "new")), googles},
		"a ComputeClass": {[]machine{gke("gke-a")}, podWith(oneGPU, selecting("cloud.google.com/compute-class", "gpus")), googles},
		"Karpenter": {[]machine{eks}, podWith(oneGPU), func(r affinity.Requirement) bool {
			return r.Operator != corev1.NodeSelectorOpNotIn || r.Key == instanceType || r.Key == karpenterCard
		}},
	} {
		quote, err := inventoryOf(c.cluster).Price(c.pod, setOf(t, c.pod, true), roomFor("1M", "1Pi"))
		if err != nil {
			t.Fatal(err)
		}
		terms := affinity.Required(&pinned(t, c.pod, quote.Pin).Spec)
		if text, _ := json.Marshal(terms); len(terms) == 0 || len(text) > 8<<10 {
			t.Errorf("%s: the pin has %d terms in %d bytes, want some in a few KiB", name, len(terms), len(text))
		}
		for _, term := range terms {
			for _, r := range term.MatchExpressions {
				if !c.accepts(r) {
					t.Errorf("%s: the pin has %v", name, r)
				}
			}
		}
	}

	pod := podWith(oneGPU, selecting(gkeCard, "nvidia-l4"))
	quote, err := inventoryOf([]machine{gke("gk3-a")}).Price(pod, setOf(t, pod, true), roomFor("1M", "1Pi"))
	if diff := cmp.Diff(pod, pinned(t, pod, quote.Pin)); err != nil || diff != "" {
		t.Errorf("on Autopilot a pod that selects its card was changed (%v):\n%s", err, diff)
	}
}

func TestTooManyTermsAreRefused(t *testing.T) {
	for _, n := range []int{100, affinity.MaxTerms + 1} {
		var terms []corev1.NodeSelectorTerm
		for i := range n {
			terms = append(terms, term("zone", "In", strconv.Itoa(i)))
		}
		pod := podWith(oneGPU, requiring(terms...))
		quote, err := inventoryOf(nil).Price(pod, setOf(t, pod, true), roomFor("1M", "1Pi"))
		if err == nil {
			err = quote.Pin.Apply(&pod.Spec)
		}
		if err == nil || !strings.Contains(err.Error(), "at most 256") {
			t.Errorf("with %d terms: %v, want the limit", n, err)
		}
	}
}
