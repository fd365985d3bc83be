package pricing

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/cloud"
	"quotient.dev/quotient/internal/workload"
)

// Labels of NVIDIA's GPU Feature Discovery.
const (
	LabelProduct  = "nvidia.com/gpu.product"
	labelMemory   = "nvidia.com/gpu.memory"
	labelReplicas = "nvidia.com/gpu.replicas"

	// sharedSuffix ends the product label of a node whose nvidia.com/gpu is a time slice.
	sharedSuffix = "-SHARED"
)

// cardKeys lists the labels that name a node's card, in order of precedence.
var cardKeys = sync.OnceValue(func() []string {
	keys := []string{v1alpha1.LabelGPUModel, LabelProduct}
	for _, label := range cloud.Labels() {
		keys = append(keys, label.Key)
	}
	return keys
})

// hardwareKeys lists those, and the labels that say what part of the card a pod gets.
var hardwareKeys = sync.OnceValue(func() []string {
	return slices.Concat(cardKeys(), []string{labelMemory, labelReplicas}, cloud.DivisionKeys())
})

// source says which label a node's card was read from.
type source int

const (
	fromNoLabel source = iota
	fromAdmin
	fromProduct
	fromCloud
	// fromObserver is for nodes that no label describes, and whose GPUNodes all list this one model.
	fromObserver
)

// hardware is what a node's labels say about its GPUs. One label names the card, and every other can only lower its price.
// A node affinity that requires that label therefore bounds the price.
type hardware struct {
	// labels holds those of the node's labels that are among hardwareKeys.
	labels map[string]string
	source source
	// guessed is true if no label names a card that is known.
	guessed bool
	// sizedByLabel is true if the product label is not exactly a known model, so that the memory comes from the memory label.
	sizedByLabel bool
	// contradictsCloud is true if GPU Feature Discovery has found a more expensive card than one of the cloud's labels names.
	contradictsCloud bool
	// whole is the card, and cloudCards what each of the cloud's labels says that it is.
	whole      gpu.Model
	cloudCards []gpu.Model
	// variants is set if those labels leave open which of these it is.
	variants []gpu.Model
	// card is the card at the size that the node reports, and instance the part of it that is one nvidia.com/gpu before time-sharing.
	card, instance gpu.Model
	// tenants is the number of nvidia.com/gpu, and sharedTenants of nvidia.com/gpu.shared, that share one instance.
	tenants, sharedTenants int64
	// dividedBy lists the labels by which it costs less than the whole card.
	dividedBy []string
	// hosts holds, in order, the label kubernetes.io/hostname of each node that has it. It is set only for the source fromObserver.
	hosts []string
}

// hardwareLabels returns those of a node's labels that are among hardwareKeys.
func hardwareLabels(labels map[string]string) map[string]string {
	kept := map[string]string{}
	for _, key := range hardwareKeys() {
		if value, ok := labels[key]; ok {
			kept[key] = value
		}
	}
	return kept
}

// labelsID returns a text that is equal for two sets of labels only if they are.
func labelsID(labels map[string]string) string { return fmt.Sprintf("%q", labels) }

// named returns the pool's or the catalogue's model that a label's value names.
func (c Config) named(value string) (gpu.Model, bool) {
	if m, ok := gpu.Find(c.Pools, value); ok {
		return m, true
	}
	m, ok := gpu.Lookup(value)
	return c.sized(m), ok
}

// sized returns a catalogue model at the size that the admin has given for its pool, if any.
func (c Config) sized(m gpu.Model) gpu.Model {
	if pool, ok := gpu.Find(c.Pools, m.Name); ok {
		return pool
	}
	return m
}

