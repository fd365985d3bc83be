package integration

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

// The urgent pods have no team and no quota, so they reach the scheduler at once.
func TestTheSchedulerEvictsNoTeamsPodForPriority(t *testing.T) {
	owner, outsider := newTeam(t), newBareTeam(t)
	onOwnersNode := func(name string, options ...objects.PodOption) *corev1.Pod {
		pod := outsider.pod(name, options...)
		pod.Spec.NodeSelector[labelTeam] = owner.name
		must(t, outsider.Create(t.Context(), pod))
		return pod
	}
	owner.awaitRunning(owner.admit("low", objects.VRAM("16Gi"), objects.Limits("cpu", "45")))
	outsider.awaitRunning(onOwnersNode("middle", outsider.priority(5, corev1.PreemptLowerPriority), objects.Limits("cpu", "45")))
	gpuTeam := &v1alpha1.GPUTeam{
		ObjectMeta: metav1.ObjectMeta{Name: owner.name},
		Spec:       v1alpha1.GPUTeamSpec{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"priority-test": owner.name}}},
	}
	owner.labelNamespace("priority-test", `"`+owner.name+`"`)
	must(t, admin.Create(t.Context(), gpuTeam))
	t.Cleanup(func() { must(t, admin.Delete(context.Background(), gpuTeam)) })
	eventually(t, func() error {
		return owner.Get(t.Context(), client.ObjectKey{Name: v1alpha1.TeamQuotaName}, &v1alpha1.GPUResourceQuota{})
	})
	high := outsider.priority(9, corev1.PreemptLowerPriority)

	// For the CPUs kube-scheduler picks the lowest pod, which is the team's.
	outsider.awaitRunning(onOwnersNode("needs-cpus", high, objects.VRAM("4Gi"), objects.Limits("cpu", "40")))
	outsider.wantStaying("needs-cpus")
	urgent := onOwnersNode("needs-vram", high, objects.VRAM("16Gi"))
	outsider.awaitEvent("FilteringFailed", "priority counts only inside a team")
	owner.wantStaying("low")

	owner.labelNamespace("priority-test", "null")
	outsider.awaitRunning(urgent)
	owner.wantStaying()
}

func TestTheDocumentedQuotaAdmitsOnlyTheListedPriorityClass(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	page, err := os.ReadFile("../../docs/concepts/scheduling.md")
	must(t, err)
	listed := tm.priority(1000, corev1.PreemptNever)
	unlisted := tm.priority(1000, corev1.PreemptLowerPriority)
	manifest := regexp.MustCompile("apiVersion: v1\nkind: ResourceQuota\n[^`]+").Find(page)
	for _, step := range [][]string{
		{"apply", "-f", "-"},
		// Kubernetes' quota controller would write this.
		{"patch", "resourcequota", "priority-classes", "--subresource=status", "-p", `{"status":{"hard":{"pods":"0"},"used":{"pods":"0"}}}`},
	} {
		if out, err := tm.kubectl(strings.ReplaceAll(string(manifest), "team-high", tm.pod("any", listed).Spec.PriorityClassName), step...); err != nil {
			t.Fatalf("%v: %v\n%s", step, err, out)
		}
	}
	eventually(t, func() error {
		return forbidden(tm.Create(tm.ctx, tm.pod("unlisted", unlisted), client.DryRunAll), "exceeded quota: priority-classes")
	})
	tm.admit("listed", listed)
	tm.admit("no-class")
}
