package placement

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"iter"
	"math/bits"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// Pod is what a pod asks of a node. It never changes.
type Pod struct {
	nodeResources resources
	bounds        fitBounds
	gpuRequests   []gpuRequest
	// phases holds the sets of requests that are in use together. The last is that of the app containers.
	phases []requestMask
	// key is equal for pods that would be placed alike.
	key digest
}

// PodKey is equal for pods that differ at most in the names of their containers.
type PodKey digest

// Key returns the pod's.
func (p *Pod) Key() PodKey { return PodKey(p.key) }

// gpuRequest is one of a pod's GPU requests, with the other facts that decide where it may go.
type gpuRequest struct {
	workload.GPURequest
	paidOnly bool
	// keys are those of the caps in GPUs that it has paid against.
	keys []gpu.Key
	// local is what a strict request's containers need on its NUMA nodes.
	local resources
	// key is equal for requests that differ only in the names of their containers.
	key digest
}

// digest keeps keys small, however long the lists in a request are.
type digest [sha256.Size]byte

func digestOf(values ...any) digest { return sha256.Sum256(fmt.Appendf(nil, "%#v", values)) }

// requestMask has a bit for each of a pod's requests, of which there are at most workload.MaxGPURequests.
type requestMask uint64

func (s requestMask) has(i int) bool { return s&(1<<i) != 0 }

func (s requestMask) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := uint64(s); rest != 0 && yield(bits.TrailingZeros64(rest)); {
			rest &= rest - 1
		}
	}
}

// NewPod reads what a pod asks for. gpuRequests may be empty, and must be valid for the pod, as those from workload.Parse are. If
// paidOnly is true, a request only goes to cards where it costs no more than its price, and counts no more against any of the keys.
func NewPod(pod *corev1.Pod, gpuRequests []workload.GPURequest, paidOnly bool, keys ...gpu.Key) *Pod {
	// Like kube-scheduler, count what a pod still has while it is being resized in place.
	options := resourcehelper.PodResourcesOptions{UseStatusResources: true}
	p := &Pod{nodeResources: resourcesOf(resourcehelper.PodRequests(pod, options))}
	p.nodeResources[podSlots] = 1
	var requestKeys []string
	for _, c := range gpuRequests {
		req := newGPURequest(pod, c, paidOnly, keys)
		p.gpuRequests = append(p.gpuRequests, req)
		requestKeys = append(requestKeys, string(req.key[:]))
	}
	p.phases = phasesOf(&pod.Spec, gpuRequests)
	p.key = digestOf(p.nodeResources, p.phases, requestKeys)
	p.bounds = p.computeBounds()
	return p
}

func phasesOf(spec *corev1.PodSpec, gpuRequests []workload.GPURequest) []requestMask {
	var phases []requestMask
	for _, phase := range workload.Phases(spec, gpuRequests) {
		var set requestMask
		for _, i := range phase {
			set |= 1 << i
		}
		// A phase that is part of a later one holds nothing that the later one does not.
		phases = slices.DeleteFunc(phases, func(earlier requestMask) bool { return earlier&^set == 0 })
		phases = append(phases, set)
	}
	return phases
}

func newGPURequest(pod *corev1.Pod, c workload.GPURequest, paidOnly bool, keys []gpu.Key) gpuRequest {
	c = c.Clone()
	if !paidOnly {
		c.Price, keys = workload.Price{}, nil
	}
	if len(keys) == 0 {
		c.Part, c.Cards = 0, ""
	}
	req := gpuRequest{GPURequest: c, paidOnly: paidOnly, keys: keys}
	if req.strict() {
		others := func(container corev1.Container) bool { return !slices.Contains(c.Containers, container.Name) }
		own := &corev1.Pod{Spec: corev1.PodSpec{
			InitContainers: slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), others),
			Containers:     slices.DeleteFunc(slices.Clone(pod.Spec.Containers), others),
		}}
		req.local = resourcesOf(resourcehelper.PodRequests(own, resourcehelper.PodResourcesOptions{}))
	}
	c.Containers = nil
	req.key = digestOf(c, len(req.Containers), paidOnly, keys, req.local)
	return req
}

// unpaidKey returns a key against which the request would count more on model m than it has paid. It reports false if there is none.
func (req *gpuRequest) unpaidKey(m gpu.Model) (gpu.Key, bool) {
	if len(req.keys) == 0 {
		return gpu.Key{}, false
	}
	return gpu.FirstUnpaid(req.keys, req.Cards, req.CardsOn(m))
}

func (req *gpuRequest) strict() bool { return req.NUMA == workload.NUMAStrict }

func (req *gpuRequest) spread() bool { return req.Placement == workload.PlacementSpread }

func (req *gpuRequest) spreadOnCards() bool {
	return cmp.Or(req.CardPlacement, req.Placement) == workload.PlacementSpread
}

func (req *gpuRequest) namesUUIDs() bool { return len(req.UUIDs)+len(req.ExcludedUUIDs) > 0 }

// namesUUIDs reports whether nodes in the same state can differ for the pod.
func (p *Pod) namesUUIDs() bool {
	for i := range p.gpuRequests {
		if p.gpuRequests[i].namesUUIDs() {
			return true
		}
	}
	return false
}

// HeldByCard returns what a bound pod holds of each card, by UUID. That is its peak over its init and app phases.
// It is empty for a pod without an allocation.
func HeldByCard(pod *corev1.Pod, parsed *workload.Pod) map[string]gpu.Amounts {
	return peakByCard(phasesOf(&pod.Spec, parsed.GPURequests), parsed.Allocation)
}

// Holds is HeldByCard for a pod that has, or would get, this allocation.
func (p *Pod) Holds(a workload.Allocation) map[string]gpu.Amounts { return peakByCard(p.phases, a) }

func peakByCard(phases []requestMask, a workload.Allocation) map[string]gpu.Amounts {
	holds := map[string]gpu.Amounts{}
	for _, phase := range phases {
		sums := map[string]gpu.Amounts{}
		for i, c := range a.Assignments {
			if !phase.has(i) {
				continue
			}
			for _, g := range c.GPUs {
				sums[g.UUID] = sums[g.UUID].Add(g.Requests)
				holds[g.UUID] = holds[g.UUID].Max(sums[g.UUID])
			}
		}
	}
	return holds
}

// clients returns the most containers that the pod has on a card at a time. All containers of a request count.
func (p *Pod) clients(a workload.Allocation, uuid string) (most int64) {
	for _, phase := range p.phases {
		var sum int64
		for i, c := range a.Assignments {
			if phase.has(i) && slices.ContainsFunc(c.GPUs, func(g workload.AllocatedGPU) bool { return g.UUID == uuid }) {
				sum += int64(len(c.Containers))
			}
		}
		most = max(most, sum)
	}
	return most
}

// pins is Holds for NUMA nodes.
func (p *Pod) pins(a workload.Allocation) map[int32]resources {
	if !slices.ContainsFunc(a.Assignments, func(c workload.Assignment) bool { return len(c.NUMA) > 0 }) {
		return nil
	}
	pins := map[int32]resources{}
	for _, phase := range p.phases {
		sums := map[int32]resources{}
		for i, c := range a.Assignments {
			if !phase.has(i) {
				continue
			}
			for _, numa := range c.NUMA {
				sums[numa.ID] = sums[numa.ID].plus(storedResources(numa.Resources))
				pins[numa.ID] = pins[numa.ID].max(sums[numa.ID])
			}
		}
	}
	return pins
}
