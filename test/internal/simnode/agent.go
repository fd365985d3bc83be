package simnode

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/test/simmachine"
)

// Annotations that stage what happens on a node with an agent.
const (
	// AnnotationFailedGPUs, on a Node, is a comma list of the indices of cards that have fallen off the bus.
	AnnotationFailedGPUs = "sandbox.quotient.dev/failed-gpus"
	// AnnotationAgent, set to "dead" on a Node, silences its agent.
	AnnotationAgent = "sandbox.quotient.dev/agent"
	// AnnotationLoad, on a pod, is the percentage of its request that it uses.
	AnnotationLoad = "sandbox.quotient.dev/load"
)

const (
	defaultLoad = 50
	// xidOffTheBus is what a real driver raises for a card that it has lost.
	xidOffTheBus = 79
	// beatEvery is the number of samples to a heartbeat.
	beatEvery = 5
)

// nodeAgent is the real agent's logic on a simulated machine, with a container runtime made of the node's pods.
type nodeAgent struct {
	*agent.Agent
	machine *simmachine.Machine
	// uid and gpus say what it was made for.
	uid       types.UID
	gpus      string
	tflops    int64
	published atomic.Bool
	// beaten belongs to tick, and lastPID is under the machine's lock.
	beaten  time.Time
	lastPID int

	mu sync.Mutex
	// running holds the store's key of each pod whose containers run.
	running map[types.UID]string
	resized map[types.UID]map[string]string
}

type nodeKey struct{}

// agentClient returns a client with the agents' rights. Each call is made as the agent of the node in its context.
func agentClient(admin *rest.Config) (client.Client, error) {
	config := rest.CopyConfig(admin)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return asAgent{next} })
	scheme, err := manager.Scheme()
	if err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: scheme})
}

type asAgent struct{ next http.RoundTripper }

func (a asAgent) RoundTrip(request *http.Request) (*http.Response, error) {
	node, _ := request.Context().Value(nodeKey{}).(string)
	who := transport.ImpersonationConfig{UserName: manifests.AgentUser(v1alpha1.DefaultNamespace), Extra: map[string][]string{manifests.NodeNameExtra: {node}}}
	return transport.NewImpersonatingRoundTripper(who, a.next).RoundTrip(request)
}

func newNodeAgent(node *corev1.Node, c client.Client, pace time.Duration) (*nodeAgent, error) {
	gpus := node.Annotations[annotationGPUs]
	number, name, _ := strings.Cut(gpus, ":")
	count, model, err := parseCards(gpus, number, name, "8:H100")
	if err != nil {
		return nil, fmt.Errorf("annotation %s of node %s: %w", annotationGPUs, node.Name, err)
	}
	settings := agent.Defaults()
	settings.Node, settings.Namespace, settings.ReportInterval, settings.HeartbeatInterval = node.Name, v1alpha1.DefaultNamespace, 0, beatEvery*pace
	settings.TFlops = []agent.Throughput{{Model: model.Name, TFlops: model.Capacity[gpu.TFlops]}}
	// No process here is MPS's client, so a card takes any number of shares. Nothing calls Enforce, so no container is stopped.
	settings.MaxShares = 0
	machine := simmachine.New(node.Name, count, model)
	return &nodeAgent{machine: machine, uid: node.UID, gpus: gpus, tflops: model.Capacity[gpu.TFlops], running: map[types.UID]string{}, resized: map[types.UID]map[string]string{}, beaten: time.Now(), Agent: agent.New(settings, agent.Dependencies{
		Driver: machine, Host: machine, MPS: machine, Checkpoint: checkpoint.NewManager(machine, checkpoint.Checkpoint{}), Client: c, Clock: clock.RealClock{}, Changed: func() {},
	})}, nil
}

// boot finds the hardware, and takes over the pods that run already.
func (a *nodeAgent) boot(ctx context.Context, pods []*corev1.Pod) {
	a.Sample(ctx)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	var listed []agent.Container
	for _, pod := range pods {
		for _, c := range workload.Containers(&pod.Spec) {
			if keepsRunning(pod, c) {
				from := containerOf(pod, c)
				from.Granted, from.Capped = true, true
				listed = append(listed, from)
			}
		}
		a.running[pod.UID] = keyOf(pod)
	}
	a.Synchronize(listed, nil)
	for _, pod := range pods {
		a.work(pod)
	}
}

