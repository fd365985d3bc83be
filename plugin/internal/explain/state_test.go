package explain

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/simmachine"
)

func reasonsOf(causes []cause) []string {
	var reasons []string
	for _, c := range causes {
		reasons = append(reasons, c.Reason)
	}
	return reasons
}

// The words are those of placement.Explain, within kube-scheduler's tally.
func TestEveryRefusalOfPlacementIsToldFromTheSchedulersMessage(t *testing.T) {
	type options = []objects.PodOption
	key, small := objects.Annotated, objects.VRAM("1Gi")
	strict := key(v1alpha1.AnnotationNUMA, "strict")
	cases := map[placement.Reason]struct {
		pod   options
		stage func(*v1alpha1.GPU)
		want  string
	}{
		placement.ReasonFewGPUs:     {pod: options{small, key(v1alpha1.AnnotationGPUCount, "3")}, want: reasonFewGPUs},
		placement.ReasonNoNIC:       {pod: options{small, key(v1alpha1.AnnotationRDMA, "true")}, want: reasonRDMA},
		placement.ReasonModel:       {pod: options{small, key(v1alpha1.AnnotationGPUModelExclude, "TestGPU")}, want: reasonModel},
		placement.ReasonTooLarge:    {pod: options{objects.VRAM("30Gi")}, want: reasonTooLarge},
		placement.ReasonAboveLimit:  {pod: options{objects.VRAM("50%"), key(v1alpha1.AnnotationVRAMLimit, "8Gi")}, want: reasonAboveLimit},
		placement.ReasonPrice:       {pod: options{objects.VRAM("10%")}, stage: func(g *v1alpha1.GPU) { g.VRAM.Add(g.VRAM) }, want: reasonPrice},
		placement.ReasonUUID:        {pod: options{objects.Limits("nvidia.com/gpumem", "1024"), key("nvidia.com/use-gpuuuid", "GPU-none")}, want: reasonUUID},
		placement.ReasonNUMAUnknown: {pod: options{small, strict}, stage: func(g *v1alpha1.GPU) { g.NUMANode = nil }, want: reasonNUMA},
		placement.ReasonUnusable:    {pod: options{small}, stage: func(g *v1alpha1.GPU) { g.Healthy = false }, want: reasonUnhealthy},
		placement.ReasonNoMPS:       {pod: options{small}, stage: func(g *v1alpha1.GPU) { g.MaxShares = new(int32(0)) }, want: reasonNoMPS},
		placement.ReasonClients:     {pod: options{small}, stage: func(g *v1alpha1.GPU) { g.MaxShares = new(int32(1)) }, want: reasonClients},
		placement.ReasonNotEmpty:    {pod: options{objects.VRAM("100%")}, want: reasonNoRoom},
		placement.ReasonVRAM:        {pod: options{objects.VRAM("13Gi")}, want: reasonNoRoom},
		placement.ReasonTFlops:      {pod: options{small, key(v1alpha1.AnnotationTFlopsRequest, "60")}, want: reasonNoRoom},
		placement.ReasonResources:   {pod: options{small, cpus("100")}, want: reasonResources},
		placement.ReasonNUMA:        {pod: options{small, strict, cpus("90")}, stage: func(*v1alpha1.GPU) {}, want: reasonNUMA},
		placement.ReasonTogether: {pod: options{
			objects.Limits(v1alpha1.ResourceVRAM, "8Gi"), objects.Container("b", v1alpha1.ResourceVRAM, "8Gi"), objects.Container("c", v1alpha1.ResourceVRAM, "8Gi"),
		}, want: reasonTogether},
	}
	for reason := placement.ReasonFewGPUs; reason <= placement.ReasonTogether; reason++ {
		tc := cases[reason]
		node, gpuNode := objects.ManagedNode("n", 2, objects.Card)
		for i := range gpuNode.Status.GPUs {
			if tc.stage != nil {
				tc.stage(&gpuNode.Status.GPUs[i])
			}
		}
		if reason == placement.ReasonNUMA {
			for _, socket := range gpuNode.Status.Sockets {
				socket.NUMANodes[0].Allocatable = objects.ResourceList("cpu", "40", "memory", "1Gi")
			}
		}
		holder := running(t, "holder", "n", objects.VRAM("12Gi"), key(v1alpha1.AnnotationGPUCount, "2"))
		f := newFleet(&hardware{nodes: []corev1.Node{*node}, gpuNodes: map[string]*v1alpha1.GPUNode{"n": gpuNode}}, []corev1.Pod{*holder})
		pod, set := admitted(t, "p", tc.pod...)
		refusals := placement.Explain(placement.NewPod(pod, set.GPURequests, true), []*placement.Node{f.nodes[0].view})
		if len(refusals) != 1 || refusals[0].Reason != reason {
			t.Errorf("case %d gives %+v", reason, refusals)
			continue
		}
		got := schedulerCauses("0/9 nodes are available: 1 node(s) had untolerated taint(s), 5 " + refusals[0].Text + ", 3 Insufficient memory. preemption: 0/9 nodes are available: 9 No.")
		want := []cause{because(tc.want, "5 nodes: "+refusals[0].Text), because(reasonResources, "3 nodes: Insufficient memory"), {Reason: reasonNotSelected, Message: "1 node(s) had untolerated taint(s)"}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("case %d (-want +got):\n%s", reason, diff)
		}
	}
}

