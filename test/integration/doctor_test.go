package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// None of these tests is parallel, since doctor sees the whole sandbox.

// awaitDiagnosis runs doctor until its checks that are not ok are exactly these, each as CHECK:CODE or CHECK:unchecked. It returns the report.
func awaitDiagnosis(t *testing.T, want string, args ...string) (report string) {
	t.Helper()
	eventually(t, func() error {
		var errOut strings.Builder
		cmd := exec.CommandContext(t.Context(), filepath.Join(binDir, "kubectl-quotient"), append([]string{"doctor", "-o", "json", "--kubeconfig", cluster.Kubeconfig()}, args...)...)
		cmd.Stderr = &errOut
		out, exit := cmd.Output()
		var parsed struct {
			Faults int
			Checks []struct {
				Name, Status string
				Findings     []struct{ Code string }
			}
		}
		if err := json.Unmarshal(out, &parsed); err != nil || (exit != nil) != (parsed.Faults > 0) {
			t.Fatalf("doctor ended with %v:\n%s%s", exit, out, &errOut)
		}
		var got []string
		for _, c := range parsed.Checks {
			if c.Status == "unchecked" {
				got = append(got, c.Name+":unchecked")
			}
			for _, f := range c.Findings {
				got = append(got, c.Name+":"+f.Code)
			}
		}
		if report = string(out); !slices.Equal(got, strings.Fields(want)) {
			return fmt.Errorf("got %v, want [%s]:\n%s", got, want, out)
		}
		return nil
	})
	return report
}

// newExaminedTeam returns a team with a quota and a node that has an agent.
func newExaminedTeam(t *testing.T) *team {
	t.Helper()
	tm := newBareTeam(t, "pod-security.kubernetes.io/enforce", "restricted")
	tm.addNode(simnode.Spec{Name: tm.nodeName("n1"), GPUs: 2, Model: objects.Card}.Node(), nil)
	tm.addQuota(objects.VRAMQuota("q", "10Gi"))
	return tm
}

func TestDoctorFindsAHealthySandboxCleanAndChangesNothing(t *testing.T) {
	awaitDiagnosis(t, "nodes:NoManagedNode")
	tm := newExaminedTeam(t)
	must(t, contains(awaitDiagnosis(t, "", "-n", tm.name), "a pod over its quota is refused", "2 healthy GPUs on 1 node"))
	awaitDiagnosis(t, "", "-n", metav1.NamespaceSystem)
	awaitDiagnosis(t, "webhooks:WrongNamespace", "--quotient-namespace", "elsewhere")
	if tm.awaitUsed("0", "0", 0); len(tm.pods()) > 0 {
		t.Error("a dry run left a pod")
	}
}

func TestDoctorGivesOneFaultForAComponentThatIsDown(t *testing.T) {
	tm := newExaminedTeam(t)
	tm.labelNamespace("pod-security.kubernetes.io/enforce", "null")
	whileDown(t, controllers, func() {
		awaitDiagnosis(t, "controller:ControllerDown certificates:unchecked admission:unchecked quotas:unchecked teams:unchecked")
	})
	whileDown(t, extenders, func() { awaitDiagnosis(t, "scheduler:SchedulerDown kube-scheduler:unchecked") })
	whileDown(t, []string{"quotient-kube-scheduler"}, func() {
		eventually(t, func() error { return tm.Create(tm.ctx, tm.pod("p", objects.VRAM("1Gi"))) })
		must(t, contains(awaitDiagnosis(t, "kube-scheduler:PodsNotPickedUp"), tm.name+"/p"))
	})
	awaitDiagnosis(t, "")
}

func TestDoctorFindsAFailedCardAndThenOnlyItsDeadAgent(t *testing.T) {
	tm := newExaminedTeam(t)
	awaitDiagnosis(t, "")
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: tm.nodeName("n1")}}
	must(t, admin.Patch(tm.ctx, node, merge(`{"metadata":{"annotations":{%q:"1"}}}`, simnode.AnnotationFailedGPUs)))
	must(t, contains(awaitDiagnosis(t, "agents:GPUFailed"), "Xid 79"))
	must(t, admin.Patch(tm.ctx, node, merge(`{"metadata":{"annotations":{%q:"dead"}}}`, simnode.AnnotationAgent)))
	must(t, contains(awaitDiagnosis(t, "agents:AgentSilent"), node.Name))
}

