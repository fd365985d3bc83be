package pricing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/cloud"
	"quotient.dev/quotient/internal/workload"
)

// GuessNotice is shown wherever a price is based on a card that is not known.
const GuessNotice = "That is a guess: a node whose labels name no known card costs the most expensive model of the cluster, or the reference model if that is more. " +
	"An admin can name the card with the node label " + v1alpha1.LabelGPUModel

// Config holds the admin's settings for pricing.
type Config struct {
	// Reference is the model that an unknown card is charged as, unless the cluster has a more expensive one.
	Reference gpu.Model
	// Pools are the models of node pools that may be scaled to zero.
	Pools []gpu.Model
	// WholeGPUResources is as in dialect.Options.
	WholeGPUResources []string
	// DeviceClasses names the DeviceClasses whose devices are GPUs, such as DefaultDeviceClasses.
	DeviceClasses []string
}

// Inventory is the cluster's GPUs at one moment. It never changes, so it is safe for concurrent use.
type Inventory struct {
	config  Config
	cluster cloud.Cluster
	byName  map[string]*node
	// groups holds the nodes, grouped so that any pod costs the same on all nodes of a group. That keeps pricing fast in a large cluster.
	groups [][]*node
	// guess is the model that an unknown card is charged as.
	guess gpu.Model
	// unknown is the hardware of a node without labels.
	unknown *hardware
	// contradicted is true if the cloud's labels are wrong on some node, so that they cannot be relied on beside GPU Feature Discovery's.
	contradicted bool
	spellings    func() []*spelling
	// observed holds the hardware of the nodes whose card only their observer names.
	observed []*hardware
	// devices holds what DRA publishes, byKind the card of each kind of device, and unknownDevice that of a device of no known kind.
	devices       *dra.Devices
	byKind        map[*dra.Kind]*device
	unknownDevice *device
	// offered holds the extended resources that DRA serves on some node.
	offered map[string]bool
}

// node is what pricing knows of one node.
type node struct {
	// object holds the name, labels, taints and capacity.
	object   *corev1.Node
	hardware *hardware
	// cards holds the model of each card in its GPUNode, by UUID.
	cards map[string]gpu.Model
	// allocatableUUIDs lists the cards that Quotient may allocate.
	allocatableUUIDs []string
	// models lists the distinct models among those cards, largest memory first.
	models []gpu.Model
	// allocatable counts the cards that Quotient may allocate, by model.
	allocatable map[gpu.Model]int
	// devices holds the capacity of each device-plugin resource. It is empty if the plugin has not reported yet.
	devices map[string]int64
	// plugin is true if pods can get GPUs there from a device plugin.
	plugin bool
	// observed is true if its cards are an observer's report, so that Quotient allocates none of them.
	observed bool
	// offers holds the extended resources that DRA serves there.
	offers map[string]offer
}

// NewInventory returns the Inventory of a cluster in which DRA publishes nothing.
func NewInventory(config Config, nodes []corev1.Node, gpuNodes []v1alpha1.GPUNode) *Inventory {
	return NewInventoryWithDevices(config, nodes, gpuNodes, config.Devices(nil, nil))
}

// NewInventoryWithDevices returns an Inventory. The devices come from config.Devices. It keeps the objects, which must not change afterwards.
func NewInventoryWithDevices(config Config, nodes []corev1.Node, gpuNodes []v1alpha1.GPUNode, devices *dra.Devices) *Inventory {
	inv := &Inventory{config: config, cluster: cloud.ClusterOf(nodes), byName: map[string]*node{}, unknown: config.identify(map[string]string{})}
	inv.spellings = sync.OnceValue(inv.listSpellings)
	distinct := map[string]*hardware{labelsID(inv.unknown.labels): inv.unknown}
	for i := range nodes {
		object := &nodes[i]
		labels := hardwareLabels(object.Labels)
		id := labelsID(labels)
		if distinct[id] == nil {
			distinct[id] = config.identify(labels)
		}
		n := &node{object: object, hardware: distinct[id], devices: config.deviceCapacity(object)}
		n.plugin = len(n.devices) > 0 || n.labelled() && !n.managed()
		inv.byName[object.Name] = n
	}
	for i := range gpuNodes {
		gpuNode := &gpuNodes[i]
		if inv.byName[gpuNode.Name] == nil {
			object := &corev1.Node{}
			object.Name = gpuNode.Name
			inv.byName[gpuNode.Name] = &node{object: object, hardware: inv.unknown}
		}
		inv.byName[gpuNode.Name].addCards(gpuNode)
	}

	inv.devices, inv.byKind = devices, map[*dra.Kind]*device{}
	for _, k := range devices.Kinds() {
		inv.byKind[k] = config.identifyDevice(k)
	}

	inv.guess = inv.mostExpensive()
	inv.unknownDevice = (&device{guessed: true}).complete(inv.guess)
	for _, d := range inv.byKind {
		d.complete(inv.guess)
	}
	for _, h := range distinct {
		h.complete(inv.guess)
		inv.contradicted = inv.contradicted || h.contradictsCloud
	}
	inv.identifyObserved()
	groups := map[string][]*node{}
	inv.offered = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(inv.byName)) {
		n := inv.byName[name]
		if n.cards == nil && n.labelled() && n.managed() {
			n.allocatable = map[gpu.Model]int{n.hardware.card: workload.MaxCount} // The real count is not known until it has a GPUNode.
		}
		n.offers = inv.offersOn(n.object)
		for resource := range n.offers {
			inv.offered[resource] = true
		}
		if n.plugin || len(n.allocatable) > 0 || len(n.offers) > 0 {
			key := fmt.Sprintf("%#v", []any{n.allocatable, n.models, n.hardware.labels, n.hardware.source, n.devices, n.plugin, n.offers})
			groups[key] = append(groups[key], n)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		inv.groups = append(inv.groups, groups[key])
	}
	return inv
}

