package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/test/objects"
)

var (
	t4   = objects.Model("T4")
	h100 = objects.Model("H100")

	oneGPU = objects.Limits("nvidia.com/gpu", "1")
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

// cluster stands in for the API server and the ledger of one namespace.
type cluster struct {
	t failer
	handlers
	nodes    []corev1.Node
	gpuNodes []v1alpha1.GPUNode
	labels   map[string]string
	// quota, if set, is enforced. Use is counted either way.
	quota *v1alpha1.GPUResourceQuota
	used  gpu.Usage
	// down holds the failure of "terms", "ledger", "inventory" or "namespace".
	down map[string]error
}

// newCluster has a managed node n1 with a card of 100 TFlops and 24Gi, and two device-plugin nodes, t4 and h100.
func newCluster(t failer) *cluster {
	node, gpuNode := objects.ManagedNode("n1", 2, objects.Card)
	c := &cluster{
		t:        t,
		nodes:    []corev1.Node{*node, *objects.DevicePluginNode("t4", 2, t4), *objects.DevicePluginNode("h100", 2, h100)},
		gpuNodes: []v1alpha1.GPUNode{*gpuNode},
	}
	c.handlers = handlers{
		clock:   clocktesting.NewFakePassiveClock(time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)),
		options: Options{Namespace: "quotient-system", Policy: routing.Policy{ManagePeerShares: true, ReplaceSchedulers: dialect.Schedulers()}},
		quotas:  c,
		inventory: func(context.Context) (*pricing.Inventory, error) {
			return pricing.NewInventory(pricing.Config{Reference: h100}, c.nodes, c.gpuNodes), c.down["inventory"]
		},
		namespace: func(_ context.Context, name string) (*corev1.Namespace, error) {
			return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: c.labels}}, c.down["namespace"]
		},
	}
	return c
}

func (c *cluster) check(cost workload.Cost, used gpu.Usage) error {
	if c.quota == nil {
		return nil
	}
	return budget.Quotas{*c.quota}.Exceeded(cost, budget.Balance{Used: used}).OrNil()
}

func (*cluster) CanBorrow(context.Context, *corev1.Pod) (bool, error) { return false, nil }

func (c *cluster) Terms(context.Context, string, *corev1.Pod) (budget.Terms, error) {
	if c.quota == nil {
		return budget.Terms{}, c.down["terms"]
	}
	single := &c.quota.Spec.Single
	forGangs := budget.Quotas{*c.quota}.Terms(nil).Gang
	return budget.Terms{DefaultRequests: single.DefaultRequests, DefaultLimits: single.DefaultLimits, Gang: forGangs, Headroom: func(cost workload.Cost) pricing.Fit {
		switch {
		case c.check(cost, c.used) == nil:
			return pricing.FitsNow
		case c.check(cost, gpu.Usage{}) == nil:
			return pricing.FitsLater
		}
		return pricing.FitsNever
	}}, c.down["terms"]
}

func (c *cluster) Admit(_ context.Context, _ *corev1.Pod, cost workload.Cost, dryRun bool) ([]string, error) {
	if err := c.down["ledger"]; err != nil {
		return nil, fmt.Errorf("%w; %w", err, quota.ErrUnavailable)
	}
	err := c.check(cost, c.used)
	if err == nil && !dryRun {
		c.used = c.used.Add(cost.Total)
	}
	return nil, err
}

func (c *cluster) AdmitUpdate(ctx context.Context, u quota.Update) ([]string, error) {
	return c.Admit(ctx, u.Pod, u.After.Above(u.Before), u.DryRun)
}

func (c *cluster) AdmitClaim(ctx context.Context, w quota.ClaimWrite) ([]string, error) {
	return c.Admit(ctx, nil, w.Cost, w.DryRun)
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

func (c *cluster) request(object any) admission.Request {
	c.t.Helper()
	request := admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{Namespace: "ml", Operation: admissionv1.Create}}
	var err error
	request.Object.Raw, err = json.Marshal(object)
	c.must(err)
	return request
}

// mutate returns the pod as the API server would have it after applying the patch.
func (c *cluster) mutate(pod *corev1.Pod) (*corev1.Pod, admission.Response) {
	c.t.Helper()
	return c.patch(c.mutatePod, c.request(pod))
}

// update returns the request that changes a stored pod.
func (c *cluster) update(old, pod *corev1.Pod) admission.Request {
	c.t.Helper()
	request := c.request(pod)
	request.Operation, request.OldObject = admissionv1.Update, c.request(old).Object
	return request
}

// reachable lists the cluster's nodes that a pod's selector and affinity allow.
func (c *cluster) reachable(pod *corev1.Pod) string {
	var names []string
	for i := range c.nodes {
		if ok, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(&c.nodes[i]); ok && c.nodes[i].Labels[v1alpha1.LabelManaged] == "" {
			names = append(names, c.nodes[i].Name)
		}
	}
	return strings.Join(names, " ")
}

