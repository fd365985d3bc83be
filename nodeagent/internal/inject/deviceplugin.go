package inject

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/inventory"
)

// servedByDevicePlugin reports whether a container without an allocation has its GPUs from a device plugin.
func (in *Injector) servedByDevicePlugin(ctx context.Context, c *containers.Container) (bool, error) {
	// The kubelet is asked again, because its last answer may lack the pod or have an earlier pod of the same name.
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	if kubelet, err := in.Kubelet.Kubelet(ctx); err == nil {
		return hasKubeletGPUs(&kubelet, c), in.checkNotHeld(&kubelet, c)
	}
	return hasKubeletGPUs(in.Hardware().Kubelet, c), nil
}

// checkNotHeld refuses a container to which the kubelet gave a card that Quotient's pods hold. That can happen when a
// device plugin is installed after they started.
func (in *Injector) checkNotHeld(kubelet *host.Kubelet, c *containers.Container) error {
	for i := range kubelet.Containers {
		listed := &kubelet.Containers[i]
		if listed.Namespace != c.Pod.Namespace || listed.Pod != c.Pod.Name || listed.Name != c.Name {
			continue
		}
		for _, card := range in.Hardware().Cards {
			given := slices.ContainsFunc(listed.Devices, func(d host.Device) bool { return strings.HasPrefix(d.ID, card.UUID) })
			if given && slices.ContainsFunc(in.Checkpoint.PodsOn(card.UUID), func(pod checkpoint.Pod) bool { return pod != c.Pod }) {
				return fmt.Errorf("a device plugin gave it %s, on which Quotient's pods run; take the plugin off managed nodes, and create the pod again", card)
			}
		}
	}
	return nil
}

// hasKubeletGPUs reports whether the kubelet gave this container GPUs. The container's own variables prove nothing.
func hasKubeletGPUs(kubelet *host.Kubelet, c *containers.Container) bool {
	if kubelet == nil {
		return false
	}
	podHasGPUs := false
	for i := range kubelet.Containers {
		listed := &kubelet.Containers[i]
		if listed.Namespace != c.Pod.Namespace || listed.Pod != c.Pod.Name {
			continue
		}
		hasGPUs := slices.ContainsFunc(listed.Devices, inventory.IsGPU)
		if listed.Name == c.Name {
			return hasGPUs
		}
		podHasGPUs = podHasGPUs || hasGPUs
	}
	// The kubelet does not list init containers. If one asks for a resource that is on offer, it has been given devices.
	if c.CountOnly {
		return slices.ContainsFunc(kubelet.Allocatable.Devices, func(d host.Device) bool { return d.Resource == c.PluginResource })
	}
	// In a pod that is older than Quotient, this can also be a debug container whose image asks for all GPUs. A device
	// plugin never asks for all.
	return podHasGPUs && !c.All
}
