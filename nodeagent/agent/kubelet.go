package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/host"
)

const (
	kubeletTimeout = 3 * time.Second
	// ownerLinger is how long a card stays another's after the kubelet last said so. A kubelet that restarts offers nothing
	// until its plugins are back.
	ownerLinger = time.Minute
	// bootLinger is the same for an owner from before the agent started. After a reboot its plugin can be minutes behind the driver.
	bootLinger = 10 * time.Minute
	// draDriver is NVIDIA's. Its names for cards are its own affair.
	draDriver = "gpu.nvidia.com"
)

func (a *Agent) askKubelet(ctx context.Context, timeout time.Duration) (host.Kubelet, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return a.Host.Kubelet(ctx)
}

// isGPU reports whether one of the kubelet's devices is a card or a part of one, whichever plugin offers it.
func isGPU(d host.Device) bool {
	return workload.IsDeviceResource(d.Resource) || d.Resource == draDriver || strings.HasPrefix(d.ID, "GPU-") || strings.HasPrefix(d.ID, "MIG-")
}

// mayBe reports whether such a device may be this card. One whose ID tells nothing may be any.
func (c *card) mayBe(d host.Device) bool {
	switch name, _, _ := strings.Cut(d.ID, "/"); {
	case strings.HasPrefix(d.ID, "GPU-"): // Plugins that share a card add a number.
		return strings.HasPrefix(d.ID, c.UUID)
	case strings.HasPrefix(d.ID, "MIG-"): // Its card is withdrawn for its mode.
		return false
	case strings.HasPrefix(name, "nvidia") && c.found != nil: // GKE's plugin.
		return name == fmt.Sprint("nvidia", c.found.Minor)
	}
	return true
}

// noteOwners marks the cards that a device plugin offers, or that a container has from the kubelet.
func (a *Agent) noteOwners() {
	now := a.Clock.Now()
	for _, c := range a.cards {
		switch owner := a.ownerOf(c); {
		case owner != "":
			c.Owner, c.ownedUntil = owner, now.Add(ownerLinger)
		case c.Owner == "" || !c.answers || a.awaitsPlugin(c.Owner):
		case c.ownedUntil.IsZero():
			c.ownedUntil = now.Add(bootLinger)
		case !now.Before(c.ownedUntil):
			c.Owner = ""
		}
	}
}

// awaitsPlugin reports whether the Node counts more of a resource than is on offer, as it does for five minutes after a plugin stops.
func (a *Agent) awaitsPlugin(resource string) bool {
	if a.node == nil || a.kubelet == nil {
		return false
	}
	offered := map[string]bool{}
	for _, d := range a.kubelet.Allocatable.Devices {
		if d.Resource == resource {
			offered[d.ID] = true
		}
	}
	return gpu.Scaled(a.node.Status.Capacity[corev1.ResourceName(resource)], 0) > int64(len(offered))
}

// promisedTwice refuses a container to which the kubelet gave a card that shares hold, as a plugin that came late can have it do.
func (a *Agent) promisedTwice(kubelet *host.Kubelet, c *container) error {
	for i := range kubelet.Containers {
		listed := &kubelet.Containers[i]
		if listed.Namespace != c.pod.Namespace || listed.Pod != c.pod.Name || listed.Name != c.name {
			continue
		}
		for _, held := range a.cards {
			given := slices.ContainsFunc(listed.Devices, func(d host.Device) bool { return strings.HasPrefix(d.ID, held.UUID) })
			if given && slices.ContainsFunc(a.podsOn(held), func(pod checkpoint.Pod) bool { return pod != c.pod }) {
				return fmt.Errorf("a device plugin gave it %s, on which Quotient's pods run; take the plugin off managed nodes, and create the pod again", held)
			}
		}
	}
	return nil
}

// ownerOf returns the first by name of the resources that have a card, since the kubelet lists them in any order.
func (a *Agent) ownerOf(c *card) (owner string) {
	if a.kubelet == nil {
		return ""
	}
	among := func(devices []host.Device) {
		for _, d := range devices {
			if (owner == "" || d.Resource < owner) && isGPU(d) && c.mayBe(d) {
				owner = d.Resource
			}
		}
	}
	among(a.kubelet.Allocatable.Devices)
	for i := range a.kubelet.Containers {
		among(a.kubelet.Containers[i].Devices)
	}
	return owner
}

// hasKubeletGPUs reports whether the kubelet gave this container GPUs. What the container's own variables say proves nothing.
func hasKubeletGPUs(kubelet *host.Kubelet, c *container) bool {
	if kubelet == nil {
		return false
	}
	podHas := false
	for i := range kubelet.Containers {
		if listed := &kubelet.Containers[i]; listed.Namespace == c.pod.Namespace && listed.Pod == c.pod.Name {
			has := slices.ContainsFunc(listed.Devices, isGPU)
			if listed.Name == c.name {
				return has
			}
			podHas = podHas || has
		}
	}
	// The kubelet lists no init container. It admits one that names a resource on offer only by giving it devices.
	if c.counted {
		return slices.ContainsFunc(kubelet.Allocatable.Devices, func(d host.Device) bool { return d.Resource == c.resource })
	}
	// In an older pod it may as well be a debug container, whose image says "all". No device plugin does.
	return podHas && !c.all
}

// kubeletPinsCPUs and kubeletPinsMemory tell its static policies, under which it owns that half of every cpuset.
func (a *Agent) kubeletPinsCPUs() bool {
	return a.kubelet != nil && !a.kubelet.Allocatable.CPUs.IsEmpty()
}
func (a *Agent) kubeletPinsMemory() bool {
	return a.kubelet != nil && len(a.kubelet.Allocatable.Memory) > 0
}
