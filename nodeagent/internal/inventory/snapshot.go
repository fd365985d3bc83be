package inventory

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
)

// Snapshot is the hardware at one moment. Nothing in it may be changed.
type Snapshot struct {
	// Node is nil until the watch has delivered it.
	Node *corev1.Node
	// ProbesStarted counts the probes that have begun. Probed is true once one has finished.
	ProbesStarted int
	Probed        bool

	// Cards is sorted by PCI address, NUMANodes by ID and NICs by name.
	Cards         []*Card
	NUMANodes     []host.NUMANode
	NICs          []host.NIC
	DriverVersion string

	// Kubelet is the kubelet's last answer, or nil before the first. KubeletProbe is the number of the probe that got it.
	Kubelet      *host.Kubelet
	KubeletProbe int
	KubeletErr   error

	// driverErr and specErr are about all cards. unidentifiedErr is about the cards that do not report a UUID.
	driverErr, specErr, unidentifiedErr error
	topologyErr                         error
	// observed is Config.Observed. pausedBy is the Node's label for which the driver is left alone, if any.
	observed bool
	pausedBy string
}

// Card is a GPU as it was last seen.
type Card struct {
	checkpoint.Card
	// Details comes from the last probe that the card passed. It is nil if it has passed none since the agent started.
	Details  *device.Card
	NUMANode *int32
	// Responds is true if the card passed the last probe.
	Responds        bool
	ApplicationXids int64

	// recoversAt is the number of the probe that clears Fault, if nothing else goes wrong until then.
	recoversAt int
	// faultConfirmed is true once the agent has seen the fault itself, and does not only have it from the checkpoint.
	faultConfirmed bool
	// probeErr is why the card failed the last probe.
	probeErr error
	// underMPS is true if an MPS server stands on the card.
	underMPS bool
	// observed is Config.Observed.
	observed bool
	// ownedUntil is when Owner is cleared. It is zero if Owner comes from the checkpoint.
	ownedUntil time.Time
	specErr    error
	// reportedReason is the Problem's reason that the last event reported.
	reportedReason string
}

func (c *Card) String() string { return "GPU " + c.UUID }

// AsModel returns the card's name and capacity, against which a request is resolved.
func (c *Card) AsModel() gpu.Model { return gpu.Model{Name: c.Model, Capacity: c.Capacity} }

// InMIGMode reports whether the card is known to be split into MIG instances.
func (c *Card) InMIGMode() bool { return c.Details != nil && c.Details.MIG }

// Card returns the card with this UUID, or nil.
func (s *Snapshot) Card(uuid string) *Card {
	if i := slices.IndexFunc(s.Cards, func(c *Card) bool { return c.UUID == uuid }); i >= 0 {
		return s.Cards[i]
	}
	return nil
}

// NIC returns the NIC with this name, or nil.
func (s *Snapshot) NIC(name string) *host.NIC {
	if i := slices.IndexFunc(s.NICs, func(n host.NIC) bool { return n.Name == name }); i >= 0 {
		return &s.NICs[i]
	}
	return nil
}

// NUMANode returns the NUMA node with this ID, or nil.
func (s *Snapshot) NUMANode(id int32) *host.NUMANode {
	if i := slices.IndexFunc(s.NUMANodes, func(n host.NUMANode) bool { return n.ID == id }); i >= 0 {
		return &s.NUMANodes[i]
	}
	return nil
}

// HasCards reports whether the node has any card, including one that does not report its UUID.
func (s *Snapshot) HasCards() bool { return len(s.Cards) > 0 || s.unidentifiedErr != nil }

// DriverErr returns why the driver did not answer the last probe.
func (s *Snapshot) DriverErr() error { return s.driverErr }

// DriverProblem says why no card at all can be given to a container. Both results are empty if there is no such problem.
func (s *Snapshot) DriverProblem() (reason, message string) {
	switch {
	case !s.Probed:
		return "Starting", "The agent has not heard from the driver yet. If that lasts, try nvidia-smi on the node."
	case s.pausedBy != "":
		return v1alpha1.DriverReasonPaused, "The driver is left alone while the node has the label " + s.pausedBy + "."
	case s.driverErr != nil && s.observed:
		return "NoDriver", fmt.Sprintf("The GPUs cannot be listed: %v. Unless the chart's observer.privileged is set, NVIDIA's runtime must give the observer the GPUs; check observer.runtimeClassName.", s.driverErr)
	case s.driverErr != nil:
		return "NoDriver", fmt.Sprintf("The GPUs cannot be listed: %v.", s.driverErr)
	case !s.HasCards() && s.observed:
		return "NoGPU", "The driver lists no GPU. Check with nvidia-smi on the node."
	case !s.HasCards():
		return "NoGPU", "The driver lists no GPU. Check with nvidia-smi on the node, or take the label " + v1alpha1.LabelManaged + " off it."
	case len(s.Cards) == 0:
		return "NoGPU", s.CardsProblem()
	case s.specErr != nil:
		return v1alpha1.GPUReasonNoCDISpec, fmt.Sprintf("The runtime has no CDI spec of the GPUs: %v.", s.specErr)
	}
	return "", ""
}

// CardsProblem describes the cards that take no pods. It is empty if all are healthy.
func (s *Snapshot) CardsProblem() string {
	var problems []string
	unhealthy := slices.DeleteFunc(slices.Clone(s.Cards), (*Card).Healthy)
	if len(unhealthy) > 0 {
		example, state := unhealthy[0], "take no pods"
		if s.observed {
			state = "have a fault"
		}
		problems = append(problems, fmt.Sprintf("%d of %d GPUs %s, such as %s. %s", len(unhealthy), len(s.Cards), state, example.UUID, example.Problem().Message))
	}
	if s.unidentifiedErr != nil {
		causes := strings.ReplaceAll(s.unidentifiedErr.Error(), "\n", "; ")
		problems = append(problems, fmt.Sprintf("Some cards do not tell their UUID; reset or replace them: %s.", causes))
	}
	return strings.Join(problems, " ")
}

// TopologyProblem says what is unknown about the NUMA nodes and NICs. It is empty if all is known.
func (s *Snapshot) TopologyProblem() string {
	if s.topologyErr != nil {
		return fmt.Sprintf("Pods that ask for strict NUMA or for RDMA may find no room, since sysfs cannot be read: %v. Check --sys-root.", s.topologyErr)
	}
	for _, c := range s.Cards {
		if c.Responds && c.NUMANode == nil && len(s.NUMANodes) > 1 {
			return fmt.Sprintf("Neither sysfs nor the driver tells the NUMA node of %s, so it takes no strict pod. Check the NUMA settings of the firmware or the hypervisor.", c)
		}
	}
	return ""
}
