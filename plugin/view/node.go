package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// The states of a node.
const (
	// Ready is a card's state too.
	Ready = "Ready"
	// Unknown is for a node or a card that is known only from the pods on it.
	Unknown = "Unknown"

	NodeSilent       = "Silent"
	NodeNotReady     = "NotReady"
	NodeDegraded     = "Degraded"
	NodeCordoned     = "Cordoned"
	NodeDevicePlugin = "DevicePlugin"
	NodeDRA          = "DRA"
	NodeUnmanaged    = "Unmanaged"
	NodeUnpublished  = "Unpublished"
)

// Node is a node that has GPUs, or pods or claims that hold some.
type Node struct {
	Name  string `json:"name"`
	Model string `json:"model,omitempty"`
	State string `json:"state"`
	// ReasonCode and Message say why the state is not Ready.
	ReasonCode reason.Code `json:"reasonCode,omitempty"`
	Message    string      `json:"message,omitempty"`
	// Partial is true if not every namespace's pods and claims were read, so that more may be requested than is shown.
	Partial bool `json:"partial,omitempty"`
	Pods    int  `json:"pods"`
	Claims  int  `json:"claims,omitempty"`
	// GPUs counts the node's cards and what its device plugin or DRA driver offers. GPUsInUse counts those of them that are held.
	GPUs      *int64 `json:"gpus,omitempty"`
	GPUsInUse int64  `json:"gpusInUse"`
	Uses
	// Percent is the largest share that is requested of the node's TFlops, its VRAM, a device plugin's resource or its DRA devices.
	Percent *int64   `json:"percent,omitempty"`
	Cards   []Card   `json:"cards,omitempty"`
	Devices []Device `json:"devices,omitempty"`
	// DRA is set if a DRA driver publishes GPUs for the node.
	DRA *DRADevices `json:"dra,omitempty"`
	// Observed is true if an agent measures the node without managing it. Uncharged holds the containers that use its cards unasked.
	Observed  bool                    `json:"observed,omitempty"`
	Uncharged []v1alpha1.UnchargedUse `json:"uncharged,omitempty"`
}

// DRADevices counts a node's devices of the GPU classes. A MIG instance is one, and a device that claims share is allocated once.
type DRADevices struct {
	Published int64 `json:"published"`
	Allocated int64 `json:"allocated"`
}

// Device is one resource of a device plugin. Which card is behind which unit of it is not known.
type Device struct {
	Resource    string `json:"resource"`
	Allocatable int64  `json:"allocatable"`
	Requested   int64  `json:"requested"`
}

// nodeFacts is all that was read about one node. Any of it may be missing.
type nodeFacts struct {
	node    *corev1.Node
	gpuNode *v1alpha1.GPUNode
	pods    []*Pod
	claims  []*Claim
	supply  dra.Supply
	silent  bool
	// labelledModel is the GPU model that the node's labels name.
	labelledModel string
}

// buildNodes returns the fullest node first. It also sets the Fault of each pod that has one.
func buildNodes(in *Objects, all map[string]*nodeFacts) []Node {
	nodes := []Node{}
	for name, facts := range all {
		n := Node{
			Name:    name,
			Partial: in.Namespace != "" || in.hides(Pods) || in.hides(Claims) && facts.supply != nil,
			Pods:    len(facts.pods),
			Claims:  len(facts.claims),
			Devices: devicesOf(facts.node, facts.pods),
			DRA:     draDevicesOf(facts),
		}
		if placement.IsObserved(facts.node, facts.gpuNode) && !facts.silent && meta.IsStatusConditionTrue(facts.gpuNode.Status.Conditions, v1alpha1.ConditionReady) {
			n.Observed, n.Uncharged = true, facts.gpuNode.Status.Uncharged
		}
		n.addCards(facts)
		n.Model = n.modelName(facts)
		n.countGPUs(facts)
		n.sumAmounts(facts)
		if !n.Partial {
			n.setPercentages()
		}
		n.setHealth(facts, in.hides(GPUNodes))
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(Rank(b.Percent), Rank(a.Percent)), cmp.Compare(b.GPUsInUse, a.GPUsInUse), strings.Compare(a.Name, b.Name))
	})
	return nodes
}

