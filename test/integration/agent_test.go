package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// addAgentNode adds a node whose GPUNode is written by an agent, with cards of 100 TFlops and 24Gi.
func (tm *team) addAgentNode(short string, gpus int) string {
	tm.t.Helper()
	name := tm.nodeName(short)
	tm.addNode(simnode.Spec{Name: name, GPUs: gpus, Model: objects.Card}.Node(), nil)
	tm.awaitGPUNode(name, "Ready", func(s *v1alpha1.GPUNodeStatus) bool {
		return meta.IsStatusConditionTrue(s.Conditions, v1alpha1.ConditionReady)
	})
	tm.awaitPricedOn(name, objects.Card, objects.VRAM("100%"))
	return name
}

func (tm *team) awaitGPUNode(name, what string, holds func(*v1alpha1.GPUNodeStatus) bool) *v1alpha1.GPUNode {
	tm.t.Helper()
	var found *v1alpha1.GPUNode
	eventually(tm.t, func() error {
		found = &v1alpha1.GPUNode{}
		if err := admin.Get(tm.ctx, client.ObjectKey{Name: name}, found); err != nil || holds(&found.Status) {
			return err
		}
		return fmt.Errorf("want %s, got %s", what, asJSON(found.Status))
	})
	return found
}

func (tm *team) stage(node, key, value string) {
	tm.t.Helper()
	must(tm.t, admin.Patch(tm.ctx, nodeNamed(node), merge(`{"metadata":{"annotations":{%q:%q}}}`, key, value)))
}

func nodeNamed(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (tm *team) awaitMeasured(want string) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		if got := asJSON(tm.quota("q").Status.Measured); got != want {
			return fmt.Errorf("the quota's measured use is %s, want %s", got, want)
		}
		return nil
	})
}

func TestMeasuredUseReachesTheQuotaAndLapsesWithTheAgent(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	node := tm.addAgentNode("n1", 1)
	tm.addQuota(objects.VRAMQuota("q", "24Gi"))
	tm.awaitMeasured("null")
	first := tm.awaitRunning(tm.admit("first", objects.VRAM("12Gi")))
	tm.awaitRunning(tm.admit("second", objects.VRAM("6Gi"), objects.Annotated(simnode.AnnotationLoad, "100")))
	tm.awaitMeasured(`{"tflops":"50","vram":"12Gi"}`)

	tm.stage(node, simnode.AnnotationAgent, "dead")
	tm.awaitMeasured("null")
	late := tm.admit("late", objects.VRAM("6Gi"), objects.Annotated(simnode.AnnotationLoad, "0"))
	tm.awaitWaiting(late, "agent has stopped renewing its Lease")

	tm.stage(node, simnode.AnnotationAgent, "")
	tm.awaitRunning(late)
	must(t, tm.Delete(tm.ctx, first))
	tm.awaitMeasured(`{"tflops":"25","vram":"6Gi"}`)
}

func TestAFailedCardIsWithdrawnAndComesBack(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	node := tm.addAgentNode("n1", 2)
	victim := tm.awaitRunning(tm.admit("victim", objects.VRAM("4Gi")))
	failed := slices.Index([]string{objects.UUID(node, 0), objects.UUID(node, 1)}, cardsOf(t, victim)[0].UUID)

	tm.stage(node, simnode.AnnotationFailedGPUs, fmt.Sprint(failed))
	tm.awaitGPUNode(node, "one card withdrawn for its Xid", func(s *v1alpha1.GPUNodeStatus) bool {
		return len(s.GPUs) == 2 && s.GPUs[failed].Reason == v1alpha1.GPUReasonXid && !s.GPUs[failed].Healthy && s.GPUs[1-failed].Healthy
	})
	tm.awaitEvent("GPUUnhealthy", "Xid 79", objects.UUID(node, failed))
	tm.awaitNodeUse("n1", `"healthy":false`)
	if next := tm.awaitRunning(tm.admit("next", objects.VRAM("16Gi"))); cardsOf(t, next)[0].UUID != objects.UUID(node, 1-failed) {
		t.Errorf("a pod went to the failed card: %s", next.Annotations[v1alpha1.AnnotationAllocation])
	}
	waiting := tm.admit("waiting", objects.VRAM("16Gi"))
	tm.awaitWaiting(waiting, "needs 16Gi VRAM")

	tm.stage(node, simnode.AnnotationFailedGPUs, "")
	tm.awaitRunning(waiting)
}

