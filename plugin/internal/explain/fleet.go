package explain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

// hardware is the cluster's nodes. It is empty unless visible.
type hardware struct {
	visible   bool
	nodes     []corev1.Node
	gpuNodes  map[string]*v1alpha1.GPUNode
	inventory *pricing.Inventory
	// devicesErr is why the inventory lacks what DRA publishes. That matters only for claims, so it is reported only for them.
	devicesErr error
	// lapsed holds the names of the Leases in Quotient's namespace that are not being renewed.
	lapsed map[string]bool
}

func (in *inspector) nodes(ctx context.Context) *hardware {
	if in.hardware != nil {
		return in.hardware
	}
	var nodes corev1.NodeList
	var gpuNodes v1alpha1.GPUNodeList
	var leases coordinationv1.LeaseList
	const objects, unknown = "nodes and GPUNodes", "the cards' models, health, free room and measured use"
	h := &hardware{gpuNodes: map[string]*v1alpha1.GPUNode{}, lapsed: map[string]bool{}}
	h.visible = in.saw(in.client.List(ctx, &gpuNodes), objects, unknown) && in.saw(in.client.List(ctx, &nodes), objects, unknown)
	if h.visible {
		in.saw(in.client.List(ctx, &leases, client.InNamespace(in.own)), "the Leases in "+in.own, "whether the agents and the scheduler are alive")
	}
	for i := range gpuNodes.Items {
		h.gpuNodes[gpuNodes.Items[i].Name] = &gpuNodes.Items[i]
	}
	for i := range leases.Items {
		h.lapsed[leases.Items[i].Name] = heartbeat.Remaining(&leases.Items[i], in.now) <= 0
	}
	h.nodes = nodes.Items
	var classes resourcev1.DeviceClassList
	var published resourcev1.ResourceSliceList
	if err := cmp.Or(in.client.List(ctx, &classes), in.client.List(ctx, &published)); !view.Slices.Unserved(err) {
		h.devicesErr = err
	}
	config := cmdutil.DefaultPricing()
	h.inventory = pricing.NewInventoryWithDevices(config, nodes.Items, gpuNodes.Items, config.Devices(classes.Items, published.Items))
	in.hardware = h
	return h
}

func (h *hardware) silent(node string) bool { return h.lapsed[heartbeat.LeasePrefix+node] }

// model finds a model's size among the cluster's cards, else in the catalogue.
func (h *hardware) model(name string) (gpu.Model, bool) {
	for i := range h.nodes {
		if gpuNode := h.gpuNodes[h.nodes[i].Name]; gpuNode != nil {
			for _, g := range gpuNode.Status.GPUs {
				if g.Model == name && !g.VRAM.IsZero() {
					return gpu.Model{Name: name, Capacity: gpu.AmountsFromAPI(g.Amounts)}, true
				}
			}
		}
	}
	return gpu.Find(gpu.Catalogue(), name)
}

// fleet is the nodes with their pods on them, as the scheduler sees them. It lacks the room that the scheduler holds for pods that are
// not bound yet.
type fleet struct {
	visible bool
	nodes   []*node
}

type node struct {
	object *corev1.Node
	gpus   *v1alpha1.GPUNode
	// view is nil if closed says why the node takes no GPU pod.
	view   *placement.Node
	closed *placement.Obstacle
	// devices counts what pods hold of the resources of NVIDIA's device plugin.
	devices map[string]int64
}

func (in *inspector) booked(ctx context.Context) *fleet {
	if in.fleet == nil {
		in.fleet = &fleet{}
		if h := in.nodes(ctx); h.visible {
			if pods, err := in.listPods(ctx, ""); in.saw(err, "the pods of all namespaces", "what would fit now") {
				in.fleet = newFleet(h, pods)
			}
		}
	}
	return in.fleet
}

func newFleet(h *hardware, pods []corev1.Pod) *fleet {
	podsByNode := map[string][]*corev1.Pod{}
	for i := range pods {
		if pod := &pods[i]; !workload.Finished(pod) {
			podsByNode[pod.Spec.NodeName] = append(podsByNode[pod.Spec.NodeName], pod)
		}
	}
	f := &fleet{visible: true}
	for i := range h.nodes {
		name := h.nodes[i].Name
		f.nodes = append(f.nodes, newNode(&h.nodes[i], h.gpuNodes[name], h.silent(name), podsByNode[name]))
	}
	return f
}

