package integration

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/test/objects"
)

// explainTeam creates a GPUTeam that selects this namespace, and has its name with a suffix.
func (tm *team) explainTeam(suffix, amounts string) *v1alpha1.GPUTeam {
	tm.t.Helper()
	created := objects.Team(tm.name+suffix, amounts)
	created.Spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: tm.name}}
	must(tm.t, admin.Create(tm.ctx, created))
	tm.t.Cleanup(func() { must(tm.t, client.IgnoreNotFound(admin.Delete(context.Background(), created))) })
	return created
}

// commandSays waits until another of the plugin's commands, run with the explainer's rights, prints these parts.
func (e explainer) commandSays(args []string, parts ...string) {
	e.t.Helper()
	args = append(args, "--kubeconfig", cluster.Kubeconfig(), "-n", e.name)
	if e.role != "" {
		args = append(args, "--as", e.name+"-"+e.role)
	}
	eventually(e.t, func() error {
		command := exec.CommandContext(context.WithoutCancel(e.ctx), filepath.Join(binDir, "kubectl-quotient"), args...)
		out, _ := command.CombinedOutput()
		return contains(fmt.Sprintf("%sexit %d", out, command.ProcessState.ExitCode()), parts...)
	})
}

// It is not parallel, since it suspends enforcement.
func TestThePluginTellsATenantWhereItsPodsStandInTheirTeam(t *testing.T) {
	lender, user := newBareTeam(t), newBareTeam(t)
	user.addManagedNode("n1", 2, objects.Card)
	lender.explainTeam("", "guaranteed: {vram: 20Gi}")
	user.explainTeam("", "guaranteed: {gpus: {TestGPU: 1}}, max: {gpus: {any: 2}}")
	boss, editor, viewer := user.explainers()
	_, owner, _ := lender.explainers()
	whole, twoCards := objects.VRAM("24Gi"), objects.Annotated(v1alpha1.AnnotationGPUCount, "2")
	const noQuotaAdvice = "!spec.total"

	// Before anything is applied.
	serve := user.explainDeployment("serve", 3, whole)
	for _, e := range []explainer{boss, editor} {
		e.ofFile(user.explainFile(serve), "2 of 3 replicas fit, 1 of them only by borrowing", "1 pod would wait for room in the max of team "+user.name, noQuotaAdvice, "exit 0")
	}
	viewer.ofFile(user.explainFile(serve), "Unverified", "gpus.TestGPU: used 0, guaranteed 1", "the pod's models, are not known")
	editor.ofFile(user.explainFile(user.explainDeployment("large", 1, whole, twoCards)), "Admitted; 1 of 1 replica fit, 1 of them only by borrowing")
	editor.denies(user.explainFile(user.pod("large", whole, twoCards)), "QuotaUnresolvable", `"team": "`+user.name+`"`, `"guarantee": true`, `"borrow": "NotReplaced"`,
		"spec.guaranteed.gpus.TestGPU of the GPUTeam "+user.name+" to 2", noQuotaAdvice)

	// One replica is guaranteed, one borrows, and one waits for the max. A bare pod waits for the guarantee.
	must(t, user.Create(user.ctx, serve))
	viewer.of("deploy/serve", "it is inside the guarantee", "it borrows GPUs", "it waits for room below a team's max", "used 2, of that borrowed 1, guaranteed 1", noQuotaAdvice)
	user.admit("notebook", whole)
	viewer.finds("notebook", "Queued", "standing: WaitsForGuarantee", "borrow: NotReplaced", noQuotaAdvice)
	viewer.commandSays([]string{"queue"}, "GUARANTOR", "pod/notebook", "team "+user.name+" has 2 queued pods", "exit 0")
	editor.commandSays([]string{"release", "notebook"}, "stays in the queue: its namespace belongs to a team", "exit 1")

	// The lender takes its GPU back.
	pods := user.pods()
	victim := pods[slices.IndexFunc(pods, func(pod corev1.Pod) bool { return borrow.Marked(&pod) })].Name
	back := user.pod("back", objects.VRAM("12Gi"), objects.Annotated(v1alpha1.AnnotationVRAMLimit, "24Gi"))
	back.Namespace = lender.name
	must(t, lender.Create(lender.ctx, back))
	owner.of("back", "Running", "it is inside the guarantee")
	viewer.of(victim, "it borrowed GPUs, and was evicted", lender.name, "!priorityClassName")
	viewer.of("deploy/serve", "it waits for idle GPUs to borrow", victim+" was evicted as a borrower")
	owner.commandSays([]string{"resize", "back", "--vram-request", "24Gi"}, "the guarantee of team "+lender.name, "cannot borrow", "exit 1")
	small := user.pod("small", objects.VRAM("4Gi"), objects.Annotated(v1alpha1.AnnotationVRAMLimit, "12Gi", v1alpha1.AnnotationBorrow, "true"))
	small.Namespace = lender.name
	must(t, lender.Create(lender.ctx, small))
	owner.of("small", "Running", "it is inside the guarantee")
	owner.commandSays([]string{"resize", "small", "--vram-request", "12Gi"}, "so it borrows and may be evicted", "exit 0")

	// While enforcement is suspended, a tenant may lift its own gates.
	defer boss.commandSays([]string{"resume"}, "exit 0")
	boss.commandSays([]string{"suspend"}, "exit 0")
	editor.commandSays([]string{"release", "notebook"}, "notebook released", "exit 0")
}
