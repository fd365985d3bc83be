package observability

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// teamNode has two GPUs of a model that only the teams ask for.
const teamNode = "gpu-t"

func (s *scene) addGPUTeam(name, spec string) {
	s.t.Helper()
	team := &v1alpha1.GPUTeam{ObjectMeta: metav1.ObjectMeta{Name: name}}
	must(s.t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &team.Spec))
	eventually(s.t, func() error { return s.admin.Create(s.t.Context(), team) })
}

func teamPod(namespace, name string) *corev1.Pod {
	p := objects.Pod(name, objects.Limits("nvidia.com/gpu", "1"), objects.Annotated(v1alpha1.AnnotationGPUModel, "Lent", v1alpha1.AnnotationBorrow, "true"))
	p.Namespace = namespace
	return p
}

// lendAndReclaim has the team guest borrow both GPUs of the team owner, and lose one. Each also has a quota of its own.
func (s *scene) lendAndReclaim() {
	must(s.t, simnode.Add(s.t.Context(), s.admin, simnode.Spec{Name: teamNode, GPUs: 2, Model: objects.Model("Lent=100/24Gi")}.Node(), nil))
	s.addGPUTeam("lab", `guaranteed: {gpus: {Lent: 2}, tflops: "200", vram: 48Gi}, max: {tflops: "900", vram: 900Gi}`)
	for name, amounts := range map[string]string{"owner": "guaranteed: {gpus: {Lent: 2}}", "guest": "max: {gpus: {Lent: 2}}, alertThresholdPercent: 50"} {
		s.addTeam(name, "total: {}")
		s.addGPUTeam(name, "parent: lab, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: "+name+"}}, "+amounts)
	}
	s.addGPUTeam("orphan", "parent: missing, guaranteed: {gpus: {Absent: 1}}")
	s.await("sum(quotient_team_ready)", is(3))
	s.await(`sum(quotient_team_reclaimed_pods_total{team="guest"})`, is(0)) // It must be scraped before it moves.
	s.admit(teamPod("guest", "first"))
	s.admit(teamPod("guest", "second"))
	s.await(`sum(quotient_container_requested_vram_bytes{namespace="guest"})`, is(48*gib))
	s.admit(teamPod("owner", "reclaims"))
	s.await(`sum(quotient_container_requested_vram_bytes{namespace="owner"})`, is(24*gib))
	s.admit(teamPod("guest", "waits"))
}

func (s *scene) teamsRaiseAlerts(t *testing.T) {
	eventually(t, func() error {
		return s.gives(t.Context(), `count without (alertstate, severity) (ALERTS{team!=""} or ALERTS{namespace=~"owner|guest", quota!=""})`, map[string]float64{
			`{alertname="QuotientTeamNotReady", team="orphan"}`:                         1,
			`{alertname="QuotientTeamGuaranteeNotBacked", team="orphan"}`:               1,
			`{alertname="QuotientTeamAtThreshold", resource="gpus.Lent", team="guest"}`: 1,
		})
	})
}

func (s *scene) panelsShowTheTeams(t *testing.T) {
	const gpus, table = "quotient-teams/GPUs, most borrowed first/", "quotient-teams/Teams, longest queue first/"
	const lab, owner, guest = `{resource="gpus.Lent", team="lab"}`, `{resource="gpus.Lent", team="owner"}`, `{resource="gpus.Lent", team="guest"}`
	const orphan = `{resource="gpus.Absent", team="orphan"}`
	s.awaitPanels(t, map[string]map[string]float64{
		"quotient-teams/Teams/A":        is(4),
		"quotient-teams/Not Ready/A":    is(1),
		"quotient-teams/Not backed/A":   is(1),
		"quotient-teams/At threshold/A": is(1),
		gpus + "A":                      {lab: 0, owner: 0, guest: 1, orphan: 0},
		gpus + "B":                      {lab: 2, owner: 1, guest: 1, orphan: 0},
		gpus + "C":                      {lab: 2, owner: 2, orphan: 1},
		gpus + "D":                      {lab: 0, owner: 1, guest: 0, orphan: 0},
		gpus + "E":                      {lab: 1, owner: 0, guest: 1, orphan: 0},
		gpus + "F":                      {guest: 2},
		"quotient-teams/VRAM/B":         {`{resource="requests.vram", team="lab"}`: 48 * gib},
		table + "A":                     {`{team="lab"}`: 1, `{team="owner"}`: 0, `{team="guest"}`: 1, `{team="orphan"}`: 0},
		table + "C":                     {`{team="lab"}`: 0, `{team="owner"}`: 0, `{team="guest"}`: 1, `{team="orphan"}`: 0},

		// The quota that Quotient keeps in a team's namespace is not one more budget, and its pods count once.
		"quotient-quotas/Quotas/A":            is(5),
		"quotient-quotas/VRAM under quotas/A": is((102 + 20 + 8 + 48) * gib),
		"quotient-quotas/Queued pods/A":       {`{namespace="guest"}`: 1, `{namespace="owner"}`: 0, `{namespace="speech"}`: 0},
	})
}