func newNode(object *corev1.Node, gpus *v1alpha1.GPUNode, silent bool, pods []*corev1.Pod) *node {
	n := &node{object: object, gpus: gpus, devices: map[string]int64{}}
	for _, pod := range pods {
		for name, held := range devicesOf(pod) {
			n.devices[name] += held
		}
	}
	view, obstacle := placement.OpenNode(object, gpus, silent)
	if obstacle == nil {
		obstacle = placement.CheckPods(gpus, pods)
	}
	if obstacle != nil {
		n.closed = obstacle
		return n
	}
	for _, pod := range pods {
		parsed := workload.Parse(pod)
		view.Add(placement.NewPod(pod, parsed.GPURequests, false), parsed.Allocation)
	}
	n.view = view
	return n
}

// shapeUnder returns what a pod asks of a node, when the scheduler keeps it to what it has paid under these terms.
func shapeUnder(terms budget.Terms, pod *corev1.Pod, requests []workload.GPURequest) *placement.Pod {
	return placement.NewPod(pod, requests, terms.Enforced(), terms.Keys...)
}

// offer returns the nodes that a managed pod may use, and the causes that keep it off the others.
func (f *fleet) offer(pod *corev1.Pod) (views []*placement.Node, causes []cause) {
	constraints := placement.NewConstraints(pod)
	for _, n := range f.nodes {
		obstacle := cmp.Or(constraints.CheckNode(n.object), n.closed, constraints.CheckListed(placement.ListedResources(n.object)))
		if obstacle == nil {
			views = append(views, n.view)
			continue
		}
		causes = addNode(causes, because(obstacle.Code, obstacle.Detail), n.object.Name)
	}
	return views, causes
}

// addNode adds a node to the cause that has this one's message, or else adds this cause.
func addNode(causes []cause, c cause, node string) []cause {
	i := slices.IndexFunc(causes, func(other cause) bool { return other.Message == c.Message })
	if i < 0 {
		i = len(causes)
		causes = append(causes, c)
	}
	causes[i].Nodes = append(causes[i].Nodes, node)
	return causes
}

// whyNot says why a managed pod fits on no node. It returns nil if it fits on one.
func (f *fleet) whyNot(pod *corev1.Pod, shape *placement.Pod) []cause {
	views, closed := f.offer(pod)
	if slices.ContainsFunc(views, func(n *placement.Node) bool { return n.Fits(shape) }) {
		return nil
	}
	var causes []cause
	for _, refusal := range placement.Explain(shape, views) {
		c := because(refusal.Code, refusal.Text+f.exampleCard(refusal.Nodes[0], refusal.Code))
		c.Nodes = refusal.Nodes
		causes = append(causes, c)
	}
	return byNode(append(causes, closed...))
}

// whyNoDevices is whyNot for a count-only pod. It looks only at the nodes' labels, taints and devices.
func (f *fleet) whyNoDevices(pod *corev1.Pod) []cause {
	constraints, asked := placement.NewConstraints(pod), devicesOf(pod)
	var causes []cause
	for _, n := range f.nodes {
		c, lacks := n.lacksDevices(asked)
		if obstacle := constraints.CheckNode(n.object); obstacle != nil {
			c = because(obstacle.Code, obstacle.Detail)
		} else if !lacks {
			return nil
		}
		causes = addNode(causes, c, n.object.Name)
	}
	return byNode(causes)
}

func (n *node) lacksDevices(asked map[string]int64) (cause, bool) {
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		installed := gpu.Scaled(n.object.Status.Allocatable[corev1.ResourceName(name)], 0)
		if installed < asked[name] {
			return because(reason.TooFewGPUs, fmt.Sprintf("needs %d of %s, %d installed", asked[name], name, installed)), true
		}
		if free := max(installed-n.devices[name], 0); free < asked[name] {
			return because(reason.NoFreeDevice, fmt.Sprintf("needs %d of %s, %d free", asked[name], name, free)), true
		}
	}
	return cause{}, false
}

// byNode counts the nodes of each cause in its message, and sorts the causes.
func byNode(causes []cause) []cause {
	if len(causes) == 0 {
		return []cause{because(reason.NoNodes, "the cluster has no node")}
	}
	for i, c := range causes {
		causes[i] = onNodes(len(c.Nodes), c)
	}
	return nearestFirst(causes)
}

// exampleCard describes the first card of a node that has an obstacle with this code. It returns "" if there is none.
func (f *fleet) exampleCard(name string, code reason.Code) string {
	gpuNode := f.nodes[slices.IndexFunc(f.nodes, func(n *node) bool { return n.object.Name == name })].gpus
	for i := range gpuNode.Status.GPUs {
		g := &gpuNode.Status.GPUs[i]
		obstacle := placement.CheckCard(gpuNode, g)
		if obstacle == nil || obstacle.Code != code {
			continue
		}
		if code == reason.NoMPS { // The node's condition names the card, if only one is affected.
			return fmt.Sprintf("; on %s: %s", name, obstacle.Detail)
		}
		return fmt.Sprintf("; %s on %s: %s", g.UUID, name, obstacle.Detail)
	}
	return ""
}
