package integration

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/objects"
)

// It is not parallel, since a suspension is the whole cluster's.
func TestASuspensionLetsPodsInAndLeavesNoTrace(t *testing.T) {
	plugin := func(args ...string) (string, error) {
		out, err := exec.CommandContext(context.Background(), filepath.Join(binDir, "kubectl-quotient"), append(args, "--kubeconfig", cluster.Kubeconfig())...).CombinedOutput()
		return string(out), err
	}
	twice := func(command string) {
		for range 2 {
			if out, err := plugin(command); err != nil {
				t.Errorf("%s: %v: %s", command, err, out)
			}
		}
	}
	webhooks := func() string {
		var mutating admissionv1.MutatingWebhookConfiguration
		var validating admissionv1.ValidatingWebhookConfiguration
		for _, object := range []client.Object{&mutating, &validating} {
			must(t, admin.Get(t.Context(), client.ObjectKey{Name: manifests.Configuration}, object))
		}
		return asJSON([]any{mutating.Webhooks, validating.Webhooks})
	}
	seesAll := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
	}
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "6Gi"))
	before := webhooks()
	defer twice("resume")

	out, _ := plugin("suspend", "--as", "tenant")
	must(t, contains(out, "forbidden", "ask an admin"))
	whileDown(t, controllers, func() {
		twice("suspend")
		eventually(t, func() error { return tm.Create(tm.ctx, tm.pod("meanwhile", objects.VRAM("8Gi"))) })
		eventually(t, func() error { return tm.Create(tm.ctx, tm.pod("sees-all", seesAll), client.DryRunAll) })
	})
	tm.awaitUsed("", "8Gi", 1)
	report, _ := plugin("doctor")
	must(t, contains(report, "EnforcementSuspended", "kubectl quotient resume"))

	twice("resume")
	if after := webhooks(); after != before {
		t.Errorf("the webhooks were\n%s\nand are\n%s", before, after)
	}
	eventually(t, func() error { return forbidden(tm.Create(tm.ctx, tm.pod("sees-all", seesAll), client.DryRunAll)) })
	onEveryReplica(t, func() error {
		return forbidden(tm.Create(tm.ctx, tm.pod("after", objects.VRAM("1Gi")), client.DryRunAll), "exceeded quota: q")
	})
}