func TestAStrictPodGetsItsCardsAndNICOnOneNUMANode(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	node := tm.addAgentNode("n1", 4)
	tm.awaitRunning(tm.admit("one", objects.VRAM("100%")))
	pair := tm.awaitRunning(tm.admit("pair", objects.VRAM("12Gi"), objects.Limits("cpu", "4", "memory", "16Gi"),
		objects.Annotated(v1alpha1.AnnotationGPUCount, "2", v1alpha1.AnnotationNUMA, "strict", v1alpha1.AnnotationRDMA, "true")))

	var held []string
	tm.awaitGPUNode(node, "the pod's allocation", func(s *v1alpha1.GPUNodeStatus) bool {
		held = nil
		for _, socket := range s.Sockets {
			for _, a := range socket.NUMANodes[0].Allocations {
				if a.Pod == pair.Name {
					held = append(held, asJSON(a.Resources))
				}
			}
		}
		return held != nil
	})
	want := `{"cpu":"4","memory":"16Gi","quotient.dev/gpus":"1","quotient.dev/nics":"500m","quotient.dev/tflops":"100","quotient.dev/vram":"24Gi"}`
	if !slices.Equal(held, []string{want}) {
		t.Errorf("the pod holds %q, want all on one NUMA node: %s", held, want)
	}
}

func TestAnAgentRestoresItsGPUNodeAndClearsALeftoverResource(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	node := tm.addAgentNode("n1", 1)
	must(t, admin.Delete(tm.ctx, &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: node}}))
	restored := tm.awaitGPUNode(node, "its card", func(s *v1alpha1.GPUNodeStatus) bool { return len(s.GPUs) == 1 })
	if owners := restored.OwnerReferences; len(owners) != 1 || owners[0].Kind != "Node" || owners[0].Name != node {
		t.Errorf("the GPUNode's owners are %v", owners)
	}

	list := func(amount string) {
		must(t, admin.Status().Patch(tm.ctx, nodeNamed(node), merge(`{"status":{"capacity":{"nvidia.com/gpu":%q},"allocatable":{"nvidia.com/gpu":"0"}}}`, amount)))
	}
	list("1") // As in the five minutes after a device plugin has stopped.
	tm.awaitRunning(tm.admit("by-annotation", objects.VRAM("1Gi")))
	pod := tm.admit("by-resource", objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "1024"))
	tm.awaitWaiting(pod, "the pod names nvidia.com/gpu and the node lists it")
	list("0")
	tm.awaitRunning(pod)
}

func agentOf(t *testing.T, nodes ...string) client.Client {
	t.Helper()
	config := cluster.Config()
	config.Impersonate.UserName = manifests.AgentUser(v1alpha1.DefaultNamespace)
	config.Impersonate.Extra = map[string][]string{manifests.NodeNameExtra: nodes}
	c, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper(), DryRun: new(true)})
	must(t, err)
	return c
}

