package convert

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"quotient.dev/quotient/plugin/internal/cmdutil"
)

func document(apiVersion, kind, metadata, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s}, spec: {%s}}\n", apiVersion, kind, metadata, spec)
}

const kueue = "kueue.x-k8s.io/v1beta2"

// clusterQueue takes flavors as NAME=COUNT, or as NAME=COUNT=RESOURCE.
func clusterQueue(name, fields string, flavors ...string) string {
	var entries []string
	for _, f := range flavors {
		parts := append(strings.Split(f, "="), "nvidia.com/gpu")
		entries = append(entries, fmt.Sprintf("{name: %s, resources: [{name: %s, nominalQuota: %s}]}", parts[0], parts[2], parts[1]))
	}
	return document(kueue, "ClusterQueue", "name: "+name, "resourceGroups: [{flavors: ["+strings.Join(entries, ", ")+"]}], "+fields)
}

func localQueue(namespace, queue string) string {
	return document(kueue, "LocalQueue", "name: "+queue+", namespace: "+namespace, "clusterQueue: "+queue)
}

// ownQueue returns a ClusterQueue that only the namespace a uses.
func ownQueue(fields string, flavors ...string) string {
	return clusterQueue("cq", "namespaceSelector: {}, "+fields, flavors...) + localQueue("a", "cq")
}

func resourceFlavor(name, nodeLabels string) string {
	return document(kueue, "ResourceFlavor", "name: "+name, "nodeLabels: {"+nodeLabels+"}")
}

func namespace(name, labels string) string {
	return document("v1", "Namespace", "name: "+name+", labels: {"+labels+"}", "")
}

func kai(name, parent, amounts string) string {
	return document("scheduling.run.ai/v2", "Queue", "name: "+name, fmt.Sprintf("parentQueue: %q, resources: {gpu: {%s}}", parent, amounts))
}

func podGroup(namespace, queue string) string {
	return document("scheduling.run.ai/v2alpha2", "PodGroup", "name: g, namespace: "+namespace, "queue: "+queue)
}

// gpusByNamespace returns the total.gpus of each quota in the output.
func gpusByNamespace(t *testing.T, out string) map[string]any {
	t.Helper()
	all := map[string]any{}
	for _, object := range objectsIn(t, out) {
		namespace, _, _ := unstructured.NestedString(object, "metadata", "namespace")
		if all[namespace] != nil {
			t.Errorf("the namespace %s has two quotas", namespace)
		}
		all[namespace], _, _ = unstructured.NestedFieldNoCopy(object, "spec", "total", "gpus")
	}
	return all
}

