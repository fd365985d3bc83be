package observe

import (
	"maps"
	"slices"
	"strings"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
)

// containerName identifies a container as the kubelet's PodResources API does.
type containerName struct{ namespace, pod, container string }

// kubeletGPUs is what the kubelet hands out of the node's cards.
type kubeletGPUs struct {
	hardware *inventory.Snapshot
	given    map[containerName][]host.Device
	// units holds the IDs of the devices that each card is offered as, by UUID.
	units map[string]map[string]bool
}

func readKubelet(hardware *inventory.Snapshot) kubeletGPUs {
	k := kubeletGPUs{hardware: hardware, given: map[containerName][]host.Device{}, units: map[string]map[string]bool{}}
	if hardware.Kubelet == nil {
		return k
	}
	count := func(d host.Device) {
		if card := hardware.CardOf(d); card != nil {
			if k.units[card.UUID] == nil {
				k.units[card.UUID] = map[string]bool{}
			}
			k.units[card.UUID][d.ID] = true
		}
	}
	for _, d := range hardware.Kubelet.Allocatable.Devices {
		count(d)
	}
	for i := range hardware.Kubelet.Containers {
		c := &hardware.Kubelet.Containers[i]
		for _, d := range c.Devices {
			if inventory.IsGPU(d) {
				count(d) // A device that has become unhealthy is no longer allocatable.
				name := containerName{c.Namespace, c.Pod, c.Name}
				k.given[name] = append(k.given[name], d)
			}
		}
	}
	return k
}

// heldBy returns a container's part of each card. Where its devices do not say which cards they are, as with a MIG instance, a
// DRA device or a peer's share, it holds nothing of each card that they may be.
func (k kubeletGPUs) heldBy(c Container) []checkpoint.GPU {
	held := map[string]gpu.Amounts{}
	mayHave := func(may func(*inventory.Card) bool) {
		for _, card := range k.hardware.Cards {
			if _, ok := held[card.UUID]; !ok && may(card) {
				held[card.UUID] = gpu.Amounts{}
			}
		}
	}
	devices := k.given[containerName{c.Pod.Namespace, c.Pod.Name, c.Name}]
	if len(devices) == 0 && c.Asks {
		mayHave(func(*inventory.Card) bool { return true })
	}
	for _, d := range devices {
		card := k.hardware.CardOf(d)
		if card == nil {
			mayHave(func(card *inventory.Card) bool { return card.InMIGMode() || !strings.HasPrefix(d.ID, "MIG-") })
			continue
		}
		part := held[card.UUID]
		for _, dimension := range gpu.Dimensions {
			part[dimension] += card.Capacity[dimension] / int64(len(k.units[card.UUID]))
		}
		held[card.UUID] = part
	}
	var parts []checkpoint.GPU
	for _, uuid := range slices.Sorted(maps.Keys(held)) {
		parts = append(parts, checkpoint.GPU{UUID: uuid, Amounts: held[uuid]})
	}
	return parts
}

// Holdings describes the running containers as a managed node's runtime and checkpoint would, so that they are measured alike.
func Holdings(running []Container, hardware *inventory.Snapshot) *containers.Snapshot {
	kubelet := readKubelet(hardware)
	known := &containers.Snapshot{Running: make(map[string]*containers.Container, len(running))}
	for i, c := range running {
		known.Running[c.ID] = &containers.Container{Description: containers.Description{Pod: c.Pod, Name: c.Name, ID: c.ID}}
		if held := kubelet.heldBy(c); len(held) > 0 {
			known.Entries = append(known.Entries, checkpoint.Entry{Pod: c.Pod, Container: c.Name, ID: c.ID, Request: i, GPUs: held})
		}
	}
	return known
}
