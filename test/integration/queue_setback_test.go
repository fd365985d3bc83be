package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/test/objects"
)

var podUpdates = admissionv1.RuleWithOperations{
	Operations: []admissionv1.OperationType{admissionv1.Update},
	Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
}

// obstruct creates what makes updates of the pods named by only fail, and waits until it does.
func (tm *team) obstruct(obstacles ...client.Object) {
	tm.t.Helper()
	for _, o := range obstacles {
		o.SetName(tm.name)
		must(tm.t, admin.Create(tm.ctx, o))
		tm.t.Cleanup(func() { must(tm.t, client.IgnoreNotFound(admin.Delete(context.Background(), o))) })
	}
	canary := tm.admit("canary", func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "test.quotient.dev/idle"}}
	})
	eventually(tm.t, func() error {
		return contains(fmt.Sprint(tm.Patch(tm.ctx, canary, merge(`{"metadata":{"labels":{"a":"b"}}}`), client.DryRunAll)), "obstacle")
	})
	tm.remove("canary")
}

func (tm *team) only(name string) []admissionv1.MatchCondition {
	return []admissionv1.MatchCondition{{Name: "only", Expression: fmt.Sprintf("request.namespace == '%s' && request.name in ['canary', '%s']", tm.name, name)}}
}

func (tm *team) forbidUpdatesOf(name string) {
	tm.t.Helper()
	tm.obstruct(&admissionv1.ValidatingAdmissionPolicy{Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: podUpdates}}},
		MatchConditions:  tm.only(name), Validations: []admissionv1.Validation{{Expression: "false", Message: "an obstacle"}},
	}}, &admissionv1.ValidatingAdmissionPolicyBinding{Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: tm.name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
}

func TestAPodWhoseLiftIsRefusedKeepsNobodyWaiting(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQueue("8Gi")
	tm.forbidUpdatesOf("refused")
	tm.admit("refused", objects.VRAM("8Gi"))
	tm.awaitRunning(tm.admit("next", objects.VRAM("8Gi")))
	must(t, contains(tm.awaitQueue("refused"), "an obstacle", "The pods behind it go ahead"))
	tm.awaitEvent("NotReleased", "an obstacle")
	must(t, contains(tm.plugin("explain", "refused"), "the webhook or policy"))
}

func TestALiftThatKeepsFailingIsReportedAndKeepsItsRoom(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQueue("8Gi")
	down := tm.downFor("unlucky")
	unlucky := tm.admit("unlucky", objects.VRAM("6Gi"))
	tm.awaitEvent("NotReleased", "obstacle", "keeps its room")
	tm.awaitRunning(tm.admit("small", objects.VRAM("2Gi")))
	must(t, contains(tm.awaitQueue("unlucky"), "Its gate cannot be lifted", "obstacle"))
	must(t, admin.Delete(tm.ctx, down))
	tm.awaitRunning(unlucky)
	tm.awaitUsed("", "8Gi", 2)
}

// downFor has the updates of a pod go to a webhook that is not there.
func (tm *team) downFor(name string) client.Object {
	tm.t.Helper()
	down := &admissionv1.MutatingWebhookConfiguration{Webhooks: []admissionv1.MutatingWebhook{{
		Name: "obstacle.test.quotient.dev", ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: tm.name, Name: "absent"}},
		Rules: []admissionv1.RuleWithOperations{podUpdates}, MatchConditions: tm.only(name),
		SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}}}
	tm.obstruct(down)
	return down
}

func TestAPodEvictsNobodyWhileItsLiftWouldFailAndDoesOnceItWouldNot(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQueue("8Gi", preempts)
	down := tm.downFor("urgent")
	tm.awaitRunning(tm.admit("low", objects.VRAM("8Gi")))
	urgent := tm.admit("urgent", tm.priority(9, corev1.PreemptLowerPriority), objects.VRAM("8Gi"))
	eventually(t, func() error { return contains(tm.awaitQueue("urgent"), "obstacle") })
	tm.wantStaying("low", "urgent")
	must(t, admin.Delete(tm.ctx, down))
	tm.awaitRunning(urgent)
}

func TestAPodEvictsNobodyIfASlowerWebhookWouldRefuseItsLift(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQueue("8Gi", preempts)
	tm.obstruct(&admissionv1.ValidatingWebhookConfiguration{Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "slow.test.quotient.dev", Rules: []admissionv1.RuleWithOperations{podUpdates}, MatchConditions: tm.only("urgent"),
		SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig: tm.serveWebhook(func(context.Context, admission.Request) admission.Response {
			<-time.After(time.Second) // The API server reports only the first denial.
			return admission.Denied("an obstacle")
		}),
	}}})
	tm.awaitRunning(tm.admit("low", objects.VRAM("8Gi")))
	tm.admit("urgent", tm.priority(9, corev1.PreemptLowerPriority), objects.VRAM("8Gi"))
	tm.awaitEvent("NotReleased", "an obstacle")
	tm.wantStaying("low", "urgent")
}

func TestAQueuedPodIsNotPricedOnACardWhoseTaintKeepsItOff(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	node, gpuNode := objects.ManagedNode(tm.nodeName("tainted"), 1, objects.Model("T4"))
	node.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: corev1.TaintEffectNoSchedule}}
	tm.addNode(node, gpuNode)
	tm.addQueue("10Gi")
	var half *corev1.Pod
	eventually(t, func() error { // Half of the team's own card is 12Gi.
		half = tm.pod("half", objects.VRAM("50%"))
		return tm.Create(tm.ctx, half)
	})
	eventually(t, func() error { return contains(tm.awaitQueue(half.Name), "Unresolvable") })
	if failed := tm.events("NotReleased"); len(failed) > 0 {
		t.Errorf("a lift was sent that could only fail: %q", failed)
	}
}
