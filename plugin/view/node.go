package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

// The states of a node and of a card. A card can also have its GPUNode's reason, such as Xid.
const (
	Ready = "Ready"
	// Unknown is for one that only its pods tell of.
	Unknown = "Unknown"

	NodeSilent       = "Silent"
	NodeNotReady     = "NotReady"
	NodeDegraded     = "Degraded"
	NodeCordoned     = "Cordoned"
	NodeDevicePlugin = "DevicePlugin"
	NodeUnmanaged    = "Unmanaged"
	NodeUnpublished  = "Unpublished"

	CardExcluded = "Excluded"
)

// Node is a node that has GPUs or GPU pods.
type Node struct {
	Name    string `json:"name"`
	Model   string `json:"model,omitempty"`
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// Partial is true if not every namespace's pods were read, so that more may be requested than is shown.
	Partial bool `json:"partial,omitempty"`
	Pods    int  `json:"pods"`
	// GPUs counts its cards and what its device plugin offers, and GPUsInUse those of them that pods hold.
	GPUs      *int64 `json:"gpus,omitempty"`
	GPUsInUse int64  `json:"gpusInUse"`
	Uses
	// Percent is the largest share that is requested of its TFlops, its VRAM or a device plugin's resource.
	Percent *int64   `json:"percent,omitempty"`
	Cards   []Card   `json:"cards,omitempty"`
	Devices []Device `json:"devices,omitempty"`
}

// Card is one GPU.
type Card struct {
	UUID    string `json:"uuid"`
	Model   string `json:"model,omitempty"`
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// Faulty is true if it is out of use because it is broken, and not by an admin's choice.
	Faulty bool `json:"faulty,omitempty"`
	Uses
	Holders []Holder `json:"holders,omitempty"`
}

// Holder is a pod's part of a card.
type Holder struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	TFlops    *Amount `json:"tflops"`
	VRAM      *Amount `json:"vram"`
}

// Device is one resource of a device plugin. Which card is behind which unit of it is not known.
type Device struct {
	Resource    string `json:"resource"`
	Allocatable int64  `json:"allocatable"`
	Requested   int64  `json:"requested"`
}

// nodeParts is all that tells of one node. Any of it may be missing.
type nodeParts struct {
	object *corev1.Node
	gpus   *v1alpha1.GPUNode
	pods   []*Pod
	silent bool
	// card is what its labels name.
	card string
}

func buildNodes(in *Objects, inventory *pricing.Inventory, pods []Pod, silent map[string]bool) []Node {
	parts := map[string]*nodeParts{}
	of := func(name string) *nodeParts {
		if parts[name] == nil {
			parts[name] = &nodeParts{silent: silent[name], card: inventory.CardOf(name)}
		}
		return parts[name]
	}
	for i := range in.GPUNodes {
		of(in.GPUNodes[i].Name).gpus = &in.GPUNodes[i]
	}
	for i := range pods {
		if p := &pods[i]; p.Node != "" {
			of(p.Node).pods = append(of(p.Node).pods, p)
		}
	}
	for i := range in.Nodes {
		if n := &in.Nodes[i]; parts[n.Name] != nil || isManaged(n) || inventory.CardOf(n.Name) != "" || len(devicesOf(n, nil)) > 0 {
			of(n.Name).object = n
		}
	}

	nodes := make([]Node, 0, len(parts))
	for name, p := range parts {
		n := Node{Name: name, Partial: in.Namespace != "" || in.hides(Pods), Pods: len(p.pods), Devices: devicesOf(p.object, p.pods)}
		n.addCards(p)
		n.sum(p)
		n.State, n.Message = n.state(p, in.hides(GPUNodes))
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(Rank(b.Percent), Rank(a.Percent)), cmp.Compare(b.GPUsInUse, a.GPUsInUse), strings.Compare(a.Name, b.Name))
	})
	return nodes
}

func isManaged(n *corev1.Node) bool { return n.Labels[v1alpha1.LabelManaged] == "true" }

func devicesOf(n *corev1.Node, pods []*Pod) []Device {
	if n == nil {
		return nil
	}
	var devices []Device
	for name, q := range n.Status.Allocatable {
		if !workload.IsDeviceResource(string(name)) || q.Sign() <= 0 {
			continue
		}
		d := Device{Resource: string(name), Allocatable: gpu.Scaled(q, 0)}
		for _, p := range pods {
			d.Requested = gpu.Sum(d.Requested, gpu.Scaled(p.devices[name], 0))
		}
		devices = append(devices, d)
	}
	slices.SortFunc(devices, func(a, b Device) int { return strings.Compare(a.Resource, b.Resource) })
	return devices
}

// lent reports whether a card is handed out by something other than Quotient.
func (c *Card) lent() bool {
	return c.State == v1alpha1.GPUReasonOtherOwner || c.State == v1alpha1.GPUReasonMIG
}

func newCard(g *v1alpha1.GPU, p *nodeParts) Card {
	c := Card{UUID: g.UUID, Model: g.Model, State: Ready}
	if !g.Healthy {
		c.State, c.Message = cmp.Or(g.Reason, "Unhealthy"), g.Message
		c.Faulty = !c.lent()
	}
	if !c.lent() {
		c.request(gpu.Amounts{})
		if slices.Contains(p.gpus.Spec.ExcludedGPUs, g.UUID) {
			c.State, c.Faulty = CardExcluded, false
		}
	}
	for _, d := range gpu.Dimensions {
		if capacity := gpu.AmountsFromAPI(g.Amounts)[d]; capacity > 0 {
			c.of(d).Capacity = &Amount{d, capacity}
		}
		if !p.silent {
			c.of(d).Measured = amountOf(d, g.Measured)
		}
	}
	return c
}

