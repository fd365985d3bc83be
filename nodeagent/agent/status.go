package agent

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

// The most that a GPUNode's schema takes. Anything beyond is left out, since one item too many would cost the whole status.
const (
	maxNICs      = 256
	maxSockets   = 32
	maxNUMANodes = 64
	maxListed    = 1024
)

func first[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// Status returns what the agent would publish now. Its conditions have no times yet.
func (a *Agent) Status() v1alpha1.GPUNodeStatus {
	a.mu.Lock()
	defer a.mu.Unlock()
	status := v1alpha1.GPUNodeStatus{Sockets: a.sockets(), Pods: a.podUse(), Conditions: a.conditions()}
	for _, c := range first(a.cards, workload.MaxCount) {
		fault := c.unfit()
		g := v1alpha1.GPU{
			UUID: c.UUID, Model: c.Model, Amounts: c.Capacity.API(), PCIAddress: c.PCIAddress, NUMANode: c.numaNode,
			Healthy: fault.Reason == "", Reason: fault.Reason, Message: fault.Message, ApplicationXids: c.applicationXids, MaxShares: a.maxShares(c),
		}
		if c.found != nil {
			g.NVLinkPeers = c.found.NVLinkPeers
		}
		if measured, ok := a.usage.cards[c.UUID]; ok {
			g.Measured = measured.api()
		}
		status.GPUs = append(status.GPUs, g)
	}
	for _, nic := range a.nics {
		if nic.Up && len(status.NICs) < maxNICs {
			status.NICs = append(status.NICs, v1alpha1.NIC{Name: nic.Name, NUMANode: nic.NUMANode})
		}
	}
	return status
}

// Machine returns what the containers have taken.
func (a *Agent) Machine() checkpoint.Machine {
	a.mu.Lock()
	defer a.mu.Unlock()
	return checkpoint.Derive(a.hardware(), a.Checkpoint.Current().Entries)
}

// Ready returns the Ready condition.
func (a *Agent) Ready() metav1.Condition {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.conditions()[0]
}

// conditions returns Ready first, which repeats the first problem that keeps pods off the node.
func (a *Agent) conditions() []metav1.Condition {
	all := []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Ready"}}
	add := func(kind string, vital bool, good, bad, problem string) {
		c := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: good}
		if problem != "" {
			c.Status, c.Reason, c.Message = metav1.ConditionFalse, bad, clip(problem)
			if vital && all[0].Status == metav1.ConditionTrue {
				all[0].Status, all[0].Reason, all[0].Message = c.Status, c.Reason, c.Message
			}
		}
		all = append(all, c)
	}
	reason, problem := a.driverProblem()
	add(v1alpha1.ConditionDriverReady, true, "Answers", reason, problem)
	if problem == "" {
		all[1].Message = clip("The driver has version " + a.driverVersion + ".")
	}
	add(v1alpha1.ConditionRuntimeConnected, true, "Connected", "NoNRI", explain(a.runtimeErr, "The container runtime cannot be used: %v."))
	add(v1alpha1.ConditionCheckpointSaved, true, "Saved", "CheckpointNotSaved",
		explain(a.Checkpoint.Err(), "The checkpoint cannot be saved: %v. Free some space on that disk, or point --state-dir at a writable folder."))
	// Until the kubelet has answered once, any card may be a device plugin's.
	add(v1alpha1.ConditionKubeletConnected, a.kubelet == nil, "Connected", "NoKubelet",
		explain(a.kubeletErr, "The kubelet's PodResources API does not answer: %v. Check that the kubelet runs, and --pod-resources-socket."))
	if len(a.cards) > 0 || a.silent != nil {
		add(v1alpha1.ConditionGPUsHealthy, false, "Healthy", "GPUsWithdrawn", a.cardsProblem())
		add(v1alpha1.ConditionUsageMeasured, false, "Measured", "UsageUnknown", a.usage.problem)
		reason, problem := a.limitsProblem()
		add(v1alpha1.ConditionLimitsEnforced, false, "Enforced", reason, problem)
	}
	add(v1alpha1.ConditionTopologyKnown, false, "Known", "TopologyUnknown", a.topologyProblem())
	add(v1alpha1.ConditionContainersGuarded, false, "Guarded", "StartedWithoutAgent", a.unguardedProblem())
	// Without a Node nothing is published, and Ready is about the machine alone.
	if ready := &all[0]; ready.Status == metav1.ConditionTrue && a.node != nil && !a.knowsIgnored() {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Starting", explain(errNoNamespaces, "No GPU is handed out, since %v.")
	}
	return all
}

func explain(err error, format string) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf(format, err)
}

// driverProblem says what keeps every card from being handed out.
func (a *Agent) driverProblem() (reason, problem string) {
	switch {
	case !a.sampled:
		return "Starting", "The agent has not heard from the driver yet. If that lasts, try nvidia-smi on the node."
	case a.driverErr != nil:
		return "NoDriver", fmt.Sprintf("The GPUs cannot be listed: %v.", a.driverErr)
	case len(a.cards) == 0 && a.silent == nil:
		return "NoGPU", "The driver lists no GPU. Check with nvidia-smi on the node, or take the label " + v1alpha1.LabelManaged + " off it."
	case len(a.cards) == 0:
		return "NoGPU", a.cardsProblem()
	case a.specErr != nil:
		return v1alpha1.GPUReasonNoCDISpec, fmt.Sprintf("The runtime has no CDI spec of the GPUs: %v.", a.specErr)
	}
	return "", ""
}

func (a *Agent) cardsProblem() string {
	var problems []string
	if withdrawn := slices.DeleteFunc(slices.Clone(a.cards), func(c *card) bool { return c.unfit().Reason == "" }); len(withdrawn) > 0 {
		problems = append(problems, fmt.Sprintf("%d of %d GPUs take no pods, such as %s. %s", len(withdrawn), len(a.cards), withdrawn[0].UUID, withdrawn[0].unfit().Message))
	}
	if a.silent != nil {
		problems = append(problems, fmt.Sprintf("Some cards do not tell their UUID; reset or replace them: %s.", strings.ReplaceAll(a.silent.Error(), "\n", "; ")))
	}
	return strings.Join(problems, " ")
}

func (a *Agent) topologyProblem() string {
	if a.topologyErr != nil {
		return fmt.Sprintf("Pods that ask for strict NUMA or for RDMA may find no room, since sysfs cannot be read: %v. Check --sys-root.", a.topologyErr)
	}
	if i := slices.IndexFunc(a.cards, func(c *card) bool { return c.answers && c.numaNode == nil }); i >= 0 && len(a.numaNodes) > 1 {
		return fmt.Sprintf("Neither sysfs nor the driver tells the NUMA node of %s, so it takes no strict pod. Check the NUMA settings of the firmware or the hypervisor.", a.cards[i])
	}
	return ""
}
