package view

import (
	"cmp"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
)

// The states that only a card has. It can also have its GPUNode's reason for it, such as Xid, or its node's Silent or NotReady.
const (
	CardExcluded = "Excluded"
	// CardUnhealthy is for a card whose GPUNode names no reason.
	CardUnhealthy = "Unhealthy"
)

// Card is one GPU.
type Card struct {
	UUID    string `json:"uuid"`
	Model   string `json:"model,omitempty"`
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// ReasonCode is the code of what keeps pods, or only shares, off the card.
	ReasonCode reason.Code `json:"reasonCode,omitempty"`
	// Faulty is true if the card is out of use because it is broken, and not by an admin's choice.
	Faulty bool `json:"faulty,omitempty"`
	Uses
	Holders []Holder `json:"holders,omitempty"`

	// published is nil for a card that only a pod's allocation names.
	published *v1alpha1.GPU
	// observed is true if its node is only measured.
	observed bool
}

// Holder is a pod's part of a card.
type Holder struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	TFlops    *Amount `json:"tflops"`
	VRAM      *Amount `json:"vram"`
}

// hasOtherOwner reports whether something other than Quotient hands out the card.
func (c *Card) hasOtherOwner() bool {
	return c.observed || c.State == v1alpha1.GPUReasonOtherOwner || c.State == v1alpha1.GPUReasonMIG
}

func newCard(gpuNode *v1alpha1.GPUNode, g *v1alpha1.GPU, agentSilent bool) Card {
	c := Card{UUID: g.UUID, Model: g.Model, State: Ready, published: g, observed: gpuNode.Status.Observed}
	if !g.Healthy {
		c.State, c.Message = cmp.Or(g.Reason, CardUnhealthy), readable(g.Message)
	}
	if !c.hasOtherOwner() {
		c.addRequested(gpu.Amounts{})
	}
	if c.observed || !c.hasOtherOwner() {
		c.noteObstacle(placement.CheckCard(gpuNode, g))
	}
	capacity := gpu.AmountsFromAPI(g.Amounts)
	for _, d := range gpu.Dimensions {
		if capacity[d] > 0 {
			c.of(d).Capacity = &Amount{d, capacity[d]}
		}
		if !agentSilent {
			c.of(d).Measured = amountOf(d, g.Measured)
		}
	}
	return c
}

func (c *Card) noteObstacle(obstacle *placement.Obstacle) {
	switch obstacle.Kind() {
	case placement.NoObstacle:
		return
	case placement.CardExcluded:
		c.State = CardExcluded
	case placement.CardUnhealthy:
		c.Faulty = true
	case placement.CardWithoutMPS:
		c.Message = readable("It takes whole GPUs only: " + obstacle.Detail)
	}
	c.ReasonCode = obstacle.Code
}

func (c *Card) addHolder(pod *Pod, held gpu.Amounts) {
	c.addRequested(held)
	c.Holders = append(c.Holders, Holder{
		Namespace: pod.Namespace,
		Name:      pod.Name,
		TFlops:    &Amount{gpu.TFlops, held[gpu.TFlops]},
		VRAM:      &Amount{gpu.VRAM, held[gpu.VRAM]},
	})
}
