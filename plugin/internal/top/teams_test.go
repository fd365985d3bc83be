package top

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/plugin/view"
	"quotient.dev/quotient/test/objects"
)

const ready = `conditions: [{type: Ready, status: "True", reason: InForce}]`

func gpuTeam(t *testing.T, name, spec, status string) *v1alpha1.GPUTeam {
	t.Helper()
	object := &v1alpha1.GPUTeam{}
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {name: %s}, spec: {%s}, status: {%s}}", name, spec, status), object); err != nil {
		t.Fatal(err)
	}
	return object
}

// membership returns the quota of a namespace in the first of these teams.
func membership(namespace string, teams ...*v1alpha1.GPUTeam) *v1alpha1.GPUResourceQuota {
	quota := budget.NewTeamQuota(namespace)
	quota.Status = quotaUsing(namespace, 20).Status
	for _, t := range teams {
		quota.Status.Teams = append(quota.Status.Teams, v1alpha1.TeamReport{Name: t.Name, Amounts: t.Status.Amounts})
	}
	return quota
}

// department has the namespace a in the team vision, which borrows from its sibling.
func department(t *testing.T) []client.Object {
	research := gpuTeam(t, "research", "", ready+`, amounts: [
		{resource: gpus.H100, guaranteed: 10, used: 8, borrowed: 0, lent: 0, queued: 3},
		{resource: requests.vram, max: 2Ti, used: 640Gi, borrowed: 0, lent: 0, queued: 240Gi}]`)
	speech := gpuTeam(t, "speech", "parent: research", ready+`, amounts: [{resource: gpus.H100, guaranteed: 6, used: 2, borrowed: 0, lent: 2, queued: 0}]`)
	vision := gpuTeam(t, "vision", "parent: research, weight: 2", ready+`, borrowed: {gpus: {NVIDIA H100: 2}}, queued: {workers: 3, head: a/next},
		amounts: [{resource: gpus.H100, guaranteed: 4, max: 6, used: 6, borrowed: 2, lent: 0, queued: 3}]`)
	serving := gpuTeam(t, "serving", "", ready+`, amounts: [{resource: gpus.any, used: 0, borrowed: 0, lent: 0, queued: 0}]`)
	own := membership("a", vision, research)
	own.Status.Teams[0].QueuedPods, own.Status.Teams[1].NotBacked = 3, true
	return []client.Object{vision, serving, research, speech, own, membership("b", speech, research)}
}

func TestTeamsAreShownAsATree(t *testing.T) {
	const (
		header   = "\nNAME AMOUNT USED GUARANTEED BORROWED LENT MAX QUEUED STATE"
		research = "\nresearch H100 [########..] 8 10 0 0 - 3 OK\n│ vram [### ] 640Gi - 0 0 2048Gi 240Gi"
		speech   = " speech H100 [####~~~...] 2 6 0 2 - 0 OK"
		vision   = " vision H100 [#######+++] 6 4 2 0 6 3 Full(H100),Queued(3)"
		serving  = "\nserving any [ ] 0 - 0 0 - 0 OK"
	)
	for args, want := range map[string]string{
		"teams":                          header + research + "\n├─" + speech + "\n└─" + vision + serving,
		"teams -A --sort-by borrowed":    header + research + "\n├─" + vision + "\n└─" + speech + serving,
		"team research":                  header + research + "\n├─" + speech + "\n└─" + vision,
		"gputeam gputeam/vision -o wide": header + " WEIGHT NAMESPACES NEXT\n" + vision[1:] + " 2 a a/next",
	} {
		out, errOut, err := run(t, false, args, department(t)...)
		if diff := cmp.Diff(want, squeeze(out)); diff != "" || errOut != "" || err != nil {
			t.Errorf("top %s: %v %s\n%s", args, err, errOut, diff)
		}
	}
}

func TestATeamsAmountsAreNumbersInYAML(t *testing.T) {
	out, _, err := run(t, false, "team speech -o yaml", department(t)...)
	const want = `items: - amounts: - borrowed: 0 guaranteed: 6 inside: 2 lent: 2 name: H100 queued: 0 resource: gpus.H100 unused: 2 used: 2 ` +
		`name: speech namespaces: - b parent: research state: OK weight: 1`
	if diff := cmp.Diff(want, strings.Join(strings.Fields(out), " ")); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestATenantGetsTheirTeamAndThoseAboveIt(t *testing.T) {
	out, errOut, err := run(t, true, "teams", department(t)...)
	const want = `
NAME AMOUNT USED GUARANTEED BORROWED LENT MAX QUEUED STATE
research H100 [########..] 8 10 0 0 - 3 NotBacked
│ vram [### ] 640Gi - 0 0 2048Gi 240Gi
└─ vision H100 [#######+++] 6 4 2 0 6 3 Full(H100),Queued(3)

Problems:
research (NotBacked): The cluster has too few healthy GPUs for all guarantees, so a pod may wait although the guarantee has room for it.`
	if diff := cmp.Diff(want, squeeze(out)); diff != "" || err != nil || !strings.Contains(errOut, "may lag") {
		t.Errorf("%v %s\n%s", err, errOut, diff)
	}
}

func TestProblemsAreCalledOutOnce(t *testing.T) {
	const (
		unused  = `amounts: [{resource: gpus.T4, guaranteed: 1, used: 0, borrowed: 0, lent: 0, queued: 0}], `
		tooFew  = `{type: GuaranteeBacked, status: "False", reason: TooFewGPUs, message: "Too few.\e[2J"}`
		inCycle = unused + `conditions: [{type: Ready, status: "False", reason: Cycle, message: A cycle.}, ` + tooFew + `]`
	)
	out, _, err := run(t, false, "teams",
		gpuTeam(t, "egg", "parent: hen", inCycle), gpuTeam(t, "hen", "parent: egg", inCycle),
		gpuTeam(t, "new", "parent: gone, guaranteed: {vram: 80Gi}", ""),
		gpuTeam(t, "twin", "", unused+`conditions: [{type: Ready, status: "True", reason: SelectorsOverlap, message: Two match.}]`))
	const want = `
NAME AMOUNT USED GUARANTEED BORROWED LENT MAX QUEUED STATE
egg T4 [..........] 0 1 0 0 - 0 NotReady(Cycle),NotBacked
hen T4 [..........] 0 1 0 0 - 0 NotReady(Cycle),NotBacked
new vram - 80Gi - - - - NotReady(BeingCounted)
twin T4 [..........] 0 1 0 0 - 0 Overlap

Problems:
egg, hen (NotReady): A cycle.
egg, hen (NotBacked): Too few.\x1b[2J
new (NotReady): Its use has not been counted yet. If that lasts, run kubectl quotient doctor.
twin (Overlap): Two match.`
	if diff := cmp.Diff(want, squeeze(out)); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}

	var many []client.Object
	for i := range maxProblems + 2 {
		many = append(many, gpuTeam(t, fmt.Sprintf("t%02d", i), "", fmt.Sprintf(`conditions: [{type: Ready, status: "False", reason: Cycle, message: "Number %d."}]`, i)))
	}
	for args, end := range map[string]string{"teams": "Number 9.\n  and 2 more, which -o wide lists\n", "teams -o wide": "Number 11.\n"} {
		if out, _, err := run(t, false, args, many...); err != nil || !strings.HasSuffix(out, end) {
			t.Errorf("top %s: %v\n%s", args, err, out)
		}
	}
}

