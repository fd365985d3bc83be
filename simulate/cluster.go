package simulate

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// cardSize is that of every card. Traces only know thousandths of a card, and with this size they stay exact.
var cardSize = gpu.Amounts{WholeGPU * gpu.TFlop, WholeGPU * gpu.GiB}

// maxShares is what the agent of a default install publishes for each card. It also makes the card's shares keep to MPS's sets of cards.
const maxShares int32 = 48

// Placement is where a pod went: the index of its node, and those of its GPUs there.
type Placement struct {
	Node int
	GPUs []int
}

// Nowhere is the Node of a pod that did not fit.
const Nowhere = -1

// Cluster is some nodes and the pods on them.
type Cluster struct {
	// DefaultScores leaves the pods that want no GPU to kube-scheduler's default scores.
	DefaultScores bool

	rows   []Node
	index  map[string]int
	empty  []*placement.Node
	nodes  []*placement.Node
	placed [][]placedPod
	usage  []usage
	policy *placement.Policy
	// converted caches the placement.Pod for each kind of pod, since a trace has many equal ones.
	converted map[podKey]*placement.Pod
}

type podKey struct {
	cpuMilli, memoryMiB int64
	gpus                int
	share               gpu.Amounts
	models              string
}

type placedPod struct {
	row        *Pod
	pod        *placement.Pod
	allocation workload.Allocation
}

// NewCluster returns an empty cluster of nodes with distinct names. Ties go to the earlier one.
func NewCluster(nodes []Node) (*Cluster, error) { return newCluster(nodes, new(maxShares)) }

// NewClusterWithoutMPS is like NewCluster, for agents that run with --limits=off. A share may then have any cards that have room.
func NewClusterWithoutMPS(nodes []Node) (*Cluster, error) { return newCluster(nodes, nil) }

func newCluster(nodes []Node, limit *int32) (*Cluster, error) {
	c := &Cluster{
		rows: nodes, index: map[string]int{}, policy: placement.NewPolicy(), converted: map[podKey]*placement.Pod{},
		placed: make([][]placedPod, len(nodes)), usage: make([]usage, len(nodes)),
	}
	for i, row := range nodes {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: row.Name}}
		node.Status.Allocatable = resourceList(row.CPUMilli, row.MemoryMiB)
		node.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(math.MaxInt32, resource.DecimalSI)
		gpuNode := &v1alpha1.GPUNode{}
		for card := range row.GPUs {
			gpuNode.Status.GPUs = append(gpuNode.Status.GPUs, v1alpha1.GPU{
				UUID: strconv.Itoa(card), Model: row.Model, Amounts: cardSize.API(), Healthy: true, MaxShares: limit,
			})
		}
		n, err := placement.NewNode(node, gpuNode)
		if err != nil {
			return nil, fmt.Errorf("node %s: %w", row.Name, err)
		}
		c.empty = append(c.empty, n)
		c.nodes = append(c.nodes, n.Clone())
		c.index[row.Name] = i
	}
	return c, nil
}

func resourceList(cpuMilli, memoryMiB int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(cpuMilli, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(memoryMiB*gpu.MiB, resource.BinarySI),
	}
}

func (p *Pod) forPlacement() *placement.Pod {
	const container = "main"
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: container, Resources: corev1.ResourceRequirements{Requests: resourceList(p.CPUMilli, p.MemoryMiB)},
	}}}}
	if p.GPUs == 0 {
		return placement.NewPod(pod, nil, false)
	}
	var share gpu.Sizes
	for _, d := range gpu.Dimensions {
		share[d] = gpu.Size{Kind: gpu.Share, Value: p.Share[d] * (gpu.WholeShare / WholeGPU)}
	}
	return placement.NewPod(pod, []workload.GPURequest{{
		Containers: []string{container}, Count: p.GPUs, Requests: share, Limits: share, Models: p.Models,
		NUMA: workload.NUMAPrefer, Placement: workload.PlacementPack,
	}}, false)
}

// Place puts a pod where the scheduler would.
func (c *Cluster) Place(p *Pod) Placement {
	key := podKey{p.CPUMilli, p.MemoryMiB, p.GPUs, p.Share, strings.Join(p.Models, "|")}
	if c.converted[key] == nil {
		c.converted[key] = p.forPlacement()
	}
	placed := placedPod{row: p, pod: c.converted[key]}
	where := Placement{Node: Nowhere}
	if p.GPUs == 0 && c.DefaultScores {
		where.Node = c.bestByDefaultScores(p)
	} else {
		c.policy.Observe(placed.pod, slices.Values(c.nodes))
		if choice, ok := c.policy.Best(placed.pod, c.nodes); ok {
			where.Node, placed.allocation = c.index[choice.Node.Name()], choice.Allocation
		}
	}
	if where.Node == Nowhere {
		return where
	}
	for _, given := range placed.allocation.Assignments {
		for _, card := range given.GPUs {
			index, _ := strconv.Atoi(card.UUID) // NewCluster wrote it.
			where.GPUs = append(where.GPUs, index)
		}
	}
	c.book(where.Node, placed)
	return where
}

// Remove takes away a pod that Place has put on this node.
func (c *Cluster) Remove(p *Pod, node int) {
	remaining := slices.DeleteFunc(c.placed[node], func(placed placedPod) bool { return placed.row == p })
	c.nodes[node] = c.empty[node].Clone()
	c.placed[node] = nil
	c.usage[node] = usage{}
	for _, placed := range remaining {
		c.book(node, placed)
	}
}

func (c *Cluster) book(node int, placed placedPod) {
	c.nodes[node].Add(placed.pod, placed.allocation)
	c.placed[node] = append(c.placed[node], placed)
	c.usage[node] = c.usage[node].with(placed.row)
}
