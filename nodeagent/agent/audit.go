package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

const validatorAdvice = "To have such containers wait instead, enable containerd's NRI default_validator."

// Synchronize takes in the runtime's list of containers that have not stopped, which is the truth about what is held.
// It ends those that have a claim but started without the agent, so that the kubelet creates them again.
// If the runtime cannot hand out GPUs, unfit says why, and what to do about it.
func (a *Agent) Synchronize(listed []Container, unfit error) {
	a.mu.Lock()
	stored, before := a.Checkpoint.Current().Entries, a.containers
	a.containers, a.runtimeErr = make(map[string]*container, len(listed)), unfit
	clear(a.refusals) // Their pods may have started or gone unseen.
	// A container that never started can be listed beside its successor, which is the one that is stored, or else runs.
	var waiting, running, kept []checkpoint.Entry
	for _, from := range listed {
		c, _ := read(&from) // What cannot be read is no reason to stop a container that runs.
		c.bare, c.exposed = c.allocated != nil && !from.Granted, c.exposed && !from.Granted
		c.seen = a.samples
		if known := before[c.id]; known != nil {
			c.seen, c.reported, c.killed, c.killErr = known.seen, known.reported, known.killed, known.killErr
			c.conduct = known.conduct
		}
		a.containers[c.id] = c

		switch i := slices.IndexFunc(stored, func(e checkpoint.Entry) bool { return e.ID == c.id }); {
		case !from.Granted:
		case i >= 0:
			kept = append(kept, stored[i])
		case c.allocated != nil && c.pid > 0:
			running = append(running, a.entry(c))
		case c.allocated != nil:
			waiting = append(waiting, a.entry(c))
		}
	}
	for id, c := range before {
		if a.containers[id] == nil {
			a.forget(c, false)
		}
	}
	a.noteUnlisted(stored)
	a.Checkpoint.Replace(slices.Concat(waiting, running, kept))
	a.followResizes(slices.Collect(maps.Values(a.containers))...)
	a.mu.Unlock()
	a.audit()
	a.Changed()
}

// Disconnected takes in why the runtime cannot be reached. The error names its remedy.
func (a *Agent) Disconnected(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.runtimeErr = err
	a.Changed()
}

// Start refuses to start a container that has a claim but was created without the agent.
func (a *Agent) Start(id string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.containers[id]; c != nil && c.bare && !a.ignores(c.pod.Namespace) {
		return errors.New("the container was created while Quotient's agent was away, and so without its GPUs")
	}
	return nil
}

func hasAllocation(c *Container) bool {
	_, ok := c.Annotations[v1alpha1.AnnotationAllocation]
	return ok
}

// unguarded returns the containers that started without the agent and should not have, in a stable order.
func (a *Agent) unguarded() []*container {
	if !a.knowsIgnored() {
		return nil
	}
	found := slices.DeleteFunc(slices.Collect(maps.Values(a.containers)), func(c *container) bool {
		// Only a later answer of the kubelet can tell that it gave a container nothing.
		if !c.bare && (!c.exposed || a.kubeletSample <= c.seen || hasKubeletGPUs(a.kubelet, c)) {
			return true
		}
		return a.ignores(c.pod.Namespace)
	})
	slices.SortFunc(found, func(x, y *container) int { return cmp.Compare(x.id, y.id) })
	return found
}

// audit deals with unguarded containers. One without a claim is only reported: it works as its owner meant it to, and
// has a GPU only where NVIDIA's runtime is the default.
func (a *Agent) audit() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.unguarded() {
		if c.bare && c.pid > 0 && !c.killed {
			c.killErr = a.Host.Kill(c.pid, c.id)
			c.killed = c.killErr == nil
		}
		if c.reported {
			continue
		}
		switch c.reported = true; {
		case !c.bare:
			a.podEvent(c.pod, eventStartedWithoutAgent, "Container %s asks for no GPU, but started while Quotient's agent was away and sets NVIDIA_VISIBLE_DEVICES. "+
				"If NVIDIA's runtime is the node's default, it can see GPUs; delete the pod to have them hidden.", c.name)
		case c.killErr != nil:
			a.podEvent(c.pod, eventStartedWithoutAgent, "Container %s started without its GPUs while Quotient's agent was away, and cannot be stopped: %v. "+
				"Delete the pod, and check that the agent has hostPID. %s", c.name, c.killErr, validatorAdvice)
		default:
			a.podEvent(c.pod, eventStartedWithoutAgent, "Container %s was created without its GPUs while Quotient's agent was away. "+
				"It is stopped, and gets them when the pod's restart policy starts it again. %s", c.name, validatorAdvice)
		}
	}
}

func (a *Agent) unguardedProblem() string {
	found := a.unguarded()
	if len(found) == 0 {
		return ""
	}
	return fmt.Sprintf("%d container(s) started while the agent was away, such as %s of the pod %s/%s; see the events of their pods. %s",
		len(found), found[0].name, found[0].pod.Namespace, found[0].pod.Name, validatorAdvice)
}
