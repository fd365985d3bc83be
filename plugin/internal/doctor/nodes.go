package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
)

// node is a Node, with its GPUNode and its agent's Lease where it has them.
type node struct {
	*corev1.Node
	gpus  *v1alpha1.GPUNode
	lease *coordinationv1.Lease
	// pods holds those that Quotient has bound to it.
	pods []*corev1.Pod
}

func (e examination) managed() []node {
	return slices.DeleteFunc(e.allNodes(), func(n node) bool { return !placement.IsManaged(n.Node) })
}

func (e examination) allNodes() []node {
	gpus, leases := map[string]*v1alpha1.GPUNode{}, map[string]*coordinationv1.Lease{}
	for i := range e.gpuNodes.value.Items {
		gpus[e.gpuNodes.value.Items[i].Name] = &e.gpuNodes.value.Items[i]
	}
	for i := range e.leases.value.Items {
		leases[e.leases.value.Items[i].Name] = &e.leases.value.Items[i]
	}
	pods := map[string][]*corev1.Pod{}
	for i := range e.pods.value.Items {
		pod := &e.pods.value.Items[i]
		pods[pod.Spec.NodeName] = append(pods[pod.Spec.NodeName], pod)
	}
	var all []node
	for i := range e.nodes.value.Items {
		n := &e.nodes.value.Items[i]
		all = append(all, node{n, gpus[n.Name], leases[heartbeat.LeasePrefix+n.Name], pods[n.Name]})
	}
	return all
}

// down says why the node is not Ready. It is empty for one that is.
func (n node) down() string {
	i := slices.IndexFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	if i < 0 {
		return "its kubelet has not reported yet"
	}
	if ready := n.Status.Conditions[i]; ready.Status != corev1.ConditionTrue {
		return cmp.Or(ready.Message, ready.Reason, "its condition Ready is "+string(ready.Status))
	}
	return ""
}

// runtime returns the name and the release of the node's container runtime.
func (n node) runtime() (name, release string) {
	name, release, _ = strings.Cut(n.Status.NodeInfo.ContainerRuntimeVersion, "://")
	return name, release
}

func (n node) unfitRuntime() error { return manifests.CheckRuntime(n.runtime()) }

// listed returns the GPU resources that the node offers, and those that it lists as 0. It skips MIG instances, since their cards may
// stay with a device plugin.
func (n node) listed() (offered, leftover []string) {
	listed := placement.ListedResources(n.Node)
	for _, name := range slices.Sorted(maps.Keys(n.Status.Allocatable)) {
		amount := n.Status.Allocatable[name]
		switch {
		case !amount.IsZero() && (slices.Contains(listed, name) || name == workload.ResourceSharedGPU):
			offered = append(offered, string(name)+": "+amount.String())
		case slices.Contains(listed, name):
			leftover = append(leftover, string(name))
		}
	}
	return offered, leftover
}

// absence returns the problem of a node whose agent is missing, stopped or silent.
func (e examination) absence(n node) (p problem, detail string, absent bool) {
	if e.gpuNodes.forbidden {
		return 0, "", false
	}
	if n.gpus == nil || n.gpus.Status.Observed || len(n.gpus.Status.Conditions)+len(n.gpus.Status.GPUs) == 0 {
		return agentMissing, "", true
	}
	return e.departure(n)
}

