package eviction

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/reason"
)

// An event is read by whoever may read its pod's namespace, so it names only pods of that namespace.

func (e *Evictor) recordPreempted(victim, preemptor *Pod, plan *Plan) {
	if plan.Team != "" {
		e.record(victim, corev1.EventTypeNormal, reason.EventReclaimed,
			fmt.Sprintf("Evicted for team %s, which needs GPUs of its guarantee that this pod had borrowed. A replacement keeps this pod's place in the queue", plan.Team))
		return
	}
	forWhom := fmt.Sprintf("pod %s of priority %d", preemptor.Name, preemptor.Priority)
	if preemptor.Namespace != victim.Namespace {
		forWhom = fmt.Sprintf("a GPU pod of priority %d in another namespace (UID %s)", preemptor.Priority, preemptor.UID)
	}
	if plan.TakeBack {
		who := "it"
		if victim.Gang != "" {
			who = "its gang"
		}
		e.record(victim, corev1.EventTypeNormal, reason.EventTakenBack,
			fmt.Sprintf("Evicted, since %s was released from the queue but found no node in time, and was in the way of %s. Its replacement queues last", who, forWhom))
		return
	}
	e.record(victim, corev1.EventTypeNormal, reason.EventPreempted, fmt.Sprintf("Evicted %s for %s; this pod has priority %d", plan.Where, forWhom, victim.Priority))
}

func (e *Evictor) recordPreempting(preemptor *Pod, plan *Plan) {
	var names []string
	for _, victim := range plan.Victims {
		if victim.Namespace == preemptor.Namespace {
			names = append(names, victim.Name)
		}
	}
	note := fmt.Sprintf("Evicted %s of lower priority %s", english.Plural(len(plan.Victims), "pod", ""), plan.Where)
	if plan.TakeBack {
		note = fmt.Sprintf("Took back %s whose workload had found no node in time", english.Plural(len(plan.Victims), "released pod", ""))
	}
	if plan.Team != "" {
		note = fmt.Sprintf("Evicted %s for the guarantee of team %s", english.Plural(len(plan.Victims), "borrower", ""), plan.Team)
	}
	if len(names) == len(plan.Victims) {
		note += ": " + strings.Join(names, ", ")
	} else if len(names) > 0 {
		note += ", among them " + strings.Join(names, ", ")
	}
	e.record(preemptor, corev1.EventTypeNormal, reason.EventPreempting, note)
}

// Warn puts a warning on a pod, such as why it was not evicted.
func (e *Evictor) Warn(pod *Pod, eventReason, note string) {
	e.record(pod, corev1.EventTypeWarning, eventReason, note)
}

func (e *Evictor) record(pod *Pod, eventType, eventReason, note string) {
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}
	e.Recorder.Eventf(about, nil, eventType, eventReason, e.Action, "%s", reason.EventNote(note))
}
