package objects

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

const labelProduct = "nvidia.com/gpu.product"

// Card is the GPU of most cases: 100 TFlops and 24Gi.
var Card = gpu.Model{Name: "TestGPU", Capacity: gpu.Amounts{100 * gpu.TFlop, 24 * gpu.GiB}}

// Model returns a catalogue model, or one written as NAME=TFLOPS/VRAM. It panics on any other.
func Model(text string) gpu.Model {
	m, err := gpu.ParseModel(text)
	if err != nil {
		panic(err)
	}
	return m
}

// Node returns a Ready node with 96 CPUs, 768Gi and room for 110 pods.
func Node(name string) *corev1.Node {
	size := ResourceList("cpu", "96", "memory", "768Gi", "pods", "110")
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{Capacity: size, Allocatable: maps.Clone(size), Conditions: []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "Simulated", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		}}},
	}
}

// DevicePluginNode returns a node whose GPUs NVIDIA's device plugin hands out.
func DevicePluginNode(name string, gpus int, m gpu.Model) *corev1.Node {
	node := Node(name)
	node.Labels[labelProduct] = m.ProductLabel()
	devices := ResourceList(workload.ResourceGPU, strconv.Itoa(gpus))
	maps.Copy(node.Status.Capacity, devices)
	maps.Copy(node.Status.Allocatable, devices)
	return node
}

// UUID returns the UUID of a node's card, which is the same each time.
func UUID(node string, index int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", node, index))
	return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

// ManagedNode returns a node whose GPUs Quotient hands out, and its GPUNode. It has two sockets of one NUMA node each.
// The first half of its cards are on the first.
func ManagedNode(name string, gpus int, m gpu.Model) (*corev1.Node, *v1alpha1.GPUNode) {
	node := Node(name)
	node.Labels[labelProduct], node.Labels[v1alpha1.LabelManaged] = m.ProductLabel(), "true"

	gpuNode := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	gpuNode.Status.Conditions = []metav1.Condition{{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Simulated", LastTransitionTime: metav1.Now(),
	}}
	for id := range int32(2) {
		half := ResourceList("cpu", "48", "memory", "384Gi")
		gpuNode.Status.Sockets = append(gpuNode.Status.Sockets, v1alpha1.Socket{
			ID: id, NUMANodes: []v1alpha1.NUMANode{{ID: id, Capacity: half, Allocatable: maps.Clone(half)}},
		})
	}
	for i := range gpus {
		gpuNode.Status.GPUs = append(gpuNode.Status.GPUs, v1alpha1.GPU{
			UUID: UUID(name, i), Model: m.Name, Amounts: m.Capacity.API(), Healthy: true, NUMANode: new(int32(2 * i / gpus)),
		})
	}
	return node, gpuNode
}
