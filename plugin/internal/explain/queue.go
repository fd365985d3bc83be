package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// place is where a pod stands in its namespace's queue. The first has the number 1.
type place struct {
	Number int `json:"number"`
	Of     int `json:"of"`
}

// queueOf returns a namespace's queue in its order.
func (in *inspector) queueOf(ctx context.Context, namespace string) []*corev1.Pod {
	if _, read := in.queues[namespace]; !read {
		var waiting []*corev1.Pod
		for _, pod := range in.pods(ctx, namespace, client.MatchingFields{"spec.nodeName": ""}) {
			if workload.Queued(&pod) {
				waiting = append(waiting, &pod)
			}
		}
		slices.SortFunc(waiting, workload.CompareQueued)
		in.queues[namespace] = waiting
	}
	return in.queues[namespace]
}

// addPlace tells a queued pod's place, and what the head of the queue waits for.
func (in *inspector) addPlace(ctx context.Context, r *report, pod *corev1.Pod, events []corev1.Event) {
	waiting, b := in.queueOf(ctx, pod.Namespace), in.quotasOf(ctx, pod.Namespace)
	message := "it waits in the queue of its quota"
	if i := slices.IndexFunc(waiting, func(other *corev1.Pod) bool { return other.UID == pod.UID }); i >= 0 {
		r.Queue = &place{i + 1, len(waiting)}
		message = fmt.Sprintf("it is number %d of %d in the queue of its quota", i+1, len(waiting))
	}
	c := because(reason.Queued, message)
	reporting := slices.IndexFunc(b.quotas, func(q v1alpha1.GPUResourceQuota) bool { return q.Status.Queued != nil && q.Status.Queued.Head != "" })
	switch _, breaches := (&quotaState{quotas: b.quotas}).room(workload.PodCost(&pod.Spec, r.Request.GPURequests), true); {
	case latest(events, reason.EventNotReleased).Message != "":
		c.Message += ". " + latest(events, reason.EventNotReleased).Message
		c.Remedy = remedies[reason.ReleaseRefused]
	case reporting >= 0 && b.quotas[reporting].Status.Queued.Head == pod.Name:
		status := b.quotas[reporting].Status.Queued
		c.Message += ". " + status.Message
		if code := reason.Code(status.Reason); code == reason.DisruptionBudget || code == reason.RolloutStuck {
			c.Remedy = remedies[code]
		}
	case len(breaches) > 0 && reporting >= 0 && passedOver(waiting, pod.Name, b.quotas[reporting].Status.Queued.Head):
		c.Message, c.Remedy = c.Message+", but a cap has been lowered below what it asks for: "+breaches[0].cause(1).Message, "Resize it, or have an admin raise the cap."
	case reporting >= 0:
		status := b.quotas[reporting].Status.Queued
		c.Message += fmt.Sprintf(". The next is %s. %s", status.Head, status.Message)
		if reason.Code(status.Reason) == reason.DisruptionBudget {
			c.Remedy = remedies[reason.DisruptionBudget]
		}
	case len(b.quotas) == 0 && !b.unseen:
		c.Remedy = "The namespace has no quota, so Quotient should lift the gate at once. If it has been removed, run `kubectl quotient release -A`; otherwise " + askDoctor + "."
	}
	r.Causes = slices.Insert(r.Causes, 0, c)
}

// passedOver reports whether a pod stands before the one that is next.
func passedOver(waiting []*corev1.Pod, name, head string) bool {
	first := slices.IndexFunc(waiting, func(pod *corev1.Pod) bool { return pod.Name == name || pod.Name == head })
	return first >= 0 && waiting[first].Name == name
}

// onlyQueues reports whether pods that the budget refused for these causes would wait instead.
func (b *quotaState) onlyQueues(causes []cause) bool {
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(c cause) bool {
		return c.Reason != reason.QuotaExceeded || !slices.ContainsFunc(b.quotas, func(q v1alpha1.GPUResourceQuota) bool { return q.Name == c.Quota && budget.Queues(&q) })
	})
}

func queuedNotice(pods int64) string {
	return english.Plural(int(pods), "pod", "") + " would wait in the queue of the quota, uncharged, until it has room"
}