func TestQueuesBecomeBudgetsThatAreNoWider(t *testing.T) {
	plain := resourceFlavor("f", "")
	for name, c := range map[string]struct{ input, flags, want, warning string }{
		"a flavor on any node": {input: plain + ownQueue("", "f=4"), want: "a: {any: 4}"},
		"models by label": {
			input: resourceFlavor("x", "nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3") + resourceFlavor("z", "cloud.google.com/gke-accelerator: nvidia-tesla-t4") + ownQueue("", "x=2", "z=16"),
			want:  "a: {H100 80GB HBM3: 2, Tesla T4: 16, other: 0}",
		},
		"a vague label":             {input: resourceFlavor("x", "karpenter.k8s.aws/instance-gpu-name: a100") + ownQueue("", "x=2"), want: "a: {A100: 2, other: 0}"},
		"a label of the admin":      {input: resourceFlavor("x", "accelerator: l40s") + ownQueue("", "x=2"), want: "a: {L40S: 2, other: 0}"},
		"flavors of one model":      {input: ownQueue("", "a100-spot=2", "a100-reserved=3"), want: "a: {A100: 5, other: 0}"},
		"a model and the rest":      {input: plain + ownQueue("", "h100=2", "f=4"), want: "a: {H100: 2, other: 4}"},
		"models by flag":            {input: ownQueue("", "x=2", "z=3"), flags: "--flavor=x=H100 --model=T4", want: "a: {H100: 2, T4: 3, other: 0}"},
		"one key includes another":  {input: ownQueue("", "h200=2", "x=3"), flags: "--flavor=x=H200-NVL", want: "a: {H200: 2, H200-NVL: 3, other: 0}", warning: "H200 also matches H200-NVL"},
		"a flavor of unknown model": {input: resourceFlavor("x", "pool: seven") + ownQueue("", "x=2"), want: "a: {any: 2}", warning: "--flavor x=MODEL"},
		"MIG by resource":           {input: ownQueue("", "a100=4=nvidia.com/mig-3g.40gb"), want: "a: {A100: 2, other: 0}"},
		"MIG by product": {
			input: resourceFlavor("x", "nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-MIG-3g.20gb") + ownQueue("", "x=3"), want: `a: {A100-SXM4-40GB: "1.5", other: 0}`,
		},
		"time slices": {input: resourceFlavor("x", "nvidia.com/gpu.product: Tesla-T4-SHARED") + ownQueue("", "x=8"), flags: "--gpu-replicas=4", want: "a: {Tesla T4: 2, other: 0}"},
		"a cohort":    {input: plain + ownQueue("cohortName: all", "f=4"), want: "a: {any: 4}", warning: "cohort all"},
		"a cohort of the previous version": {
			input: strings.ReplaceAll(plain+ownQueue("cohort: all", "f=4"), "v1beta2", "v1beta1"), want: "a: {any: 4}", warning: "cohort all",
		},
		"a queue on hold":          {input: plain + ownQueue("stopPolicy: Hold", "f=4"), want: "a: {any: 0}", warning: "stopPolicy: Hold"},
		"a quota that means none":  {input: plain + ownQueue("", "f=1E"), want: "a: {any: 1000000000}"},
		"two namespaces share one": {input: plain + ownQueue("", "f=5") + localQueue("b", "cq") + localQueue("b", "cq"), want: `a: {any: "2.5"}, b: {any: "2.5"}`, warning: "equal part"},
		"one namespace has two":    {input: plain + ownQueue("", "f=4") + clusterQueue("two", "namespaceSelector: {}", "f=1") + localQueue("a", "two"), want: "a: {any: 5}"},
		"the selector rules out a LocalQueue": {
			input: plain + clusterQueue("cq", "namespaceSelector: {matchLabels: {team: ml}}", "f=4") + localQueue("a", "cq") + localQueue("b", "cq") + namespace("a", "team: ml") + namespace("b", ""),
			want:  "a: {any: 4}",
		},
		"a selector of labels alone": {input: plain + clusterQueue("cq", "namespaceSelector: {matchLabels: {team: ml}}", "f=4") + namespace("a", "team: ml") + namespace("b", ""), want: "a: {any: 4}"},
		"a selector of names alone": {
			input: plain + clusterQueue("cq", "namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [b]}]}", "f=4"), want: "b: {any: 4}",
		},
		"a queue that nobody uses": {input: plain + ownQueue("", "f=4") + clusterQueue("idle", "namespaceSelector: {}", "f=1"), want: "a: {any: 4}", warning: "--queue idle=NAMESPACE"},
		"namespaces by flag":       {input: plain + clusterQueue("x", "", "f=1") + clusterQueue("z", "", "f=2"), flags: "--queue=x=a -nb", want: "a: {any: 1}, b: {any: 2}"},

		"KAI's limit":        {input: kai("q", "", "quota: 2.5, limit: 2.5") + podGroup("a", "q"), want: `a: {any: "2.5"}`},
		"over KAI's quota":   {input: kai("q", "", "quota: 2, limit: 4") + podGroup("a", "q"), want: "a: {any: 4}", warning: "take back"},
		"no limit":           {input: kai("q", "", "quota: 2, limit: -1") + podGroup("a", "q"), want: "a: {any: 2}", warning: "could borrow"},
		"an absent limit":    {input: kai("q", "", "quota: 2") + podGroup("a", "q"), want: "a: {any: 0}", warning: "gives it no GPU"},
		"no cap at all":      {input: kai("q", "", "quota: -1, limit: -1") + podGroup("a", "q") + kai("r", "", "quota: 1, limit: 1") + podGroup("b", "r"), want: "b: {any: 1}", warning: "has no cap"},
		"a parent's limit":   {input: kai("top", "", "limit: 3") + kai("q", "top", "quota: -1, limit: -1") + podGroup("a", "q"), want: "a: {any: 3}"},
		"a missing parent":   {input: kai("q", "top", "quota: 1, limit: 1") + podGroup("a", "q"), want: "a: {any: 1}", warning: "top is not in the input"},
		"the queue's name":   {input: kai("q", "", "quota: 1, limit: 1"), want: "q: {any: 1}", warning: "namespace of that name"},
		"below a thousandth": {input: kai("q", "", "quota: 1, limit: 0.3339"), flags: "-na", want: `a: {any: "0.333"}`},
		"a grandparent's too": {
			input: kai("top", "", "limit: 6") + kai("mid", "top", "limit: -1") + kai("x", "mid", "quota: 6, limit: 6") + kai("z", "top", "quota: 3, limit: 3"),
			flags: "--queue=x=a,z=b", want: "a: {any: 4}, b: {any: 2}", warning: "from 6 to 4",
		},
	} {
		t.Run(name, func(t *testing.T) {
			out, errOut, err := run(c.input, strings.Fields(c.flags+" --queues-as=quotas")...)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(asYAML(t, c.want), asYAML(t, gpusByNamespace(t, out))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if !strings.Contains(errOut, c.warning) || c.warning == "" && errOut != "" {
				t.Errorf("got the warnings %q, want %q", errOut, c.warning)
			}
		})
	}
}

func TestPodsStillWaitAndPreemptOnlyWhereTheQueueDid(t *testing.T) {
	for fields, want := range map[string]string{
		"preemption: {withinClusterQueue: LowerPriority}":                   "enforcement: Queue, queue: {preemption: LowerPriority}, total: {gpus: {any: 1}}",
		"preemption: {withinClusterQueue: Never, reclaimWithinCohort: Any}": "enforcement: Queue, total: {gpus: {any: 1}}",
	} {
		out, _, err := run(resourceFlavor("f", "") + ownQueue(fields, "f=1"))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(asYAML(t, want), asYAML(t, objectsIn(t, out)[0]["spec"])); diff != "" {
			t.Errorf("%s (-want +got):\n%s", fields, diff)
		}
	}
}

func TestAQueueThatCannotBeReadOrPlacedIsNamed(t *testing.T) {
	for want, c := range map[string]struct{ input, flags string }{
		`flavors[0].resources[0].nominalQuota is "many"`: {input: ownQueue("", "f=many")},
		"spec.cohrt is not a known field":                {input: ownQueue("cohrt: all", "f=1")},
		"pass the object as v1beta2 or v1beta1":          {input: strings.ReplaceAll(ownQueue("", "f=1"), "v1beta2", "v1alpha2")},
		"pass each ClusterQueue once":                    {input: ownQueue("", "f=1") + ownQueue("", "f=1")},
		"the flavors x, z are not known":                 {input: ownQueue("", "x=2", "z=16")},
		"pass --gpu-replicas":                            {input: resourceFlavor("x", "nvidia.com/gpu.product: Tesla-T4-SHARED") + ownQueue("", "x=8")},
		"counts shares of any size":                      {input: ownQueue("", "f=1", "f=8000=nvidia.com/gpumem")},
		"it has no namespaceSelector":                    {input: clusterQueue("cq", "", "f=1") + localQueue("a", "cq")},
		"add its LocalQueues":                            {input: clusterQueue("cq", "namespaceSelector: {}", "f=1") + namespace("a", "")},
		"spec.namespaceSelector is not valid":            {input: clusterQueue("cq", "namespaceSelector: {matchExpressions: [{key: k, operator: Is}]}", "f=1")},
		`"Large", which is not a valid name`:             {input: resourceFlavor("Large", "") + ownQueue("", "large=1")},
		"circle of parents":                              {input: kai("x", "z", "") + kai("z", "x", "")},
		`limit is "-2", which is negative`:               {input: kai("q", "", "limit: -2")},
		"no Namespace has its name":                      {kai("q", "", "limit: 1") + namespace("a", ""), "--queues-as=quotas"},
		"the queues x, z together":                       {kai("x", "", "limit: 1") + kai("z", "", "limit: 1"), "-na"},
		`--queue names "r"`:                              {kai("q", "", "limit: 1"), "--queue=r=a"},
		`--flavor names "g"`:                             {ownQueue("", "f=1"), "--flavor=g=T4"},
		"is not NAME=NAMESPACE":                          {kai("q", "", "limit: 1"), "--queue=q"},
		"is not NAME=MODEL":                              {ownQueue("", "f=1"), "--flavor=f"},
		`--queues-as "both" is not known`:                {ownQueue("", "f=1"), "--queues-as=both"},
		"remove it from the topmost cohort":              {input: cohort("x", "parentName: z") + cohort("z", "parentName: x") + member("a", "x", "f=1")},
		`spec.cohortName is "All"`:                       {input: member("a", "All", "f=1")},
		`borrowingLimit is "-1", which is negative`:      {input: member("a", "all", "f=1, borrowingLimit: -1")},
		`fairSharing.weight is "heavy"`:                  {input: cohort("all", "fairSharing: {weight: heavy}") + member("a", "all", "f=1")},
		"would let the team take all":                    {input: member("a", "all", "x=1", "z=1")},
		"a guarantee needs a number":                     {input: kai("top", "", "quota: -1, limit: -1") + kai("q", "top", "quota: -1, limit: -1")},
		"pass either -f FILE":                            {ownQueue("", "f=1"), "--from-cluster"},
	} {
		if out, _, err := run(c.input, strings.Fields(c.flags)...); out != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want only an error with %q, got %v\n%s", want, err, out)
		}
	}
}

