package explain

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/test/objects"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func cpus(n string) objects.PodOption {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests = objects.ResourceList("cpu", n) }
}

// admitted returns a pod of the namespace "team" that is priced on objects.Card.
func admitted(t *testing.T, name string, options ...objects.PodOption) (*corev1.Pod, workload.RequestSet) {
	t.Helper()
	pod := objects.Pod(name, append(options, objects.Scheduler(v1alpha1.SchedulerName))...)
	pod.Namespace, pod.UID = "team", types.UID(name)
	asked, err := dialect.Parse(pod, dialect.Options{})
	must(t, err)
	set := workload.RequestSet{GPURequests: pricing.PriceOn(&pod.Spec, asked.GPURequests, []gpu.Model{objects.Card}, nil), PricedOn: []string{objects.Card.Name}}
	text, err := set.Encode()
	must(t, err)
	objects.Annotated(v1alpha1.AnnotationClaims, text)(pod)
	return pod, set
}

// running returns a pod with one claim, on a node's first cards.
func running(t *testing.T, name, node string, options ...objects.PodOption) *corev1.Pod {
	t.Helper()
	pod, set := admitted(t, name, append(options, objects.OnNode(node))...)
	given := workload.Assignment{Containers: set.GPURequests[0].Containers}
	for i := range set.GPURequests[0].Count {
		given.GPUs = append(given.GPUs, workload.AllocatedGPU{UUID: objects.UUID(node, i), Requests: set.GPURequests[0].Price.Requests})
	}
	text, err := workload.Allocation{Assignments: []workload.Assignment{given}}.Encode()
	must(t, err)
	pod.Annotations[v1alpha1.AnnotationAllocation], pod.Status.Phase = text, corev1.PodRunning
	return pod
}

func clusterOf(t *testing.T, all ...client.Object) *fake.ClientBuilder {
	t.Helper()
	scheme, err := manager.Scheme()
	must(t, err)
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}, meta.RESTScopeRoot)
	return fake.NewClientBuilder().WithRESTMapper(mapper).WithScheme(scheme).WithObjects(all...).
		WithIndex(&corev1.Event{}, "reason", func(o client.Object) []string { return []string{o.(*corev1.Event).Reason} }).
		WithIndex(&corev1.Event{}, "involvedObject.name", func(o client.Object) []string { return []string{o.(*corev1.Event).InvolvedObject.Name} })
}

var forbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New(`user "u" cannot use resource "it" in API group ""`))

func refuseCreate(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error {
	return forbidden
}

// asViewer has a cluster refuse dry runs and nodes.
func asViewer(cluster *fake.ClientBuilder) *fake.ClientBuilder {
	return cluster.WithInterceptorFuncs(interceptor.Funcs{
		Create: refuseCreate,
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, nodes := list.(*v1alpha1.GPUNodeList); nodes {
				return forbidden
			}
			return c.List(ctx, list, options...)
		},
	})
}

// run returns what the command prints in the namespace "team", and its error as the plugin shows it.
func run(t *testing.T, cluster *fake.ClientBuilder, stdin, args string) string {
	t.Helper()
	return runIn(t, "team", cluster, stdin, args)
}

// runIn is run with this value of --namespace.
func runIn(t *testing.T, namespace string, cluster *fake.ClientBuilder, stdin, args string) string {
	t.Helper()
	var out bytes.Buffer
	env, c := cmdutil.NewEnv(genericiooptions.IOStreams{In: strings.NewReader(stdin), Out: &out}), cluster.Build()
	env.Flags.Namespace, env.Flags.KubeConfig, env.Flags.APIServer = &namespace, new(os.DevNull), new("https://127.0.0.1:1")
	env.Connect = func() (client.WithWatch, error) { return c, nil }
	command := newCommand(env, func(*inspector) (client.Client, error) { return c, nil })
	command.SetArgs(strings.Fields(args))
	command.SetOut(&out)
	command.SetErr(&bytes.Buffer{})
	command.SilenceUsage = true
	if err := command.ExecuteContext(t.Context()); err != nil {
		out.WriteString("error: " + cmdutil.Line(err))
	}
	return out.String()
}

func wantParts(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(out, part) {
			t.Errorf("%q is missing from:\n%s", part, out)
		}
	}
}

