package pricing

import (
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

var (
	t4   = objects.Model("T4")
	a10  = objects.Model("A10")
	l4   = objects.Model("L4")
	a30  = objects.Model("A30")
	a100 = objects.Model("A100")
	h100 = objects.Model("H100")
	b200 = objects.Model("B200")

	// Round sizes, for shares. The small card has more TFlops for each GiB than the big one.
	small = objects.Model("Small=100/16Gi")
	big   = objects.Model("Big=400/80Gi")

	oneGPU = objects.Limits("nvidia.com/gpu", "1")
)

// machine is a Node and, if it is managed, its GPUNode.
type machine struct {
	node *corev1.Node
	gpus *v1alpha1.GPUNode
}

// managed returns a node with these cards. Its product label is that of the first.
func managed(name string, cards ...gpu.Model) machine {
	node, gpus := objects.ManagedNode(name, len(cards), cards[0])
	for i, m := range cards {
		card := &gpus.Status.GPUs[i]
		card.UUID, card.Model, card.Amounts = name+"-"+strconv.Itoa(i), m.Name, m.Capacity.API()
	}
	return machine{node, gpus}
}

// plugin returns a device-plugin node with four cards.
func plugin(name string, m gpu.Model) machine {
	return machine{node: objects.DevicePluginNode(name, 4, m)}
}

func unlabelled(name string) machine { return plugin(name, t4).withoutProduct() }

// labelledOnly returns a device-plugin node with just these labels, given as key, value, key, value.
func labelledOnly(name string, pairs ...string) machine {
	m := unlabelled(name)
	for i := 0; i < len(pairs); i += 2 {
		m.labelled(pairs[i], pairs[i+1])
	}
	return m
}

func (m machine) withoutProduct() machine {
	delete(m.node.Labels, LabelProduct)
	return m
}

func (m machine) labelled(key, value string) machine {
	m.node.Labels[key] = value
	return m
}

func (m machine) tainted(key string, effect corev1.TaintEffect) machine {
	m.node.Spec.Taints = append(m.node.Spec.Taints, corev1.Taint{Key: key, Effect: effect})
	return m
}

// offering replaces the node's resources, given as name, quantity, name, quantity.
func (m machine) offering(pairs ...string) machine {
	m.node.Status.Capacity = objects.ResourceList(pairs...)
	m.node.Status.Allocatable = maps.Clone(m.node.Status.Capacity)
	return m
}

func (m machine) excluding(uuids ...string) machine {
	m.gpus.Spec.ExcludedGPUs = uuids
	return m
}

// unhealthy marks every card so.
func (m machine) unhealthy(reason string) machine {
	for i := range m.gpus.Status.GPUs {
		m.gpus.Status.GPUs[i].Healthy, m.gpus.Status.GPUs[i].Reason = false, reason
	}
	return m
}

// inventoryOf returns the Inventory of a cluster whose reference model is the H100.
func inventoryOf(machines []machine, pools ...gpu.Model) *Inventory {
	var nodes []corev1.Node
	var gpuNodes []v1alpha1.GPUNode
	for _, m := range machines {
		nodes = append(nodes, *m.node)
		if m.gpus != nil {
			gpuNodes = append(gpuNodes, *m.gpus)
		}
	}
	return NewInventory(Config{Reference: h100, Pools: pools}, nodes, gpuNodes)
}

func podWith(options ...objects.PodOption) *corev1.Pod { return objects.Pod("p", options...) }

func wants(models string) objects.PodOption {
	return objects.Annotated(v1alpha1.AnnotationGPUModel, models)
}

func avoids(models string) objects.PodOption {
	return objects.Annotated(v1alpha1.AnnotationGPUModelExclude, models)
}

// selecting sets the node selector, given as key, value, key, value.
func selecting(pairs ...string) objects.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = map[string]string{}
		for i := 0; i < len(pairs); i += 2 {
			pod.Spec.NodeSelector[pairs[i]] = pairs[i+1]
		}
	}
}

func requiring(terms ...corev1.NodeSelectorTerm) objects.PodOption {
	return func(pod *corev1.Pod) {
		required := &corev1.NodeSelector{NodeSelectorTerms: terms}
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required.DeepCopy()}}
	}
}

func term(key string, operator corev1.NodeSelectorOperator, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
}

func nodeNamed(name string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchFields: term(metav1.ObjectNameField, corev1.NodeSelectorOpIn, name).MatchExpressions}
}

func tolerating(key string) objects.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

func gated(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "queue"}} }

// pinned returns a copy of the pod with the pin added to its affinity, as admission does it. A pod's gates are lifted.
func pinned(t failer, pod *corev1.Pod, pin *Pin) *corev1.Pod {
	t.Helper()
	pod = pod.DeepCopy()
	if pin == nil {
		return pod
	}
	err := pin.Apply(&pod.Spec)
	if len(pod.Spec.SchedulingGates) > 0 && err == nil {
		pod.Spec.SchedulingGates = nil
		err = pin.ApplyOnLift(&pod.Spec)
	}
	if err != nil {
		t.Fatalf("applying the pin: %v", err)
	}
	return pod
}

// selects is kube-scheduler's own check of a pod's selector and affinity.
func selects(pod *corev1.Pod, node *corev1.Node) bool {
	ok, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return ok && err == nil
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func setOf(t failer, pod *corev1.Pod, countOnly bool) workload.RequestSet {
	t.Helper()
	asked, forPeer, err := dialect.ParsePeerShare(pod, dialect.Options{})
	if !countOnly || !forPeer {
		asked, err = dialect.Parse(pod, dialect.Options{})
	}
	if err != nil || len(asked.GPURequests) == 0 {
		t.Fatalf("Parse() = %d claims, %v", len(asked.GPURequests), err)
	}
	return workload.RequestSet{CountOnly: countOnly, GPURequests: asked.GPURequests}
}

func store(t failer, pod *corev1.Pod, set workload.RequestSet) {
	t.Helper()
	text, err := set.Encode()
	if err != nil {
		t.Fatalf("Encode() = %v", err)
	}
	objects.Annotated(v1alpha1.AnnotationClaims, text)(pod)
}

func amounts(tflops, vram string) gpu.Amounts {
	compute, memory := resource.MustParse(tflops), resource.MustParse(vram)
	return gpu.Amounts{compute.MilliValue(), memory.Value()}
}

// flat returns the price of a claim whose limits are its requests.
func flat(a gpu.Amounts) workload.Price { return workload.Price{Requests: a, Limits: a} }

// roomFor returns the headroom of an empty quota with these caps on requests.
func roomFor(tflops, vram string) Headroom {
	return func(cost workload.Cost) Fit {
		if amounts(tflops, vram).Covers(cost.Total.Requests) {
			return FitsNow
		}
		return FitsNever
	}
}