func TestAContainerThatTheAgentRefusesAndThenItsFailedPodAreTold(t *testing.T) {
	// Its allocation names a card of another node.
	pod := running(t, "p", "elsewhere", objects.VRAM("1Gi"))
	pod.Spec.NodeName, pod.Status.Phase = "n", corev1.PodPending
	node, _ := objects.ManagedNode("n", 1, objects.Card)
	c, clock, machine, settings := clusterOf(t, pod, node).Build(), clocktesting.NewFakeClock(time.Now()), simmachine.New("n", 1, objects.Model("T4")), agent.Defaults()
	settings.Node = "n"
	a := agent.New(settings, agent.Parts{Driver: machine, Host: machine, MPS: machine, Store: checkpoint.NewStore(machine, checkpoint.Checkpoint{}), Client: c, Clock: clock, Changed: func() {}})
	a.SetNode(node)
	a.SetIgnored(nil)
	a.Sample(t.Context())
	a.Synchronize(nil, nil)
	refuse := func() error {
		_, err := a.Create(t.Context(), agent.Container{Pod: checkpoint.Pod{UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name}, Annotations: pod.Annotations, Name: "main", ID: "1"})
		_, _ = a.Publish(t.Context()) // Only its events and the pod's status matter here.
		return err
	}
	want := func(events []corev1.Event, state verdict, reason string) {
		t.Helper()
		if got, causes := stateOf(pod, events, clock.Now()); got != state || len(causes) != 1 || causes[0].Reason != reason || !strings.Contains(causes[0].Message, "the node has no GPU") {
			t.Errorf("got %s and %+v, want %s and %s", got, causes, state, reason)
		}
	}

	refusal := refuse()
	var sent eventsv1.EventList
	must(t, c.List(t.Context(), &sent))
	var events []corev1.Event
	for _, e := range sent.Items {
		events = append(events, corev1.Event{Reason: e.Reason, Message: e.Note})
	}
	want(events, verdictWaiting, reasonRefused)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{waiting("CreateContainerError", refusal.Error())}
	want(nil, verdictWaiting, reasonRefused)

	clock.Step(settings.FailPodsAfter)
	_ = refuse()
	must(t, c.Get(t.Context(), client.ObjectKeyFromObject(pod), pod))
	want(nil, verdictFailed, reasonAgentFail)
}

func waiting(reason, message string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}}
}

func TestWhatKubernetesSaysOfAPodIsTold(t *testing.T) {
	type status = corev1.PodStatus
	now := time.Now()
	containers := func(s corev1.ContainerStatus) []corev1.ContainerStatus { return []corev1.ContainerStatus{s} }
	unschedulable := func(message string) []corev1.PodCondition {
		return []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: message}}
	}
	for name, tc := range map[string]struct {
		node    string
		age     time.Duration
		status  status
		event   string
		verdict verdict
		reasons []string
	}{
		"new":             {verdict: verdictWaiting, reasons: []string{reasonNotTried}},
		"never looked at": {age: time.Minute, verdict: verdictWaiting, reasons: []string{reasonSchedulerDown}},
		"no nodes":        {status: status{Conditions: unschedulable("no nodes available to schedule pods")}, verdict: verdictWaiting, reasons: []string{reasonNoNodes}},
		"nominated": {
			status:  status{NominatedNodeName: "n", Conditions: unschedulable("0/1 nodes are available: 1 Insufficient cpu.")},
			verdict: verdictWaiting, reasons: []string{reasonPreempting, reasonResources},
		},
		"being created": {node: "n", status: status{ContainerStatuses: containers(waiting("ContainerCreating", ""))}, verdict: verdictWaiting, reasons: []string{reasonStarting}},
		"no volume":     {node: "n", event: "FailedMount", verdict: verdictWaiting, reasons: []string{reasonContainer}},
		"crashing":      {node: "n", status: status{Phase: corev1.PodRunning, ContainerStatuses: containers(waiting("CrashLoopBackOff", ""))}, verdict: verdictWaiting, reasons: []string{reasonContainer}},
		"no NRI plugin": {
			node: "n", status: status{ContainerStatuses: containers(waiting("CreateContainerError", `required plugin "quotient" not present`))},
			verdict: verdictWaiting, reasons: []string{reasonAgentAway},
		},
		"refused once": {node: "n", event: "ContainerRefused", status: status{Phase: corev1.PodRunning}, verdict: verdictRunning},
		"rejected":     {node: "n", status: status{Phase: corev1.PodFailed, Reason: "OutOfnvidia.com/gpu"}, verdict: verdictFailed, reasons: []string{reasonKubelet}},
		"evicted":      {node: "n", status: status{Phase: corev1.PodFailed, Reason: "Evicted"}, verdict: verdictFailed, reasons: []string{reasonFailed}},
		"done":         {node: "n", status: status{Phase: corev1.PodSucceeded}, verdict: verdictSucceeded},
	} {
		t.Run(name, func(t *testing.T) {
			pod := objects.Pod("p", objects.OnNode(tc.node))
			pod.Status, pod.CreationTimestamp = tc.status, metav1.NewTime(now.Add(-tc.age))
			got, causes := stateOf(pod, []corev1.Event{{Reason: tc.event, Message: "so it says"}}, now)
			if diff := cmp.Diff(tc.reasons, reasonsOf(causes)); diff != "" || got != tc.verdict {
				t.Errorf("%s, want %s, and (-want +got):\n%s", got, tc.verdict, diff)
			}
		})
	}
}