func TestAHundredPodsWithOneStoryAreToldOnce(t *testing.T) {
	node, gpuNode := objects.ManagedNode("n", 1, objects.Card)
	small, smallGPUs := objects.ManagedNode("m", 1, objects.Model("Tiny=10/4Gi"))
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "serve", UID: "set"}, Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(101))}}
	all := []client.Object{running(t, "holder", "n", objects.VRAM("18Gi"))}
	for i := range 100 {
		pod, _ := admitted(t, fmt.Sprintf("p%02d", i), objects.VRAM("18Gi"))
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "0/1 nodes are available: 1 node(s) were unschedulable."}}
		all = append(all, pod)
	}
	for _, pod := range all {
		pod.SetOwnerReferences([]metav1.OwnerReference{{UID: set.UID, Controller: new(true)}})
	}
	want := `replicaset/serve in team: Waiting; it has 101 of 101 pods

  100 pods Waiting: p00, p01, p02 and 97 more; the first is shown
    Why:       1 node: needs 18Gi VRAM on one GPU, at most 6Gi free (n)
               1 node: needs 18Gi VRAM on one GPU, at most 4Gi on a card (m)
    Held by:   holder: 75 TFlops and 18Gi VRAM, on node n
    To do:     Ask for less, or wait: the pod is tried again as soon as room appears.
    Would fit: quotient.dev/vram-request: "6Gi", on node n
    Asks for:  1 GPU for main, in the quotient dialect: requests 18Gi VRAM and the same share of the card's TFlops
    By keys:   quotient.dev/vram-request: "18Gi"
    Costs:     75 TFlops and 18Gi VRAM
               what depends on the card is priced on TestGPU
               no quota was found in the namespace

  1 pod Running: holder
    Placed on: node n
               main: 75 TFlops and 18Gi VRAM of ` + objects.UUID("n", 0) + `, TestGPU, NUMA node 0
`
	cluster := func() *fake.ClientBuilder {
		return clusterOf(t, append(all, set, node, gpuNode, small, smallGPUs, running(t, "stranger", "other", objects.VRAM("1Gi")))...)
	}
	if diff := cmp.Diff(want, run(t, cluster(), "", "rs/serve")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	wantParts(t, run(t, cluster(), "", "ReplicaSets.apps serve -o wide"), "p98, p99")
}

func TestAJobThatEndedWithoutAPodStillShowsItsDenial(t *testing.T) {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "late"}}
	pod := objects.Pod("", objects.VRAM("9Gi"))
	job.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, Reason: "DeadlineExceeded"}}
	held := job.DeepCopy()
	held.Name, held.Status, held.Spec.Suspend = "held", batchv1.JobStatus{}, new(true)
	q := objects.VRAMQuota("q", "8Gi")
	q.Namespace = "team"
	wantParts(t, run(t, asViewer(clusterOf(t, job, held, q)), "", "job/late job/held"),
		"job/late in team: Failed", "asked 9Gi, used 0, reserved 0, allowed 8Gi", "DeadlineExceeded", "job/held in team: Waiting", "it is suspended")
}