// mostExpensive returns a model with the most TFlops and the most VRAM of the reference model and the cluster's known cards.
// It has the name of the fastest of them.
func (inv *Inventory) mostExpensive() gpu.Model {
	models := map[gpu.Model]bool{}
	for _, m := range inv.config.Pools {
		models[m] = true
	}
	for _, n := range inv.byName {
		if !n.hardware.guessed {
			models[n.hardware.whole] = true
		}
		for _, m := range n.models {
			models[m] = true
		}
	}
	for _, d := range inv.byKind {
		models[d.card] = true // An unknown product has no TFlops yet, but may have the most memory.
	}
	fastest, most := inv.config.Reference, inv.config.Reference.Capacity
	for _, m := range slices.SortedFunc(maps.Keys(models), largestFirst) {
		if slices.Compare(m.Capacity[:], fastest.Capacity[:]) > 0 {
			fastest = m
		}
		most = most.Max(m.Capacity)
	}
	return gpu.Model{Name: fastest.Name, Capacity: most}
}

// hardwareOfModel returns the hardware of a node that has whole cards of model m, under labels that are not known.
func (inv *Inventory) hardwareOfModel(m gpu.Model) *hardware {
	return (&hardware{source: fromAdmin, whole: m}).complete(inv.guess)
}

// HasNode reports whether the cluster has a node of this name.
func (inv *Inventory) HasNode(name string) bool { return inv.byName[name] != nil }

// CardOf returns the name of the card that a node's labels name, or "" if they name none.
func (inv *Inventory) CardOf(name string) string {
	if n := inv.byName[name]; n != nil && n.labelled() {
		return n.hardware.instance.Name
	}
	return ""
}

// ModelOf returns the name that a count-only pod's model keys are matched against on a node, or "" if its card is not known.
func (inv *Inventory) ModelOf(name string) string {
	if n := inv.byName[name]; n != nil && !n.hardware.guessed {
		return n.hardware.card.Name
	}
	return ""
}

// ServedByDRA reports whether DRA may serve an extended resource, so that no node need list it.
func (inv *Inventory) ServedByDRA(resource string) bool {
	return inv.offered[resource] || strings.HasPrefix(resource, resourcev1.ResourceDeviceClassPrefix)
}

