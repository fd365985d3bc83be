package inject

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/internal/inventory"
)

const validatorAdvice = "To have such containers wait instead, enable NRI's default_validator, which containerd has from 2.2 and CRI-O from 1.34."

// Killer finds and kills a container's processes, as host.Machine does.
type Killer interface {
	ProcessesOf(container string) ([]int, error)
	Signal(pid int, container string, signal syscall.Signal) error
}

// Auditor deals with the containers that were created while the agent was away.
type Auditor struct {
	Hardware   func() *inventory.Snapshot
	Containers *containers.Tracker
	Ignored    *IgnoredNamespaces
	Host       Killer
	Events     *events.Queue

	// mu is held for a whole Audit, and no other method takes it.
	mu sync.Mutex
	// killed and reported are keyed by container ID.
	killed, reported map[string]bool
}

// CheckStart refuses to start a container that should have GPUs, but was created without the agent.
func (a *Auditor) CheckStart(id string) error {
	if c := a.Containers.Get(id); c != nil && c.MissedInjection() && !a.Ignored.Has(c.Pod.Namespace) {
		return errors.New("the container was created while Quotient's agent was away, and so without its GPUs")
	}
	return nil
}

// Audit kills each container that runs without the GPUs that it should have, so that the kubelet creates it again.
//
// A container that asks for no GPU but may see some is only reported. It works as its owner intended, and sees a GPU only
// if NVIDIA's runtime is the node's default.
func (a *Auditor) Audit() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reported == nil {
		a.killed, a.reported = map[string]bool{}, map[string]bool{}
	}
	known := a.Containers.Snapshot()
	stopped := func(id string, _ bool) bool { return known.Running[id] == nil }
	maps.DeleteFunc(a.killed, stopped)
	maps.DeleteFunc(a.reported, stopped)

	for _, c := range a.unguarded(a.Hardware(), known) {
		var killErr error
		if c.MissedInjection() && !a.killed[c.ID] {
			a.killed[c.ID], killErr = a.kill(c)
		}
		if !a.reported[c.ID] {
			a.reported[c.ID] = true
			a.report(c, killErr)
		}
	}
}

// kill ends a container, and reports whether it had a process to end. CRI-O before 1.36 names no container's first process.
func (a *Auditor) kill(c *containers.Container) (killed bool, err error) {
	pids := []int{c.PID}
	if c.PID == 0 {
		if pids, err = a.Host.ProcessesOf(c.ID); err != nil {
			return false, err
		}
	}
	for _, pid := range pids {
		err = errors.Join(err, a.Host.Signal(pid, c.ID, syscall.SIGKILL))
	}
	return err == nil && len(pids) > 0, err
}

func (a *Auditor) report(c *containers.Container, killErr error) {
	switch {
	case !c.MissedInjection():
		a.Events.WarnPod(c.Pod, reason.EventStartedWithoutAgent, "Container %s asks for no GPU, but started while Quotient's agent was away and sets NVIDIA_VISIBLE_DEVICES. "+
			"If NVIDIA's runtime is the node's default, it can see GPUs; delete the pod to have them hidden.", c.Name)
	case killErr != nil:
		a.Events.WarnPod(c.Pod, reason.EventStartedWithoutAgent, "Container %s started without its GPUs while Quotient's agent was away, and cannot be stopped: %v. "+
			"Delete the pod, and check that the agent has hostPID. %s", c.Name, killErr, validatorAdvice)
	default:
		a.Events.WarnPod(c.Pod, reason.EventStartedWithoutAgent, "Container %s was created without its GPUs while Quotient's agent was away. "+
			"It is stopped, and gets them when the pod's restart policy starts it again. %s", c.Name, validatorAdvice)
	}
}

// unguarded returns the containers that the agent would have changed if it had been there, sorted by ID.
func (a *Auditor) unguarded(hardware *inventory.Snapshot, known *containers.Snapshot) []*containers.Container {
	if !a.Ignored.Known() {
		return nil
	}
	var found []*containers.Container
	for _, c := range known.Running {
		// Only an answer that is newer than the container can show that the kubelet gave it no GPU.
		seesGPUsWrongly := c.Exposed && hardware.KubeletProbe > c.FirstSeen && !hasKubeletGPUs(hardware.Kubelet, c)
		if (c.MissedInjection() || seesGPUsWrongly) && !a.Ignored.Has(c.Pod.Namespace) {
			found = append(found, c)
		}
	}
	slices.SortFunc(found, func(x, y *containers.Container) int { return cmp.Compare(x.ID, y.ID) })
	return found
}

// Problem describes the containers that started without the agent and should not have. It is empty if there are none.
func (a *Auditor) Problem(hardware *inventory.Snapshot, known *containers.Snapshot) string {
	found := a.unguarded(hardware, known)
	if len(found) == 0 {
		return ""
	}
	return fmt.Sprintf("%d container(s) started while the agent was away, such as %s of the pod %s/%s; see the events of their pods. %s",
		len(found), found[0].Name, found[0].Pod.Namespace, found[0].Pod.Name, validatorAdvice)
}