// identify reads which card the labels name: the admin's label, else GPU Feature Discovery's, else the cloud's.
// If they name none that is known, only the name of the card is set, and only if there is one.
func (c Config) identify(labels map[string]string) *hardware {
	h := &hardware{labels: labels}
	var known bool
	if value, ok := labels[v1alpha1.LabelGPUModel]; ok {
		h.whole, known = c.named(value)
		if !known {
			h.whole.Name = value
		}
		h.source, h.guessed = fromAdmin, !known
		return h
	}
	var cloudCards []gpu.Model
	vague := true
	for _, label := range cloud.Labels() {
		if m, ok := label.Cards[labels[label.Key]]; ok {
			cloudCards = append(cloudCards, c.sized(m))
			vague = vague && label.Vague
		}
	}
	product, hasProduct := labels[LabelProduct]
	name, _, _ := strings.Cut(strings.TrimSuffix(product, sharedSuffix), "-MIG-")
	if hasProduct {
		h.whole, known = c.named(name)
		if known {
			_, exact := gpu.Find([]gpu.Model{h.whole}, name)
			h.source, h.sizedByLabel = fromProduct, !exact
			h.contradictsCloud = slices.ContainsFunc(cloudCards, func(m gpu.Model) bool { return !m.Capacity.Covers(h.whole.Capacity) })
			return h
		}
	}
	if len(cloudCards) > 0 {
		// A label such as the GPU name "a100" leaves the variant open, and stands for the most expensive one. So the cheapest card is the most exact.
		h.source, h.cloudCards = fromCloud, cloudCards
		h.whole = slices.MinFunc(h.cloudCards, func(a, b gpu.Model) int { return slices.Compare(a.Capacity[:], b.Capacity[:]) })
		if vague {
			h.variants = gpu.Variants(h.whole)
		}
		return h
	}
	h.whole = gpu.Model{Name: name}
	h.guessed = true
	if hasProduct {
		h.source, h.sizedByLabel = fromProduct, true
	}
	return h
}

// complete fills in the guess for an unknown card, and reads the labels that divide the card.
func (h *hardware) complete(guess gpu.Model) *hardware {
	memory, err := strconv.ParseInt(h.labels[labelMemory], 10, 32)
	memory = min(memory*gpu.MiB, gpu.MaxPerGPU[gpu.VRAM])
	profile, isInstance := gpu.MIGProfile(h.labels[LabelProduct]) // Then the memory label is the instance's.
	hasMemory := err == nil && memory > 0 && !isInstance

	if h.guessed {
		h.whole.Capacity = guess.Capacity
		if h.source == fromNoLabel {
			h.whole.Name = guess.Name
		}
	}
	if h.sizedByLabel && hasMemory {
		h.whole.Capacity[gpu.VRAM] = memory
	}
	h.card = h.whole
	if hasMemory && memory < h.card.Capacity[gpu.VRAM] {
		h.card.Capacity[gpu.VRAM] = memory
		h.dividedBy = append(h.dividedBy, labelMemory)
	}
	if isInstance {
		h.card = gpu.Model{Name: strings.TrimSuffix(h.labels[LabelProduct], sharedSuffix), Capacity: h.card.Capacity.Min(profile.On(h.whole, profile))}
		h.dividedBy = append(h.dividedBy, LabelProduct)
	}

	h.instance, h.tenants, h.sharedTenants = h.card, 1, 1
	if replicas, _ := strconv.ParseInt(h.labels[labelReplicas], 10, 32); replicas > 1 { // Anything else counts as unshared, which costs most.
		h.sharedTenants = replicas
		h.dividedBy = append(h.dividedBy, labelReplicas)
		if strings.HasSuffix(h.labels[LabelProduct], sharedSuffix) {
			h.tenants = replicas
			h.dividedBy = append(h.dividedBy, LabelProduct)
		}
	}
	division := cloud.DivisionOf(h.labels, h.whole)
	if profile, ok := gpu.MIGProfile("mig-" + division.MIGProfile); ok {
		h.instance = gpu.Model{Name: h.whole.Name + " MIG " + division.MIGProfile, Capacity: h.card.Capacity.Min(profile.On(h.whole, profile))}
	}
	h.tenants = max(h.tenants, division.Tenants)
	h.dividedBy = append(h.dividedBy, division.Keys...)
	return h
}

// unit returns what a pod gets for one unit of a device plugin's resource.
func (h *hardware) unit(resource string) gpu.Model {
	switch resource {
	case workload.ResourceGPU:
		return divided(h.instance, h.tenants)
	case workload.ResourceSharedGPU:
		return divided(h.instance, h.sharedTenants)
	}
	return h.card
}

func divided(m gpu.Model, tenants int64) gpu.Model {
	for _, d := range gpu.Dimensions {
		m.Capacity[d] = max(m.Capacity[d]/tenants, 1)
	}
	return m
}

// priceOf returns what a GPU request costs there. That is never more than on the card that any one label names.
func (h *hardware) priceOf(req *workload.GPURequest) workload.Price {
	price := req.On(h.unit(req.Resource)).Min(req.On(h.whole))
	for _, m := range h.cloudCards {
		price = price.Min(req.On(m))
	}
	return price
}

// beforeDiscovery returns the labels that such a node has in its autoscaler's template, without GPU Feature Discovery's.
func (h *hardware) beforeDiscovery() map[string]string {
	labels := maps.Clone(h.labels)
	for _, key := range []string{LabelProduct, labelMemory, labelReplicas} {
		delete(labels, key)
	}
	return labels
}
