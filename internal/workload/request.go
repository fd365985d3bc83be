// Package workload holds what Quotient knows of one pod: what it asks of GPUs, what it was given, what it costs, and whether it is queued.
//
// Parse reads all that from a pod. The annotation that stores a pod's GPURequests is named claims, and so are they in messages.
package workload

import (
	"slices"
	"strings"

	"quotient.dev/quotient/internal/gpu"
)

// Bounds on one pod.
const (
	// MaxCount is the most GPUs in one request.
	MaxCount = 128
	// MaxGPURequests is the most requests in one pod.
	MaxGPURequests = 64
)

// Resources of NVIDIA's device plugins. ResourceKataGPU is a whole card that is passed through to a Kata container's virtual machine.
const (
	ResourceGPU       = "nvidia.com/gpu"
	ResourceSharedGPU = "nvidia.com/gpu.shared"
	ResourceKataGPU   = "nvidia.com/pgpu"
	ResourceMIGPrefix = "nvidia.com/mig-"
)

// IsDeviceResource reports whether NVIDIA's device plugins offer resources of this name.
func IsDeviceResource(name string) bool {
	return name == ResourceGPU || name == ResourceSharedGPU || name == ResourceKataGPU || strings.HasPrefix(name, ResourceMIGPrefix)
}

// NUMA says how closely a request's devices must sit together.
type NUMA string

// The values of NUMA.
const (
	NUMAPrefer NUMA = "prefer"
	NUMAStrict NUMA = "strict"
)

// Placement says whether a request goes to the fullest or the emptiest place that fits.
type Placement string

// The values of Placement.
const (
	PlacementPack   Placement = "pack"
	PlacementSpread Placement = "spread"
)

// RequestSet is all the requests of one pod.
type RequestSet struct {
	// CountOnly is true for a pod that is charged, but left to its own scheduler and device plugin.
	CountOnly   bool         `json:"countOnly,omitempty"`
	GPURequests []GPURequest `json:"claims"`
	// PricedOn names the models whose costs make up the prices. Each request's Price and Cards are what counts.
	PricedOn []string `json:"pricedOn,omitempty"`
	// Guessed is true if a count-only pod is priced on a node whose card is not known.
	Guessed bool `json:"guessed,omitempty"`
	// Revision counts the pod's resizes.
	Revision int64 `json:"revision,omitempty"`
}

// DependsOnCard reports whether some request costs a different amount on a different model.
func (s RequestSet) DependsOnCard() bool {
	return slices.ContainsFunc(s.GPURequests, func(r GPURequest) bool {
		return r.On(gpu.Model{Capacity: gpu.MaxPerGPU}) != r.On(gpu.Model{})
	})
}

// GPURequest is the same share of each of Count distinct GPUs on one node.
type GPURequest struct {
	// Containers names those that share the request, in the pod's order.
	Containers []string `json:"containers"`
	// Dialect names the system whose keys asked for it.
	Dialect string `json:"dialect"`
	// Resource is set if a device plugin could serve the request as it stands, and names that plugin's resource.
	Resource string    `json:"resource,omitempty"`
	Count    int       `json:"count"`
	Requests gpu.Sizes `json:"requests"`
	Limits   gpu.Sizes `json:"limits"`

	Models         []string  `json:"models,omitempty"`
	ExcludedModels []string  `json:"excludedModels,omitempty"`
	UUIDs          []string  `json:"uuids,omitempty"`
	ExcludedUUIDs  []string  `json:"excludedUUIDs,omitempty"`
	NUMA           NUMA      `json:"numa"`
	RDMA           bool      `json:"rdma,omitempty"`
	Placement      Placement `json:"placement"`
	// CardPlacement, if set, decides among the cards of a node. Placement then decides only among nodes.
	CardPlacement Placement `json:"cardPlacement,omitempty"`

	// Price is what the request is charged on each GPU until it is bound. Under a quota it may only go to cards where it costs no more.
	Price Price `json:"price"`
	// Part is the largest part of a card that it is on any of the models that it is priced on, in thousandths. 0 stands for a whole card.
	Part int64 `json:"part,omitempty"`
	// Cards is what all of its GPUs count against caps in GPUs. It is stored as Part, and as one list of models for the whole pod.
	Cards gpu.Cards `json:"-"`
}

// Clone returns a copy that shares no list with r.
func (r GPURequest) Clone() GPURequest {
	r.Containers, r.Models, r.ExcludedModels = slices.Clone(r.Containers), slices.Clone(r.Models), slices.Clone(r.ExcludedModels)
	r.UUIDs, r.ExcludedUUIDs = slices.Clone(r.UUIDs), slices.Clone(r.ExcludedUUIDs)
	return r
}