func TestAFileIsReadLocallyWhereTheServerCannotBeAsked(t *testing.T) {
	pod := func(annotations string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {" + annotations + "}}, spec: {containers: [{name: main}]}}\n"
	}
	quota := func(spec string) string {
		return "---\n{apiVersion: quotient.dev/v1alpha1, kind: GPUResourceQuota, metadata: {name: q}, spec: " + spec + "}\n"
	}
	eight := quota("{total: {requests: {vram: 8Gi}}}")
	for name, tc := range map[string]struct {
		file   string
		want   []string
		denied bool
	}{
		"a guessed card denies nothing": {eight + pod("quotient.dev/vram-request: 50%"), []string{"pod/p in team: Unverified", "that model is a guess"}, false},
		"a quota that comes too late":   {pod("quotient.dev/vram-request: 9Gi") + eight, []string{"allows 8Gi, and the pods that exist or come before it use 9Gi"}, false},
		"a quota that only warns": {
			quota("{enforcement: Warn, total: {maxWorkers: 0}}") + pod("quotient.dev/vram-request: 9Gi"), []string{"only warns has room for 0 of 1 pod"}, false,
		},
		"a default of the file's quota": {
			quota("{single: {defaultRequests: {vram: 9Gi}}, total: {requests: {vram: 8Gi}}}") + pod(`quotient.dev/tflops-request: "5"`),
			[]string{"asked 9Gi", "from the defaults of quota q: the VRAM request"}, true,
		},
		"a GPU class under requests": {
			quota("{total: {maxWorkers: 0}}") + strings.Replace(pod(""), "{name: main}", "{name: main, resources: {requests: {deviceclass.resource.kubernetes.io/gpu.nvidia.com: 1}}}", 1),
			[]string{"deviceclass.resource.kubernetes.io/gpu.nvidia.com", "total.max.workers"}, true,
		},
		"a number without quotes": {pod("quotient.dev/tflops-request: 40"), []string{"document 1 (line 2)", "annotations", "need quotes"}, true},
		"an endless quantity":     {quota(`{total: {requests: {tflops: "1", vram: "1e-999999999"}}}`), []string{"an exponent of over three digits"}, true},
		"one object twice":        {pod("") + pod(""), []string{"it would overwrite standard input, document 1"}, false},
		"escapes in a value":      {pod(`quotient.dev/gpu-model: "\e[2J"`), []string{`\x1b[2J`}, true},
		"another namespace":       {strings.Replace(pod(""), "name: p", "name: p, namespace: b", 1), []string{`error: standard input, document 1 (line 2): its namespace "b"`}, false},
		"nothing to explain": {
			"{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {names: {kind: RayJob}}}\n---\n{apiVersion: ray.io/v1, kind: RayJob}",
			[]string{"There is no pod", "RayJob (ray.io/v1)"}, false,
		},
		"a misspelt kind":     {"{apiVersion: apps/v1, kind: Deploymnet}", []string{`the cluster has no kind "Deploymnet" in "apps/v1"`}, true},
		"too much to explain": {strings.Repeat(pod(""), maxChecked+1), []string{"at most 1000"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			out := run(t, asViewer(clusterOf(t)), tc.file, "-f -")
			if wantParts(t, out, tc.want...); strings.HasSuffix(out, cmdutil.ErrReported.Error()) != tc.denied || strings.Contains(out, "\x1b") {
				t.Errorf("want denied to be %t, and only text, in:\n%s", tc.denied, out)
			}
		})
	}
}

func TestBadArgumentsAndBrokenClustersGiveOneLine(t *testing.T) {
	for args, tc := range map[string]struct {
		listing error
		want    string
	}{
		"":               {want: "name a pod or a workload"},
		"p -f x.yaml":    {want: "name a pod or a workload"},
		"svc/a":          {want: `"svc" cannot be explained; name one of its pods`},
		"deploy/":        {want: `"" is not the name of a deployment`},
		"My_Job.yaml":    {want: "or pass a file with -f"},
		"deploy missing": {want: `there is no deployment "missing" in the namespace team`},
		"p":              {listing: &meta.NoKindMatchError{}, want: "lacks Quotient's CRDs"},
		"po/p":           {listing: &url.Error{URL: "https://there", Err: errors.New("refused")}, want: "cannot be reached"},
	} {
		t.Run(args, func(t *testing.T) {
			cluster := clusterOf(t, running(t, "p", "n", objects.VRAM("1Gi"))).WithInterceptorFuncs(interceptor.Funcs{
				List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error {
					return tc.listing
				},
			})
			if out := run(t, cluster, "", args); !strings.HasPrefix(out, "error: ") || strings.Contains(out, "\n") || !strings.Contains(out, tc.want) {
				t.Errorf("got %q, want one line with %q", out, tc.want)
			}
		})
	}
}

func TestNamesAreCompleted(t *testing.T) {
	env := cmdutil.NewEnv(genericiooptions.IOStreams{})
	env.Flags.Namespace, env.Flags.KubeConfig = new("team"), new(os.DevNull)
	c := clusterOf(t, running(t, "demo", "n", objects.VRAM("1Gi")), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "serve"}}).Build()
	env.Connect = func() (client.WithWatch, error) { return c, nil }
	for typed, want := range map[string]string{"de": "deployment/ demo", "deploy/": "deploy/serve", "deployment s": "serve", "svc/": ""} {
		words := strings.Fields(typed)
		if got, _ := complete(t.Context(), env, words[:len(words)-1], words[len(words)-1]); strings.Join(got, " ") != want {
			t.Errorf("%q is completed to %q, want %q", typed, got, want)
		}
	}
}
