package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/test/objects"
)

func pod(id string, days int, state objects.PodOption, options ...objects.PodOption) *corev1.Pod {
	namespace, name, _ := strings.Cut(id, "/")
	p := objects.Pod(name, append(options, objects.VRAM("8Gi"), state)...)
	p.Namespace, p.UID, p.Status.Phase = namespace, types.UID(id), corev1.PodPending
	p.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Duration(days) * 24 * time.Hour))
	return p
}

// cluster has a queue in the namespace a, and a gang that lacks a member in b, which has no quota.
func cluster() []client.Object {
	pair := objects.Annotated(v1alpha1.AnnotationGangSize, "2")
	quota := objects.VRAMQuota("q", "24Gi")
	quota.Namespace = "a"
	quota.Status.Queued = &v1alpha1.QueueStatus{Head: "train-0", Waits: []v1alpha1.QueueWait{
		{Pod: "typo", Reason: "NoSuitableNode", Message: "No node has \x1b[2J."},
		{Pod: "train-0", Reason: "QuotaExceeded", Message: reason.QuotaExceeded.Tag("It waits for room."), GangSize: 2, Holders: []string{"old-0", "resourceclaim/c", "old-1", "gone"}, OtherHolders: 3},
	}}
	refused := pod("a/refused", 20, objects.Admitted)
	refused.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "0/1 nodes are available: 1 " + reason.NoRoom.Tag("needs more") + "."}}
	return []client.Object{
		quota, refused, pod("a/typo", 13, objects.Queued),
		pod("a/old-0", 30, objects.Admitted, objects.MadeByJob("old"), objects.OnNode("n")), pod("a/old-1", 30, objects.Admitted, objects.MadeByJob("old"), objects.OnNode("n")),
		pod("a/train-0", 12, objects.Queued, objects.MadeByJob("train"), pair), pod("a/train-1", 10, objects.Queued, objects.MadeByJob("train"), pair),
		pod("a/serve-0", 11, objects.Queued, objects.OfDeployment("serve", "x")),
		pod("b/half-0", 9, objects.Queued, objects.MadeByJob("half"), pair),
		&corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: "b", Name: "e"}, InvolvedObject: corev1.ObjectReference{UID: "b/half-0"},
			Reason: reason.EventQueued, Message: reason.GangIncomplete.Tag("One member is missing."),
		},
	}
}

// run returns the output of a user in the namespace a, with one space between words. They may not list what is of the hidden type.
func run(t *testing.T, all []client.Object, hidden client.ObjectList, args ...string) string {
	t.Helper()
	scheme, err := manager.Scheme()
	if err != nil {
		t.Fatal(err)
	}
	c := fake.NewClientBuilder().WithScheme(scheme).WithObjects(all...).
		WithInterceptorFuncs(interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if fmt.Sprintf("%T", list) == fmt.Sprintf("%T", hidden) {
				return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("not yours"))
			}
			options := (&client.ListOptions{}).ApplyOptions(opts)
			options.FieldSelector = nil // The fake knows none.
			return c.List(ctx, list, options)
		}}).Build()
	var out, squeezed strings.Builder
	env := cmdutil.NewEnv(genericiooptions.IOStreams{Out: &out, ErrOut: &out})
	env.Connect = func() (client.WithWatch, error) { return c, nil }
	*env.Flags.Namespace, *env.Flags.KubeConfig = "a", "/dev/null"
	command := NewCommand(env)
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetOut(&out)
	command.SetErr(&out)
	command.SetArgs(append([]string{}, args...))
	if err := command.ExecuteContext(t.Context()); err != nil {
		fmt.Fprintln(&out, "error:", err)
	}
	for line := range strings.Lines(out.String()) {
		fmt.Fprintln(&squeezed, strings.Join(strings.Fields(line), " "))
	}
	return squeezed.String()
}

