package observe

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/internal/usage"
)

// Auditor finds the containers that use a card which their pod has not asked for. It only reports them.
type Auditor struct {
	Events *events.Queue

	// suspects holds what the last audit found, and warned the IDs of the containers that have had their event.
	suspects  sets.Set[usage.ContainerOnCard]
	warned    sets.Set[string]
	published atomic.Pointer[[]v1alpha1.UnchargedUse]
}

// Uncharged returns what the last audits have found, sorted by namespace, pod and container. It never waits.
func (a *Auditor) Uncharged() []v1alpha1.UnchargedUse {
	if found := a.published.Load(); found != nil {
		return *found
	}
	return nil
}

// Audit compares a measurement with what the containers hold. A use counts once two audits in a row have seen it, since the
// kubelet is asked before the driver, and may have started the container in between. Only one call may run at a time.
func (a *Auditor) Audit(running []Container, hardware *inventory.Snapshot, measured *usage.Snapshot, ignored func(namespace string) bool) {
	suspects, warned := sets.New[usage.ContainerOnCard](), sets.New[string]()
	var found []v1alpha1.UnchargedUse
	for _, c := range running {
		if a.warned.Has(c.ID) {
			warned.Insert(c.ID)
		}
	}
	if hardware.Kubelet == nil || hardware.KubeletErr != nil {
		running = nil // What they were given is not known.
	}
	known := Holdings(running, hardware)
	held := sets.New[usage.ContainerOnCard]()
	for _, e := range known.Entries {
		for _, g := range e.GPUs {
			held.Insert(usage.ContainerOnCard{ID: e.ID, UUID: g.UUID})
		}
	}
	for _, c := range running {
		if c.Claims || ignored(c.Pod.Namespace) {
			continue
		}
		var cards []string
		for _, card := range hardware.Cards {
			key := usage.ContainerOnCard{ID: c.ID, UUID: card.UUID}
			if held.Has(key) || !hasProcess(measured, key) {
				continue
			}
			if suspects.Insert(key); a.suspects.Has(key) {
				cards = append(cards, card.UUID)
			}
		}
		if len(cards) == 0 {
			continue
		}
		found = append(found, v1alpha1.UnchargedUse{UID: c.Pod.UID, Namespace: c.Pod.Namespace, Name: c.Pod.Name, Container: c.Name, GPUs: cards})
		if !warned.Has(c.ID) {
			warned.Insert(c.ID)
			a.Events.WarnPod(c.Pod, reason.EventUnchargedGPUUse, "Container %s uses a GPU that it was not given, so no quota is charged for it, and other pods may be given the same one. "+
				"Ask for it, as with the limit nvidia.com/gpu, or set NVIDIA_VISIBLE_DEVICES=void, which its image may set to all. It uses %s.", c.Name, strings.Join(cards, ", "))
		}
	}
	slices.SortFunc(found, func(x, y v1alpha1.UnchargedUse) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Container, y.Container), cmp.Compare(x.UID, y.UID))
	})
	a.suspects, a.warned = suspects, warned
	a.published.Store(&found)
}

func hasProcess(measured *usage.Snapshot, on usage.ContainerOnCard) bool {
	reading := measured.Readings[on.UUID]
	for _, p := range reading.Processes {
		if slices.Contains(reading.ContainersOf(p.PID), on.ID) {
			return true
		}
	}
	return false
}
