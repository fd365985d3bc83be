// Package enforce holds containers to what they were allocated.
//
// A Capper computes the MPS caps of a new container, and a DriverLimiter has the driver limit its VRAM.
// An MPSMonitor follows the node's MPS supervisor. An Enforcer compares
// measured use with the limits, and stops a container that uses too much VRAM or that has outlived its pod.
package enforce

import (
	"context"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/mps"
)

// Mode says how limits are enforced.
type Mode string

// The values of --limits.
const (
	// ModeEnforce caps shares through MPS, and stops a container that uses too much VRAM.
	ModeEnforce = "enforce"
	// ModeWarn caps shares too, but only reports such a container.
	ModeWarn = "warn"
	// ModeOff does neither, and needs no MPS.
	ModeOff = "off"
)

// Supervisor is the node's MPS supervisor, as mps.Remote describes it. It is not called while limits are off.
type Supervisor interface {
	Status(ctx context.Context) mps.Status
	Use(ctx context.Context, sets []mps.CardSet) error
	Acknowledge(ctx context.Context, id uint64) error
}

// On reports whether shares are capped and watched at all.
func (m Mode) On() bool { return m == ModeEnforce || m == ModeWarn }

// appliesTo reports whether the shares of this card are capped and watched.
func (m Mode) appliesTo(card *inventory.Card) bool {
	return m.On() && (card.Details == nil || mps.Supports(card.Details.Compute))
}

// needsMPS reports whether an allocation is a share, and all of its cards can be capped.
func (m Mode) needsMPS(a *containers.Allocation, hardware *inventory.Snapshot) bool {
	for _, card := range a.Cards(hardware) {
		if !m.appliesTo(card) {
			return false
		}
	}
	return isShare(a, hardware)
}

// isShare reports whether an allocation is less than the whole of any of its cards.
func isShare(a *containers.Allocation, hardware *inventory.Snapshot) bool {
	for i, card := range a.Cards(hardware) {
		if !allowedOn(a, i, card).Whole(card.Capacity) {
			return true
		}
	}
	return false
}

// allowedOn returns an allocation's requests and limits on its i-th card.
//
// A VRAM limit can be derived from the card's figures, and those can change, as with a new --gpu-tflops. Such a limit stays
// in proportion to the VRAM that the scheduler assigned, and does not shrink under a running pod.
func allowedOn(a *containers.Allocation, i int, card *inventory.Card) workload.Price {
	allowed := a.Request.On(card.AsModel())
	assigned := a.Assigned.GPUs[i].Requests[gpu.VRAM]
	derived := a.Request.Limits[gpu.VRAM].Kind != gpu.Absolute
	if derived && !a.Resizing && assigned > allowed.Requests[gpu.VRAM] {
		allowed.Limits[gpu.VRAM] = gpu.Scale(allowed.Limits[gpu.VRAM], assigned, allowed.Requests[gpu.VRAM])
	}
	return allowed
}