func TestAnAgentCanTouchOnlyWhatIsItsNodes(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	own, other := tm.nodeName("n1"), tm.nodeName("n10")
	gpuPod, plainPod := tm.awaitRunning(tm.admit("gpu", objects.VRAM("1Gi"))), tm.awaitRunning(tm.admit("plain"))
	tm.addManagedNode("n10", 1, objects.Card)
	must(t, admin.Status().Patch(tm.ctx, nodeNamed(own), merge(`{"status":{"capacity":{"nvidia.com/gpu":"0","nvidia.com/gpumem":"8","example.com/fpga":"0"}}}`)))

	gpuNode := func(c client.Client) error {
		var stored v1alpha1.GPUNode
		must(t, admin.Get(tm.ctx, client.ObjectKey{Name: own}, &stored))
		stored.Status.GPUs[0].Healthy = false
		return c.Status().Update(tm.ctx, &stored)
	}
	lease := func(c client.Client) error {
		node := nodeNamed(own)
		node.UID = "1"
		return c.Create(tm.ctx, heartbeat.Lease(v1alpha1.DefaultNamespace, node, 1, metav1.Now().Time))
	}
	event := func(about corev1.ObjectReference) func(client.Client) error {
		return func(c client.Client) error {
			return c.Create(tm.ctx, &eventsv1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "test-"}, EventTime: metav1.NowMicro(), Regarding: about,
				Type: corev1.EventTypeNormal, Reason: "Test", Action: "Test", ReportingController: "quotient-agent", ReportingInstance: own,
			})
		}
	}
	status := func(object client.Object, patch string) func(client.Client) error {
		return func(c client.Client) error {
			if !json.Valid([]byte(patch)) {
				t.Fatalf("%s is not JSON", patch)
			}
			return c.Status().Patch(tm.ctx, object.DeepCopyObject().(client.Object), merge("%s", patch))
		}
	}
	const fail = `{"metadata":{"annotations":{"quotient.dev/retry":"now"}},"status":{"phase":"Failed","reason":"GPUUnavailable","message":"why"}}`

	for action, do := range map[string]func(client.Client) error{
		"write the GPUNode": gpuNode, "create the lease": lease, "tell of the node": event(corev1.ObjectReference{Kind: "Node", Name: own}),
		"clear a leftover": status(nodeNamed(own), `{"status":{"capacity":{"nvidia.com/gpu":null}}}`), "fail a GPU pod": status(gpuPod, fail),
	} {
		if err := do(agentOf(t, own)); err != nil {
			t.Errorf("the node's own agent cannot %s: %v", action, err)
		}
		for who, c := range map[string]client.Client{"another node's agent": agentOf(t, other), "a token that names no node": agentOf(t)} {
			if err := forbidden(do(c), "quotient-agents"); err != nil {
				t.Errorf("%s must not %s: %v", who, action, err)
			}
		}
	}
	for action, do := range map[string]func(client.Client) error{
		"create another's GPUNode": func(c client.Client) error {
			return c.Create(tm.ctx, &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: own + "x"}})
		},
		"tell of another node":         event(corev1.ObjectReference{Kind: "Node", Name: other}),
		"label its node":               status(nodeNamed(own), `{"metadata":{"labels":{"trusted":"true"}}}`),
		"change its node's conditions": status(nodeNamed(own), `{"status":{"conditions":null}}`),
		"add a resource":               status(nodeNamed(own), `{"status":{"capacity":{"example.com/new":"1"}}}`),
		"raise a resource":             status(nodeNamed(own), `{"status":{"allocatable":{"cpu":"9000"}}}`),
		"clear a resource in use":      status(nodeNamed(own), `{"status":{"capacity":{"nvidia.com/gpumem":null}}}`),
		"clear another's resource":     status(nodeNamed(own), `{"status":{"capacity":{"example.com/fpga":null}}}`),
		"fail a pod without a GPU":     status(plainPod, fail),
		"let a pod succeed":            status(gpuPod, `{"status":{"phase":"Succeeded"}}`),
		"relabel a pod":                status(gpuPod, `{"metadata":{"labels":{"app":"db"}},"status":{"phase":"Failed"}}`),
		"annotate a pod":               status(gpuPod, `{"metadata":{"annotations":{"other":"x"}},"status":{"phase":"Failed"}}`),
		"give a pod an address":        status(gpuPod, `{"status":{"phase":"Failed","podIP":"10.0.0.1"}}`),
	} {
		if err := forbidden(do(agentOf(t, own)), "quotient-agents"); err != nil {
			t.Errorf("an agent must not %s: %v", action, err)
		}
	}
}

func TestAnAgentCannotChangeSpecsOrReadSecrets(t *testing.T) {
	t.Parallel()
	wantRights(t, "quotient-agent", map[*authorizationv1.ResourceAttributes]bool{
		{Verb: "update", Group: "quotient.dev", Resource: "gpunodes", Subresource: "status"}: true,
		{Verb: "update", Group: "quotient.dev", Resource: "gpunodes"}:                        false,
		{Verb: "delete", Group: "quotient.dev", Resource: "gpunodes"}:                        false,
		{Verb: "patch", Resource: "pods"}:                                                    false,
		{Verb: "patch", Resource: "nodes"}:                                                   false,
		{Verb: "get", Resource: "secrets", Namespace: "quotient-system"}:                     false,
	})
}

func TestTheAgentsPolicyPassesTheTypeChecker(t *testing.T) {
	t.Parallel()
	var policy admissionv1.ValidatingAdmissionPolicy
	eventually(t, func() error {
		if must(t, admin.Get(t.Context(), client.ObjectKey{Name: "quotient-agents"}, &policy)); policy.Status.TypeChecking == nil {
			return fmt.Errorf("the policy is not checked yet: %s", asJSON(policy.Status))
		}
		return nil
	})
	if warnings := policy.Status.TypeChecking.ExpressionWarnings; len(warnings) > 0 {
		t.Errorf("the API server warns: %v", warnings)
	}
}
