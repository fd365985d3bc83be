package agent_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

// observedRig is a rig whose node is not managed, and has a device plugin that offers its four cards.
type observedRig struct {
	*rig
	observer   *agent.Observer
	containers []agent.ObservedContainer
	// releases counts how often the observer has closed the driver, which it does after each use.
	releases int
}

func observed(t *testing.T) *observedRig {
	r := &observedRig{rig: newRig(t)}
	delete(r.node.Labels, v1alpha1.LabelManaged)
	r.node.Status.Allocatable[workload.ResourceGPU] = objects.ResourceList(workload.ResourceGPU, "4")[workload.ResourceGPU]
	r.offer(uuids(0, 1, 2, 3)...)
	r.startObserver()
	return r
}

func (r *observedRig) startObserver() {
	r.observer = agent.NewObserver(r.settings, agent.ObserverDependencies{
		Driver: r.machine, Release: func() { r.releases++ }, Host: r.machine, Client: r.client(), Clock: r.clock, Changed: func() {},
	})
	r.observer.SetNode(r.node)
	r.observer.SetIgnored([]string{ignoredNamespace})
}

func devices(ids ...string) (all []host.Device) {
	for _, id := range ids {
		all = append(all, host.Device{Resource: workload.ResourceGPU, ID: id})
	}
	return all
}

func (r *observedRig) offer(ids ...string) {
	r.machine.With(func(m *machine) { m.Kubelet.Allocatable.Devices = devices(ids...) })
}

// start runs a pod's container "main", whose ID is NAME/main, with these devices of the kubelet's.
func (r *observedRig) start(namespace, name string, ids []string, options ...objects.PodOption) {
	pod := objects.Pod(name, options...)
	pod.Namespace, pod.UID = namespace, types.UID("uid-"+name)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", ContainerID: "containerd://" + name + "/main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	r.containers = append(r.containers, agent.ObservedContainers(pod)...)
	r.observer.SetContainers(r.containers)
	r.machine.With(func(m *machine) {
		m.Kubelet.Containers = append(slices.Clip(m.Kubelet.Containers),
			host.KubeletContainer{Namespace: namespace, Pod: name, Name: "main", Resources: host.Resources{Devices: devices(ids...)}})
	})
}

// observe makes these changes, has the observer look and publish after a report's interval, and returns its calls.
func (r *observedRig) observe(changes ...func(*machine)) []string {
	r.t.Helper()
	r.clock.Step(r.settings.ReportInterval)
	for _, change := range changes {
		r.machine.With(change)
	}
	r.observer.Sample(r.t.Context())
	r.calls = nil
	_, err := r.observer.Publish(r.t.Context())
	r.must(err)
	return r.calls
}

// label sets a label of the Node, and tells the observer.
func (r *observedRig) label(key, value string) {
	r.node = r.node.DeepCopy()
	r.node.Labels[key] = value
	r.observer.SetNode(r.node)
}

func (r *observedRig) uncharged() (all []string) {
	for _, u := range r.stored().Status.Uncharged {
		all = append(all, u.Name+"/"+u.Container+" "+strings.Join(u.GPUs, " "))
	}
	return all
}

var oneGPU = objects.Limits(workload.ResourceGPU, "1")

func TestAnObserverMeasuresWhatTheKubeletHandsOutAndChangesNothing(t *testing.T) {
	r := observed(t)
	r.offer(uuid(0), uuid(1)+"::0", uuid(1)+"::1", "nvidia2", uuid(3))
	r.start("ml", "whole", uuids(0), oneGPU)
	r.start("ml", "slice", []string{uuid(1) + "::1"}, oneGPU)
	r.start("ml", "gke", []string{"nvidia2"}, oneGPU)
	r.start("ml", "hami", []string{uuid(0) + "-7"}, oneGPU)
	r.start("ml", "web", nil)
	r.observe(work(uses("whole/main", 0, 3, 40), uses("slice/main", 1, 1, 1), uses("hami/main", 3, 2, 20)))
	r.observe()

	status := r.stored().Status
	equal(t, "the use", map[string]string{"card": "3Gi 40", "whole": "3Gi 40", "slice": "1Gi 1", "gke": "0 0", "hami": "2Gi 20"}, measured(status))
	equal(t, "the idle pods", map[string]time.Duration{"gke": 30 * time.Second, "slice": 30 * time.Second}, idleFor(r.rig, status))
	equal(t, "the cards' health", "ok ok ok ok", health(status))
	equal(t, "the uncharged containers", nil, r.uncharged())
	for _, c := range status.Conditions {
		equal(t, "the condition "+c.Type, "True", string(c.Status))
	}
	all := metricstest.Collect(t, r.observer)
	equal(t, "the requested TFlops", series{"whole": 100, "slice": 50, "gke": 100, "hami": 0}, metricstest.Sum(all, "quotient_container_requested_tflops", "pod"))
	equal(t, "whether it observes", series{nodeName: 1}, metricstest.Sum(all, "quotient_agent_observing", "node"))
	equal(t, "the series that QuotientAgentNotReady reads", nil, metricstest.Sum(all, "quotient_agent_ready"))

	equal(t, "how often the driver was closed", 2, r.releases)
	if m := r.now(); m.Spec != nil || len(m.Saved.Cards) > 0 || len(m.Killed) > 0 {
		t.Errorf("the observer changed the machine: %+v", m)
	}
	equal(t, "the calls while nothing changes", nil, r.observe())
}