// gatherNodeFacts leaves out the nodes that have no GPUs, GPU pods or claims.
func gatherNodeFacts(in *Objects, inventory *pricing.Inventory, devices *dra.Devices, pods []Pod, claims []Claim, silent map[string]bool) map[string]*nodeFacts {
	all := map[string]*nodeFacts{}
	factsOf := func(name string) *nodeFacts {
		if all[name] == nil {
			all[name] = &nodeFacts{silent: silent[name], labelledModel: inventory.CardOf(name)}
		}
		return all[name]
	}
	for i := range in.GPUNodes {
		factsOf(in.GPUNodes[i].Name).gpuNode = &in.GPUNodes[i]
	}
	for i := range pods {
		if pods[i].Node != "" {
			facts := factsOf(pods[i].Node)
			facts.pods = append(facts.pods, &pods[i])
		}
	}
	for i := range claims {
		if claims[i].Node != "" {
			facts := factsOf(claims[i].Node)
			facts.claims = append(facts.claims, &claims[i])
		}
	}
	for name, supply := range devices.ByNode() {
		factsOf(name).supply = supply
	}
	for i := range in.Nodes {
		node := &in.Nodes[i]
		hasGPUs := placement.IsManaged(node) || inventory.CardOf(node.Name) != "" || len(devicesOf(node, nil)) > 0
		if hasGPUs || all[node.Name] != nil {
			factsOf(node.Name).node = node
		}
	}
	return all
}

func devicesOf(node *corev1.Node, pods []*Pod) []Device {
	if node == nil {
		return nil
	}
	var devices []Device
	for name, allocatable := range node.Status.Allocatable {
		if !workload.IsDeviceResource(string(name)) || allocatable.Sign() <= 0 {
			continue
		}
		d := Device{Resource: string(name), Allocatable: gpu.Scaled(allocatable, 0)}
		for _, p := range pods {
			d.Requested = gpu.Sum(d.Requested, gpu.Scaled(p.devices[name], 0))
		}
		devices = append(devices, d)
	}
	slices.SortFunc(devices, func(a, b Device) int { return strings.Compare(a.Resource, b.Resource) })
	return devices
}

func draDevicesOf(facts *nodeFacts) *DRADevices {
	if facts.supply == nil {
		return nil
	}
	d := &DRADevices{Allocated: countDevices(facts.claims)}
	for _, count := range facts.supply {
		d.Published += count
	}
	return d
}

// ownCharges returns the node's claims that are not counted through a pod already.
func (f *nodeFacts) ownCharges() []*Claim {
	return slices.DeleteFunc(slices.Clone(f.claims), func(c *Claim) bool { return c.ChargedToPod })
}

// addCards lists the published cards in their order, and then any others that pods hold.
func (n *Node) addCards(facts *nodeFacts) {
	if facts.gpuNode != nil {
		for i := range facts.gpuNode.Status.GPUs {
			n.Cards = append(n.Cards, newCard(facts.gpuNode, &facts.gpuNode.Status.GPUs[i], facts.silent))
		}
	}
	for _, pod := range facts.pods {
		for _, uuid := range slices.Sorted(maps.Keys(pod.cards)) {
			i := slices.IndexFunc(n.Cards, func(c Card) bool { return c.UUID == uuid })
			if i < 0 {
				i = len(n.Cards)
				n.Cards = append(n.Cards, Card{UUID: uuid, State: Unknown})
			}
			n.Cards[i].addHolder(pod, pod.cards[uuid])
		}
	}
}

