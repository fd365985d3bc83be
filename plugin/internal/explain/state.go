package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

var (
	containerPatterns = []pattern{
		when(`cannot have its GPUs`, reason.ContainerRefused),
		when(`required plugins? .*quotient`, reason.AgentAway),
	}
	stopNotice = regexp.MustCompile(`Quotient stopped container .*`)
	// remarks are the reasons of Quotient's events about a pod that runs all the same.
	remarks = []string{"NotPinned", "StartedWithoutAgent", "UnreadableGPUClaims", "NotCapped", "MPSIncident", "VRAMOverLimit", "VRAMShort", "ContainerStopped", "NotStopped"}
)

// stateOf says how a pod stands and why, from the pod and its events alone.
func stateOf(pod *corev1.Pod, events []corev1.Event, now time.Time) (verdict, []cause) {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		return verdictSucceeded, nil
	case pod.Status.Phase == corev1.PodFailed:
		return verdictFailed, failureCauses(pod, events)
	case pod.DeletionTimestamp != nil:
		return verdictTerminating, evictionCauses(events)
	case pod.Spec.NodeName == "":
		return verdictWaiting, unboundCauses(pod, events, now)
	}
	causes := containerCauses(pod)
	switch refused := latest(events, "ContainerRefused"); {
	case pod.Status.Phase == corev1.PodRunning && len(causes) == 0:
		return verdictRunning, nil
	case len(causes) > 0:
		return verdictWaiting, causes
	case refused.Message != "" && !anyStartedSince(pod, timeOf(&refused)):
		return verdictWaiting, []cause{because(reason.ContainerRefused, refused.Message)}
	}
	if e := latest(events, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"); e.Message != "" {
		return verdictWaiting, []cause{because(reason.ContainerProblem, e.Reason+": "+e.Message)}
	}
	return verdictWaiting, []cause{because(reason.Starting, "it is bound to node "+pod.Spec.NodeName+", where its containers have not all started")}
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func anyStartedSince(pod *corev1.Pod, t time.Time) bool {
	return slices.ContainsFunc(statuses(pod), func(s corev1.ContainerStatus) bool {
		return s.State.Running != nil && s.State.Running.StartedAt.After(t)
	})
}

// containerCauses lists the containers that wait for more than their turn.
func containerCauses(pod *corev1.Pod) []cause {
	var causes []cause
	for _, s := range statuses(pod) {
		if stopped := stopCauses(s.LastTerminationState); stopped != nil && s.State.Waiting != nil && s.State.Waiting.Reason == "CrashLoopBackOff" {
			causes = append(causes, stopped...)
		} else if w := s.State.Waiting; cmdutil.HeldUp(w) {
			causes = append(causes, classify(containerPatterns, strings.TrimSuffix(fmt.Sprintf("container %s, %s: %s", s.Name, w.Reason, w.Message), ": "), reason.ContainerProblem))
		}
	}
	return causes
}

// stopCauses tells of a container that the agent stopped, which leaves its reason in the termination message.
func stopCauses(s corev1.ContainerState) []cause {
	if s.Terminated != nil {
		if message := stopNotice.FindString(s.Terminated.Message); message != "" {
			return []cause{because(reason.StoppedOverVRAM, message)}
		}
	}
	return nil
}

func evictionCauses(events []corev1.Event) []cause {
	if e := latest(events, "Preempted"); e.Message != "" {
		return []cause{because(reason.Preempted, e.Message)}
	}
	return nil
}

func failureCauses(pod *corev1.Pod, events []corev1.Event) []cause {
	switch status := &pod.Status; {
	case status.Reason == "GPUUnavailable":
		return []cause{because(reason.FailedByAgent, status.Message)}
	case strings.HasPrefix(status.Reason, "OutOf") || status.Reason == "UnexpectedAdmissionError":
		return []cause{because(reason.RejectedByKubelet, status.Reason+": "+status.Message)}
	case evictionCauses(events) != nil:
		return evictionCauses(events)
	case status.Reason != "":
		return []cause{because(reason.Failed, status.Reason+": "+status.Message)}
	}
	for _, s := range statuses(pod) {
		if stopped := stopCauses(s.State); stopped != nil {
			return stopped
		}
	}
	for _, s := range statuses(pod) {
		if end := s.State.Terminated; end != nil && end.ExitCode != 0 {
			return []cause{because(reason.Failed, fmt.Sprintf("container %s exited with code %d (%s)", s.Name, end.ExitCode, end.Reason))}
		}
	}
	return []cause{because(reason.Failed, "its status gives no reason")}
}
