package view

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// Workload is the pods of a gang or of one controller that have no node, or a pod that has neither. Its amounts are the sum over them.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	// Description is that of its first pod.
	Description string `json:"description,omitempty"`
	// Place is its number among the workloads of its namespace's queue, from 1. It is 0 if it waits for a scheduler or for another gate.
	Place int      `json:"place,omitempty"`
	Pods  []string `json:"pods"`
	// Gang is true if its pods are released together. GangSize counts the members that do not wait too, and is 0 if it is not known.
	Gang     bool  `json:"gang,omitempty"`
	GangSize int   `json:"gangSize,omitempty"`
	Priority int32 `json:"priority"`
	// Since is when the oldest of the pods was created.
	Since  time.Time `json:"since,omitzero"`
	GPUs   int64     `json:"gpus"`
	Models []string  `json:"models,omitempty"`
	Uses
	ReasonCode reason.Code `json:"reasonCode"`
	Reason     string      `json:"reason"`
	// HeldBy names those of its namespace that hold the most of the room that it needs, and OtherHolders counts the further pods and claims.
	HeldBy       []RoomHolder `json:"heldBy,omitempty"`
	OtherHolders int32        `json:"otherHolders,omitempty"`
}

// RoomHolder is a workload or a ResourceClaim that holds room which another workload needs.
type RoomHolder struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Pods names those of its pods that the queue has named.
	Pods []string `json:"pods,omitempty"`
}

// queues holds the queue of each namespace that has pods.
type queues map[string]*waiting.Queue

func readQueues(in *Objects) queues {
	pods, quotas, events := map[string][]*corev1.Pod{}, map[string][]v1alpha1.GPUResourceQuota{}, map[string][]corev1.Event{}
	for i := range in.Pods {
		pods[in.Pods[i].Namespace] = append(pods[in.Pods[i].Namespace], &in.Pods[i])
	}
	for i := range in.Quotas {
		quotas[in.Quotas[i].Namespace] = append(quotas[in.Quotas[i].Namespace], in.Quotas[i])
	}
	for i := range in.Events {
		events[in.Events[i].Namespace] = append(events[in.Events[i].Namespace], in.Events[i])
	}
	all := queues{}
	for namespace := range pods {
		all[namespace] = waiting.Read(pods[namespace], quotas[namespace], events[namespace])
	}
	return all
}

// podIndex finds a pod's object, and its row if it asks for GPUs by itself.
type podIndex struct {
	objects map[types.NamespacedName]*corev1.Pod
	rows    map[types.NamespacedName]*Pod
}

func keyOf(namespace, name string) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// buildQueue returns the workloads of each namespace in the order of its queue, and then those that wait outside it, the oldest first.
func buildQueue(in *Objects, all queues, pods []Pod) []Workload {
	index := podIndex{map[types.NamespacedName]*corev1.Pod{}, map[types.NamespacedName]*Pod{}}
	for i := range in.Pods {
		index.objects[keyOf(in.Pods[i].Namespace, in.Pods[i].Name)] = &in.Pods[i]
	}
	for i := range pods {
		index.rows[keyOf(pods[i].Namespace, pods[i].Name)] = &pods[i]
	}

	workloads := []Workload{}
	for _, queue := range all {
		for _, queued := range queue.Workloads {
			workloads = append(workloads, index.queuedWorkload(queued))
		}
	}
	workloads = append(workloads, index.outsideTheQueue(pods)...)
	slices.SortStableFunc(workloads, func(a, b Workload) int {
		byPlace := cmp.Compare(a.Place, b.Place)
		if a.Place == 0 || b.Place == 0 {
			byPlace = -byPlace
		}
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), byPlace, a.Since.Compare(b.Since), strings.Compare(a.Pods[0], b.Pods[0]))
	})
	return workloads
}

func (index podIndex) queuedWorkload(queued *waiting.Workload) Workload {
	w := index.workload(queued.Name, queued.Pods)
	w.Place, w.Gang, w.GangSize, w.ReasonCode = queued.Number, queued.IsGang, queued.GangSize, queued.Code()
	switch {
	case queued.Wait != nil:
		w.Reason = truncate(queued.Wait.Message)
		w.HeldBy, w.OtherHolders = index.holders(w.Namespace, queued.Wait.Holders), queued.Wait.OtherHolders
	case queued.Number > 1:
		w.Reason = "The queue has published no reason for it. It comes after the workloads before it."
	default:
		w.Reason = "The queue has published no reason for it. If that lasts, run kubectl quotient explain on one of its pods."
	}
	return w
}

// outsideTheQueue groups the pods that have neither a node nor a place, by their workload and their reason.
func (index podIndex) outsideTheQueue(pods []Pod) []Workload {
	type story struct {
		namespace string
		name      waiting.Name
		code      reason.Code
	}
	groups := map[story][]*corev1.Pod{}
	for i := range pods {
		if p := &pods[i]; p.State == PodWaiting && p.Place == 0 {
			object := index.objects[keyOf(p.Namespace, p.Name)]
			key := story{p.Namespace, waiting.NameOf(object), p.ReasonCode}
			groups[key] = append(groups[key], object)
		}
	}
	var workloads []Workload
	for key, objects := range groups {
		w := index.workload(key.name, objects)
		w.ReasonCode, w.Reason = key.code, index.rows[keyOf(key.namespace, objects[0].Name)].Reason
		workloads = append(workloads, w)
	}
	return workloads
}

// workload adds up some pods, of which there is at least one.
func (index podIndex) workload(name waiting.Name, pods []*corev1.Pod) Workload {
	first := pods[0]
	w := Workload{
		Namespace: first.Namespace, Kind: name.Kind, Name: name.Name, Description: truncate(first.Annotations[annotationDescription]),
		Priority: schedulinghelpers.PodPriority(first), Since: first.CreationTimestamp.UTC(),
	}
	for _, pod := range pods {
		w.Pods = append(w.Pods, pod.Name)
		if pod.CreationTimestamp.Time.Before(w.Since) {
			w.Since = pod.CreationTimestamp.UTC()
		}
		if row := index.rows[keyOf(pod.Namespace, pod.Name)]; row != nil {
			w.GPUs += row.GPUs
			w.Models = append(w.Models, row.Models...)
			w.TFlops.Requested = w.TFlops.Requested.plus(row.TFlops.Requested)
			w.VRAM.Requested = w.VRAM.Requested.plus(row.VRAM.Requested)
		}
	}
	slices.Sort(w.Models)
	w.Models = slices.Compact(w.Models)
	return w
}

// holders groups the pods and claims that a QueueWait names by their workloads.
func (index podIndex) holders(namespace string, names []string) []RoomHolder {
	var holders []RoomHolder
	for _, name := range names {
		if claim, isClaim := strings.CutPrefix(name, v1alpha1.ReservedClaimPrefix); isClaim {
			holders = append(holders, RoomHolder{Kind: "ResourceClaim", Name: claim})
			continue
		}
		owner := waiting.Name{Kind: "Pod", Name: name}
		if pod := index.objects[keyOf(namespace, name)]; pod != nil {
			owner = waiting.NameOf(pod)
		}
		i := slices.IndexFunc(holders, func(h RoomHolder) bool { return h.Kind == owner.Kind && h.Name == owner.Name })
		if i < 0 {
			i = len(holders)
			holders = append(holders, RoomHolder{Kind: owner.Kind, Name: owner.Name})
		}
		holders[i].Pods = append(holders[i].Pods, name)
	}
	return holders
}
