// Package workload holds what a pod asks of GPUs, what it was given, their stored forms, and what the pod costs.
package workload

import (
	"slices"
	"strings"

	"quotient.dev/quotient/internal/gpu"
)

// Bounds on one pod.
const (
	// MaxCount is the most GPUs in one claim.
	MaxCount = 128
	// MaxGPURequests is the most claims in one pod.
	MaxGPURequests = 64
)

// Resources of NVIDIA's device plugins. ResourceKataGPU is a whole card that is passed through to a Kata container's virtual machine.
const (
	ResourceGPU       = "nvidia.com/gpu"
	ResourceSharedGPU = "nvidia.com/gpu.shared"
	ResourceKataGPU   = "nvidia.com/pgpu"
	ResourceMIGPrefix = "nvidia.com/mig-"
)

// VisibleDevices is the variable by which NVIDIA's runtime hands out GPUs. CUDA images set it to "all", and NoDevices gives none.
const (
	VisibleDevices = "NVIDIA_VISIBLE_DEVICES"
	NoDevices      = "void"
)

// NoDeviceValues lists the values of VisibleDevices that give a container no GPU.
func NoDeviceValues() []string { return []string{"", NoDevices, "none"} }

// IsDeviceResource reports whether NVIDIA's device plugins offer resources of this name.
func IsDeviceResource(name string) bool {
	return name == ResourceGPU || name == ResourceSharedGPU || name == ResourceKataGPU || strings.HasPrefix(name, ResourceMIGPrefix)
}

// NUMA says how closely a claim's devices must sit together.
type NUMA string

// The values of NUMA.
const (
	NUMAPrefer NUMA = "prefer"
	NUMAStrict NUMA = "strict"
)

// Placement says whether a claim goes to the fullest or the emptiest place that fits.
type Placement string

// The values of Placement.
const (
	PlacementPack   Placement = "pack"
	PlacementSpread Placement = "spread"
)

// RequestSet is all the claims of one pod.
type RequestSet struct {
	// CountOnly is true for a pod that is charged, but left to its own scheduler and device plugin.
	CountOnly   bool         `json:"countOnly,omitempty"`
	GPURequests []GPURequest `json:"claims"`
	// PricedOn names the models whose costs make up the prices. It is for people; what binds is each claim's Price.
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
	// Containers names those that share the claim, in the pod's order.
	Containers []string `json:"containers"`
	// Dialect names the system whose keys asked for it.
	Dialect string `json:"dialect"`
	// Resource is set if a device plugin could serve the claim as it stands, and names that plugin's resource.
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

	// Price is what the claim is charged on each GPU until it is bound. Under a quota it may only go to cards where it costs no more.
	Price Price `json:"price"`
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

// Alone reports whether it reserves all of one dimension of a card, which it then shares with nobody.
func (p Price) Alone(card gpu.Amounts) bool {
	return p.Requests[gpu.TFlops] == card[gpu.TFlops] || p.Requests[gpu.VRAM] == card[gpu.VRAM]
}

// Whole reports whether it is a whole GPU: alone on the card, with nothing to cap. All else is a share, and runs under MPS.
func (p Price) Whole(card gpu.Amounts) bool { return p.Alone(card) && p.Limits.Covers(card) }

// requestsOn lets a request follow the other one only up to its limit, where a resize has fixed that.
func (c *GPURequest) requestsOn(m gpu.Model) gpu.Amounts {
	requests := c.Requests.On(m, c.Requests)
	for _, d := range gpu.Dimensions {
		if c.Requests[d].Kind == gpu.Proportional && c.Limits[d].Kind == gpu.Absolute {
			requests[d] = min(requests[d], c.Limits[d].Value)
		}
	}
	return requests
}

// On returns what the claim costs on one card of model m. A limit never costs less than its request.
func (c *GPURequest) On(m gpu.Model) Price {
	requests := c.requestsOn(m)
	return Price{requests, c.Limits.On(m, c.Requests).Max(requests)}
}

// FitsOn reports whether an empty card of model m is large enough for the requests.
func (c *GPURequest) FitsOn(m gpu.Model) bool { return m.Capacity.Covers(c.requestsOn(m)) }

// AboveLimitOn reports a dimension whose request is above its limit on model m. It takes a card to
// tell, where one of the two is a quantity and the other a share.
func (c *GPURequest) AboveLimitOn(m gpu.Model) (gpu.Dimension, bool) {
	requests, limits := c.requestsOn(m), c.Limits.On(m, c.Requests)
	for _, d := range gpu.Dimensions {
		if requests[d] > limits[d] && c.Limits[d].Kind != gpu.AtLeast && c.Limits[d] != gpu.Whole {
			return d, true
		}
	}
	return 0, false
}

// AllowsModel reports whether the claim's model lists let it use a card of this name. Exclusion wins.
func (c *GPURequest) AllowsModel(name string) bool {
	return allows(c.Models, c.ExcludedModels, func(pattern string) bool { return gpu.Matches(pattern, name) })
}

// AllowsUUID reports whether the claim's UUID lists let it use this card. Exclusion wins.
func (c *GPURequest) AllowsUUID(uuid string) bool {
	return allows(c.UUIDs, c.ExcludedUUIDs, func(listed string) bool { return strings.EqualFold(listed, uuid) })
}

func allows(wanted, excluded []string, matches func(string) bool) bool {
	return (len(wanted) == 0 || slices.ContainsFunc(wanted, matches)) && !slices.ContainsFunc(excluded, matches)
}
