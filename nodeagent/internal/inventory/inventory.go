// Package inventory keeps track of a node's hardware: its cards and their health, its NUMA nodes and NICs, and what the
// kubelet has given out of them.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/mps"
)

const (
	// forgetAfter is how long a missing card stays in the GPUNode, unless another card takes its slot.
	forgetAfter    = 24 * time.Hour
	kubeletTimeout = 3 * time.Second
)

// Host is the part of host.Machine that the inventory uses.
type Host interface {
	NUMANodes() ([]host.NUMANode, error)
	NUMANodeOf(pciAddress string) *int32
	NICs() ([]host.NIC, error)
	Kubelet(ctx context.Context) (host.Kubelet, error)
	KeepSpec(spec *cdi.Spec) error
	BootID() string
}

// Throughput is the milli-TFlops of the models that match a pattern.
type Throughput struct {
	Model  string
	TFlops int64
}

// Config holds an Inventory's settings and dependencies.
type Config struct {
	// TFlops overrides the throughput of models. The first match is used.
	TFlops []Throughput
	// IgnoredXids are the errors that are an application's fault, and not the card's.
	IgnoredXids []uint64
	// LimitsOn is true if an MPS server stands on each card that can have one.
	LimitsOn bool
	// Observed is true if the kubelet hands out the cards. Then no CDI spec is written, and only a fault makes a card unhealthy.
	Observed bool

	Driver     device.Driver
	Host       Host
	Checkpoint *checkpoint.Manager
	Events     *events.Queue
	Clock      clock.PassiveClock
}

// Inventory probes the hardware, and publishes a new Snapshot after each change.
type Inventory struct {
	config Config
	bootID string
	// spec is used only by Probe.
	spec      cachedSpec
	published atomic.Pointer[Snapshot]

	mu sync.Mutex
	// state is the next snapshot. Its cards are changed in place, so publish copies them.
	state Snapshot
}

// New returns an inventory of the cards in the checkpoint.
func New(config Config) *Inventory {
	inv := &Inventory{config: config, bootID: config.Host.BootID()}
	inv.state.observed = config.Observed
	for _, stored := range config.Checkpoint.Current().Cards {
		c := &Card{Card: stored, recoversAt: probesToRecover, reportedReason: stored.Fault.Reason}
		inv.noticeReboot(c)
		inv.state.Cards = append(inv.state.Cards, c)
	}
	inv.publish()
	return inv
}

// Snapshot returns the hardware as it was last seen. It never waits.
func (inv *Inventory) Snapshot() *Snapshot { return inv.published.Load() }

// update changes the state under the lock, and publishes the result.
func (inv *Inventory) update(change func()) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	change()
	inv.publish()
}

func (inv *Inventory) publish() {
	snapshot := inv.state
	snapshot.Cards = make([]*Card, len(inv.state.Cards))
	for i, c := range inv.state.Cards {
		snapshot.Cards[i] = new(*c)
	}
	inv.published.Store(&snapshot)
}

// SetNode records the agent's Node, which is nil if it has been deleted.
func (inv *Inventory) SetNode(node *corev1.Node) {
	inv.update(func() { inv.state.Node = node })
}

// probeResult is what one probe has read.
type probeResult struct {
	driver     device.Inventory
	driverErr  error
	kubelet    host.Kubelet
	kubeletErr error
	// cardSpecErrs and cardNUMANodes are keyed by UUID.
	cardSpecErrs  map[string]error
	cardNUMANodes map[string]*int32
	specErr       error
	numaNodes     []host.NUMANode
	nics          []host.NIC
	topologyErr   error
}

// Probe reads the hardware, and updates each card's health. Only one call may run at a time.
func (inv *Inventory) Probe(ctx context.Context) {
	inv.update(func() { inv.state.ProbesStarted++ })
	result := inv.read(ctx)
	if ctx.Err() != nil { // A call that was canceled says nothing about the cards.
		return
	}
	inv.update(func() { inv.apply(&result) })
}

// Pause takes the place of a Probe while the driver must be left alone, as this label of the Node asks.
func (inv *Inventory) Pause(label string) {
	inv.update(func() {
		inv.state.Probed, inv.state.pausedBy, inv.state.driverErr = true, label, nil
		inv.loseSight()
	})
}

// loseSight keeps the cards as they were last seen, but has none of them measured.
func (inv *Inventory) loseSight() {
	for _, c := range inv.state.Cards {
		c.Responds = false
	}
}

// read runs without the lock, because a driver can be slow.
func (inv *Inventory) read(ctx context.Context) probeResult {
	var r probeResult
	kubeletCtx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	r.kubelet, r.kubeletErr = inv.config.Host.Kubelet(kubeletCtx)
	cancel()

	r.driver, r.driverErr = inv.config.Driver.Inventory(ctx)
	if !inv.config.Observed {
		r.cardSpecErrs, r.specErr = inv.keepSpec(ctx, r.driver)
	}
	r.cardNUMANodes = map[string]*int32{}
	for _, found := range r.driver.Cards {
		r.cardNUMANodes[found.UUID] = inv.numaNodeOf(&found)
	}

	var numaErr, nicErr error
	r.numaNodes, numaErr = inv.config.Host.NUMANodes()
	r.nics, nicErr = inv.config.Host.NICs()
	r.topologyErr = cmp.Or(numaErr, nicErr)
	slices.SortFunc(r.numaNodes, func(x, y host.NUMANode) int { return cmp.Compare(x.ID, y.ID) })
	slices.SortFunc(r.nics, func(x, y host.NIC) int { return cmp.Compare(x.Name, y.Name) })
	return r
}

