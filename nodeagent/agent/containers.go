package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/mps"
)

// A runtime drops a plugin that takes 2 s, and starts the container without it.
const (
	reserveTimeout = 1200 * time.Millisecond
	recheckTimeout = 300 * time.Millisecond
)

// Container is a container as its runtime describes it.
type Container struct {
	Pod checkpoint.Pod
	// Annotations are the pod's.
	Annotations map[string]string
	Name        string
	ID, Sandbox string
	// PID is that of its first process, and 0 until it runs.
	PID int
	// Exposed is true if its variables or mounts would have NVIDIA's runtime give it GPUs, and All if every one.
	Exposed, All bool
	// Granted is true if it was created with a Grant of GPUs, and Capped if that was.
	Granted, Capped bool
	// OwnShm is true if its pod has chosen what is at /dev/shm.
	OwnShm bool
	// MessagePath is its file for a termination message, if it has one.
	MessagePath string
}

// container is what the agent keeps of one.
type container struct {
	pod               checkpoint.Pod
	name, id, sandbox string
	pid               int
	exposed, all      bool
	capped, ownShm    bool
	messagePath       string
	// allocated is nil unless it has a claim that Quotient placed.
	allocated *allocated
	conduct   *conduct
	// counted is true in a count-only pod, and resource is then what this container asks of a device plugin.
	counted  bool
	resource string
	// bare is true if it has a claim, but was created without the agent.
	bare, killed bool
	killErr      error
	// seen is the number of samples that had begun when the agent learnt of it.
	seen int
	// reported is true once an event has told that it started without the agent.
	reported bool
}

// Grant is what a container gets. Unless it is Untouched, it must get no other GPU.
type Grant struct {
	Untouched bool
	GPUs      []string
	NICs      []host.NIC
	// CPUs and Mems are its cpuset, each where the agent pins it.
	CPUs, Mems string
	// Variables are NAME=VALUE pairs. They and Mounts replace the container's own, and make it a client of MPS if it is Capped.
	Variables []string
	Mounts    []mps.Mount
	Capped    bool
}

// Create decides on a container that is being created. An error refuses it, and the kubelet tries again.
func (a *Agent) Create(ctx context.Context, from Container) (Grant, error) {
	defer a.Changed()
	a.mu.Lock()
	a.bringUpToDate(&from)
	a.mu.Unlock()
	c, err := read(&from)
	// The kubelet runs one container of a name at a time, and a runtime does not tell of one that failed to start.
	a.Checkpoint.Release(func(e checkpoint.Entry) bool { return e.Pod.UID == c.pod.UID && e.Container == c.name && e.ID != c.id })
	var grant Grant
	switch ignored := a.ignores(c.pod.Namespace); {
	case ignored && !hasAllocation(&from):
		grant, err = Grant{Untouched: true}, nil
	case ignored:
		err = errors.New("the pod has an allocation, but no webhook vouches for its claims in a namespace that Quotient ignores; create it in another, or without Quotient's annotations")
	case c.allocated != nil:
		grant, err = a.reserve(ctx, c)
	case err == nil:
		grant.Untouched, err = a.leavesToKubelet(ctx, c)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		a.refuse(c, err)
		return Grant{}, fmt.Errorf("container %s cannot have its GPUs: %w", c.name, err)
	}
	delete(a.refusals, refusalKey{c.pod.UID, c.name})
	a.stopAwaiting(func(d departure) bool { return d.pod == c.pod })
	// A request that the runtime gave up on can end after its next list, which is the one to believe.
	if a.containers != nil && a.containers[c.id] == nil {
		c.exposed, c.seen, c.capped = false, a.samples, grant.Capped
		a.containers[c.id] = c
		a.followResizes(c) // One may have come while the disk was written.
	}
	return grant, nil
}

