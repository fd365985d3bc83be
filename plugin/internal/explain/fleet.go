package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// hardware is the cluster's nodes. It is empty unless visible.
type hardware struct {
	visible   bool
	nodes     []corev1.Node
	gpuNodes  map[string]*v1alpha1.GPUNode
	inventory *pricing.Inventory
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
	if h.visible = in.saw(in.client.List(ctx, &gpuNodes), objects, unknown) && in.saw(in.client.List(ctx, &nodes), objects, unknown); h.visible {
		in.saw(in.client.List(ctx, &leases, client.InNamespace(in.own)), "the Leases in "+in.own, "whether the agents and the scheduler are alive")
	}
	for i := range gpuNodes.Items {
		h.gpuNodes[gpuNodes.Items[i].Name] = &gpuNodes.Items[i]
	}
	for i := range leases.Items {
		h.lapsed[leases.Items[i].Name] = heartbeat.Remaining(&leases.Items[i], in.now) <= 0
	}
	h.nodes, h.inventory = nodes.Items, cmdutil.Inventory(nodes.Items, gpuNodes.Items)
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

// fleet is the nodes with their pods booked, much as the scheduler sees them. It lacks the room that is held for a moment.
type fleet struct {
	visible bool
	nodes   []*node
}

type node struct {
	object *corev1.Node
	gpus   *v1alpha1.GPUNode
	// view is nil if closed says why the node takes no GPU pod.
	view   *placement.Node
	closed cause
	// devices counts what pods hold of the resources of NVIDIA's device plugin.
	devices map[string]int64
}

func (in *inspector) booked(ctx context.Context) *fleet {
	if in.fleet == nil {
		in.fleet = &fleet{}
		var pods corev1.PodList
		if h := in.nodes(ctx); h.visible && in.saw(in.client.List(ctx, &pods), "the pods of all namespaces", "what would fit now") {
			in.fleet = newFleet(h, pods.Items)
		}
	}
	return in.fleet
}

func newFleet(h *hardware, pods []corev1.Pod) *fleet {
	f, byName := &fleet{visible: true}, map[string]*node{}
	for i := range h.nodes {
		n := &node{object: &h.nodes[i], gpus: h.gpuNodes[h.nodes[i].Name], devices: map[string]int64{}}
		n.open(h.silent(n.object.Name))
		f.nodes, byName[n.object.Name] = append(f.nodes, n), n
	}
	for i := range pods {
		if n := byName[pods[i].Spec.NodeName]; n != nil && !workload.Finished(&pods[i]) {
			n.book(&pods[i])
		}
	}
	return f
}

func (n *node) open(silent bool) {
	var ready *metav1.Condition
	if n.gpus != nil {
		ready = meta.FindStatusCondition(n.gpus.Status.Conditions, v1alpha1.ConditionReady)
	}
	switch {
	case n.object.Labels[v1alpha1.LabelManaged] != "true":
		n.closed = because(reason.NodeUnmanaged, "not managed by Quotient")
	case silent:
		n.closed = because(reason.AgentSilent, "the agent has stopped renewing its Lease")
	case ready != nil && ready.Status != metav1.ConditionTrue:
		n.closed = because(reason.GPUNodeNotReady, strings.TrimSuffix(fmt.Sprintf("the GPUNode is not Ready (%s): %s", ready.Reason, ready.Message), ": "))
	case n.gpus == nil || len(n.gpus.Status.GPUs) == 0:
		n.closed = because(reason.GPUNodeNotReady, "no GPUs are published in a GPUNode yet")
	default:
		var err error
		if n.view, err = placement.NewNode(n.object, n.gpus); err != nil {
			n.closed = because(reason.GPUNodeNotReady, "the GPUNode is broken: "+err.Error())
		}
	}
}

func (n *node) book(pod *corev1.Pod) {
	for name, held := range devicesOf(pod) {
		n.devices[name] += held
	}
	if n.view == nil {
		return
	}
	set, allocation, err := allocationOf(pod)
	if err != nil {
		n.view, n.closed = nil, because(reason.GPUNodeNotReady, fmt.Sprintf("pod %s/%s has an unreadable GPU allocation", pod.Namespace, pod.Name))
		return
	}
	n.view.Add(placement.NewPod(pod, set.GPURequests, false), allocation)
}

// allocationOf returns a bound pod's claims and cards, which are empty if it was given none.
func allocationOf(pod *corev1.Pod) (workload.RequestSet, workload.Allocation, error) {
	text, allocated := pod.Annotations[v1alpha1.AnnotationAllocation]
	if !allocated {
		return workload.RequestSet{}, workload.Allocation{}, nil
	}
	set, err := workload.Decode(pod.Annotations[v1alpha1.AnnotationClaims], &pod.Spec)
	if err != nil {
		return workload.RequestSet{}, workload.Allocation{}, err
	}
	allocation, err := workload.DecodeAllocation(text, set.GPURequests)
	return set, allocation, err
}

// bars returns the cause if a pod may not use the node, going by the part of kube-scheduler's checks that needs only the two.
func (n *node) bars(pod *corev1.Pod, affinity nodeaffinity.RequiredNodeAffinity) (cause, bool) {
	if matches, _ := affinity.Match(n.object); !matches || pod.Spec.NodeName != "" && pod.Spec.NodeName != n.object.Name {
		return because(reason.NodeNotSelected, "outside the pod's node selector or affinity"), true
	}
	taints := n.object.Spec.Taints
	if n.object.Spec.Unschedulable {
		taints = append(slices.Clone(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	switch taint, barred := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true); {
	case !barred:
		return cause{}, false
	case taint.Key == corev1.TaintNodeUnschedulable:
		return because(reason.NodeNotReady, "cordoned"), true
	case taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable:
		return because(reason.NodeNotReady, "not Ready"), true
	default:
		return because(reason.NodeNotSelected, "the pod does not tolerate the taint "+taint.ToString()), true
	}
}

// lists returns a GPU resource that the pod names and the node has, which keeps a managed pod away.
func (n *node) lists(pod *corev1.Pod, resources []string) string {
	for _, name := range resources {
		if _, listed := n.object.Status.Allocatable[corev1.ResourceName(name)]; listed && slices.ContainsFunc(workload.Containers(&pod.Spec), func(c *corev1.Container) bool {
			q := c.Resources.Limits[corev1.ResourceName(name)]
			return !q.IsZero()
		}) {
			return name
		}
	}
	return ""
}

// offer returns the nodes that a managed pod may use, and why not the others.
func (f *fleet) offer(pod *corev1.Pod) (views []*placement.Node, causes []cause) {
	affinity, resources := nodeaffinity.GetRequiredNodeAffinity(pod), dialect.ManagedResources()
	for _, n := range f.nodes {
		c, barred := n.bars(pod, affinity)
		switch listed := n.lists(pod, resources); {
		case barred:
		case n.view == nil:
			c = n.closed
		case listed != "":
			c = because(reason.DevicePluginOnNode, "the pod names "+listed+" and the node lists it, so the kubelet would fail the pod or add a device")
		default:
			views = append(views, n.view)
			continue
		}
		i := slices.IndexFunc(causes, func(other cause) bool { return other.Message == c.Message })
		if i < 0 {
			i, causes = len(causes), append(causes, c)
		}
		causes[i].Nodes = append(causes[i].Nodes, n.object.Name)
	}
	return views, causes
}

// whyNot says why a managed pod fits on no node. It returns nil if it fits on one.
func (f *fleet) whyNot(pod *corev1.Pod, shape *placement.Pod) []cause {
	views, closed := f.offer(pod)
	if slices.ContainsFunc(views, func(n *placement.Node) bool { return n.Fits(shape) }) {
		return nil
	}
	var causes []cause
	for _, refusal := range placement.Explain(shape, views) {
		c := classify(waitPatterns, refusal.Text, reason.NoRoom)
		if c.Nodes = refusal.Nodes; refusal.Reason == placement.ReasonUnusable {
			c.Message += f.sickCard(refusal.Nodes[0])
		}
		if refusal.Reason == placement.ReasonNoMPS {
			c.Message += f.sickMPS(refusal.Nodes[0])
		}
		causes = append(causes, c)
	}
	if causes = append(causes, closed...); len(causes) == 0 {
		return []cause{because(reason.NoNodes, "the cluster has no node")}
	}
	for i, c := range causes {
		causes[i] = onNodes(len(c.Nodes), c)
	}
	return nearestFirst(causes)
}

func (f *fleet) gpuNode(name string) *v1alpha1.GPUNode {
	return f.nodes[slices.IndexFunc(f.nodes, func(n *node) bool { return n.object.Name == name })].gpus
}

// sickMPS tells why a node takes no shares.
func (f *fleet) sickMPS(name string) string {
	if c := meta.FindStatusCondition(f.gpuNode(name).Status.Conditions, v1alpha1.ConditionLimitsEnforced); c != nil && c.Message != "" {
		return fmt.Sprintf("; on %s: %s", name, c.Message)
	}
	return ""
}

// sickCard tells of the first card of a node that takes no pods.
func (f *fleet) sickCard(name string) string {
	gpus := f.gpuNode(name)
	for _, g := range gpus.Status.GPUs {
		if !g.Healthy {
			return fmt.Sprintf("; %s on %s: %s", g.UUID, name, cmp.Or(g.Message, g.Reason, "unhealthy"))
		} else if slices.Contains(gpus.Spec.ExcludedGPUs, g.UUID) {
			return fmt.Sprintf("; %s on %s is in spec.excludedGPUs", g.UUID, name)
		}
	}
	return ""
}
