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
	// missingPlugin matches what containerd's NRI validator says while the agent is not connected.
	missingPlugin = regexp.MustCompile(`required plugins? .*quotient`)
	// remarks are the reasons of Quotient's events that are shown as warnings, even if the pod runs.
	remarks = []string{
		reason.EventNotPinned, reason.EventStartedWithoutAgent, reason.EventUnreadableGPUClaims, reason.EventNotCapped, reason.EventMPSIncident,
		reason.EventVRAMOverLimit, reason.EventVRAMShort, reason.EventContainerStopped, reason.EventNotStopped, reason.EventNotEvicted, reason.EventNoDriverLimit,
	}
)

// stateOf returns a pod's state and its causes. It reads only the pod and its events.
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
	refused := latest(events, reason.EventContainerRefused)
	switch {
	case pod.Status.Phase == corev1.PodRunning && len(causes) == 0:
		return verdictRunning, nil
	case len(causes) > 0:
		return verdictWaiting, causes
	case refused.Message != "" && !anyStartedSince(pod, cmdutil.EventTime(&refused)):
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

// containerCauses returns a cause for each container that is held up, and is not merely waiting for its turn to start.
func containerCauses(pod *corev1.Pod) []cause {
	var causes []cause
	for _, s := range statuses(pod) {
		waiting := s.State.Waiting
		stopped := stopCauses(s.LastTerminationState)
		switch {
		case stopped != nil && waiting != nil && waiting.Reason == "CrashLoopBackOff":
			causes = append(causes, stopped...)
		case cmdutil.HeldUp(waiting):
			causes = append(causes, heldUpCause(s.Name, waiting))
		}
	}
	return causes
}

func heldUpCause(container string, waiting *corev1.ContainerStateWaiting) cause {
	message := strings.TrimSuffix(fmt.Sprintf("container %s, %s: %s", container, waiting.Reason, waiting.Message), ": ")
	if code, text := reason.Read(message); code == reason.ContainerRefused {
		return because(code, text)
	}
	if missingPlugin.MatchString(message) {
		return because(reason.AgentAway, message)
	}
	return because(reason.ContainerProblem, message)
}

// stopCauses returns why the agent stopped a container, or nil if it did not. The agent adds a tagged line to the
// termination message. The container's own program writes to that file too, and its lines are not shown.
func stopCauses(s corev1.ContainerState) []cause {
	if s.Terminated == nil {
		return nil
	}
	for _, line := range slices.Backward(strings.Split(s.Terminated.Message, "\n")) {
		if code, text := reason.Read(line); code == reason.StoppedOverVRAM || code == reason.OutlivedPod {
			return []cause{because(code, text)}
		}
	}
	return nil
}

func evictionCauses(events []corev1.Event) []cause {
	if e := latest(events, reason.EventEvictedFromFailedGPU); e.Message != "" {
		return []cause{because(reason.EvictedFromFailedGPU, e.Message)}
	}
	if e := latest(events, reason.EventTakenBack); e.Message != "" {
		return []cause{because(reason.TakenBack, reason.Strip(e.Message))}
	}
	if e := latest(events, reason.EventReclaimed); e.Message != "" {
		return []cause{{Reason: reason.Preempted, Message: reason.Strip(e.Message), Remedy: reclaimedRemedy}}
	}
	if e := latest(events, reason.EventPreempted); e.Message != "" {
		return []cause{because(reason.Preempted, e.Message)}
	}
	return nil
}

func failureCauses(pod *corev1.Pod, events []corev1.Event) []cause {
	status := &pod.Status
	switch {
	case status.Reason == reason.PodGPUUnavailable:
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
