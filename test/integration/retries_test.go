package integration

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

var withCPULimit = objects.Limits("cpu", "1")

// requireCPULimits adds a ResourceQuota, which refuses a pod without a CPU limit after Quotient has admitted it.
func (tm *team) requireCPULimits() *corev1.ResourceQuota {
	tm.t.Helper()
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "cpus"}, Spec: corev1.ResourceQuotaSpec{Hard: objects.ResourceList("limits.cpu", "100")}}
	must(tm.t, tm.Create(tm.ctx, quota))
	eventually(tm.t, func() error {
		return forbidden(tm.Create(tm.ctx, tm.pod("probe"), client.DryRunAll), "must specify limits.cpu")
	})
	return quota
}

// awaitRetries waits until the ledger has this many reservations, and checks that they are under as many names as given.
func (tm *team) awaitRetries(tries, names int) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		var ledger v1alpha1.GPULedger
		must(tm.t, admin.Get(tm.ctx, client.ObjectKey{Name: tm.name}, &ledger))
		reserved := map[string]int{}
		for _, r := range ledger.Spec.Reservations {
			reserved[r.Name]++
		}
		if len(reserved) > names {
			tm.t.Fatalf("want the room of %d pods to be reserved, got %v", names, reserved)
		}
		if len(ledger.Spec.Reservations) < tries || len(reserved) < names {
			return fmt.Errorf("want %d tries under %d names, got %v", tries, names, reserved)
		}
		return nil
	})
}

func (tm *team) awaitPods(n int) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		if got := len(tm.pods()); got != n {
			return fmt.Errorf("want %d pods, got %d", n, got)
		}
		return nil
	})
}

func TestADeploymentThatAResourceQuotaRefusesHoldsOnePodsWorth(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	// A second pod of the Deployment does not fit, and so neither does the dry run of explain.
	tm.addQuota(objects.VRAMQuota("q", "30Gi"))
	cpus := tm.requireCPULimits()
	must(t, tm.Create(tm.ctx, tm.explainDeployment("web", 1, objects.VRAM("20Gi"))))
	tm.awaitRetries(5, 1)
	tm.awaitRunning(tm.admit("valid", objects.VRAM("1Gi"), withCPULimit))
	boss, _, viewer := tm.explainers()
	for _, e := range []explainer{boss, viewer} {
		e.of("deployment/web -o json", `"reason": "ResourceQuota"`, "must specify limits.cpu", `!"quota": "q"`)
	}

	must(t, tm.Delete(tm.ctx, cpus))
	tm.awaitPods(2)
	if reserved := tm.quota("q").Status.Reserved; reserved.Workers == 0 {
		t.Error("the Deployment started only once its reservations had run out")
	}
}

func TestEachKindOfWorkloadThatIsRefusedLaterHoldsOnePodsWorth(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "160Gi"))
	tm.requireCPULimits()
	spec := func(name string) appsv1.DeploymentSpec {
		return tm.explainDeployment(name, 4, objects.VRAM("2Gi")).Spec
	}
	set, daemon, job := spec("set"), spec("daemon"), spec("job")
	job.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	for name, workload := range map[string]client.Object{
		"web":    &appsv1.Deployment{Spec: spec("web")},
		"set":    &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: set.Replicas, Selector: set.Selector, Template: set.Template, PodManagementPolicy: appsv1.ParallelPodManagement}},
		"daemon": &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Selector: daemon.Selector, Template: daemon.Template}},
		"job":    &batchv1.Job{Spec: batchv1.JobSpec{Parallelism: job.Replicas, Template: job.Template}},
	} {
		workload.SetName(name)
		must(t, tm.Create(tm.ctx, workload))
	}
	for range 10 {
		pod := tm.pod("", objects.VRAM("2Gi"))
		pod.GenerateName = "bare-"
		tm.deny(pod, "must specify limits.cpu")
	}
	tm.awaitRetries(40, 5)
}

func TestADeploymentThatAnotherWebhookRefusesHoldsOnePodsWorthAndThenScalesUp(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "160Gi"))
	var fixed atomic.Bool
	refuser := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: tm.name}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "policy.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig: tm.serveWebhook(func(context.Context, admission.Request) admission.Response {
			return admission.ValidationResponse(fixed.Load(), "against policy")
		}),
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: tm.name}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}}}
	must(t, admin.Create(tm.ctx, refuser))
	t.Cleanup(func() { must(t, admin.Delete(context.Background(), refuser)) })
	eventually(t, func() error { return forbidden(tm.Create(tm.ctx, tm.pod("probe"), client.DryRunAll), "against policy") })

	const replicas = 100
	web := tm.explainDeployment("web", replicas, objects.VRAM("1Gi"))
	web.Spec.Template.Spec.NodeSelector[labelTeam] = "nobody" // They need not run.
	must(t, tm.Create(tm.ctx, web))
	tm.awaitRetries(5, 1)
	fixed.Store(true)
	tm.awaitPods(replicas)
	for _, note := range tm.events("FailedCreate") {
		must(t, contains(note, "against policy"))
	}
}

func TestKubectlRetriesByItselfWhenToldToTryAgain(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	quota := objects.VRAMQuota("q", "8Gi")
	tm.addQuota(quota)
	must(t, admin.Delete(tm.ctx, &v1alpha1.GPULedger{ObjectMeta: metav1.ObjectMeta{Name: tm.name}}))
	tm.awaitCondition("q", v1alpha1.ConditionReady, metav1.ConditionFalse)

	kubectl := exec.CommandContext(tm.ctx, filepath.Join(clusterDir, "kubectl"), "--kubeconfig", cluster.Kubeconfig(), "--cache-dir", t.TempDir(), "create", "--validate=false", "-f", "-")
	var out strings.Builder
	kubectl.Stdin, kubectl.Stdout, kubectl.Stderr = strings.NewReader(tm.explainFile(tm.pod("share", objects.VRAM("4Gi")))), &out, &out
	must(t, kubectl.Start())
	eventually(t, func() error {
		for _, name := range controllers {
			if logLines(t, name, "Denied a pod", tm.name, "try again") > 0 {
				return nil
			}
		}
		return errors.New("no replica has refused the pod")
	})
	must(t, tm.Delete(tm.ctx, quota))
	if err := kubectl.Wait(); err != nil {
		t.Fatalf("kubectl gave up: %v\n%s", err, &out)
	}
	tm.awaitPods(1)
}
