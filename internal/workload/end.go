package workload

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ReasonTaintEviction is the reason of the DisruptionTarget condition that Kubernetes gives a pod five minutes after it has lost its node.
const ReasonTaintEviction = "DeletionByTaintManager"

// maxGraceSeconds is a century. A longer grace period could overflow a Duration.
const maxGraceSeconds = 100 * 365 * 24 * 60 * 60

// ChargedUntil returns when a deleted pod stops being charged even if it still exists. It returns the zero time for a pod that is
// charged for as long as it exists.
//
// The rule is ResourceQuota's: one more grace period after the first has ended. But a kubelet finishes what it is doing for a pod before
// it looks at a deletion. So unless the node is lost, the longest grace period in the spec counts, and a postStart hook may never end.
func ChargedUntil(pod *corev1.Pod) time.Time {
	if pod.DeletionTimestamp == nil || pod.DeletionGracePeriodSeconds == nil {
		return time.Time{}
	}
	grace := *pod.DeletionGracePeriodSeconds
	if pod.Spec.NodeName != "" && !nodeLost(pod) {
		grace = max(grace, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0))
		for _, c := range Containers(&pod.Spec) {
			if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
				return time.Time{}
			}
			grace = max(grace, graceOf(c.LivenessProbe), graceOf(c.StartupProbe))
		}
	}
	return pod.DeletionTimestamp.Add(GracePeriod(grace))
}

// EndedAt returns when the last container of a finished pod stopped, to the second and by its node's clock.
// It returns the zero time unless the status has that for each app container.
func EndedAt(pod *corev1.Pod) (ended time.Time) {
	if !Finished(pod) {
		return time.Time{}
	}
	for i, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if stopped := status.State.Terminated; stopped != nil && stopped.FinishedAt.Unix() > 0 {
			ended = slices.MaxFunc([]time.Time{ended, stopped.FinishedAt.Time}, time.Time.Compare)
		} else if i < len(pod.Status.ContainerStatuses) {
			return time.Time{}
		}
	}
	return ended
}

// GracePeriod converts a pod's grace period, which can be any int64.
func GracePeriod(seconds int64) time.Duration {
	return time.Duration(min(seconds, maxGraceSeconds)) * time.Second
}

// Abandoned reports whether a pod that still exists is past ChargedUntil.
func Abandoned(pod *corev1.Pod, now time.Time) bool {
	until := ChargedUntil(pod)
	return !until.IsZero() && !now.Before(until)
}

// HoldsUpKubelet reports whether a pod has a postStart hook or a probe with a grace period, which a kubelet waits out even after a forced deletion.
func HoldsUpKubelet(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(Containers(spec), func(c *corev1.Container) bool {
		return c.Lifecycle != nil && c.Lifecycle.PostStart != nil || max(graceOf(c.LivenessProbe), graceOf(c.StartupProbe)) > 0
	})
}

func graceOf(probe *corev1.Probe) int64 {
	if probe == nil {
		return 0
	}
	return ptr.Deref(probe.TerminationGracePeriodSeconds, 0)
}

// nodeLost reports whether the node lifecycle controller has given up on a pod's node. That controller sets Ready to False with no
// reason, whereas a kubelet always gives one. The admission policies have the same rule in CEL.
func nodeLost(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && c.Reason == "" ||
			c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && c.Reason == ReasonTaintEviction
	})
}