func TestTheTableHasARowForEachWorkloadInOrder(t *testing.T) {
	const want = `NAMESPACE PLACE WORKLOAD PODS GANG GPUS VRAM WAITED REASON HELD BY
a 1 pod/typo 1 - 1 8Gi 13d NoSuitableNode -
a 2 job/train 2 2 2 16Gi 12d QuotaExceeded job/old,resourceclaim/c,+4
a 3 deployment/serve 1 - 1 8Gi 11d Queued -
a - pod/refused 1 - 1 8Gi 20d NoRoom -
b 1 job/half 1 2 1 8Gi 9d GangIncomplete -

pod/typo in a: No node has \x1b[2J.
job/train in a: It waits for room.
pod/refused in a: 1 node: needs more
job/half in b: One member is missing.
`
	if diff := cmp.Diff(want, run(t, cluster(), nil, "-A")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestScriptsGetNumbersCodesAndHolders(t *testing.T) {
	var got struct{ Items []map[string]any }
	if err := json.Unmarshal([]byte(run(t, cluster(), nil, "train", "-o", "json")), &got); err != nil || len(got.Items) != 1 {
		t.Fatal(got, err)
	}
	var want map[string]any
	if err := json.Unmarshal([]byte(`{
		"namespace": "a", "kind": "Job", "name": "train", "place": 2, "pods": ["train-0", "train-1"], "gang": true, "gangSize": 2, "priority": 0,
		"gpus": 2, "tflops": {"requested": 66.666}, "vram": {"requested": 17179869184}, "reasonCode": "QuotaExceeded", "reason": "It waits for room.", "otherHolders": 3,
		"heldBy": [{"kind": "Job", "name": "old", "pods": ["old-0", "old-1"]}, {"kind": "ResourceClaim", "name": "c"}, {"kind": "Pod", "name": "gone", "pods": ["gone"]}]
	}`), &want); err != nil {
		t.Fatal(err)
	}
	delete(got.Items[0], "since")
	if diff := cmp.Diff(want, got.Items[0]); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestNamesRightsAndAnEmptyQueue(t *testing.T) {
	for _, tc := range []struct {
		args, want, unwanted string
		hidden               client.ObjectList
		empty                bool
	}{
		{args: "job.batch/train", want: "HELD BY\n2 job/train", unwanted: "typo"},
		{args: "Jobs/train -o wide", want: "job/old,resourceclaim/c,pod/gone,+3 0 66.66", unwanted: "\n\n"},
		{args: "pod/train-1", want: "HELD BY\n2 job/train", unwanted: "typo"},
		{args: "serve", want: "deployment/serve: The queue has published no reason", unwanted: "train"},
		{args: "job/serve", want: `error: nothing named "job/serve" waits in namespace a`, unwanted: "PLACE"},
		{args: "job train", want: "error: queue takes one name at most, such as job/train", unwanted: "PLACE"},
		{args: "__complete j", want: "job/train\n:4", unwanted: "half"},
		{args: "", hidden: &v1alpha1.GPUResourceQuotaList{}, want: "note: You may not list GPUResourceQuotas", unwanted: "QuotaExceeded"},
		{args: "-A", hidden: &corev1.EventList{}, want: "note: You may not list events", unwanted: "GangIncomplete"},
		{args: "", hidden: &corev1.PodList{}, want: "error: listing pods", unwanted: "No GPU pod"},
		{args: "", empty: true, want: "No GPU pod waits in namespace a.", unwanted: "PLACE"},
		{args: "-o json", empty: true, want: `"items": []`, unwanted: "No GPU pod"},
	} {
		all := cluster()
		if tc.empty {
			all = nil
		}
		if out := run(t, all, tc.hidden, strings.Fields(tc.args)...); !strings.Contains(out, tc.want) || strings.Contains(out, tc.unwanted) {
			t.Errorf("queue %s: want %q and not %q in:\n%s", tc.args, tc.want, tc.unwanted, out)
		}
	}
}

func TestATeamsWorkloadsShowTheirGuarantorAndTheTeamsAmounts(t *testing.T) {
	quota := budget.NewTeamQuota("a")
	used := team.Figure{Cap: budget.GPUsCap("H100"), Guaranteed: new(int64(8000)), Used: 2000, Lent: 6000}
	quota.Status.Teams = []v1alpha1.TeamReport{{Name: "vision", QueuedPods: 5, Amounts: []v1alpha1.TeamAmount{used.API()}}}
	quota.Status.Queued = &v1alpha1.QueueStatus{Waits: []v1alpha1.QueueWait{
		{Pod: "inside", Reason: "Preempting", Message: "Borrowers are leaving.", Guarantor: "vision"}, {Pod: "outside", Reason: "NoFreeNode", Message: "Nothing is idle."},
	}}
	all := []client.Object{quota, pod("a/inside", 12, objects.Queued), pod("a/outside", 11, objects.Queued)}
	const want = `PLACE WORKLOAD PODS GANG GPUS VRAM WAITED REASON HELD BY TEAM GUARANTOR
1 pod/inside 1 - 1 8Gi 12d Preempting - vision vision
2 pod/outside 1 - 1 8Gi 11d NoFreeNode - vision -

pod/inside: Borrowers are leaving.
pod/outside: Nothing is idle.

PLACE counts inside a namespace. A team's namespaces share one queue, so pods of its others may come first.
team vision, gpus.H100: used 2, guaranteed 8, of that lent 6
team vision has 5 queued pods in all its namespaces
`
	if diff := cmp.Diff(want, run(t, all, &v1alpha1.GPUTeamList{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	out := run(t, all, nil, "inside", "-o", "json")
	for _, part := range []string{`"team": "vision"`, `"guarantor": "vision"`, `"queuedPods": 5`} {
		if !strings.Contains(out, part) {
			t.Errorf("%s is missing from:\n%s", part, out)
		}
	}
}
