package pricing

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

type priceCase struct {
	cluster  []machine
	pools    []gpu.Model
	headroom Headroom
	pod      *corev1.Pod

	// want is the first claim's requests on each GPU.
	want gpu.Amounts
	// off names the nodes that the pod selects and that its pin keeps it off.
	off string
	// warning and denial are parts of the text.
	warning, denial string
}

func (c priceCase) check(t *testing.T, countOnly bool) {
	t.Helper()
	inv := inventoryOf(c.cluster, c.pools...)
	quote, err := inv.Price(c.pod, setOf(t, c.pod, countOnly), c.headroom)
	if c.denial != "" {
		if err == nil || !strings.Contains(err.Error(), c.denial) {
			t.Fatalf("Price() = %v, want a denial with %q", err, c.denial)
		}
		return
	}
	if err != nil {
		t.Fatalf("Price() = %v", err)
	}
	if got := quote.Set.GPURequests[0].Price.Requests; got != c.want {
		t.Errorf("price = %v on %q, want %v", got, quote.Set.PricedOn, c.want)
	}
	pod := pinned(t, c.pod, quote.Pin)
	var off []string
	for _, m := range c.cluster {
		if m.gpus == nil && selects(c.pod, m.node) && !selects(pod, m.node) {
			off = append(off, m.node.Name)
		}
	}
	if got := strings.Join(off, " "); got != c.off {
		t.Errorf("the pin keeps the pod off %q, want %q", got, c.off)
	}
	if got := strings.Join(quote.Warnings, "\n"); !strings.Contains(got, c.warning) || c.warning == "" && got != "" {
		t.Errorf("warnings = %q, want %q", got, c.warning)
	}
	if err := inv.Verify(pod, quote.Set, c.headroom != nil); err != nil {
		t.Errorf("Verify() = %v", err)
	}
}