func TestBorrowingAModelThatTheTeamDoesNotNameIsShown(t *testing.T) {
	out, _, err := run(t, false, "teams", gpuTeam(t, "vision", "", ready+`, amounts: [
		{resource: gpus.H100, guaranteed: 100, used: 1, borrowed: 0, lent: 1, queued: 0}, {resource: gpus.other, used: 3, borrowed: 3, lent: 0, queued: 0}]`))
	const want = "\nvision H100 [#~........] 1 100 0 1 - 0 OK\nother [++++++++++] 3 - 3 0 - 0"
	if err != nil || !strings.HasSuffix(squeeze(out), want) {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestWithoutATeamOneLineSaysWhy(t *testing.T) {
	for name, tc := range map[string]struct {
		tenant bool
		more   []client.Object
		want   string
	}{
		"an admin":                   {false, nil, "Found no GPUTeam. An admin lets"},
		"a quota outlives its team":  {false, []client.Object{membership("a", gpuTeam(t, "gone", "", ""))}, "Found no GPUTeam. An admin lets"},
		"a tenant":                   {true, nil, "Namespace a belongs to no team"},
		"a tenant who has just come": {true, []client.Object{membership("a")}, "has not reported the team"},
	} {
		out, errOut, err := run(t, tc.tenant, "teams", tc.more...)
		if err != nil || out != "" || strings.Count(errOut, "\n") != 1 || !strings.Contains(errOut, tc.want) {
			t.Errorf("%s: got %q, %q, %v", name, out, errOut, err)
		}
	}
	if _, _, err := run(t, true, "teams -n b"); err == nil || !strings.Contains(err.Error(), "name your namespace with -n") {
		t.Errorf("a stranger got %v", err)
	}

	withoutCRD := interceptor.NewClient(nil, interceptor.Funcs{List: func(_ context.Context, _ client.WithWatch, list client.ObjectList, _ ...client.ListOption) error {
		if _, isTeams := list.(*v1alpha1.GPUTeamList); isTeams {
			return &meta.NoKindMatchError{}
		}
		return nil
	}})
	if model, _, err := readTeams(t.Context(), withoutCRD, view.Scope{}); err != nil || len(model.Notes) != 1 || !strings.Contains(model.Notes[0], "lacks the CRD") {
		t.Errorf("without the CRD: got %q, %v", model.Notes, err)
	}
}

func TestTheTeamsQuotaIsAMembershipAndBorrowersAreNamed(t *testing.T) {
	more := department(t)
	for _, namespace := range []string{"a", "left"} {
		pod := objects.Pod("marked", objects.Limits("nvidia.com/gpu", "1"), objects.OnNode("p"), objects.Annotated(v1alpha1.AnnotationBorrowed, "true"))
		pod.ObjectMeta, pod.Status.Phase = metav1.ObjectMeta{Namespace: namespace, Name: pod.Name, Annotations: pod.Annotations}, corev1.PodRunning
		more = append(more, pod)
	}
	for args, tc := range map[string]struct{ want, note string }{
		"quota": {`
NAME TFLOPS VRAM WORKERS MEASURED BUSY STATE GPUS
budget 1/- [##.......|.] 20% 20Gi/100Gi 1/- - - OK 0/-
team.quotient.dev 1 20Gi 1 - - Member(vision) 0`, "top teams"},
		"pods -A": {`
NAMESPACE NAME GPUS TFLOPS(MEASURED/REQUESTED) VRAM(MEASURED/REQUESTED) STATE
a marked 1 -/65 -/15Gi Running,Borrowing,CountOnly
a old 1 -/65 -/15Gi Running,CountOnly
left marked 1 -/65 -/15Gi Running,CountOnly`, ""},
	} {
		out, errOut, err := run(t, false, args, more...)
		if diff := cmp.Diff(tc.want, squeeze(out)); diff != "" || err != nil || !strings.Contains(errOut, tc.note) {
			t.Errorf("top %s: %v %s\n%s", args, err, errOut, diff)
		}
	}
}