// addCards lists the published cards in their order, and then any others that pods hold.
func (n *Node) addCards(p *nodeParts) {
	if p.gpus != nil {
		for i := range p.gpus.Status.GPUs {
			n.Cards = append(n.Cards, newCard(&p.gpus.Status.GPUs[i], p))
		}
	}
	for _, pod := range p.pods {
		for _, uuid := range slices.Sorted(maps.Keys(pod.cards)) {
			i := slices.IndexFunc(n.Cards, func(c Card) bool { return c.UUID == uuid })
			if i < 0 {
				i, n.Cards = len(n.Cards), append(n.Cards, Card{UUID: uuid, State: Unknown})
			}
			c, held := &n.Cards[i], pod.cards[uuid]
			c.request(held)
			c.Holders = append(c.Holders, Holder{pod.Namespace, pod.Name, &Amount{gpu.TFlops, held[gpu.TFlops]}, &Amount{gpu.VRAM, held[gpu.VRAM]}})
		}
	}
}

func (n *Node) sum(p *nodeParts) {
	var models []string
	var gpus int64
	for i := range n.Cards {
		c := &n.Cards[i]
		if len(c.Holders) > 0 {
			n.GPUsInUse++
		}
		if c.State != Unknown && (!c.lent() || len(n.Devices) == 0) {
			gpus++
		}
		if c.Model != "" && !slices.Contains(models, c.Model) {
			models = append(models, c.Model)
		}
	}
	if n.Model = strings.Join(models, ", "); n.Model == "" && p.object != nil {
		n.Model = cmp.Or(p.object.Labels[v1alpha1.LabelGPUModel], p.object.Labels[pricing.LabelProduct], p.card)
	}
	n.request(gpu.Amounts{})
	for _, pod := range p.pods {
		if len(pod.cards) == 0 {
			n.request(pod.cost.Requests)
		}
		if pod.CountOnly && len(n.Devices) == 0 {
			n.GPUsInUse += pod.GPUs
		}
	}
	for _, d := range gpu.Dimensions {
		n.sumCards(d)
	}
	for _, d := range n.Devices {
		gpus, n.GPUsInUse = gpu.Sum(gpus, d.Allocatable), gpu.Sum(n.GPUsInUse, d.Requested)
		n.notePercent(&Amount{count, d.Requested}, &Amount{count, d.Allocatable})
	}
	if gpus > 0 {
		n.GPUs = &gpus
	}
}

// sumCards leaves the measured use unknown unless every working card has one, since a part must not pass for the whole.
func (n *Node) sumCards(d gpu.Dimension) {
	sum, unmeasured := n.of(d), false
	for i := range n.Cards {
		c := &n.Cards[i]
		use := c.of(d)
		if !n.Partial {
			use.Percent = fullness(use.Requested, use.Capacity)
		}
		sum.Requested, sum.Capacity, sum.Measured = sum.Requested.plus(use.Requested), sum.Capacity.plus(use.Capacity), sum.Measured.plus(use.Measured)
		unmeasured = unmeasured || use.Measured == nil && !c.Faulty
	}
	if unmeasured {
		sum.Measured = nil
	}
	sum.Percent = n.notePercent(sum.Requested, sum.Capacity)
}

// notePercent returns a share that is requested, and keeps the largest.
func (n *Node) notePercent(requested, capacity *Amount) *int64 {
	if n.Partial {
		return nil
	}
	share := fullness(requested, capacity)
	if Rank(share) > Rank(n.Percent) {
		n.Percent = share
	}
	return share
}

func (n *Node) state(p *nodeParts, gpuNodesHidden bool) (state, message string) {
	var ready *metav1.Condition
	if p.gpus != nil {
		ready = meta.FindStatusCondition(p.gpus.Status.Conditions, v1alpha1.ConditionReady)
	}
	faulty := 0
	for i := range n.Cards {
		if n.Cards[i].Faulty {
			faulty++
		}
	}
	switch known := p.object != nil; {
	case known && slices.ContainsFunc(p.object.Status.Conditions, isNotReady):
		return NodeNotReady, "Its kubelet is not Ready."
	case p.silent:
		return NodeSilent, "Its agent has stopped renewing its Lease, so it takes no GPU pod and its measurements have lapsed. Check that quotient-agent runs there."
	case ready != nil && ready.Status != metav1.ConditionTrue:
		return NodeNotReady, clip(cmp.Or(ready.Message, ready.Reason))
	case faulty > 0:
		return NodeDegraded, fmt.Sprintf("Unhealthy GPUs: %d of %d.", faulty, len(n.Cards))
	case known && p.object.Spec.Unschedulable:
		return NodeCordoned, "It takes no new pod until it is uncordoned."
	case len(n.Devices) > 0:
		return NodeDevicePlugin, "A device plugin hands out its GPUs. Quotient counts its pods, and does not know their cards."
	case known && !isManaged(p.object):
		return NodeUnmanaged, "It lacks the label " + v1alpha1.LabelManaged + "=true, and no device plugin offers its GPUs."
	case p.gpus != nil && len(p.gpus.Status.GPUs) > 0:
		return Ready, ""
	case !gpuNodesHidden && (known || p.gpus != nil):
		return NodeUnpublished, "No agent has published its GPUs yet. Check that quotient-agent runs there."
	}
	return Unknown, ""
}

func isNotReady(c corev1.NodeCondition) bool {
	return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
}
