// Package status reports a node to the cluster: its GPUNode, its Lease, its metrics, and the pods that it gives up on.
package status

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/internal/usage"
)

// These are the limits of the GPUNode's schema. Longer lists are cut, because one item too many would fail the whole write.
const (
	maxNICs      = 256
	maxSockets   = 32
	maxNUMANodes = 64
	maxListed    = 1024
	maxUncharged = 128
)

// Report is all that the agent knows at one moment. The GPUNode's status and the metrics are computed from it alone.
type Report struct {
	Hardware      *inventory.Snapshot
	Containers    *containers.Snapshot
	Usage         *usage.Snapshot
	CheckpointErr error
	// ExcludedResources are left out of what is allocatable on NUMA nodes.
	ExcludedResources []string

	Injection    Injection
	Limits       Limits
	DriverLimits DriverLimits

	// Observed is true for a node that is only measured. It has Uncharged in place of the three above.
	Observed  bool
	Uncharged []v1alpha1.UnchargedUse
}

// DriverLimits says why the driver does not limit the VRAM of new shares. It is empty if it does.
type DriverLimits struct{ Reason, Problem string }

// Injection is the state of injecting GPUs. Each problem is empty while all is well.
type Injection struct {
	// Refusals counts the attempts to create a container that were refused.
	Refusals int64
	// StartingProblem says what the agent still needs from the API server before it injects any GPU.
	StartingProblem string
	// UnguardedProblem describes the containers that started without the agent.
	UnguardedProblem string
}

// Limits is the state of enforcing limits.
type Limits struct {
	// Reason and Problem say why limits are not enforced. They are empty if they are.
	Reason, Problem string
	// MaxShares is keyed by UUID. A card that takes any number of shares is left out.
	MaxShares map[string]int32
}

func first[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// Status returns the GPUNode's status. Its conditions have no times yet.
func (r *Report) Status() v1alpha1.GPUNodeStatus {
	if r.Observed {
		return r.observedStatus()
	}
	status := v1alpha1.GPUNodeStatus{Sockets: r.sockets(), Pods: first(r.Usage.Pods(r.Containers), maxListed), Conditions: r.conditions()}
	for _, card := range first(r.Hardware.Cards, workload.MaxCount) {
		status.GPUs = append(status.GPUs, r.describeCard(card))
	}
	for _, nic := range r.Hardware.NICs {
		if nic.Up && len(status.NICs) < maxNICs {
			status.NICs = append(status.NICs, v1alpha1.NIC{Name: nic.Name, NUMANode: nic.NUMANode})
		}
	}
	return status
}

func (r *Report) describeCard(card *inventory.Card) v1alpha1.GPU {
	problem := card.Problem()
	g := v1alpha1.GPU{
		UUID: card.UUID, Model: card.Model, Amounts: card.Capacity.API(), PCIAddress: card.PCIAddress, NUMANode: card.NUMANode,
		Healthy: problem.Reason == "", Reason: problem.Reason, Message: problem.Message, ApplicationXids: card.ApplicationXids,
	}
	if card.Details != nil {
		g.NVLinkPeers = card.Details.NVLinkPeers
	}
	if shares, limited := r.Limits.MaxShares[card.UUID]; limited {
		g.MaxShares = &shares
	} else if card.TakesOneProcess() {
		g.MaxShares = new(int32(1))
	}
	if g.Healthy {
		g.Message = card.ComputeModeProblem()
	}
	if since := card.FaultySince(); !since.IsZero() {
		g.FaultSince = &metav1.Time{Time: since}
	}
	if measured, ok := r.Usage.Cards[card.UUID]; ok {
		g.Measured = measured.API()
	}
	return g
}

func (r *Report) sockets() []v1alpha1.Socket {
	sockets := first(r.Hardware.Sockets(r.Containers.Entries, r.ExcludedResources), maxSockets)
	for i := range sockets {
		nodes := first(sockets[i].NUMANodes, maxNUMANodes)
		for j := range nodes {
			nodes[j].Allocations = first(nodes[j].Allocations, maxListed)
		}
		sockets[i].NUMANodes = nodes
	}
	return sockets
}

// Ready returns the Ready condition.
func (r *Report) Ready() metav1.Condition { return r.conditions()[0] }

// conditions returns all conditions, with Ready first.
func (r *Report) conditions() []metav1.Condition {
	hardware := r.Hardware
	driverReason, driverProblem := hardware.DriverProblem()
	driver := condition(v1alpha1.ConditionDriverReady, "Answers", driverReason, driverProblem)
	if driverProblem == "" {
		driver.Message = events.Truncate("The driver has version " + hardware.DriverVersion + ".")
	}
	runtime := condition(v1alpha1.ConditionRuntimeConnected, "Connected", "NoNRI",
		problemOf(r.Containers.RuntimeErr, "The container runtime cannot be used: %v."))
	saved := condition(v1alpha1.ConditionCheckpointSaved, "Saved", "CheckpointNotSaved",
		problemOf(r.CheckpointErr, "The checkpoint cannot be saved: %v. Free some space on that disk, or point --state-dir at a writable folder."))
	kubelet := condition(v1alpha1.ConditionKubeletConnected, "Connected", "NoKubelet",
		problemOf(hardware.KubeletErr, "The kubelet's PodResources API does not answer: %v. Check that the kubelet runs, and --pod-resources-socket."))
	if r.Observed {
		return r.observedConditions(driver, kubelet)
	}

	required := []metav1.Condition{driver, runtime, saved}
	if hardware.Kubelet == nil { // Until the kubelet has answered once, any card may belong to a device plugin.
		required = append(required, kubelet)
	}
	all := []metav1.Condition{r.ready(required), driver, runtime, saved, kubelet}
	if hardware.HasCards() {
		all = append(all,
			condition(v1alpha1.ConditionGPUsHealthy, "Healthy", "GPUsWithdrawn", hardware.CardsProblem()),
			condition(v1alpha1.ConditionUsageMeasured, "Measured", "UsageUnknown", r.Usage.Problem),
			condition(v1alpha1.ConditionDriverLimitsVRAM, "Limited", r.DriverLimits.Reason, r.DriverLimits.Problem),
			condition(v1alpha1.ConditionLimitsEnforced, "Enforced", r.Limits.Reason, r.Limits.Problem))
	}
	return append(all,
		condition(v1alpha1.ConditionTopologyKnown, "Known", "TopologyUnknown", hardware.TopologyProblem()),
		condition(v1alpha1.ConditionContainersGuarded, "Guarded", "StartedWithoutAgent", r.Injection.UnguardedProblem))
}

// ready repeats the first of the required conditions that is false.
func (r *Report) ready(required []metav1.Condition) metav1.Condition {
	if i := slices.IndexFunc(required, func(c metav1.Condition) bool { return c.Status != metav1.ConditionTrue }); i >= 0 {
		ready := required[i]
		ready.Type = v1alpha1.ConditionReady
		return ready
	}
	problem := r.Injection.StartingProblem
	if r.Hardware.Node == nil { // Nothing is published without a Node, so Ready is then about the machine alone.
		problem = ""
	}
	return condition(v1alpha1.ConditionReady, "Ready", "Starting", problem)
}

// condition returns a condition that is true unless there is a problem.
func condition(conditionType, trueReason, falseReason, problem string) metav1.Condition {
	if problem == "" {
		return metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: trueReason}
	}
	return metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: falseReason, Message: events.Truncate(problem)}
}

func problemOf(err error, format string) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf(format, err)
}