func TestPriceOfAManagedPod(t *testing.T) {
	both := []machine{managed("s", small).labelled("zone", "a"), managed("b", big).labelled("zone", "b")}
	withBig := func(m machine) []machine { return []machine{managed("s", small), m} }
	half := objects.VRAM("50%")
	halfOfSmall, halfOfBig := amounts("50", "8Gi"), amounts("200", "40Gi")
	two := objects.Annotated(v1alpha1.AnnotationGPUCount, "2")
	upTo := func(limit string) objects.PodOption { return objects.Annotated(v1alpha1.AnnotationVRAMLimit, limit) }
	const waits = "it will wait"

	for name, c := range map[string]priceCase{
		"a share costs that of the dearest model":   {cluster: both, pod: podWith(half), want: halfOfBig},
		"a whole GPU costs the dearest card":        {cluster: both, pod: podWith(oneGPU), want: big.Capacity},
		"a size takes the same share of the TFlops": {cluster: both, pod: podWith(objects.VRAM("8Gi")), want: amounts("50", "8Gi")},
		"each dimension has its own maximum": {
			cluster: []machine{managed("a", a10), managed("l", l4)}, pod: podWith(oneGPU),
			want: gpu.Amounts{a10.Capacity[gpu.TFlops], l4.Capacity[gpu.VRAM]},
		},
		"cards a byte apart are told apart": {
			cluster: []machine{managed("a", objects.Model("Big=400/85899345921")), managed("b", objects.Model("Big=400/85899345922"))},
			pod:     podWith(oneGPU), want: amounts("400", "85899345922"),
		},
		"a card that is too small does not count": {cluster: both, pod: podWith(objects.VRAM("20Gi")), want: amounts("100", "20Gi")},
		"a share rounds down": {
			cluster: []machine{managed("n", objects.Model("Odd=1/1073741825"))}, pod: podWith(half), want: amounts("500m", "512Mi"),
		},

		"headroom for all drops nothing":    {cluster: both, headroom: roomFor("200", "40Gi"), pod: podWith(half), want: halfOfBig},
		"headroom drops the dear model":     {cluster: both, headroom: roomFor("200", "39Gi"), pod: podWith(half), want: halfOfSmall},
		"if none fits the cheapest is paid": {cluster: both, headroom: roomFor("1", "1Gi"), pod: podWith(half), want: halfOfSmall},
		"headroom must hold every GPU": {
			cluster: []machine{managed("s", small, small), managed("b", big, big)}, headroom: roomFor("399", "1Ti"),
			pod: podWith(half, two), want: halfOfSmall,
		},
		"a model that waiting can bring beats a cheaper one that never fits": {
			cluster: []machine{managed("a", a10), managed("l", l4)}, pod: podWith(oneGPU), want: a10.Capacity,
			headroom: func(cost workload.Cost) Fit { return max(FitsLater, roomFor("1k", "23030Mi")(cost)) },
		},
		"a guess for a node without a GPUNode does not stand in for a known card that waiting can bring": {
			cluster: []machine{managed("s", small), {node: managed("new", big).node}}, pools: []gpu.Model{objects.Model("Huge=4000/4Gi"), objects.Model("Wide=1/80Gi")},
			pod: podWith(objects.VRAM("8Gi"), avoids("Wide")), want: halfOfSmall,
			headroom: func(cost workload.Cost) Fit {
				if cost.Total.Cards.Total() > gpu.WholeCard/4 {
					return FitsLater
				}
				return FitsNow
			},
		},

		"a named model":              {cluster: both, pod: podWith(half, wants("small")), want: halfOfSmall},
		"an excluded model":          {cluster: both, pod: podWith(half, avoids("BIG")), want: halfOfSmall},
		"A10 is not A100":            {cluster: []machine{managed("a", a10), managed("b", a100)}, pod: podWith(wants("A10")), want: a10.Capacity},
		"a listed UUID":              {cluster: both, pod: podWith(half, objects.Annotated("nvidia.com/use-gpuuuid", "s-0")), want: halfOfSmall},
		"an excluded card":           {cluster: withBig(managed("b", big).excluding("b-0")), pod: podWith(half), want: halfOfSmall},
		"a selector":                 {cluster: both, pod: podWith(half, selecting("zone", "a")), want: halfOfSmall},
		"an affinity":                {cluster: both, pod: podWith(half, requiring(term("zone", "NotIn", "b"))), want: halfOfSmall},
		"any of an affinity's terms": {cluster: both, pod: podWith(half, requiring(term("zone", "In", "a"), nodeNamed("b"))), want: halfOfBig},
		"a node with too few cards":  {cluster: []machine{managed("s", small, small), managed("b", big)}, pod: podWith(half, two), want: halfOfSmall},
		"a device-plugin node":       {cluster: withBig(plugin("h", h100)), pod: podWith(half), want: halfOfSmall},

		"a taint":               {cluster: withBig(managed("b", big).tainted("team", "NoSchedule")), pod: podWith(half), want: halfOfSmall},
		"a tolerated taint":     {cluster: withBig(managed("b", big).tainted("team", "NoExecute")), pod: podWith(half, tolerating("team")), want: halfOfBig},
		"a soft taint":          {cluster: withBig(managed("b", big).tainted("team", "PreferNoSchedule")), pod: podWith(half), want: halfOfBig},
		"a taint that passes":   {cluster: withBig(managed("b", big).tainted(corev1.TaintNodeNotReady, "NoSchedule")), pod: podWith(half), want: halfOfBig},
		"a taint and a gate":    {cluster: withBig(managed("b", big).tainted("team", "NoSchedule")), pod: podWith(half, gated), want: halfOfBig},
		"a taint on every node": {cluster: []machine{managed("b", big).tainted("team", "NoSchedule")}, pod: podWith(half), want: halfOfBig, warning: waits},

		"one model of a mixed node": {
			cluster: []machine{managed("m", small, big)}, headroom: roomFor("50", "8Gi"), pod: podWith(half), want: halfOfSmall,
		},
		"a count that takes both models of a mixed node": {
			cluster: []machine{managed("m", small, big)}, headroom: roomFor("100", "16Gi"), pod: podWith(half, two), want: halfOfBig,
		},

		"a pool scaled to zero":            {cluster: both[:1], pools: []gpu.Model{big}, pod: podWith(half), want: halfOfBig},
		"a pool alone":                     {pools: []gpu.Model{small}, pod: podWith(half), want: halfOfSmall},
		"a pool of another product":        {pools: []gpu.Model{small, big}, pod: podWith(half, selecting(LabelProduct, "Small")), want: halfOfSmall},
		"a pool whose labels are unknown":  {cluster: both[:1], pools: []gpu.Model{big}, pod: podWith(half, selecting("zone", "a")), want: halfOfBig},
		"no pool grows a named node":       {cluster: both, pools: []gpu.Model{h100}, pod: podWith(half, requiring(nodeNamed("s"))), want: halfOfSmall},
		"no pool grows a named host":       {cluster: both, pools: []gpu.Model{h100}, pod: podWith(half, selecting(corev1.LabelHostname, "s")), want: halfOfSmall},
		"no pool cheapens a named node":    {cluster: both, pools: []gpu.Model{small}, headroom: roomFor("50", "8Gi"), pod: podWith(half, requiring(nodeNamed("b"))), want: halfOfBig},
		"a label stands in for a GPUNode":  {cluster: []machine{{node: managed("t", t4).node}}, pod: podWith(oneGPU), want: t4.Capacity},
		"no node is handed over yet":       {cluster: []machine{plugin("t", t4)}, pod: podWith(oneGPU), want: t4.Capacity, warning: "no node is managed"},
		"no model known":                   {pod: podWith(oneGPU), want: h100.Capacity, warning: waits},
		"no model known but a named one":   {pod: podWith(wants("t4")), want: t4.Capacity, warning: waits},
		"no model known but a product":     {pod: podWith(oneGPU, selecting(LabelProduct, "Tesla-T4")), want: t4.Capacity, warning: waits},
		"a named family costs its dearest": {pod: podWith(wants("V100")), want: amounts("125", "32Gi"), warning: waits},
		"a name outside the catalogue":     {pod: podWith(wants("Z9")), want: h100.Capacity, warning: waits},
		"more than any card": {
			cluster: both, pod: podWith(objects.VRAM("200Gi")), want: amounts("989", "200Gi"),
			warning: "1 GPU(s) with vram 200Gi, so it will wait for one; the largest cards are " + big.String(),
		},

		"above its limit on one model":         {cluster: both, pod: podWith(half, upTo("10Gi")), want: halfOfSmall},
		"above its limit on every model":       {cluster: both, pod: podWith(half, upTo("7Gi")), denial: `vram-request "50%" is above its limit`},
		"a size above a share on every model":  {cluster: both, pod: podWith(objects.VRAM("9Gi"), upTo("10%")), denial: `for example to "9Gi"`},
		"above its limit on the named model":   {cluster: both, pod: podWith(half, upTo("10Gi"), wants("Big")), denial: "above its limit"},
		"above its limit on the selected node": {cluster: both, pod: podWith(half, upTo("10Gi"), selecting("zone", "b")), denial: `for example to "40Gi"`},
		"above its limit on the selected pool": {
			pools: []gpu.Model{small, big}, pod: podWith(half, upTo("10Gi"), selecting(LabelProduct, "Big")), denial: `for example to "40Gi"`,
		},
		"above its limit with no model known": {pod: podWith(half, upTo("10Gi")), denial: "above its limit"},
		"within its limit behind a taint": {
			cluster: []machine{managed("s", small).tainted("team", "NoSchedule"), managed("b", big)}, pod: podWith(half, upTo("10Gi")),
			want: halfOfSmall, warning: waits,
		},
	} {
		t.Run(name, func(t *testing.T) { c.check(t, false) })
	}
}