func TestDoctorNamesANamespaceWithoutABudgetAndThenTheFaultsOfItsTeam(t *testing.T) {
	tm := newBareTeam(t)
	tm.addNode(simnode.Spec{Name: tm.nodeName("n1"), GPUs: 2, Model: objects.Card}.Node(), nil)
	tm.admit("p", objects.VRAM("1Gi"))
	must(t, contains(awaitDiagnosis(t, "budgets:NoBudget"), tm.name, "1 GPU pod", `"faults": 0`, `"warnings": 0`))

	own := tm.explainTeam("", "guaranteed: {vram: 1Gi}")
	awaitDiagnosis(t, "", "-n", tm.name)
	second := tm.explainTeam("-second", "")
	must(t, contains(awaitDiagnosis(t, "teams:TeamsOverlap"), second.Name))
	must(t, admin.Delete(tm.ctx, second))
	must(t, admin.Patch(tm.ctx, own, merge(`{"spec":{"parent":"absent","guaranteed":{"vram":"100Ti"}}}`)))
	must(t, contains(awaitDiagnosis(t, "teams:TeamNotReady teams:TeamNotBacked"), "absent", "100Ti"))
}

// These faults are told from the API server's own words.
func TestDoctorFindsAValidatorThatIsUntrustedOrNeverCalled(t *testing.T) {
	newExaminedTeam(t)
	var original admissionv1.ValidatingWebhookConfiguration
	must(t, admin.Get(t.Context(), client.ObjectKey{Name: "quotient"}, &original))
	register := func(edit func(*admissionv1.ValidatingWebhook)) {
		edited := original.DeepCopy()
		edit(&edited.Webhooks[0])
		must(t, admin.Patch(context.Background(), edited, merge(`{"webhooks":%s}`, asJSON(edited.Webhooks))))
	}
	restore := func() { register(func(*admissionv1.ValidatingWebhook) {}) }
	defer restore()

	stranger, _, err := cert.GenerateSelfSignedCertKey("stranger", nil, nil)
	must(t, err)
	register(func(w *admissionv1.ValidatingWebhook) { w.ClientConfig.CABundle = stranger })
	awaitDiagnosis(t, "certificates:CertificateRejected admission:unchecked")
	register(func(w *admissionv1.ValidatingWebhook) { w.MatchConditions[0].Expression = "false" })
	awaitDiagnosis(t, "webhooks:WebhookDiffers admission:NotEnforced")
	restore()
	awaitDiagnosis(t, "")
}

func TestDoctorTellsATenantWhatItCouldNotCheck(t *testing.T) {
	tm := newExaminedTeam(t)
	for _, role := range []string{"view", "edit"} {
		must(t, tm.Create(tm.ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: role}},
		}))
	}
	all := "crds:unchecked webhooks:unchecked policies:unchecked controller:unchecked service:unchecked certificates:unchecked " +
		"admission:unchecked scheduler:unchecked kube-scheduler:unchecked quotas:unchecked teams:unchecked budgets:unchecked prices:unchecked claims:unchecked nodes:unchecked agents:unchecked"
	if meta.IsNoMatchError(admin.List(tm.ctx, &resourcev1.DeviceClassList{})) {
		all = strings.Replace(all, "claims:unchecked ", "", 1)
	}
	for role, barred := range map[string]string{"view": "mutate-pod", "edit": "validate-quota"} {
		eventually(t, func() error {
			return contains(awaitDiagnosis(t, all, "--as", role, "-n", tm.name), "only your own namespace's quotas", "may not send the dry runs for "+barred)
		})
	}
	whileDown(t, controllers, func() {
		awaitDiagnosis(t, strings.Replace(all, "admission:unchecked", "admission:WebhookUnreachable", 1), "--as", "edit", "-n", tm.name)
	})
	awaitDiagnosis(t, "")
}
