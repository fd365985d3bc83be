package agent

import (
	"maps"
	"time"

	"quotient.dev/quotient/nodeagent/checkpoint"
)

// rememberFor is how long a container that had GPUs is known after it has stopped. A fault can end it before the agent
// hears of that, the driver can list its processes for longer, and the kubelet waits up to five minutes to start it again.
const rememberFor = 10 * time.Minute

// departure is such a container.
type departure struct {
	pod           checkpoint.Pod
	name, sandbox string
	// allocated is nil for one that stopped while the agent was away.
	allocated *allocated
	at        time.Time
	// awaited is true while the kubelet may start it again: its sandbox is up, and its pod has not gone on to another container.
	awaited bool
}

// forget drops a container that has stopped.
func (a *Agent) forget(c *container, awaited bool) {
	if delete(a.containers, c.id); c.allocated != nil && !c.bare {
		a.forgetDeparted()
		a.departed[c.id] = departure{c.pod, c.name, c.sandbox, c.allocated, a.Clock.Now(), awaited}
	}
}

// noteUnlisted remembers the containers of the checkpoint that stopped while the agent was away.
func (a *Agent) noteUnlisted(stored []checkpoint.Entry) {
	for _, e := range stored {
		if _, known := a.departed[e.ID]; !known && a.containers[e.ID] == nil && a.limited() {
			a.departed[e.ID] = departure{pod: e.Pod, name: e.Container, at: a.Clock.Now()}
		}
	}
}

// exitsOf counts the stops that are remembered of the same container of the same pod.
func (a *Agent) exitsOf(d departure) (n int) {
	for _, other := range a.departed {
		if other.pod == d.pod && other.name == d.name {
			n++
		}
	}
	return n
}

func (a *Agent) stopAwaiting(match func(departure) bool) {
	for id, d := range a.departed {
		if match(d) {
			d.awaited = false
			a.departed[id] = d
		}
	}
}

func (a *Agent) forgetDeparted() {
	maps.DeleteFunc(a.departed, func(_ string, d departure) bool { return a.Clock.Since(d.at) >= rememberFor })
}