func (c *cluster) patch(handle admission.HandlerFunc, request admission.Request) (*corev1.Pod, admission.Response) {
	c.t.Helper()
	response := handle(c.t.Context(), request)
	data := request.Object.Raw
	if len(response.Patches) > 0 {
		text, err := json.Marshal(response.Patches)
		c.must(err)
		patch, err := jsonpatch.DecodePatch(text)
		c.must(err)
		data, err = patch.Apply(data)
		c.must(err)
	}
	mutated := &corev1.Pod{}
	c.must(json.Unmarshal(data, mutated))
	return mutated, response
}

func (c *cluster) validate(pod *corev1.Pod) admission.Response {
	c.t.Helper()
	return c.validatePod(c.t.Context(), c.request(pod))
}

// create runs both webhooks. The response has the warnings of both.
func (c *cluster) create(pod *corev1.Pod) (*corev1.Pod, admission.Response) {
	c.t.Helper()
	pod, mutation := c.mutate(pod)
	if !mutation.Allowed {
		return pod, mutation
	}
	return pod, c.validate(pod).WithWarnings(mutation.Warnings...)
}

// admitted creates a pod that must get in, and gives it with its warnings, one a line.
func (c *cluster) admitted(options ...objects.PodOption) (*corev1.Pod, string) {
	c.t.Helper()
	pod, response := c.create(podWith(options...))
	wantAllowed(c.t, response)
	return pod, strings.Join(response.Warnings, "\n")
}

// denied creates a pod that must be refused for good, with nothing charged.
func (c *cluster) denied(pod *corev1.Pod, parts ...string) {
	c.t.Helper()
	before := c.used
	_, response := c.create(pod)
	wantRefused(c.t, response, 403, parts...)
	if c.used != before {
		c.t.Fatalf("a denied pod took use from %v to %v", before, c.used)
	}
}

func (c *cluster) claims(pod *corev1.Pod) workload.RequestSet {
	c.t.Helper()
	set, err := workload.Decode(pod.Annotations[v1alpha1.AnnotationClaims], &pod.Spec)
	c.must(err)
	return set
}

func (c *cluster) wantVRAM(amount string) {
	c.t.Helper()
	if got := c.used.Requests[gpu.VRAM]; got != amounts("0", amount)[gpu.VRAM] {
		c.t.Fatalf("%d bytes are charged, want %s", got, amount)
	}
}

func wantAllowed(t failer, response admission.Response) {
	t.Helper()
	if !response.Allowed {
		t.Fatalf("refused with %d: %s", response.Result.Code, response.Result.Message)
	}
}

func wantRefused(t failer, response admission.Response, code int32, parts ...string) {
	t.Helper()
	if response.Allowed {
		t.Fatalf("allowed, want %d with %q", code, parts)
	}
	message := response.Result.Message
	if response.Result.Code != code || strings.Contains(message, "try again") != (code == 503) {
		t.Fatalf(`refused with %d: %s; want %d, and "try again" only with 503`, response.Result.Code, message, code)
	}
	for _, part := range parts {
		if !strings.Contains(message, part) {
			t.Fatalf("the refusal %q lacks %q", message, part)
		}
	}
}

// wantWarning checks for a part of the warnings, or that there are none if it is empty.
func wantWarning(t failer, warnings, part string) {
	t.Helper()
	if !strings.Contains(warnings, part) || part == "" && warnings != "" {
		t.Fatalf("warnings = %q, want %q", warnings, part)
	}
}

// podWith returns a pod with the scheduler that the API server fills in before admission.
func podWith(options ...objects.PodOption) *corev1.Pod {
	return objects.Pod("p", append([]objects.PodOption{objects.Scheduler(corev1.DefaultSchedulerName)}, options...)...)
}

// own adds annotations under Quotient's prefix, given as name, value, name, value.
func own(pairs ...string) objects.PodOption { return prefixed(v1alpha1.KeyPrefix, pairs) }

// fusion opts in to TensorFusion, and adds annotations under its prefix.
func fusion(pairs ...string) objects.PodOption {
	return all(objects.Labelled("tensor-fusion.ai/enabled", "true"), prefixed("tensor-fusion.ai/", pairs))
}

func prefixed(prefix string, pairs []string) objects.PodOption {
	return func(pod *corev1.Pod) {
		for i := 0; i < len(pairs); i += 2 {
			objects.Annotated(prefix+pairs[i], pairs[i+1])(pod)
		}
	}
}

func all(options ...objects.PodOption) objects.PodOption {
	return func(pod *corev1.Pod) {
		for _, option := range options {
			option(pod)
		}
	}
}

func privileged(pod *corev1.Pod) {
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
}

func withEnv(env ...corev1.EnvVar) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, env...) }
}

func requiredAffinity(terms ...corev1.NodeSelectorTerm) *corev1.Affinity {
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
}

func requiring(terms ...corev1.NodeSelectorTerm) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Affinity = requiredAffinity(terms...).DeepCopy() }
}

func in(key string, values ...string) []corev1.NodeSelectorRequirement {
	return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}
}

func amounts(tflops, vram string) gpu.Amounts {
	compute, memory := resource.MustParse(tflops), resource.MustParse(vram)
	return gpu.Amounts{compute.MilliValue(), memory.Value()}
}