// departure returns the problem of a node whose GPUNode is stale, since its agent has stopped or is silent.
func (e examination) departure(n node) (p problem, detail string, gone bool) {
	ready := meta.FindStatusCondition(n.gpus.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Reason == v1alpha1.ReadyReasonAgentStopped {
		return agentStopped, "it stopped " + e.age(ready.LastTransitionTime.Time) + " ago", true
	}
	// As for the scheduler, a node without a Lease is not silent.
	if n.lease != nil && n.lease.Spec.RenewTime != nil && heartbeat.Remaining(n.lease, e.now) <= 0 {
		return agentSilent, "it was last heard " + e.age(n.lease.Spec.RenewTime.Time) + " ago", true
	}
	return 0, "", false
}

func (e examination) checkNodes(c *check) {
	if !visible(c, e.nodes, "Nodes") {
		return
	}
	all := e.managed()
	c.Summary = fmt.Sprintf("%d managed and Ready, with no old container runtime and no device plugin", len(all))
	if len(all) == 0 {
		c.found(noManagedNode, "", "")
	}
	for _, n := range all {
		if why := n.down(); why != "" {
			c.found(nodeNotReady, n.Name, why)
			continue
		}
		if err := n.unfitRuntime(); err != nil {
			c.found(runtimeTooOld, n.Name, err.Error())
		} else if err := manifests.CheckValidator(n.runtime()); err != nil {
			c.found(noValidator, n.Name, err.Error())
		}
		_, _, absent := e.absence(n) // A leftover is expected without an agent, since the agent clears it.
		if offered, leftover := n.listed(); len(offered) > 0 {
			c.found(devicePlugin, n.Name, strings.Join(offered, ", "))
		} else if len(leftover) > 0 && !absent {
			c.found(leftoverResource, n.Name, strings.Join(leftover, ", "))
		}
	}
	e.checkAutoscaler(c, all)
}

func (e examination) checkAgents(c *check) {
	if !visible(c, e.nodes, "Nodes") || !visible(c, e.gpuNodes, "GPUNodes") {
		return
	}
	all, cards, observed := e.managed(), 0, e.checkObserved(c)
	if len(all) == 0 {
		c.Summary = "none is needed without a managed node" + observed
		return
	}
	visible(c, e.leases, "the agents' Leases in "+e.own)
	for _, n := range all {
		if n.down() != "" {
			c.skip("those of nodes that are not Ready")
			continue
		}
		if p, detail, absent := e.absence(n); absent { // What its GPUNode says is stale.
			c.found(p, n.Name, detail)
			continue
		}
		checkConditions(c, n)
		checkCards(c, n)
		if obstacle := placement.CheckPods(n.gpus, n.pods); obstacle != nil {
			c.found(allocationUnknown, n.Name, obstacle.Detail)
		}
		for i := range n.gpus.Status.GPUs {
			if placement.CheckCard(n.gpus, &n.gpus.Status.GPUs[i]).Kind() != placement.CardExcluded {
				cards++
			}
		}
	}
	c.Summary = fmt.Sprintf("%s on %s", english.Plural(cards, "healthy GPU", ""), english.Plural(len(all), "node", "")) + observed
}

// The problems that a false condition and a withdrawn card stand for.
var (
	conditionProblems = map[string]problem{
		v1alpha1.ConditionDriverReady: driverNotReady, v1alpha1.ConditionRuntimeConnected: runtimeNotConnected,
		v1alpha1.ConditionKubeletConnected: kubeletNotConnected, v1alpha1.ConditionCheckpointSaved: checkpointNotSaved,
		v1alpha1.ConditionContainersGuarded: containersUnguarded, v1alpha1.ConditionTopologyKnown: topologyUnknown,
		v1alpha1.ConditionUsageMeasured: usageUnknown, v1alpha1.ConditionGPUsHealthy: gpuFailed, v1alpha1.ConditionReady: gpuNodeNotReady,
		v1alpha1.ConditionLimitsEnforced: limitsNotEnforced, v1alpha1.ConditionDriverLimitsVRAM: noDriverLimits,
	}
	cardProblems = map[string]problem{
		v1alpha1.GPUReasonMIG: gpuInMIGMode, v1alpha1.GPUReasonOtherOwner: gpuOtherOwner,
		v1alpha1.GPUReasonUnknownModel: gpuUnusable, v1alpha1.GPUReasonNoCDISpec: gpuUnusable, v1alpha1.GPUReasonComputeMode: gpuComputeMode,
	}
)

// checkConditions reports the false conditions of a GPUNode. It skips those that only repeat another finding.
func checkConditions(c *check, n node) {
	status := &n.gpus.Status
	noDriver := meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ConditionDriverReady)
	withdrawn := slices.ContainsFunc(status.GPUs, func(g v1alpha1.GPU) bool { return !g.Healthy })
	for _, condition := range status.Conditions {
		if condition.Status == metav1.ConditionTrue {
			continue
		}
		detail := cmp.Or(condition.Message, condition.Reason)
		repeated := slices.ContainsFunc(status.Conditions, func(other metav1.Condition) bool {
			_, known := conditionProblems[other.Type]
			return known && other.Type != condition.Type && other.Status != metav1.ConditionTrue && other.Reason == condition.Reason
		})
		p, known := conditionProblems[condition.Type]
		switch {
		case !known:
			c.found(conditionFalse, n.Name, condition.Type+": "+detail)
		case p == gpuNodeNotReady && repeated: // Another condition has the cause.
		case p == runtimeNotConnected && n.unfitRuntime() != nil: // checkNodes reports the runtime.
		case (p == gpuFailed || p == usageUnknown) && (noDriver || withdrawn): // The driver or the card is reported.
		case p == noDriverLimits && (noDriver || condition.Reason == v1alpha1.DriverLimitsReasonMode): // The driver or the mode is reported.
		case p == noDriverLimits && condition.Reason == v1alpha1.DriverLimitsReasonOldDriver: // Such a driver is supported.
		case p == limitsNotEnforced && noDriver: // The driver is reported.
		case p == limitsNotEnforced && condition.Reason == v1alpha1.LimitsReasonNoMPS:
			c.found(mpsDown, n.Name, detail)
		default:
			c.found(p, n.Name, detail)
		}
	}
}

// checkCards reports a GPUNode that the scheduler cannot use, and each card that is withdrawn.
func checkCards(c *check, n node) {
	status := &n.gpus.Status
	if meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ConditionDriverReady) {
		return
	}
	obstacle := placement.CheckGPUNode(n.gpus, false)
	if obstacle.Kind() == placement.GPUNodeBroken {
		c.found(gpuNodeBroken, n.Name, obstacle.Detail)
	}
	if obstacle.Kind() == placement.GPUsUnpublished && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
		c.found(gpuNodeBroken, n.Name, "it lists no GPU")
	}
	offered, _ := n.listed()
	for i := range status.GPUs {
		g := &status.GPUs[i]
		p, known := cardProblems[g.Reason]
		if !known {
			p = gpuFailed
		}
		obstacle := placement.CheckCard(n.gpus, g)
		if obstacle.Kind() == placement.CardUnhealthy && (p != gpuOtherOwner || len(offered) == 0) {
			c.found(p, n.Name+"/"+g.UUID, obstacle.Detail)
		}
	}
}