// CountOn makes each of the request's GPUs count as this part of a card of any of these models.
func (r *GPURequest) CountOn(models gpu.ModelSet, part int64) {
	r.Part = part % gpu.WholeCard
	r.Cards = gpu.CardsOf(models, part*int64(r.Count))
}

// CardsOn returns what the request would count if all of its GPUs were of model m.
func (r *GPURequest) CardsOn(m gpu.Model) gpu.Cards {
	return gpu.CardsOf(gpu.SetOf(m.Name), r.PartOn(m)*int64(r.Count))
}

// PartOn returns the part of one card of model m that the request counts as.
func (r *GPURequest) PartOn(m gpu.Model) int64 { return gpu.PartOf(r.requestsOn(m), m.Capacity) }

// Unpriced returns the request without what pricing has added.
func (r GPURequest) Unpriced() GPURequest {
	r.Price, r.Part, r.Cards = Price{}, 0, ""
	return r
}

// Price is a cost on one GPU.
type Price struct {
	Requests gpu.Amounts `json:"requests"`
	Limits   gpu.Amounts `json:"limits"`
}

// Max returns the larger value of each part.
func (p Price) Max(q Price) Price { return Price{p.Requests.Max(q.Requests), p.Limits.Max(q.Limits)} }

// Min returns the smaller value of each part.
func (p Price) Min(q Price) Price { return Price{p.Requests.Min(q.Requests), p.Limits.Min(q.Limits)} }

// Covers reports whether p is at least q in every part.
func (p Price) Covers(q Price) bool { return p.Max(q) == p }

// Alone reports whether the price requests all of a card's TFlops or all of its VRAM, so that no other pod can use the card.
func (p Price) Alone(card gpu.Amounts) bool {
	return p.Requests[gpu.TFlops] == card[gpu.TFlops] || p.Requests[gpu.VRAM] == card[gpu.VRAM]
}

// Whole reports whether the price is that of a whole GPU: alone on the card, with nothing to cap. Anything else is a share, and runs under MPS.
func (p Price) Whole(card gpu.Amounts) bool { return p.Alone(card) && p.Limits.Covers(card) }

// requestsOn returns the amounts requested of a card of model m. An amount that follows the other one stops at its limit, if a resize has fixed that.
func (r *GPURequest) requestsOn(m gpu.Model) gpu.Amounts {
	requests := r.Requests.On(m, r.Requests)
	for _, d := range gpu.Dimensions {
		if r.Requests[d].Kind == gpu.Proportional && r.Limits[d].Kind == gpu.Absolute {
			requests[d] = min(requests[d], r.Limits[d].Value)
		}
	}
	return requests
}

// On returns what the request costs on one card of model m. A limit never costs less than its request.
func (r *GPURequest) On(m gpu.Model) Price {
	requests := r.requestsOn(m)
	return Price{requests, r.Limits.On(m, r.Requests).Max(requests)}
}

// FitsOn reports whether an empty card of model m is large enough for the requests.
func (r *GPURequest) FitsOn(m gpu.Model) bool { return m.Capacity.Covers(r.requestsOn(m)) }

// AboveLimitOn returns a dimension whose request is above its limit on model m. That depends on the card if one of the two is
// a quantity and the other a share: 50% is above 8Gi on a card of 24Gi.
func (r *GPURequest) AboveLimitOn(m gpu.Model) (gpu.Dimension, bool) {
	requests, limits := r.requestsOn(m), r.Limits.On(m, r.Requests)
	for _, d := range gpu.Dimensions {
		if requests[d] > limits[d] && r.Limits[d].Kind != gpu.AtLeast && r.Limits[d] != gpu.Whole {
			return d, true
		}
	}
	return 0, false
}

// ChoosesCards reports whether the request names models or UUIDs, to use or to avoid.
func (r *GPURequest) ChoosesCards() bool {
	return len(r.Models)+len(r.ExcludedModels)+len(r.UUIDs)+len(r.ExcludedUUIDs) > 0
}

// AllowsModel reports whether the request's model lists let it use a card of this name. A list of exclusions overrides the other.
func (r *GPURequest) AllowsModel(name string) bool {
	return allows(r.Models, r.ExcludedModels, func(pattern string) bool { return gpu.Matches(pattern, name) })
}

// AllowsUUID reports whether the request's UUID lists let it use this card. A list of exclusions overrides the other.
func (r *GPURequest) AllowsUUID(uuid string) bool {
	return allows(r.UUIDs, r.ExcludedUUIDs, func(listed string) bool { return strings.EqualFold(listed, uuid) })
}

func allows(wanted, excluded []string, matches func(string) bool) bool {
	return (len(wanted) == 0 || slices.ContainsFunc(wanted, matches)) && !slices.ContainsFunc(excluded, matches)
}
