package inject

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/events"
)

// Refusals remembers for how long each container has been refused.
type Refusals struct {
	// FailAfter is how long a container is refused before its pod is overdue.
	FailAfter  time.Duration
	Checkpoint *checkpoint.Manager
	Ignored    *IgnoredNamespaces
	Events     *events.Queue
	Clock      clock.PassiveClock

	mu      sync.Mutex
	current map[refusalKey]*refusal
	total   int64
}

type refusalKey struct {
	pod       types.UID
	container string
}

// refusal is a container that has been refused on every attempt since some time.
type refusal struct {
	pod     checkpoint.Pod
	sandbox string
	since   time.Time
	// failMessage is set once the pod is overdue.
	failMessage string
}

// add records a refused attempt. Only the first has an event, because the kubelet writes one for every attempt.
func (r *Refusals) add(c *containers.Container, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total++
	now := r.Clock.Now()
	key := refusalKey{c.Pod.UID, c.Name}
	if earlier := r.current[key]; earlier != nil {
		if waited := now.Sub(earlier.since); waited >= r.FailAfter {
			earlier.failMessage = events.Truncate(fmt.Sprintf("Container %s could not have its GPUs for %s: %v", c.Name, waited.Round(time.Second), cause))
		}
		return
	}
	if r.current == nil {
		r.current = map[refusalKey]*refusal{}
	}
	r.current[key] = &refusal{pod: c.Pod, sandbox: c.Sandbox, since: now}
	r.Events.WarnPod(c.Pod, reason.EventContainerRefused, "Container %s cannot have its GPUs: %v", c.Name, cause)
}

func (r *Refusals) remove(c *containers.Container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.current, refusalKey{c.Pod.UID, c.Name})
}

// ForgetSandbox drops the refusals of a sandbox that has stopped.
func (r *Refusals) ForgetSandbox(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.current, func(_ refusalKey, refused *refusal) bool { return refused.sandbox == id })
}

// ForgetAll drops every refusal, so that each container's wait starts again.
func (r *Refusals) ForgetAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.current)
}

// Total returns the number of refused attempts since the agent started.
func (r *Refusals) Total() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}

// Overdue returns the pods that have been refused for too long, each with a message for its status. It leaves out a pod
// in which another container has a GPU.
func (r *Refusals) Overdue() map[checkpoint.Pod]string {
	if !r.Ignored.Known() { // If the API server has just come back, the next attempt may succeed.
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	entries := r.Checkpoint.Current().Entries
	overdue := map[checkpoint.Pod]string{}
	for _, refused := range r.current {
		if refused.failMessage != "" && !slices.ContainsFunc(entries, func(e checkpoint.Entry) bool { return e.Pod.UID == refused.pod.UID }) {
			overdue[refused.pod] = max(overdue[refused.pod], refused.failMessage) // Of several, always the same one is chosen.
		}
	}
	return overdue
}

// RestartWait is called once a pod has been failed. If the kubelet misses that, the pod becomes overdue again later.
func (r *Refusals) RestartWait(pod checkpoint.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, refused := range r.current {
		if refused.pod == pod {
			refused.since = r.Clock.Now()
			refused.failMessage = ""
		}
	}
}