func TestAnObserverReportsAContainerThatUsesACardItWasNotGiven(t *testing.T) {
	r := observed(t)
	r.start("ml", "free", nil)
	r.start("ml", "greedy", uuids(1), oneGPU)
	r.start("ml", "fraction", nil, objects.Annotated("gpu-fraction", "0.5"))
	r.start(ignoredNamespace, "exporter", nil)
	r.observe(work(uses("free/main", 0, 1, 30), uses("greedy/main", 1, 1, 5), uses("greedy/main", 2, 1, 5), uses("fraction/main", 3, 1, 5), uses("exporter/main", 3, 1, 0)))
	equal(t, "the uncharged containers after one sample", nil, r.uncharged())

	r.observe()
	r.observe()
	equal(t, "the uncharged containers", []string{"free/main " + uuid(0), "greedy/main " + uuid(2)}, r.uncharged())
	equal(t, "their series", series{"free": 1, "greedy": 1}, metricstest.Sum(metricstest.Collect(t, r.observer), "quotient_container_uncharged", "pod"))
	var events []string
	for _, e := range r.events {
		events = append(events, e.Reason+" "+e.Regarding.Name)
	}
	equal(t, "the events", []string{"UnchargedGPUUse free", "UnchargedGPUUse greedy"}, events)
	equal(t, "the containers that were killed", nil, r.now().Killed)

	r.observe(func(m *machine) { m.KubeletErr = errAway })
	equal(t, "the uncharged containers without a kubelet", nil, r.uncharged())
}

func TestOnlyAFaultMakesAnObservedCardUnhealthy(t *testing.T) {
	r := observed(t)
	r.observe(func(m *machine) {
		m.Cards[0].MIG, m.Cards[1].ComputeMode, m.Cards[2].Model, m.Cards[3].NeedsReset = true, device.ComputeExclusiveProcess, "NVIDIA X1", true
	})
	status := r.stored().Status
	equal(t, "the cards' health", "ok ok ok ProbeFailed", health(status))
	equal(t, "since when the scheduler would count the fault", nil, status.GPUs[3].FaultSince)
}

func TestAnObserverLetsADriverBeUpgradedAndKeepsItsCards(t *testing.T) {
	const label = "nvidia.com/gpu.deploy.device-plugin"
	r := observed(t)
	r.start("ml", "a", uuids(0), oneGPU)
	r.observe()
	expect := func(reason string, restart bool) {
		t.Helper()
		status := r.stored().Status
		equal(t, "why it is not Ready", reason, r.storedReady().Reason)
		equal(t, "the cards' health", "ok ok ok ok", health(status))
		equal(t, "the use", nil, measured(status))
		equal(t, "whether it needs a restart", restart, r.observer.NeedsRestart() != nil)
	}

	r.label(label, "paused-for-driver-upgrade")
	r.observe()
	equal(t, "how often the driver was opened", 1, r.releases)
	expect(v1alpha1.DriverReasonPaused, false)

	r.label(label, "true")
	r.observe(func(m *machine) { m.DriverErr = errors.New("driver/library version mismatch") })
	expect("NoDriver", true)

	r.startObserver()
	r.observe()
	expect("NoDriver", true)

	r.observe(func(m *machine) { m.DriverErr = nil })
	equal(t, "why it is Ready", "Ready", r.storedReady().Reason)
	r.must(r.observer.NeedsRestart())
}

func TestAnObserverPublishesNothingOfANodeWithoutGPUs(t *testing.T) {
	r := observed(t)
	delete(r.node.Status.Allocatable, workload.ResourceGPU)
	r.observe(func(m *machine) { m.DriverErr = device.ErrNoDriver })
	r.must(errors.Join(r.observer.Heartbeat(t.Context()), r.observer.Retire(t.Context()), r.observer.NeedsRestart()))
	equal(t, "the calls", nil, r.calls)
	equal(t, "the metrics", nil, metricstest.Collect(t, r.observer))
}

func TestTheNodesLabelDecidesWhichOfTwoAgentsWrites(t *testing.T) {
	r := observed(t)
	r.observe()
	r.offer()

	r.label(v1alpha1.LabelManaged, "true")
	_, obstacle := placement.OpenNode(r.node, r.stored(), false)
	equal(t, "what keeps pods off a node whose observer wrote last", placement.GPUsUnpublished, obstacle.Kind())
	r.restart()
	r.publish()
	equal(t, "the observer's calls on a managed node", nil, r.observe())
	r.must(errors.Join(r.observer.Heartbeat(t.Context()), r.observer.Retire(t.Context())))
	equal(t, "its calls as it stops", nil, r.calls)
	equal(t, "how often it opened the driver", 1, r.releases)
	_, obstacle = placement.OpenNode(r.node, r.stored(), false)
	equal(t, "what keeps pods off once the agent has written", placement.NoObstacle, obstacle.Kind())

	r.label(v1alpha1.LabelManaged, "false")
	r.SetNode(r.node)
	r.observer.GPUNodeChanged(r.stored().ResourceVersion)
	r.observe()
	r.GPUNodeChanged(r.stored().ResourceVersion)
	r.sample()
	equal(t, "the agent's calls on an observed node", []string{"get GPUNode"}, r.publish())
	r.must(r.Retire(t.Context()))
	status := r.stored().Status
	equal(t, "whether it is observed and Ready", true, status.Observed && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady))
}