// modelName returns the models of the node's cards or DRA devices, or else the one that its labels name.
func (n *Node) modelName(facts *nodeFacts) string {
	var models []string
	for i := range n.Cards {
		if model := n.Cards[i].Model; model != "" && !slices.Contains(models, model) {
			models = append(models, model)
		}
	}
	if len(models) == 0 {
		for kind := range facts.supply {
			if kind.Product != "" && !slices.Contains(models, kind.Product) {
				models = append(models, kind.Product)
			}
		}
		slices.Sort(models)
	}
	if len(models) > 0 || facts.node == nil {
		return strings.Join(models, ", ")
	}
	return cmp.Or(facts.node.Labels[v1alpha1.LabelGPUModel], facts.node.Labels[pricing.LabelProduct], facts.labelledModel)
}

func (n *Node) countGPUs(facts *nodeFacts) {
	var total int64
	for i := range n.Cards {
		card := &n.Cards[i]
		if len(card.Holders) > 0 {
			n.GPUsInUse++
		}
		countedAsDevice := card.hasOtherOwner() && (len(n.Devices) > 0 || n.DRA != nil)
		if card.published != nil && !countedAsDevice {
			total++
		}
	}
	for _, device := range n.Devices {
		total = gpu.Sum(total, device.Allocatable)
		n.GPUsInUse = gpu.Sum(n.GPUsInUse, device.Requested)
	}
	if n.DRA != nil {
		total = gpu.Sum(total, n.DRA.Published)
		n.GPUsInUse = gpu.Sum(n.GPUsInUse, n.DRA.Allocated)
	} else {
		n.GPUsInUse = gpu.Sum(n.GPUsInUse, countDevices(facts.ownCharges()))
	}
	for _, pod := range facts.pods {
		if pod.CountOnly && len(n.Devices) == 0 && n.DRA == nil {
			n.GPUsInUse += pod.GPUs
		}
	}
	if total > 0 {
		n.GPUs = &total
	}
}

// sumAmounts leaves the measured use unknown unless every working card has one, since a part would be taken for the whole.
func (n *Node) sumAmounts(facts *nodeFacts) {
	n.addRequested(gpu.Amounts{})
	for _, pod := range facts.pods {
		if len(pod.cards) == 0 {
			n.addRequested(pod.cost.Requests)
		}
	}
	claims := facts.ownCharges()
	for _, claim := range claims {
		n.addRequested(claim.cost.Requests)
	}
	hasUnknownCost := slices.ContainsFunc(claims, func(c *Claim) bool { return c.GPUs == nil })
	for _, d := range gpu.Dimensions {
		sum := n.of(d)
		allMeasured := true
		for i := range n.Cards {
			use := n.Cards[i].of(d)
			sum.Requested = sum.Requested.plus(use.Requested)
			sum.Capacity = sum.Capacity.plus(use.Capacity)
			sum.Measured = sum.Measured.plus(use.Measured)
			if use.Measured == nil && !n.Cards[i].Faulty {
				allMeasured = false
			}
		}
		if !allMeasured {
			sum.Measured = nil
		}
		if hasUnknownCost {
			sum.Requested = nil
		}
	}
}

// setPercentages says how full the node and each of its cards are.
func (n *Node) setPercentages() {
	var shares []*int64
	for _, d := range gpu.Dimensions {
		for i := range n.Cards {
			use := n.Cards[i].of(d)
			use.Percent = fullness(use.Requested, use.Capacity)
		}
		sum := n.of(d)
		sum.Percent = fullness(sum.Requested, sum.Capacity)
		shares = append(shares, sum.Percent)
	}
	for _, device := range n.Devices {
		shares = append(shares, percent(&Amount{count, device.Requested}, &Amount{count, device.Allocatable}))
	}
	if n.DRA != nil {
		shares = append(shares, percent(&Amount{count, n.DRA.Allocated}, &Amount{count, n.DRA.Published}))
	}
	n.Percent = slices.MaxFunc(shares, func(a, b *int64) int { return cmp.Compare(Rank(a), Rank(b)) })
}
