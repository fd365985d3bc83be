//go:build node && linux

package install

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func scaleController(t *testing.T, replicas string) {
	t.Helper()
	kubectl(t, "scale", "-n", namespace, "deployment/quotient-controller", "--replicas="+replicas)
}

// awaitFailingClosed waits until GPU pods are refused for want of a webhook.
func (tm *team) awaitFailingClosed() {
	tm.t.Helper()
	eventually(tm.t, func() error { return refused(tm.try(objects.VRAM("1Gi")), "failed calling webhook") })
}

func TestTheWebhookComesBackFromZeroReplicas(t *testing.T) {
	installed(t)
	tm := newTeam(t)
	generations := func() string {
		return kubectl(t, "get", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "-o", "jsonpath={.items[*].metadata.generation}")
	}
	before := generations()

	scaleController(t, "0")
	awaitSettled(t)
	tm.awaitFailingClosed()
	must(t, tm.try())
	// It asks for a GPU, so only its namespace keeps it from the webhooks.
	system := sleeper("", objects.VRAM("1Gi"))
	system.Namespace, system.GenerateName = metav1.NamespaceSystem, "system-"
	must(t, admin.Create(t.Context(), system))
	awaitRunning(t, system)
	must(t, admin.Delete(t.Context(), system))

	scaleController(t, "2")
	awaitSettled(t)
	eventually(t, func() error { return tm.try(objects.VRAM("1Gi")) })
	must(t, same("the generations of the registrations", before, generations()))
}

func (tm *team) awaitSuspended() {
	tm.t.Helper()
	eventually(tm.t, func() error { return tm.try(objects.VRAM("70Gi")) })
}

func (tm *team) awaitEnforced() {
	tm.t.Helper()
	eventually(tm.t, func() error { return refused(tm.try(objects.VRAM("70Gi")), "exceeded quota: q") })
}

func TestSuspendingLetsPodsInWhileTheWebhookIsDown(t *testing.T) {
	installed(t)
	tm := newTeam(t)
	tm.addQuota("6Gi")
	earlier := tm.run("earlier", objects.VRAM("4Gi"))
	scaleController(t, "0")
	tm.awaitFailingClosed()

	kubectl(t, "quotient", "suspend")
	tm.awaitSuspended()
	meanwhile := tm.run("meanwhile", objects.VRAM("8Gi"))
	must(t, same("the scheduler and claims of a pod from the suspension", []string{corev1.DefaultSchedulerName, ""},
		[]string{meanwhile.Spec.SchedulerName, meanwhile.Annotations[v1alpha1.AnnotationClaims]}))
	must(t, same("what it has", []string{visibleDevices + "=void"}, gpuView(t, meanwhile)))

	// Mending the release does not end the suspension.
	scaleController(t, "2")
	deploy(t, "upgrade")
	must(t, tm.try(objects.VRAM("70Gi")))
	must(t, refused(doctorIsClean(), "kubectl quotient resume"))

	kubectl(t, "quotient", "resume")
	tm.awaitEnforced()
	tm.awaitCharged("12Gi")
	expectUndisturbed(t, earlier)
	expectUndisturbed(t, meanwhile)
	eventually(t, doctorIsClean)
}

func TestTheValueSuspendsToo(t *testing.T) {
	installed(t)
	tm := newTeam(t)
	tm.addQuota("6Gi")
	tm.awaitEnforced()
	deploy(t, "upgrade", "suspended=true")
	tm.awaitSuspended()
	deploy(t, "upgrade")
	tm.awaitEnforced()
}
