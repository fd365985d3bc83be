package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
)

// forgetAfter is how long a card that has vanished stays in the GPUNode, unless another takes its slot.
const forgetAfter = 24 * time.Hour

// card is a GPU as the agent last saw it.
type card struct {
	checkpoint.Card
	// found is the last probe that the card passed, and nil if there was none since the agent started.
	found    *device.Card
	numaNode *int32
	// answers is true if it passed the last probe.
	answers bool
	// clearsAt is the sample that lifts its Fault, if nothing goes wrong until then.
	clearsAt        int
	applicationXids int64
	// ownedUntil is when it stops being its Owner's. It is zero for one that is only remembered as that.
	ownedUntil time.Time
	specErr    error
	// reported is the reason that events last told of.
	reported string
}

func (c *card) model() gpu.Model { return gpu.Model{Name: c.Model, Capacity: c.Capacity} }

func (a *Agent) card(uuid string) *card {
	if i := slices.IndexFunc(a.cards, func(c *card) bool { return c.UUID == uuid }); i >= 0 {
		return a.cards[i]
	}
	return nil
}

// probe reads the cards, NUMA nodes and NICs, and what the kubelet has of them. It asks before it locks, since a driver can be slow.
func (a *Agent) probe(ctx context.Context) {
	a.mu.Lock()
	a.samples++
	a.mu.Unlock()

	kubelet, kubeletErr := a.askKubelet(ctx, kubeletTimeout)
	inventory, driverErr := a.Driver.Inventory(ctx)
	specErrs, specErr := a.keepSpec(ctx, inventory)
	numaNodes, numaErr := a.Host.NUMANodes()
	nics, nicErr := a.Host.NICs()
	slices.SortFunc(numaNodes, func(x, y host.NUMANode) int { return cmp.Compare(x.ID, y.ID) })
	slices.SortFunc(nics, func(x, y host.NIC) int { return cmp.Compare(x.Name, y.Name) })
	places := map[string]*int32{}
	for _, found := range inventory.Cards {
		places[found.UUID] = a.placeOf(&found)
	}
	if ctx.Err() != nil { // Calls that were cut short say nothing about the cards.
		return
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.sampled, a.driverVersion = true, inventory.DriverVersion
	a.driverErr, a.specErr, a.silent = driverErr, specErr, errors.Join(inventory.Silent...)
	a.numaNodes, a.nics, a.topologyErr = numaNodes, nics, cmp.Or(numaErr, nicErr)
	if a.kubeletErr = kubeletErr; kubeletErr == nil {
		a.kubelet, a.kubeletSample = &kubelet, a.samples
	}
	for _, found := range inventory.Cards {
		c := a.takeIn(found)
		if c.specErr = specErrs[c.UUID]; found.PCIAddress != "" {
			c.numaNode = places[c.UUID]
		}
	}
	a.noteMissing(inventory.Cards)
	a.noteOwners()
	a.cardsChanged()
}

// placeOf goes by sysfs, then by the driver if that names just one NUMA node.
func (a *Agent) placeOf(found *device.Card) *int32 {
	id := a.Host.NUMANodeOf(found.PCIAddress)
	if id == nil && len(found.MemoryAffinity) == 1 {
		return &found.MemoryAffinity[0]
	}
	return id
}

func (a *Agent) takeIn(found device.Card) *card {
	c := a.card(found.UUID)
	if c == nil {
		c = &card{Card: checkpoint.Card{UUID: found.UUID, Model: "unknown"}}
		a.cards = append(a.cards, c)
	}
	c.MissingSince, c.PCIAddress = time.Time{}, cmp.Or(found.PCIAddress, c.PCIAddress)
	if found.Model != "" && found.VRAM > 0 {
		c.Model, c.Capacity = found.Model, gpu.Amounts{cmp.Or(a.throughput(&found), c.Capacity[gpu.TFlops]), min(found.VRAM, gpu.MaxPerGPU[gpu.VRAM])}
	}
	a.judge(c, &found)
	return c
}

// throughput is the admin's figure, else the catalogue's, else an estimate, else 0.
func (a *Agent) throughput(found *device.Card) int64 {
	for _, given := range a.settings.TFlops {
		if gpu.Matches(given.Model, found.Model) {
			return given.TFlops
		}
	}
	if known, ok := gpu.Find(gpu.Catalogue(), found.Model); ok {
		return known.Capacity[gpu.TFlops]
	}
	return gpu.Estimate(found.Model, found.Compute.Major, found.Compute.Minor, found.Compute.Cores, found.Compute.MaxClockMHz)
}

// noteMissing withdraws the cards that the driver no longer lists, and forgets those that are gone for good.
func (a *Agent) noteMissing(listed []device.Card) {
	now := a.Clock.Now()
	a.cards = slices.DeleteFunc(a.cards, func(c *card) bool {
		if slices.ContainsFunc(listed, func(found device.Card) bool { return found.UUID == c.UUID }) {
			return false
		}
		if c.answers = false; c.MissingSince.IsZero() {
			c.MissingSince = now.UTC().Truncate(time.Second)
		}
		a.withdraw(c, v1alpha1.GPUReasonMissing, "The driver does not list the card. Look in the node's kernel log, and reset or replace the card.")
		replaced := c.PCIAddress != "" && slices.ContainsFunc(listed, func(found device.Card) bool { return found.PCIAddress == c.PCIAddress })
		return len(a.podsOn(c)) == 0 && (replaced || now.Sub(c.MissingSince) >= forgetAfter)
	})
}

// cardsChanged puts the cards in an order that a reboot does not change, remembers them, and tells of each that came or went.
func (a *Agent) cardsChanged() {
	slices.SortFunc(a.cards, func(x, y *card) int {
		return cmp.Or(cmp.Compare(x.PCIAddress, y.PCIAddress), cmp.Compare(x.UUID, y.UUID))
	})
	remembered := make([]checkpoint.Card, len(a.cards))
	for i, c := range a.cards {
		remembered[i] = c.Card
		a.report(c)
	}
	a.Checkpoint.SetCards(remembered)
}

// podsOn returns the pods that hold a part of a card.
func (a *Agent) podsOn(c *card) []checkpoint.Pod {
	var pods []checkpoint.Pod
	for _, e := range a.Checkpoint.Current().Entries {
		if holds(&e, c) {
			pods = append(pods, e.Pod)
		}
	}
	return slices.Compact(pods)
}

func holds(e *checkpoint.Entry, c *card) bool {
	return slices.ContainsFunc(e.GPUs, func(g checkpoint.GPU) bool { return g.UUID == c.UUID })
}

func (c *card) String() string { return "GPU " + c.UUID }
