package release

import (
	"context"
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/test/objects"
)

func TestReleasingPartOfAGangSaysWhoStaysQueued(t *testing.T) {
	for names, want := range map[string]string{"a": "b, c.\n", "c b": "a.\n", "a b c": ""} {
		cluster := fake.NewClientBuilder() // It has no GPUResourceQuotas, as after Quotient's removal.
		for _, name := range []string{"a", "b", "c"} {
			pod := objects.Pod(name, objects.MadeByJob("train"), objects.Annotated(v1alpha1.AnnotationGangSize, "3"), objects.VRAM("1Gi"), objects.Queued)
			pod.Namespace, pod.UID = "team", types.UID(name)
			cluster.WithObjects(pod)
		}
		streams, _, out, errOut := genericiooptions.NewTestIOStreams()
		env := cmdutil.NewEnv(streams)
		env.Connect = func() (client.WithWatch, error) { return cluster.Build(), nil }
		*env.Flags.Namespace, *env.Flags.KubeConfig = "team", "/dev/null"
		if err := run(t.Context(), env, strings.Fields(names)); err != nil || strings.Count(out.String(), "released") != len(strings.Fields(names)) {
			t.Fatalf("release %s: %v: %s%s", names, err, out, errOut)
		}
		if got := errOut.String(); strings.Contains(got, "the gang job/train in team is now released in part") != (want != "") || !strings.HasSuffix(got, want) {
			t.Errorf("release %s: the warning is %q, want it to end in %q", names, got, want)
		}
	}
}

func TestInATeamATenantIsRefusedAndAnAdminIsToldOfABorrower(t *testing.T) {
	denial := errors.New(`pods "p" is forbidden: ValidatingAdmissionPolicy 'quotient-team-gates' with binding 'quotient-team-gates' denied request: ` + reason.GateIsTeams.Tag("no"))
	for want, answer := range map[string]error{
		"team/p stays in the queue: its namespace belongs to a team, where only Quotient and a quota admin may release a pod.": denial,
		"team/p released as a borrower": nil,
	} {
		pod := objects.Pod("p", objects.VRAM("1Gi"), objects.Queued)
		pod.Namespace = "team"
		cluster := fake.NewClientBuilder().WithObjects(pod).WithInterceptorFuncs(interceptor.Funcs{
			Patch: func(_ context.Context, _ client.WithWatch, patched client.Object, _ client.Patch, _ ...client.PatchOption) error {
				patched.GetAnnotations()[v1alpha1.AnnotationBorrowed] = "true"
				return answer
			},
		})
		streams, _, out, errOut := genericiooptions.NewTestIOStreams()
		env := cmdutil.NewEnv(streams)
		env.Connect = func() (client.WithWatch, error) { return cluster.Build(), nil }
		*env.Flags.Namespace, *env.Flags.KubeConfig = "team", "/dev/null"
		if err := run(t.Context(), env, []string{"p"}); (err != nil) != (answer != nil) || !strings.HasPrefix(out.String()+errOut.String(), want) {
			t.Errorf("want %q, got %v: %s%s", want, err, out, errOut)
		}
	}
}