func TestPriceOfACountOnlyPod(t *testing.T) {
	both := []machine{plugin("t", t4), plugin("h", h100)}
	tainted := []machine{plugin("t", t4), plugin("h", h100).tainted("team", "NoSchedule")}
	tight, roomy := roomFor("200", "1Ti"), roomFor("1k", "1Ti")
	mig := func(profile string) objects.PodOption { return objects.Limits("nvidia.com/mig-"+profile, "1") }
	shared := objects.Limits("nvidia.com/gpu.shared", "1")
	sharing := func(name string) machine { return plugin(name, t4).offering("nvidia.com/gpu.shared", "16") }

	for name, c := range map[string]priceCase{
		"the dearest card":            {cluster: both, pod: podWith(oneGPU), want: h100.Capacity},
		"all that fit are open":       {cluster: both, headroom: roomy, pod: podWith(oneGPU), want: h100.Capacity},
		"a pin if a model is dropped": {cluster: both, headroom: tight, pod: podWith(oneGPU), want: t4.Capacity, off: "h"},
		"a pin to all that fit": {
			cluster: append([]machine{plugin("a", a10)}, both...), headroom: tight, pod: podWith(oneGPU), want: a10.Capacity, off: "h",
		},
		"if none fits the cheapest is paid": {cluster: both, headroom: roomFor("1", "1Gi"), pod: podWith(oneGPU), want: t4.Capacity, off: "h"},
		"a pin to a named model":            {cluster: both, pod: podWith(oneGPU, wants("T4")), want: t4.Capacity, off: "h"},
		"a pin to a named model to come":    {cluster: both[1:], pod: podWith(oneGPU, wants("T4")), want: t4.Capacity, off: "h"},
		"a pin off the only model":          {cluster: both[:1], pod: podWith(oneGPU, avoids("T4")), want: h100.Capacity, off: "t"},
		"its own selector needs no pin":     {cluster: both, headroom: tight, pod: podWith(oneGPU, selecting(LabelProduct, "Tesla-T4")), want: t4.Capacity},
		"a managed node":                    {cluster: []machine{plugin("t", t4), managed("h", h100)}, pod: podWith(oneGPU), want: t4.Capacity},
		"a taint":                           {cluster: tainted, pod: podWith(oneGPU), want: t4.Capacity},
		"a taint is no fence under a quota": {cluster: tainted, headroom: roomy, pod: podWith(oneGPU), want: t4.Capacity, off: "h"},
		"a node with too few cards": {
			cluster: []machine{plugin("t", t4), plugin("h", h100).offering("nvidia.com/gpu", "1")},
			pod:     podWith(objects.Limits("nvidia.com/gpu", "2")), want: t4.Capacity,
		},
		"a plugin that has not reported": {cluster: []machine{plugin("t", t4), plugin("h", h100).offering()}, pod: podWith(oneGPU), want: h100.Capacity},
		"a pool scaled to zero":          {cluster: both[:1], pools: []gpu.Model{h100}, pod: podWith(oneGPU), want: h100.Capacity},
		"a pin off a pool":               {cluster: both[:1], pools: []gpu.Model{h100}, headroom: tight, pod: podWith(oneGPU), want: t4.Capacity},
		"an empty term leads to no pool": {
			cluster: both[:1], pools: []gpu.Model{h100}, headroom: tight, want: t4.Capacity,
			pod: podWith(oneGPU, requiring(corev1.NodeSelectorTerm{}, term(corev1.LabelOSStable, "Exists"))),
		},
		"no model known": {pod: podWith(oneGPU), want: h100.Capacity},
		"a product outside the catalogue": {
			cluster: []machine{plugin("z", objects.Model("Z9=1/1Gi")).labelled(labelMemory, "2048")}, pod: podWith(oneGPU), want: amounts("989", "2Gi"),
		},

		"an unlabelled node costs the reference model":     {cluster: []machine{unlabelled("u"), plugin("t", t4)}, pod: podWith(oneGPU), want: h100.Capacity},
		"a pod's own keys do not price an unlabelled node": {cluster: []machine{unlabelled("u")}, pod: podWith(oneGPU, wants("T4")), want: h100.Capacity},
		"an unlabelled node costs its GPUNode's card": {
			cluster: []machine{managed("u", b200).withoutProduct().offering("nvidia.com/gpu", "1")}, pod: podWith(oneGPU), want: b200.Capacity,
		},
		"a pin off an unlabelled node": {
			cluster: []machine{unlabelled("u"), plugin("t", t4)}, headroom: tight, pod: podWith(oneGPU), want: t4.Capacity, off: "u",
		},
		"an unlabelled node costs the cluster's most expensive card": {
			cluster: []machine{unlabelled("u").labelled("zone", "a"), plugin("b", b200)}, pod: podWith(oneGPU, selecting("zone", "a")), want: b200.Capacity,
		},
		"a pin that keeps an unlabelled node": {cluster: []machine{unlabelled("u"), plugin("t", t4)}, headroom: roomy, pod: podWith(oneGPU), want: h100.Capacity},
		"only unlabelled nodes and no room":   {cluster: []machine{unlabelled("u")}, headroom: tight, pod: podWith(oneGPU), want: h100.Capacity},

		"nodeName":                      {cluster: both, pools: []gpu.Model{b200}, pod: podWith(oneGPU, objects.OnNode("t")), want: t4.Capacity},
		"nodeName beyond the headroom":  {cluster: both, headroom: tight, pod: podWith(oneGPU, objects.OnNode("h")), want: h100.Capacity},
		"nodeName against its selector": {cluster: both, pod: podWith(oneGPU, objects.OnNode("h"), selecting(LabelProduct, "Tesla-T4")), want: h100.Capacity},
		"nodeName against its model":    {cluster: both, pod: podWith(oneGPU, objects.OnNode("h"), wants("T4")), denial: `spec.nodeName "h" has the GPU model NVIDIA H100`},
		"nodeName of a managed node":    {cluster: []machine{managed("b", b200)}, pod: podWith(oneGPU, objects.OnNode("b")), want: b200.Capacity},
		"nodeName of an unknown node":   {cluster: both[:1], pod: podWith(oneGPU, objects.OnNode("new")), want: h100.Capacity},

		"MIG costs sevenths": {
			cluster: []machine{plugin("a", a100).offering("nvidia.com/mig-3g.40gb", "2"), plugin("h", h100)}, pod: podWith(mig("3g.40gb")), want: amounts("133.714", "40Gi"),
		},
		"MIG costs quarters of an A30": {
			cluster: []machine{plugin("a", a30).offering("nvidia.com/mig-2g.12gb", "2")}, pod: podWith(mig("2g.12gb")), want: amounts("82.5", "12Gi"),
		},
		"MIG is not on cards without it": {
			cluster: []machine{plugin("t", t4).offering()}, pools: []gpu.Model{l4, a100}, headroom: roomFor("20", "1Ti"), pod: podWith(mig("1g.10gb")), want: amounts("44.571", "10Gi"),
		},
		"MIG that fills a named card": {pod: podWith(mig("7g.80gb"), wants("H100")), want: amounts("989", "80Gi")},
		"MIG offered as nvidia.com/gpu": {
			cluster: []machine{plugin("a", a100).labelled(LabelProduct, "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb")}, pod: podWith(oneGPU), want: amounts("44.571", "10Gi"),
		},

		"gpu.shared is divided by the replicas": {cluster: []machine{sharing("t").labelled(labelReplicas, "4")}, pod: podWith(shared), want: amounts("16.25", "3840Mi")},
		"gpu.shared with replicas unknown":      {cluster: []machine{sharing("t")}, pod: podWith(shared), want: t4.Capacity},
		"gpu.shared with replicas unreadable":   {cluster: []machine{sharing("t").labelled(labelReplicas, "many")}, pod: podWith(shared), want: t4.Capacity},
		"gpu.shared where replicas differ": {
			cluster: []machine{sharing("a").labelled(labelReplicas, "4"), sharing("b").labelled(labelReplicas, "2")}, pod: podWith(shared), want: amounts("32.5", "7680Mi"),
		},
		"a whole GPU beside shared ones": {cluster: []machine{plugin("t", t4).labelled(labelReplicas, "4")}, pod: podWith(oneGPU), want: t4.Capacity},
		"shared cards offered as nvidia.com/gpu": {
			cluster: []machine{plugin("t", t4).labelled(labelReplicas, "4").labelled(LabelProduct, "Tesla-T4-SHARED")}, pod: podWith(oneGPU), want: amounts("16.25", "3840Mi"),
		},
	} {
		t.Run(name, func(t *testing.T) { c.check(t, true) })
	}
}