func TestTheClusterGivesTheSameBudgetsAsItsFiles(t *testing.T) {
	input, err := os.ReadFile("testdata/queues.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var stored []client.Object
	var versions []schema.GroupVersion
	for _, content := range objectsIn(t, string(input)) {
		object := &unstructured.Unstructured{Object: content}
		stored = append(stored, object)
		versions = append(versions, object.GroupVersionKind().GroupVersion())
	}
	mapper := meta.NewDefaultRESTMapper(versions)
	for _, object := range stored {
		mapper.Add(object.GetObjectKind().GroupVersionKind(), meta.RESTScopeRoot)
	}
	const storedTeams = `everyone: {guaranteed: {H100 80GB HBM3: 12, Tesla T4: 16}, max: {H100 80GB HBM3: 12, Tesla T4: 16, other: 0}},
		research: {parent: everyone, in: team-a, guaranteed: {H100 80GB HBM3: 2, Tesla T4: 16}, max: {H100 80GB HBM3: 8, Tesla T4: 16, other: 0}},
		serving: {in: team-b, guaranteed: {any: "1.5"}, preemption: LowerPriority}`
	for flags, want := range map[string]string{
		"--from-cluster --queues-as=quotas":          `team-a: {H100 80GB HBM3: 2, Tesla T4: 16, other: 0}, team-b: {any: "1.5"}`,
		"-f=testdata/queues.yaml --queues-as=quotas": `team-a: {H100 80GB HBM3: 2, Tesla T4: 16, other: 0}, team-b: {any: "1.5"}`,
		"--from-cluster -n team-b":                   `team-b: {any: "1.5"}`,
		"--from-cluster":                             storedTeams, "-f=testdata/queues.yaml": storedTeams,
	} {
		streams, _, out, _ := genericiooptions.NewTestIOStreams()
		env := cmdutil.NewEnv(streams)
		env.Connect = func() (client.WithWatch, error) {
			return fake.NewClientBuilder().WithScheme(runtime.NewScheme()).WithRESTMapper(mapper).WithObjects(stored...).Build(), nil
		}
		command := NewCommand(env)
		env.Flags.AddFlags(command.PersistentFlags())
		command.SetArgs(strings.Fields(flags))
		command.SetErr(io.Discard)
		if err := command.Execute(); err != nil {
			t.Fatal(err)
		}
		summary := gpusByNamespace
		if want == storedTeams {
			summary = teamsIn
		}
		if diff := cmp.Diff(asYAML(t, want), asYAML(t, summary(t, out.String()))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", flags, diff)
		}
	}
}
