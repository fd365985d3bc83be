package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/host"
)

// createAgain ends the refusal of a pod that no waiting can help.
const createAgain = "create the pod again, and leave it to Quotient's webhooks and scheduler"

// allocated is a container's claim, and what the scheduler chose for it.
type allocated struct {
	index   int
	request workload.GPURequest
	given   workload.Assignment
	// resizing is true while given has not followed a resize of the claim.
	resizing bool
}

// read takes from a pod's annotations what concerns one of its containers. It returns the container even with an error.
func read(from *Container) (*container, error) {
	c := &container{
		pod: from.Pod, name: from.Name, id: from.ID, sandbox: from.Sandbox, pid: from.PID, exposed: from.Exposed, all: from.All,
		capped: from.Capped, ownShm: from.OwnShm, messagePath: from.MessagePath, conduct: &conduct{},
	}
	text, isAllocated := from.Annotations[v1alpha1.AnnotationAllocation]
	set, err := workload.DecodeAlone(from.Annotations[v1alpha1.AnnotationClaims])
	i := slices.IndexFunc(set.GPURequests, func(each workload.GPURequest) bool { return slices.Contains(each.Containers, c.name) })
	switch {
	case isAllocated && (err != nil || set.CountOnly):
		if err == nil {
			err = errors.New("they are a device plugin's to serve")
		}
		return c, fmt.Errorf("the pod has an allocation, but no claims in %s that it could be for (%w); %s", v1alpha1.AnnotationClaims, err, createAgain)
	case set.CountOnly:
		if c.counted = true; i >= 0 {
			c.resource = set.GPURequests[i].Resource
		}
		return c, nil
	case i < 0:
		return c, nil
	case !isAllocated:
		return c, errors.New("the pod was bound without GPUs, and so not by Quotient's scheduler; " + createAgain)
	}
	allocation, err := workload.DecodeAllocation(text, set.GPURequests)
	if err != nil {
		return c, fmt.Errorf("annotation %s cannot be read: %w; %s", v1alpha1.AnnotationAllocation, err, createAgain)
	}
	c.allocated = &allocated{i, set.GPURequests[i], allocation.Assignments[i], set.Revision != allocation.Revision}
	return c, nil
}

// check holds the scheduler's choice against the claim and against today's hardware. The Store checks it against the other containers.
func (a *Agent) check(al *allocated) error {
	if err := cmp.Or(a.runtimeErr, a.checkCards(al)); err != nil {
		return err
	}
	if al.request.RDMA != (len(al.given.NICs) > 0) || (al.request.NUMA == workload.NUMAStrict) != (len(al.given.NUMA) > 0) {
		return errors.New("its NICs or NUMA nodes are not what its claim asks for; " + createAgain)
	}
	for i, given := range al.given.NICs {
		if slices.ContainsFunc(al.given.NICs[:i], func(earlier workload.AllocatedNIC) bool { return earlier.Name == given.Name }) {
			return fmt.Errorf("its allocation has the NIC %.64q twice; %s", given.Name, createAgain)
		}
		if a.nic(given.Name) == nil {
			return fmt.Errorf("the node has no NIC %.64q; see the GPUNode's condition %s, or %s", given.Name, v1alpha1.ConditionTopologyKnown, createAgain)
		}
	}
	for i, given := range al.given.NUMA {
		if slices.ContainsFunc(al.given.NUMA[:i], func(earlier workload.AllocatedNUMA) bool { return earlier.ID == given.ID }) {
			return fmt.Errorf("its allocation has NUMA node %d twice; %s", given.ID, createAgain)
		}
		if a.numaNode(given.ID) == nil {
			return fmt.Errorf("the node has no NUMA node %d; see the GPUNode's condition %s, or %s", given.ID, v1alpha1.ConditionTopologyKnown, createAgain)
		}
	}
	return nil
}

func (a *Agent) checkCards(al *allocated) error {
	if _, problem := a.driverProblem(); problem != "" {
		return errors.New(problem)
	}
	for _, given := range al.given.GPUs {
		c := a.card(given.UUID)
		switch {
		case c == nil:
			return fmt.Errorf("the node has no GPU %.96q; %s", given.UUID, createAgain)
		case c.unfit().Reason != "":
			return fmt.Errorf("%s takes no pods: %s", c, c.unfit().Message)
		case !al.request.AllowsModel(c.Model) || !al.request.AllowsUUID(c.UUID):
			return fmt.Errorf("its claim rules out %s, which is a %s; %s", c, c.Model, createAgain)
		}
		asked := al.request.On(c.model()).Requests
		for _, d := range gpu.Dimensions {
			if !al.resizing && !plausible(al.request.Requests, d, asked[d], given.Requests[d]) {
				return fmt.Errorf("its claim asks for %s %s, and its allocation has %s; %s", d, d.Describe(asked[d]), d.Describe(given.Requests[d]), createAgain)
			}
		}
	}
	return nil
}

// plausible reports whether the scheduler can have given this amount for a request that comes to asked today. The card may
// have changed since: its VRAM by an eighth, with ECC, and its TFlops to any figure that an admin likes.
func plausible(requests gpu.Sizes, d gpu.Dimension, asked, given int64) bool {
	switch kind := requests[d].Kind; {
	case kind == gpu.Absolute:
		return given == asked
	case d == gpu.TFlops, kind == gpu.Proportional && requests[gpu.TFlops].Kind == gpu.Absolute:
		return true
	}
	return given >= asked-asked/4
}

// entry returns what a container holds with its allocation.
func (a *Agent) entry(c *container) checkpoint.Entry {
	al := c.allocated
	e := checkpoint.Entry{Pod: c.pod, Container: c.name, ID: c.id, Sandbox: c.sandbox, Claim: al.index}
	for _, given := range al.given.GPUs {
		part := checkpoint.GPU{UUID: given.UUID, Amounts: given.Requests}
		if known := a.card(given.UUID); known != nil && known.Capacity[gpu.TFlops] > 0 {
			// A new driver can reserve a little more of a card, and shares that filled it must still fit.
			today := al.request.On(known.model()).Requests
			part.NUMANode, part.Amounts = known.numaNode, gpu.Amounts{min(today[0], part.Amounts[0]), min(today[1], part.Amounts[1])}
		}
		e.GPUs = append(e.GPUs, part)
	}
	for _, given := range al.given.NICs {
		part := checkpoint.NIC{Name: given.Name, PPM: given.PPM}
		if nic := a.nic(given.Name); nic != nil {
			part.NUMANode = nic.NUMANode
		}
		e.NICs = append(e.NICs, part)
	}
	for _, given := range al.given.NUMA {
		e.Affinity = append(e.Affinity, given.ID)
		for _, name := range slices.Sorted(maps.Keys(given.Resources)) {
			e.Blocks = append(e.Blocks, checkpoint.Block{NUMANode: given.ID, Resource: name, Size: given.Resources[name]})
		}
	}
	slices.Sort(e.Affinity)
	return e
}

func (a *Agent) nic(name string) *host.NIC {
	if i := slices.IndexFunc(a.nics, func(n host.NIC) bool { return n.Name == name }); i >= 0 {
		return &a.nics[i]
	}
	return nil
}

func (a *Agent) numaNode(id int32) *host.NUMANode {
	if i := slices.IndexFunc(a.numaNodes, func(n host.NUMANode) bool { return n.ID == id }); i >= 0 {
		return &a.numaNodes[i]
	}
	return nil
}