func TestPriceOfSeveralClaims(t *testing.T) {
	// Each container reserves a size and no TFlops, and an uncapped amount costs the whole card as a limit.
	pod := podWith(objects.Limits("nvidia.com/gpumem", "4096"), objects.Container("half", "nvidia.com/gpumem-percentage", "50"))
	set := setOf(t, pod, false)
	quote, err := inventoryOf([]machine{managed("s", small), managed("b", big)}).Price(pod, set, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := setOf(t, pod, false)
	if diff := cmp.Diff(want, set); diff != "" {
		t.Errorf("Price changed its argument (-want +got):\n%s", diff)
	}
	want.PricedOn = []string{"Big", "Small"}
	want.GPURequests[0].Price = workload.Price{Requests: amounts("0", "4Gi"), Limits: amounts("400", "4Gi")}
	want.GPURequests[1].Price = workload.Price{Requests: amounts("0", "40Gi"), Limits: amounts("400", "40Gi")}
	want.GPURequests[0].CountOn("Big or Small", 250)
	want.GPURequests[1].CountOn("Big or Small", 500)
	if diff := cmp.Diff(Quote{Set: want}, quote); diff != "" {
		t.Errorf("Price() (-want +got):\n%s", diff)
	}
}

func TestVerify(t *testing.T) {
	inv := inventoryOf([]machine{managed("mt", t4), managed("mh", h100), plugin("t", t4), plugin("h", h100)})
	justUnder := func(a gpu.Amounts) gpu.Amounts { return a.Subtract(gpu.Amounts{0, 1}) }
	onT4 := selecting(LabelProduct, "Tesla-T4")
	pinnedTo := func(m gpu.Model) *corev1.Pod {
		pod := podWith(oneGPU, wants(m.Name))
		quote, err := inv.Price(pod, setOf(t, pod, true), roomFor("1k", "1Ti"))
		if err != nil {
			t.Fatal(err)
		}
		return pinned(t, pod, quote.Pin)
	}

	for name, c := range map[string]struct {
		pod       *corev1.Pod
		countOnly bool
		paid      workload.Price
		want      error
	}{
		"managed, paid for all":             {pod: podWith(oneGPU), paid: flat(h100.Capacity)},
		"managed, paid for one model":       {pod: podWith(oneGPU), paid: flat(t4.Capacity)},
		"managed, paid for none":            {pod: podWith(oneGPU), paid: flat(justUnder(t4.Capacity)), want: ErrUnderpaid},
		"managed, paid for the wrong model": {pod: podWith(wants("H100")), paid: flat(t4.Capacity), want: ErrUnderpaid},
		"managed, limits unpaid":            {pod: podWith(oneGPU), paid: workload.Price{Requests: h100.Capacity}, want: ErrUnderpaid},

		"count-only, pinned to what it paid for":  {pod: pinnedTo(h100), countOnly: true, paid: flat(h100.Capacity)},
		"count-only, overpaid":                    {pod: pinnedTo(t4), countOnly: true, paid: flat(b200.Capacity)},
		"count-only, a byte short":                {pod: pinnedTo(h100), countOnly: true, paid: flat(justUnder(h100.Capacity)), want: ErrUnderpaid},
		"count-only, paid only for today's nodes": {pod: podWith(oneGPU), countOnly: true, paid: flat(h100.Capacity), want: ErrUnderpaid},
		"count-only, gated":                       {pod: podWith(oneGPU, gated), countOnly: true, paid: flat(t4.Capacity)},
		"count-only, a model key is no fence":     {pod: podWith(oneGPU, wants("T4")), countOnly: true, paid: flat(t4.Capacity), want: ErrUnderpaid},
		"count-only, nodeName beats a selector":   {pod: podWith(oneGPU, onT4, objects.OnNode("h")), countOnly: true, paid: flat(t4.Capacity), want: ErrUnderpaid},
	} {
		t.Run(name, func(t *testing.T) {
			set := setOf(t, c.pod, c.countOnly)
			set.GPURequests[0].Price = c.paid
			if err := inv.Verify(c.pod, set, true); !errors.Is(err, c.want) {
				t.Errorf("Verify() = %v, want %v", err, c.want)
			}
		})
	}
}
