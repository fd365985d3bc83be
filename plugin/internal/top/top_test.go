package top

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
	"quotient.dev/quotient/test/objects"
)

func TestABarPassesItsMarkOnlyOnceTheAlertIsOn(t *testing.T) {
	for _, tc := range []struct {
		percent, threshold int64
		want               string
	}{
		{0, 95, "[.........|.]   0%"},
		{1, 95, "[#........|.]   1%"},
		{94, 95, "[#########|.]  94%"},
		{95, 95, "[#########|#]  95%"},
		{49, 50, "[####.|.....]  49%"},
		{50, 50, "[#####|#....]  50%"},
		{2, 5, "[|..........]   2%"},
		{99, 100, "[#########.|]  99%"},
		{250, 100, "[##########|] 250%"},
	} {
		if got := markedBar(view.Gauge{Percent: &tc.percent, Alert: tc.percent >= tc.threshold}, tc.threshold); got != tc.want {
			t.Errorf("%d%% at a threshold of %d: got %q, want %q", tc.percent, tc.threshold, got, tc.want)
		}
	}
}

func quotaUsing(namespace string, gib int64) *v1alpha1.GPUResourceQuota {
	q := objects.VRAMQuota("budget", "100Gi")
	q.Namespace, q.Status.Used = namespace, new(gpu.Usage{Requests: gpu.Amounts{gpu.TFlop, gib * gpu.GiB}, Workers: 1}.API())
	q.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
	return q
}

// run returns what top prints about a small cluster, to an admin or to a tenant of namespace a.
func run(t *testing.T, tenant bool, args string, more ...client.Object) (out, errOut string, err error) {
	t.Helper()
	scheme, err := manager.Scheme()
	if err != nil {
		t.Fatal(err)
	}
	node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
	gpuNode.Status.GPUs[0].Model = "Test\x1b[2JGPU"
	pod := objects.Pod("old", objects.Limits("nvidia.com/gpu", "1"), objects.OnNode("p"), objects.Labelled("app", "x"))
	pod.Namespace, pod.Status.Phase = "a", corev1.PodRunning
	cluster := fake.NewClientBuilder().WithScheme(scheme).
		WithObjects(quotaUsing("a", 20), quotaUsing("b", 96), node, gpuNode, objects.DevicePluginNode("p", 4, objects.Model("T4")), pod).WithObjects(more...).
		WithInterceptorFuncs(interceptor.Funcs{List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			if _, bounded := ctx.Deadline(); !bounded && strings.HasPrefix(args, "__complete") {
				t.Error("a completion lists without a deadline, so a slow cluster would hang the shell")
			}
			options := (&client.ListOptions{}).ApplyOptions(opts)
			if tenant && options.Namespace != "a" {
				return apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("not yours"))
			}
			options.FieldSelector = nil // The fake knows none.
			return c.List(ctx, list, options)
		}}).Build()

	streams, _, stdout, stderr := genericiooptions.NewTestIOStreams()
	env := cmdutil.NewEnv(streams)
	env.Connect = func() (client.WithWatch, error) { return cluster, nil }
	command := NewCommand(env)
	env.Flags.AddFlags(command.PersistentFlags())
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetOut(stdout)
	command.SetErr(stderr)
	words := strings.Fields(args)
	command.SetArgs(append([]string{words[0], "--kubeconfig=/dev/null", "--namespace=a"}, words[1:]...))
	err = command.ExecuteContext(t.Context())
	return stdout.String(), stderr.String(), err
}

// squeeze starts each line with a newline, and leaves one space between its words.
func squeeze(table string) (squeezed string) {
	for line := range strings.Lines(table) {
		squeezed += "\n" + strings.Join(strings.Fields(line), " ")
	}
	return squeezed
}