func isDead(node *corev1.Node) bool { return node.Annotations[AnnotationAgent] == "dead" }

// tick is all that the agent does by itself in one interval.
func (a *nodeAgent) tick(ctx context.Context, node *corev1.Node, heartbeat time.Duration) error {
	ctx = context.WithValue(ctx, nodeKey{}, node.Name)
	a.SetNode(node)
	a.stageFailures(strings.FieldsFunc(node.Annotations[AnnotationFailedGPUs], func(r rune) bool { return r == ',' || r == ' ' }))
	a.Sample(ctx)
	if time.Since(a.beaten) >= heartbeat {
		if err := a.Heartbeat(ctx); err != nil {
			return err
		}
		a.beaten = time.Now()
	}
	_, err := a.Publish(ctx)
	a.published.CompareAndSwap(false, err == nil)
	return err
}

func (a *nodeAgent) stageFailures(indices []string) {
	var raised []device.Xid
	a.machine.With(func(s *simmachine.State) {
		for i := range s.Cards {
			lost := slices.Contains(indices, strconv.Itoa(i))
			if lost && !s.Cards[i].Lost {
				raised = append(raised, device.Xid{UUID: s.Cards[i].UUID, Code: xidOffTheBus})
			}
			s.Cards[i].Lost = lost
		}
	})
	for _, xid := range raised {
		a.Xid(xid)
	}
}

func containerOf(pod *corev1.Pod, c *corev1.Container) agent.Container {
	return agent.Container{
		Pod: checkpoint.Pod{UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name}, Annotations: pod.Annotations,
		Name: c.Name, ID: string(pod.UID) + "/" + c.Name, Sandbox: string(pod.UID),
	}
}

// start creates a pod's containers in order. Its ordinary init containers end at once.
func (a *nodeAgent) start(ctx context.Context, pod *corev1.Pod) error {
	a.mu.Lock()
	a.running[pod.UID] = keyOf(pod)
	a.mu.Unlock()
	for _, c := range workload.Containers(&pod.Spec) {
		from := containerOf(pod, c)
		if _, err := a.Create(ctx, from); err != nil {
			return err
		}
		if !keepsRunning(pod, c) {
			a.Stop(from.ID)
		}
	}
	return nil
}

// follow tells the agent of a pod's resize, as its watch would.
func (a *nodeAgent) follow(pod *corev1.Pod) {
	if resize := agent.ResizeAnnotations(pod.Annotations); resize != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.resized[pod.UID] = resize
		a.SetResized(maps.Clone(a.resized))
	}
}

// work gives a pod a process on each card of each claim, which uses a part of what the claim holds there.
func (a *nodeAgent) work(pod *corev1.Pod) {
	load, err := strconv.ParseUint(strings.Trim(pod.Annotations[AnnotationLoad], "% "), 10, 16)
	if err != nil {
		load = defaultLoad
	}
	entries := checkpoint.OnePerRequest(a.Checkpoint.Current().Entries)
	a.machine.With(func(s *simmachine.State) {
		s.Processes = withoutPod(s.Processes, pod.UID)
		for _, e := range slices.DeleteFunc(entries, func(e checkpoint.Entry) bool { return e.Pod.UID != pod.UID }) {
			for _, g := range e.GPUs {
				a.lastPID++
				s.Processes = append(s.Processes, simmachine.Process{GPU: g.UUID, Container: e.ID, Process: device.Process{
					PID: a.lastPID, VRAM: gpu.Scale(g.Amounts[gpu.VRAM], int64(load), 100), Busy: min(gpu.Scale(g.Amounts[gpu.TFlops], int64(load), a.tflops), 100),
				}})
			}
		}
	})
}

func withoutPod(processes []simmachine.Process, uid types.UID) []simmachine.Process {
	return slices.DeleteFunc(processes, func(p simmachine.Process) bool { return strings.HasPrefix(p.Container, string(uid)+"/") })
}

// reap stops the containers of each pod that has ended.
func (a *nodeAgent) reap(current func(key string) *corev1.Pod) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for uid, key := range a.running {
		if pod := current(key); pod == nil || pod.UID != uid || workload.Finished(pod) {
			delete(a.running, uid)
			delete(a.resized, uid)
			a.StopSandbox(string(uid))
			a.machine.With(func(s *simmachine.State) { s.Processes = withoutPod(s.Processes, uid) })
		}
	}
}