// leavesToKubelet reports whether a container without a claim of Quotient's has GPUs from a device plugin.
func (a *Agent) leavesToKubelet(ctx context.Context, c *container) (bool, error) {
	if !c.exposed {
		return false, nil
	}
	// The last sample may lack the pod, or have an earlier one of its name.
	kubelet, err := a.askKubelet(ctx, recheckTimeout)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		return hasKubeletGPUs(&kubelet, c), a.promisedTwice(&kubelet, c)
	}
	return hasKubeletGPUs(a.kubelet, c), nil
}

func (a *Agent) reserve(ctx context.Context, c *container) (Grant, error) {
	if !a.knowsIgnored() {
		return Grant{}, errNoNamespaces
	}
	status := a.recheckMPS(ctx, c.allocated)
	a.mu.Lock()
	entry, hardware, err := a.entry(c), a.hardware(), a.check(c.allocated)
	if err != nil {
		a.mu.Unlock()
		return Grant{}, err
	}
	grant, unpinned := a.grant(&entry)
	err = a.addCaps(&grant, c, &status)
	a.mu.Unlock()
	if err != nil {
		return Grant{}, err
	}

	ctx, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	if err := a.Checkpoint.Reserve(ctx, hardware, entry); err != nil {
		return Grant{}, err
	}
	if unpinned != "" {
		a.podEvent(c.pod, eventNotPinned, "Container %s has its GPUs on the NUMA nodes %v, but %s.", c.name, entry.Affinity, unpinned)
	}
	return grant, nil
}

// grant spells out an entry that passed its check. It also says what of a strict claim it leaves unpinned.
func (a *Agent) grant(e *checkpoint.Entry) (grant Grant, unpinned string) {
	for _, g := range e.GPUs {
		grant.GPUs = append(grant.GPUs, g.UUID)
	}
	for _, nic := range e.NICs {
		grant.NICs = append(grant.NICs, *a.nic(nic.Name))
	}
	if len(e.Affinity) == 0 {
		return grant, ""
	}
	var cpus, mems cpuset.CPUSet
	for _, id := range e.Affinity {
		node := a.numaNode(id)
		if cpus = cpus.Union(node.CPUs); node.Memory[corev1.ResourceMemory] > 0 {
			mems = mems.Union(cpuset.New(int(id)))
		}
	}
	const remedy = "; give the pod the Guaranteed QoS class, and the kubelet may pin it, though not with its GPUs in mind"
	switch ownCPUs, ownMemory := a.kubeletPinsCPUs(), a.kubeletPinsMemory(); {
	case a.settings.Policy == PolicyNone:
		unpinned = "is not pinned there, since the node's agent runs with --allocation-policy=none"
	case ownCPUs && ownMemory:
		unpinned = "is not pinned there, since the kubelet's static policies own CPUs and memory" + remedy
	case ownCPUs:
		grant.Mems, unpinned = mems.String(), "its CPUs are not pinned there, since the kubelet's static CPU policy owns them"+remedy
	case ownMemory:
		grant.CPUs, unpinned = cpus.String(), "its memory is not pinned there, since the kubelet's static memory policy owns it"+remedy
	default:
		grant.CPUs, grant.Mems = cpus.String(), mems.String()
	}
	return grant, unpinned
}

// Stop frees what a container held. Stopping it twice, or one that is not known, does nothing.
func (a *Agent) Stop(id string) {
	a.Checkpoint.Release(func(e checkpoint.Entry) bool { return e.ID == id })
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.containers[id]; c != nil {
		a.forget(c, true)
	}
	a.Changed()
}

// StopSandbox does the same for all containers of a pod's sandbox. The pod may have a new one already.
func (a *Agent) StopSandbox(id string) {
	a.Checkpoint.Release(func(e checkpoint.Entry) bool { return e.Sandbox == id })
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.containers {
		if c.sandbox == id {
			a.forget(c, false)
		}
	}
	a.stopAwaiting(func(d departure) bool { return d.sandbox == id })
	maps.DeleteFunc(a.refusals, func(_ refusalKey, r *refusal) bool { return r.sandbox == id })
	a.Changed()
}
