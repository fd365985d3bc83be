package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
)

const (
	maxKinds   = 5
	maxReasons = 4
	// maxSample bounds the pods that fragmentation is measured with.
	maxSample = 500
)

// Report says how much was allocated, how fragmented the rest is, and why pods were refused.
func (r *Result) Report() string {
	c := r.cluster
	var asked, allocated float64
	var refused []*Pod
	for i, where := range r.placements {
		p := &r.pods[i]
		asked += p.Demand()
		if where.Node == Nowhere {
			refused = append(refused, p)
		} else {
			allocated += p.Demand()
		}
	}
	empty, free := r.emptyGPUs(), float64(c.gpus())-allocated/WholeGPU
	steering := "placed by Quotient"
	if c.DefaultScores {
		steering = "left to kube-scheduler's default scores"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "Cluster        %s, %s\n", english.Plural(len(c.rows), "node", ""), english.Plural(c.gpus(), "GPU", ""))
	fmt.Fprintf(&b, "Pods           %d placed, %d refused; those without a GPU are %s\n", len(r.pods)-len(refused), len(refused), steering)
	if c.gpus() > 0 {
		fmt.Fprintf(&b, "Demand         %.2f GPUs, %.2f%% of the cluster\n", asked/WholeGPU, c.percent(asked))
		fmt.Fprintf(&b, "Allocation     %.2f GPUs, %.2f%% of the cluster\n", allocated/WholeGPU, c.percent(allocated))
		fmt.Fprintf(&b, "Free           %.2f GPUs: %d empty, and %.2f in pieces on shared cards\n", free, empty, max(free-float64(empty), 0))
		stranded := r.stranded()
		fmt.Fprintf(&b, "Fragmentation  %.2f GPUs, %.2f%% of the cluster, are free but of no use to the average GPU pod\n", stranded/WholeGPU, c.percent(stranded))
	}
	if r.first == nil {
		return b.String()
	}
	fmt.Fprintf(&b, "\nFirst refused: %s (%s), with %.2f GPUs asked for so far\n", r.first.pod.Name, r.first.pod.kind(), r.first.arrived/WholeGPU)
	writeReasons(&b, r.first.why)
	r.writeRefused(&b, refused)
	return b.String()
}

func (r *Result) writeRefused(b *strings.Builder, refused []*Pod) {
	byKind := map[string][]*Pod{}
	for _, p := range refused {
		byKind[p.kind()] = append(byKind[p.kind()], p)
	}
	kinds := slices.SortedFunc(maps.Keys(byKind), func(a, b string) int { return cmp.Or(cmp.Compare(len(byKind[b]), len(byKind[a])), cmp.Compare(a, b)) })
	b.WriteString("\nAll refused pods, and why the first of each kind does not fit at the end:\n")
	others := len(refused)
	for _, kind := range kinds[:min(len(kinds), maxKinds)] {
		pods := byKind[kind]
		fmt.Fprintf(b, "  %s asking for %s, such as %s\n", english.Plural(len(pods), "pod", ""), kind, pods[0].Name)
		writeReasons(b, r.cluster.explain(pods[0]))
		others -= len(pods)
	}
	if others > 0 {
		fmt.Fprintf(b, "  %s of %s\n", english.Plural(others, "pod", ""), english.Plural(len(kinds)-maxKinds, "other kind", ""))
	}
}

func writeReasons(b *strings.Builder, refusals []placement.Refusal) {
	others := 0
	for i, refusal := range refusals {
		if i < maxReasons {
			fmt.Fprintf(b, "    %s: %s\n", english.Plural(len(refusal.Nodes), "node", ""), refusal.Text)
		} else {
			others += len(refusal.Nodes)
		}
	}
	if others > 0 {
		fmt.Fprintf(b, "    %s: other reasons\n", english.Plural(others, "node", ""))
	}
}

func (p *Pod) kind() string {
	if p.GPUs == 0 {
		return "no GPU"
	}
	kind := english.Plural(p.GPUs, "GPU", "")
	if share := p.Share[gpu.VRAM]; share < WholeGPU {
		kind = strconv.FormatFloat(float64(share)/10, 'f', -1, 64) + "% of " + kind
	}
	if len(p.Models) > 0 {
		kind += " of model " + strings.Join(p.Models, " or ")
	}
	return kind
}

func (r *Result) emptyGPUs() int {
	empty := 0
	for _, n := range r.cluster.nodes {
		for _, card := range n.Cards() {
			if card.Used == (gpu.Amounts{}) {
				empty++
			}
		}
	}
	return empty
}

// stranded returns how many free thousandths of a GPU the average GPU pod of the trace cannot use. On a node where the pod does not
// fit, that is all free room. On any other it is the room on cards that have too little. This is the measure of Weng et al.
func (r *Result) stranded() float64 {
	gpuPods := slices.DeleteFunc(slices.Clone(r.pods), func(p Pod) bool { return p.GPUs == 0 })
	size := min(len(gpuPods), maxSample)
	if size == 0 {
		return 0
	}
	rows, pods := make([]*Pod, size), make([]*placement.Pod, size)
	for i := range size {
		rows[i] = &gpuPods[i*len(gpuPods)/size]
		pods[i] = rows[i].forPlacement()
	}
	var sum int64
	for _, n := range r.cluster.nodes {
		var free []int64
		for _, card := range n.Cards() {
			free = append(free, WholeGPU-gpu.Scale(card.Used[gpu.VRAM], WholeGPU, cardSize[gpu.VRAM]))
		}
		for i, pod := range pods {
			large := func(left int64) bool { return left >= rows[i].Share[gpu.VRAM] }
			fits := slices.ContainsFunc(free, large) && n.Fits(pod)
			for _, left := range free {
				if !fits || !large(left) {
					sum += left
				}
			}
		}
	}
	return float64(sum) / float64(size)
}