func TestTablesAreFullestFirstAndShowWhatIsUnknownAsADash(t *testing.T) {
	for args, want := range map[string]string{
		"quota -A": `
NAMESPACE NAME TFLOPS VRAM WORKERS MEASURED BUSY STATE GPUS
b budget 1/- [#########|#] 96% 96Gi/100Gi 1/- - - Alert(requests.vram) 0/-
a budget 1/- [##.......|.] 20% 20Gi/100Gi 1/- - - OK 0/-`,
		"quotas gpuquota/budget -A --sort-by NAME": `
NAMESPACE NAME TFLOPS VRAM WORKERS MEASURED BUSY STATE GPUS
a budget 1/- [##.......|.] 20% 20Gi/100Gi 1/- - - OK 0/-
b budget 1/- [#########|#] 96% 96Gi/100Gi 1/- - - Alert(requests.vram) 0/-`,
		"nodes": `
NAME GPUS TFLOPS VRAM MEASURED PODS STATE
p 1/4 65/- 15Gi/- - 1 DevicePlugin
n 0/1 [..........] 0% 0/100 [..........] 0% 0/24Gi - 0 Ready`,
		"node n -o wide": `
NAME GPUS TFLOPS VRAM MEASURED PODS STATE MODEL DEVICE-PLUGIN MESSAGE
n 0/1 [..........] 0% 0/100 [..........] 0% 0/24Gi - 0 Ready Test\x1b[2JGPU - -

GPU TFLOPS VRAM MEASURED STATE HELD BY MESSAGE
` + objects.UUID("n", 0) + ` [..........] 0% 0/100 [..........] 0% 0/24Gi - Ready - -`,
		"pod -l app=x": `
NAME GPUS TFLOPS(MEASURED/REQUESTED) VRAM(MEASURED/REQUESTED) STATE
old 1 -/65 -/15Gi Running,CountOnly`,
		"pods -l app=y -o json": "\n{\n\"items\": []\n}",
	} {
		out, errOut, err := run(t, false, args)
		if diff := cmp.Diff(want, squeeze(out)); diff != "" || errOut != "" || err != nil {
			t.Errorf("top %s: %v %s\n%s", args, err, errOut, diff)
		}
	}
}

func TestTablesMarkFaultsAndTellUseFromItsCap(t *testing.T) {
	node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
	pod := objects.Pod("p", objects.VRAM("1Gi"), objects.OnNode("n"), objects.Scheduler(v1alpha1.SchedulerName))
	pod.Namespace, pod.Status.Phase = "a", corev1.PodRunning
	over := quotaUsing("b", 100)
	over.Status.Used.Requests.VRAM = gpu.VRAM.Quantity(100*gpu.GiB + gpu.MiB)
	var in view.Objects
	for _, object := range []any{node, gpuNode, pod, quotaUsing("a", 1), over, heartbeat.Lease("", node, time.Second, time.Now().Add(-time.Hour))} {
		in.Add(object)
	}
	model := view.Build(&in, time.Now())

	var out strings.Builder
	if err := errors.Join(printQuotas(&out, model.Quotas, options{}), printPods(&out, model.Pods, options{}), printCards(&out, &model.Nodes[0], options{})); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{"100.01Gi/100Gi 1/- - - Over(requests.vram)", "1Gi/100Gi 1/- - - AtRisk(1)", "Running,AgentSilent", "0/24Gi - Silent"} {
		if !strings.Contains(got, want) {
			t.Errorf("the tables lack %q:\n%s", want, out.String())
		}
	}
}

func TestTopSaysWhatItCannotShow(t *testing.T) {
	for args, tc := range map[string]struct {
		tenant, fails bool
		want          string
	}{
		"quota":               {true, false, "quotient-node-viewer"},
		"nodes":               {true, false, "only those of a are counted"},
		"nodes -n b":          {true, true, "neither GPUNodes nor the pods of namespace b"},
		"quota -A":            {true, true, "listing GPUResourceQuotas: forbidden"},
		"quota -n c":          {false, false, "Found no GPUResourceQuota in namespace c."},
		"pods gone":           {false, true, `found no GPU pod named "gone" in namespace a`},
		"node hidden":         {true, true, "quotient-node-viewer"},
		"pods a b":            {false, true, "one name at most"},
		"pods -l =":           {false, true, "an example is app=trainer"},
		"nodes --sort-by cpu": {false, true, `"cpu" is not one of name, tflops, unused, vram`},
		"cards":               {false, true, "it shows quota, teams, nodes, pods or claims"},
	} {
		_, said, err := run(t, tc.tenant, args)
		if err != nil {
			said = err.Error()
		}
		if (err != nil) != tc.fails || !strings.Contains(said, tc.want) {
			t.Errorf("top %s: got %q (error: %t), want %q (error: %t)", args, said, err != nil, tc.want, tc.fails)
		}
	}
}

func TestNamesComplete(t *testing.T) {
	if out, _, err := run(t, false, "__complete quota -A b"); err != nil || !strings.HasPrefix(out, "budget\n:") {
		t.Errorf("got %q, %v", out, err)
	}
}
