package placement_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatal(args ...any)
}

type nodeOption func(*corev1.Node, *v1alpha1.GPUNode)

// hardware returns a node of two NUMA nodes, whose cards have their index for a UUID.
func hardware(name string, gpus int, options ...nodeOption) (*corev1.Node, *v1alpha1.GPUNode) {
	n, g := objects.ManagedNode(name, gpus, objects.Card)
	for i := range g.Status.GPUs {
		g.Status.GPUs[i].UUID = strconv.Itoa(i)
	}
	for _, option := range options {
		option(n, g)
	}
	return n, g
}

func node(t failer, name string, gpus int, options ...nodeOption) *placement.Node {
	t.Helper()
	n, err := placement.NewNode(hardware(name, gpus, options...))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func status(change func(*v1alpha1.GPUNodeStatus)) nodeOption {
	return func(_ *corev1.Node, g *v1alpha1.GPUNode) { change(&g.Status) }
}

func model(name string) nodeOption {
	m := objects.Model(name)
	return status(func(s *v1alpha1.GPUNodeStatus) {
		for i := range s.GPUs {
			s.GPUs[i].Model, s.GPUs[i].Amounts = m.Name, m.Capacity.API()
		}
	})
}

func unhealthy(card int) nodeOption {
	return status(func(s *v1alpha1.GPUNodeStatus) { s.GPUs[card].Healthy = false })
}

// sizeless has a card fail so that it cannot tell its size.
func sizeless(card int) nodeOption {
	return status(func(s *v1alpha1.GPUNodeStatus) {
		s.GPUs[card].Healthy, s.GPUs[card].Amounts = false, v1alpha1.Amounts{}
	})
}

func nvlink(cards ...int) nodeOption {
	return status(func(s *v1alpha1.GPUNodeStatus) {
		for _, a := range cards {
			for _, b := range cards {
				s.GPUs[a].NVLinkPeers = append(s.GPUs[a].NVLinkPeers, strconv.Itoa(b))
			}
		}
	})
}

// nics adds a NIC on each of these NUMA nodes.
func nics(numaNodes ...int32) nodeOption {
	return status(func(s *v1alpha1.GPUNodeStatus) {
		for i, id := range numaNodes {
			s.NICs = append(s.NICs, v1alpha1.NIC{Name: fmt.Sprint("mlx5_", i), NUMANode: &id})
		}
	})
}

var numaUnknown = status(func(s *v1alpha1.GPUNodeStatus) {
	for i := range s.GPUs {
		s.GPUs[i].NUMANode = nil
	}
})

func allocatable(pairs ...string) nodeOption {
	return func(n *corev1.Node, _ *v1alpha1.GPUNode) {
		maps.Copy(n.Status.Allocatable, objects.ResourceList(pairs...))
	}
}

// asks adds Quotient's annotations, given as "vram-request=8Gi gpu-count=2".
func asks(text string) objects.PodOption {
	var pairs []string
	for field := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(field, "=")
		pairs = append(pairs, v1alpha1.KeyPrefix+key, value)
	}
	return objects.Annotated(pairs...)
}

func requests(pairs ...string) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests = objects.ResourceList(pairs...) }
}

func claimsOf(t failer, pod *corev1.Pod) []workload.GPURequest {
	t.Helper()
	parsed, err := dialect.Parse(pod, dialect.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return parsed.GPURequests
}

func pod(t failer, options ...objects.PodOption) *placement.Pod {
	t.Helper()
	p := objects.Pod("p", options...)
	return placement.NewPod(p, claimsOf(t, p), false)
}

// tenant returns a pod that holds a share of one card in both dimensions.
func tenant(t failer, card int, percent int64, options ...objects.PodOption) (*placement.Pod, workload.Allocation) {
	t.Helper()
	size := objects.Card.Capacity
	return pod(t, append(options, objects.VRAM(fmt.Sprint(percent, "%")))...), workload.Allocation{Assignments: []workload.Assignment{{
		Containers: []string{"main"},
		GPUs:       []workload.AllocatedGPU{{UUID: strconv.Itoa(card), Requests: gpu.Amounts{size[0] * percent / 100, size[1] * percent / 100}}},
	}}}
}

// filled books so many percent of each card in turn.
func filled(t failer, n *placement.Node, percents ...int64) *placement.Node {
	t.Helper()
	for card, percent := range percents {
		if percent > 0 {
			n.Add(tenant(t, card, percent))
		}
	}
	return n
}

// place books p on the best node, and returns the zero Choice if there is none.
func place(policy *placement.Policy, p *placement.Pod, nodes ...*placement.Node) placement.Choice {
	policy.Observe(p, slices.Values(nodes))
	choice, ok := policy.Best(p, nodes)
	if ok {
		choice.Node.Add(p, choice.Allocation)
	}
	return choice
}

// where returns a choice as "node 0,1 2": the cards of each claim in turn.
func where(choice placement.Choice) string {
	if choice.Node == nil {
		return "nowhere"
	}
	parts := []string{choice.Node.Name()}
	for _, c := range choice.Allocation.Assignments {
		var uuids []string
		for _, g := range c.GPUs {
			uuids = append(uuids, g.UUID)
		}
		parts = append(parts, strings.Join(uuids, ","))
	}
	return strings.Join(parts, " ")
}

func expectPlaces(t *testing.T, nodes []*placement.Node, pods []*placement.Pod, want ...string) {
	t.Helper()
	policy := placement.NewPolicy()
	var got []string
	for _, p := range pods {
		got = append(got, where(place(policy, p, nodes...)))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pods went to %q, want %q", got, want)
	}
}

func expectRefusal(t *testing.T, p *placement.Pod, n *placement.Node, want string) {
	t.Helper()
	if got := placement.Explain(p, nodes{n}); len(got) != 1 || got[0].Text != want {
		t.Errorf("got %+v, want %q", got, want)
	}
}

type (
	nodes = []*placement.Node
	pods  = []*placement.Pod
)