// numaNodeOf asks sysfs first. If that does not know, it uses the driver's answer, provided that it is a single node.
func (inv *Inventory) numaNodeOf(found *device.Card) *int32 {
	id := inv.config.Host.NUMANodeOf(found.PCIAddress)
	if id == nil && len(found.MemoryAffinity) == 1 {
		return &found.MemoryAffinity[0]
	}
	return id
}

func (inv *Inventory) apply(r *probeResult) {
	s := &inv.state
	s.Probed, s.pausedBy = true, ""
	s.DriverVersion = r.driver.DriverVersion
	s.driverErr = r.driverErr
	s.specErr = r.specErr
	s.unidentifiedErr = errors.Join(r.driver.Unidentified...)
	s.NUMANodes = r.numaNodes
	s.NICs = r.nics
	s.topologyErr = r.topologyErr
	s.KubeletErr = r.kubeletErr
	if r.kubeletErr == nil {
		s.Kubelet = new(r.kubelet)
		s.KubeletProbe = s.ProbesStarted
	}
	if inv.config.Observed && r.driverErr != nil { // The driver may work for everyone else.
		inv.loseSight()
		return
	}
	for _, found := range r.driver.Cards {
		c := inv.updateCard(found)
		c.specErr = r.cardSpecErrs[c.UUID]
		if found.PCIAddress != "" {
			c.NUMANode = r.cardNUMANodes[c.UUID]
		}
	}
	inv.updateMissing(r.driver.Cards)
	if len(r.driver.Cards) == 0 && len(r.driver.Unidentified) == 0 {
		inv.excuseAbsence()
	}
	inv.updateOwners()
	inv.saveAndReport()
}

// updateCard records what the driver says of a card, and adds the card if it is new.
func (inv *Inventory) updateCard(found device.Card) *Card {
	c := inv.state.Card(found.UUID)
	if c == nil {
		c = &Card{Card: checkpoint.Card{UUID: found.UUID, Model: "unknown"}, observed: inv.config.Observed}
		inv.state.Cards = append(inv.state.Cards, c)
	}
	c.MissingSince = time.Time{}
	c.PCIAddress = cmp.Or(found.PCIAddress, c.PCIAddress)
	if found.SharesMemory {
		found.VRAM = cmp.Or(inv.machineMemory(), c.Capacity[gpu.VRAM])
	}
	if found.Model != "" && (found.VRAM > 0 || found.SharesMemory) {
		c.Model = found.Model
		c.Capacity[gpu.TFlops] = cmp.Or(inv.throughput(&found), c.Capacity[gpu.TFlops])
		c.Capacity[gpu.VRAM] = min(found.VRAM, gpu.MaxPerGPU[gpu.VRAM])
	}
	c.underMPS = inv.config.LimitsOn && mps.Supports(found.Compute) && mps.CheckDriver(inv.state.DriverVersion) == nil
	inv.updateHealth(c, &found)
	return c
}

// machineMemory returns the bytes of memory on all NUMA nodes, or 0 if sysfs cannot be read.
func (inv *Inventory) machineMemory() int64 {
	var total int64
	for _, node := range inv.state.NUMANodes {
		total += node.Memory[corev1.ResourceMemory]
	}
	return total
}

// throughput returns the admin's figure if there is one, then the catalogue's, then an estimate. It returns 0 if all fail.
func (inv *Inventory) throughput(found *device.Card) int64 {
	for _, override := range inv.config.TFlops {
		if gpu.Matches(override.Model, found.Model) {
			return override.TFlops
		}
	}
	if known, ok := gpu.Find(gpu.Catalogue(), found.Model); ok {
		return known.Capacity[gpu.TFlops]
	}
	return gpu.Estimate(found.Model, found.Compute.Major, found.Compute.Minor, found.Compute.Cores, found.Compute.MaxClockMHz)
}

// updateMissing marks the cards that the driver no longer lists. It forgets one that no pod holds, once it has been
// replaced or has been missing for long.
func (inv *Inventory) updateMissing(listed []device.Card) {
	now := inv.config.Clock.Now()
	var kept []*Card
	for _, c := range inv.state.Cards {
		if slices.ContainsFunc(listed, func(found device.Card) bool { return found.UUID == c.UUID }) {
			kept = append(kept, c)
			continue
		}
		c.Responds = false
		c.probeErr = nil
		if c.MissingSince.IsZero() {
			c.MissingSince = now.UTC().Truncate(time.Second)
		}
		inv.setFault(c, v1alpha1.GPUReasonMissing, "The driver does not list the card. Look in the node's kernel log, and reset or replace the card.")

		replaced := c.PCIAddress != "" && slices.ContainsFunc(listed, func(found device.Card) bool { return found.PCIAddress == c.PCIAddress })
		goneForGood := replaced || now.Sub(c.MissingSince) >= forgetAfter
		if !goneForGood || len(inv.config.Checkpoint.PodsOn(c.UUID)) > 0 {
			kept = append(kept, c)
		}
	}
	inv.state.Cards = kept
}

// saveAndReport sorts the cards in an order that a reboot does not change, hands them to the checkpoint, and reports
// each change of health.
func (inv *Inventory) saveAndReport() {
	cards := inv.state.Cards
	slices.SortFunc(cards, func(x, y *Card) int {
		return cmp.Or(cmp.Compare(x.PCIAddress, y.PCIAddress), cmp.Compare(x.UUID, y.UUID))
	})
	stored := make([]checkpoint.Card, len(cards))
	for i, c := range cards {
		stored[i] = c.Card
		inv.reportHealth(c)
	}
	inv.config.Checkpoint.SetCards(stored)
}
