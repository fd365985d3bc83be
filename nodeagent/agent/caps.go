package agent

import (
	"context"
	"fmt"
	"iter"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/mps"
)

// The modes of limits.
const (
	// LimitsEnforce caps shares through MPS, and stops a container that uses too much VRAM.
	LimitsEnforce = "enforce"
	// LimitsWarn caps them too, and only reports such a container.
	LimitsWarn = "warn"
	// LimitsOff does neither, and needs no MPS.
	LimitsOff = "off"
)

func (a *Agent) limited() bool {
	return a.settings.Limits == LimitsEnforce || a.settings.Limits == LimitsWarn
}

// limitsOn reports whether a card's shares are capped and watched.
func (a *Agent) limitsOn(c *card) bool {
	return a.limited() && (c.found == nil || mps.Supports(c.found.Compute))
}

// priceOn returns what the claim may use of the card at this place in its allocation. A VRAM limit that follows from the card's
// figures does not shrink with them, as it would under a new --gpu-tflops.
func (al *allocated) priceOn(i int, c *card) workload.Price {
	price := al.request.On(c.model())
	if given := al.given.GPUs[i].Requests[gpu.VRAM]; given > price.Requests[gpu.VRAM] && !al.resizing && al.request.Limits[gpu.VRAM].Kind != gpu.Absolute {
		price.Limits[gpu.VRAM] = gpu.Scale(price.Limits[gpu.VRAM], given, price.Requests[gpu.VRAM])
	}
	return price
}

// known returns the cards of an allocation that the agent knows, by their places in it.
func (a *Agent) known(al *allocated) iter.Seq2[int, *card] {
	return func(yield func(int, *card) bool) {
		for i, given := range al.given.GPUs {
			if c := a.card(given.UUID); c != nil && !yield(i, c) {
				return
			}
		}
	}
}

// isShare reports whether there is anything to cap on any of an allocation's cards.
func (a *Agent) isShare(al *allocated) bool {
	for i, c := range a.known(al) {
		if !al.priceOn(i, c).Whole(c.Capacity) {
			return true
		}
	}
	return false
}

// needsMPS reports whether an allocation is a share, and all its cards can be capped.
func (a *Agent) needsMPS(al *allocated) bool {
	for _, c := range a.known(al) {
		if !a.limitsOn(c) {
			return false
		}
	}
	return a.isShare(al)
}

// recheckMPS asks the supervisor if an allocation needs it. CUDA runs uncapped where it finds no server, so the last sample will not do.
func (a *Agent) recheckMPS(ctx context.Context, al *allocated) mps.Status {
	a.mu.Lock()
	needed := a.needsMPS(al)
	a.mu.Unlock()
	if !needed {
		return mps.Status{}
	}
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	return a.MPS.Status(ctx)
}

// addCaps returns a container that passed its check the variables and mounts of its limits.
func (a *Agent) addCaps(grant *Grant, c *container, status *mps.Status) error {
	share, capped := mps.Share{OwnShm: c.ownShm}, a.needsMPS(c.allocated)
	for i, card := range a.known(c.allocated) {
		if err := a.checkIdle(c, card); err != nil {
			return err
		}
		if capped {
			if err := a.checkServed(c, card, status); err != nil {
				return err
			}
		}
		share.Cards = append(share.Cards, mps.Portion{PCIAddress: card.PCIAddress, Limits: c.allocated.priceOn(i, card).Limits, Capacity: card.Capacity})
	}
	if grant.Capped = capped; capped {
		grant.Variables, grant.Mounts = share.Caps(a.settings.MPSDir)
	}
	grant.Variables = append(grant.Variables, share.Hints()...)
	return nil
}

func (a *Agent) checkServed(c *container, card *card, status *mps.Status) error {
	if problem := notServed(status, card); problem != "" {
		return fmt.Errorf("its share would run uncapped, since %s; see the GPUNode's condition %s", problem, v1alpha1.ConditionLimitsEnforced)
	}
	if others := a.beside(c, card); a.settings.MaxShares > 0 && len(others) >= int(a.settings.MaxShares) {
		return fmt.Errorf("%d containers have a share of %s, and MPS takes no more; it starts once one has stopped", len(others), card)
	}
	return nil
}

// beside returns the other containers that hold a part of a card.
func (a *Agent) beside(c *container, card *card) (others []*container) {
	for _, e := range a.Checkpoint.Current().Entries {
		if other := a.containers[e.ID]; other != nil && other.id != c.id && other.allocated != nil && holds(&e, card) {
			others = append(others, other)
		}
	}
	return others
}