// UnknownNodes lists, in order, the nodes with a device plugin whose labels name no card that is known.
func (inv *Inventory) UnknownNodes() []string {
	var names []string
	for name, n := range inv.byName {
		if n.plugin && n.guessed() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// deviceCapacity returns the number that a node has of each GPU resource.
func (c Config) deviceCapacity(object *corev1.Node) map[string]int64 {
	devices := map[string]int64{}
	for _, list := range []corev1.ResourceList{object.Status.Capacity, object.Status.Allocatable} {
		for name, q := range list {
			if key, count := string(name), gpu.Scaled(q, 0); count > 0 && dialect.IsResource(key, c.WholeGPUResources...) {
				devices[key] = max(devices[key], count)
			}
		}
	}
	return devices
}

func (n *node) managed() bool { return n.object.Labels[v1alpha1.LabelManaged] == "true" }

// labelled reports whether a label or an observer names the node's card, which need not be one that is known.
func (n *node) labelled() bool { return n.hardware.source != fromNoLabel }

// guessed reports whether neither its labels nor a GPUNode identify the node's card.
func (n *node) guessed() bool { return n.hardware.guessed && len(n.cards) == 0 }

// otherUse returns a card's reason if it is unhealthy because an admin has put it to another use.
func otherUse(card *v1alpha1.GPU) string {
	if !card.Healthy && (card.Reason == v1alpha1.GPUReasonMIG || card.Reason == v1alpha1.GPUReasonOtherOwner) {
		return card.Reason
	}
	return ""
}

// modelOf returns a card's model. It returns false if the node could not read the card.
func modelOf(card *v1alpha1.GPU) (gpu.Model, bool) {
	m := gpu.Model{Name: card.Model, Capacity: gpu.AmountsFromAPI(card.Amounts)}
	return m, m.Capacity[gpu.TFlops] > 0 && m.Capacity[gpu.VRAM] > 0 && gpu.MaxPerGPU.Covers(m.Capacity)
}

// addCards records the cards of a node's GPUNode. Unhealthy cards count as allocatable, since they may recover while a pod waits.
// Cards in MIG mode do not. Nor do cards that a device plugin owns, until it stops offering any: then they are free once its pods end.
func (n *node) addCards(gpuNode *v1alpha1.GPUNode) {
	if !slices.ContainsFunc(gpuNode.Status.GPUs, func(card v1alpha1.GPU) bool { _, read := modelOf(&card); return read }) {
		return // No card could be read, so the node's labels are used.
	}
	n.cards, n.allocatable = map[string]gpu.Model{}, map[gpu.Model]int{}
	n.observed = gpuNode.Status.Observed && !n.managed()
	for _, card := range gpuNode.Status.GPUs {
		m, read := modelOf(&card)
		if !read {
			continue
		}
		n.cards[card.UUID] = m
		withdrawn := n.observed || otherUse(&card) == v1alpha1.GPUReasonMIG || otherUse(&card) == v1alpha1.GPUReasonOtherOwner && n.plugin
		if !withdrawn && !slices.Contains(gpuNode.Spec.ExcludedGPUs, card.UUID) {
			n.allocatable[m]++
			n.allocatableUUIDs = append(n.allocatableUUIDs, card.UUID)
		}
	}
	n.models = slices.Compact(slices.SortedFunc(maps.Values(n.cards), largestFirst))
}

func largestFirst(a, b gpu.Model) int {
	return cmp.Or(cmp.Compare(b.Capacity[gpu.VRAM], a.Capacity[gpu.VRAM]), strings.Compare(a.Name, b.Name),
		cmp.Compare(b.Capacity[gpu.TFlops], a.Capacity[gpu.TFlops]))
}

// allocatableModels lists the models that Quotient may allocate on the node.
func (n *node) allocatableModels() []gpu.Model {
	return slices.SortedFunc(maps.Keys(n.allocatable), largestFirst)
}

// priceOf returns what a GPU request costs on the node, where it is not known which of its cards the GPU request has.
func (n *node) priceOf(req *workload.GPURequest) workload.Price {
	h := n.hardware
	if n.pricedByCards() {
		var price workload.Price
		for _, m := range n.models {
			price = price.Max(req.On(m))
		}
		if n.plugin { // Its labels may divide the cards.
			price = price.Min(h.priceOf(req))
		}
		return price
	}
	return h.priceOf(req).Min(req.On(divided(h.unit(req.Resource), n.unlabelledTenants(req.Resource))))
}

// migSlices is the number of the smallest MIG instances that most cards hold.
const migSlices = 7

// unlabelledTenants returns how many of a resource share a card that no label divides. EKS and AKS have no such label, but the instance
// type determines the number of cards. That is used only for nvidia.com/gpu.shared, and for cards that are split into seven MIG instances.
func (n *node) unlabelledTenants(resource string) int64 {
	h := n.hardware
	cards := int64(cloud.GPUCount(h.labels[corev1.LabelInstanceTypeStable]))
	offered := n.devices[resource]
	switch {
	case cards == 0 || h.instance.Name != h.whole.Name: // The number of cards is unknown, or a label divides them.
	case resource == workload.ResourceSharedGPU && h.sharedTenants == 1:
		return max(offered/cards, 1)
	case resource == workload.ResourceGPU && h.tenants == 1 && offered == migSlices*cards && h.whole.MayHaveMIG():
		return migSlices
	}
	return 1
}
