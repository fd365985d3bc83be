package inventory

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/host"
)

const (
	// ownerGrace is how long a card still belongs to a device plugin after the kubelet last listed it. A kubelet that has
	// restarted lists nothing until its plugins are back.
	ownerGrace = time.Minute
	// bootOwnerGrace is the same for an owner from the checkpoint. After a reboot, a plugin can start minutes after the driver.
	bootOwnerGrace = 10 * time.Minute
	// draDriver is NVIDIA's DRA driver. Its device names do not identify a card.
	draDriver = "gpu.nvidia.com"
)

// IsGPU reports whether one of the kubelet's devices is a card or a part of one, whichever plugin offers it.
func IsGPU(d host.Device) bool {
	return workload.IsDeviceResource(d.Resource) || d.Resource == draDriver || strings.HasPrefix(d.ID, "GPU-") || strings.HasPrefix(d.ID, "MIG-")
}

// mayBe reports whether one of the kubelet's GPUs may be this card. A device with an unknown kind of ID may be any card.
func (c *Card) mayBe(d host.Device) bool {
	name, _, _ := strings.Cut(d.ID, "/")
	switch {
	case strings.HasPrefix(d.ID, "GPU-"): // Plugins that share a card append a number to its UUID.
		return strings.HasPrefix(d.ID, c.UUID)
	case strings.HasPrefix(d.ID, "MIG-"): // Its card is already unhealthy for being in MIG mode.
		return false
	case strings.HasPrefix(name, "nvidia") && c.Details != nil: // GKE's plugin uses the name of the device file.
		return name == fmt.Sprint("nvidia", c.Details.Minor)
	}
	return true
}

// CardOf returns the card that one of the kubelet's devices is, or is a time slice of. It returns nil for any other kind of ID.
// HAMi's and Volcano's contain a UUID too, but their own schedulers choose the card.
func (s *Snapshot) CardOf(d host.Device) *Card {
	uuid, _, _ := strings.Cut(d.ID, "::")    // NVIDIA's plugin numbers the replicas of a card.
	file, _, _ := strings.Cut(d.ID, "/vgpu") // So does GKE's.
	for _, c := range s.Cards {
		if uuid == c.UUID || c.Details != nil && file == fmt.Sprint("nvidia", c.Details.Minor) {
			return c
		}
	}
	return nil
}

// updateOwners marks the cards that a device plugin offers, or that the kubelet has given to a container.
func (inv *Inventory) updateOwners() {
	now := inv.config.Clock.Now()
	for _, c := range inv.state.Cards {
		if owner := inv.state.ownerOf(c); owner != "" {
			c.Owner = owner
			c.ownedUntil = now.Add(ownerGrace)
			continue
		}
		if c.Owner == "" || !c.Responds || inv.state.pluginMayReturn(c.Owner) {
			continue
		}
		if c.ownedUntil.IsZero() {
			c.ownedUntil = now.Add(bootOwnerGrace)
		} else if !now.Before(c.ownedUntil) {
			c.Owner = ""
		}
	}
}

// pluginMayReturn reports whether the Node counts more of a resource than the kubelet offers. That is so for five minutes
// after a plugin stops.
func (s *Snapshot) pluginMayReturn(resource string) bool {
	if s.Node == nil || s.Kubelet == nil {
		return false
	}
	offered := map[string]bool{}
	for _, d := range s.Kubelet.Allocatable.Devices {
		if d.Resource == resource {
			offered[d.ID] = true
		}
	}
	return gpu.Scaled(s.Node.Status.Capacity[corev1.ResourceName(resource)], 0) > int64(len(offered))
}

// ownerOf returns the kubelet's resource that has the card, if any. Of several it returns the first by name, because the
// kubelet lists them in no fixed order.
func (s *Snapshot) ownerOf(c *Card) (owner string) {
	if s.Kubelet == nil {
		return ""
	}
	search := func(devices []host.Device) {
		for _, d := range devices {
			if (owner == "" || d.Resource < owner) && IsGPU(d) && c.mayBe(d) {
				owner = d.Resource
			}
		}
	}
	search(s.Kubelet.Allocatable.Devices)
	for i := range s.Kubelet.Containers {
		search(s.Kubelet.Containers[i].Devices)
	}
	return owner
}

// KubeletPinsCPUs reports whether the kubelet has its static CPU policy, and so owns the CPUs of every cpuset.
func (s *Snapshot) KubeletPinsCPUs() bool {
	return s.Kubelet != nil && !s.Kubelet.Allocatable.CPUs.IsEmpty()
}

// KubeletPinsMemory reports whether the kubelet has its static memory policy, and so owns the memory nodes of every cpuset.
func (s *Snapshot) KubeletPinsMemory() bool {
	return s.Kubelet != nil && len(s.Kubelet.Allocatable.Memory) > 0
}
