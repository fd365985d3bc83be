package doctor

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	runtimeschema "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/config"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/objects"
)

const (
	day = 24 * time.Hour
	own = "gpu-system"
)

var now = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

// cluster starts as a healthy install in a namespace of its own, with a Service, a quota, and the managed node n1.
type cluster struct {
	t       *testing.T
	facts   facts
	objects []client.Object
	// answers holds the reply to the dry run for each guard, and dryRuns the namespace that each was sent to.
	answers map[string]error
	dryRuns [5]string
	// betaClaims is true if the cluster serves ResourceClaims as v1beta1.
	betaClaims bool
	// refusal, if set, may fail a read.
	refusal func(kind, namespace string) error
}

var guards = [5]string{"mutate-pod.quotient.dev", "validate-pod.quotient.dev", "validate-quota.quotient.dev", "quotient-bindings", teamWebhook}

func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{t: t, facts: facts{home: "team-a", kubernetes: "v1.32.0-eks-5ca49cb", now: now}, answers: map[string]error{
		guards[3]: errors.New(`bindings "x" is forbidden: ValidatingAdmissionPolicy 'quotient-bindings' with binding 'quotient-bindings' denied request: no`),
	}}
	for _, guard := range append(guards[:3:3], teamWebhook) {
		c.answers[guard] = fmt.Errorf("admission webhook %q denied the request: no", guard)
	}
	files, err := fs.Glob(config.Manifests, "crd/*.yaml")
	c.must(err)
	for _, file := range files {
		data, err := config.Manifests.ReadFile(file)
		crd := &unstructured.Unstructured{}
		c.must(errors.Join(err, yaml.Unmarshal(data, &crd.Object)))
		crd.Object["status"] = established("True", "")
		c.add(crd)
	}
	for _, object := range slices.Concat(manifests.Webhooks(own), manifests.Policies(own)) {
		c.add(object.(client.Object))
	}
	c.setBundle(c.authority(-day, 3650*day))
	quota := objects.VRAMQuota("budget", "10Gi")
	quota.Namespace, quota.CreationTimestamp = "team-a", ago(time.Hour)
	quota.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
	c.add(quota, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team-a"}}, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "quotient-webhook"}},
		&discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "slice", Labels: map[string]string{discoveryv1.LabelServiceName: "quotient-webhook"}},
			Endpoints:  []discoveryv1.Endpoint{{Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
		})
	for _, name := range []string{"quotient-controller", "quotient-scheduler"} {
		c.add(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: name}, Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("pod-1_uid"), LeaseDurationSeconds: new(int32(15)), RenewTime: &metav1.MicroTime{Time: now.Add(-14 * time.Second)},
		}})
	}
	c.addNode("n1")
	c.add(objects.DevicePluginNode("unmanaged", 8, objects.Model("T4")))
	return c
}

func established(status, message string) map[string]any {
	return map[string]any{"conditions": []any{map[string]any{"type": "Established", "status": status, "message": message}}}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) add(objects ...client.Object) { c.objects = append(c.objects, objects...) }

func (c *cluster) addNode(name string) {
	node, gpuNode := objects.ManagedNode(name, 2, objects.Card)
	node.Status.NodeInfo.ContainerRuntimeVersion = "containerd://2.2.0"
	c.add(node, gpuNode, heartbeat.Lease(own, node, 10*time.Second, now.Add(-39*time.Second)))
}

// observe gives the node "unmanaged" an observer, and returns what that has published.
func (c *cluster) observe() *v1alpha1.GPUNodeStatus {
	node, gpuNode := objects.ManagedNode("unmanaged", 2, objects.Model("T4"))
	gpuNode.Status.Observed = true
	c.add(gpuNode, heartbeat.Lease(own, node, 10*time.Second, now))
	return &gpuNode.Status
}

// addCloudNodes adds managed nodes with AKS's GPU label, and nodes without GPUs.
func (c *cluster) addCloudNodes(managed, others int) {
	for i := range managed {
		name := fmt.Sprint("aks-", i)
		c.addNode(name)
		find[*corev1.Node](c, name).Labels["kubernetes.azure.com/accelerator"] = "nvidia"
	}
	for i := range others {
		c.add(objects.Node(fmt.Sprint("cpu-", i)))
	}
}

func (c *cluster) addAutoscaler(health string, unready int) {
	c.add(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cluster-autoscaler-status"},
		Data:       map[string]string{"status": fmt.Sprintf("clusterWide: {health: {status: %s, nodeCounts: {registered: {unready: {total: %d}}}}}", health, unready)},
	})
}

// addDriver adds NVIDIA's classes, and a node's T4s as its DRA driver publishes them.
func (c *cluster) addDriver() {
	for _, class := range objects.DeviceClasses() {
		c.add(&class)
	}
	c.add(objects.GPUSlice("dra", 2, objects.Model("T4")))
}

func (c *cluster) addClaim(namespace string, request resourcev1.DeviceRequest) {
	claim := objects.Claim("c", request)
	claim.Namespace = namespace
	c.add(claim)
}

func withoutDRA(kind, _ string) error {
	if kind == "DeviceClass" || kind == "ResourceSlice" || kind == "ResourceClaim" {
		return &meta.NoKindMatchError{}
	}
	return nil
}

func (c *cluster) removeClaimWebhook() {
	hooks := &find[*admissionv1.ValidatingWebhookConfiguration](c, "quotient").Webhooks
	*hooks = slices.DeleteFunc(*hooks, func(h admissionv1.ValidatingWebhook) bool { return h.Name == claimWebhook })
}

// replaceInConditions edits the validating webhooks' match conditions, as the chart does.
func (c *cluster) replaceInConditions(old, text string) {
	hooks := find[*admissionv1.ValidatingWebhookConfiguration](c, "quotient").Webhooks
	for i := range hooks {
		for j := range hooks[i].MatchConditions {
			hooks[i].MatchConditions[j].Expression = strings.ReplaceAll(hooks[i].MatchConditions[j].Expression, old, text)
		}
	}
}

func (c *cluster) capGPUs(keys string) {
	c.quota().Spec.Total.GPUs = objects.Quota("", "{total: {gpus: {"+keys+"}}}").Spec.Total.GPUs
}

// addPod adds a pod that has waited this long for Quotient's scheduler.
func (c *cluster) addPod(name string, age time.Duration, conditions ...corev1.PodCondition) *corev1.Pod {
	pod := objects.Pod(name, objects.Scheduler(v1alpha1.SchedulerName))
	pod.Namespace, pod.CreationTimestamp, pod.Status = "team-a", ago(age), corev1.PodStatus{Phase: corev1.PodPending, Conditions: conditions}
	c.add(pod)
	return pod
}

// addTeam adds an old team that is Ready and backed, and then sets these conditions.
func (c *cluster) addTeam(name string, conditions ...metav1.Condition) *v1alpha1.GPUTeam {
	t := &v1alpha1.GPUTeam{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: ago(time.Hour)}}
	healthy := []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}, {Type: v1alpha1.ConditionGuaranteeBacked, Status: metav1.ConditionTrue}}
	for _, condition := range append(healthy, conditions...) {
		meta.SetStatusCondition(&t.Status.Conditions, condition)
	}
	c.add(t)
	return t
}

// addTeamQuota puts a namespace into a team, as its users see that.
func (c *cluster) addTeamQuota(namespace string, teams ...v1alpha1.TeamReport) {
	quota := budget.NewTeamQuota(namespace)
	quota.Status.Teams, quota.Status.Conditions = teams, []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
	c.add(quota)
}

// addGPUPod adds a running pod that a device plugin serves.
func (c *cluster) addGPUPod(namespace, name string) *corev1.Pod {
	pod := objects.Pod(name, objects.Limits("nvidia.com/gpu", "1"), objects.OnNode("unmanaged"))
	pod.Namespace = namespace
	c.add(pod)
	return pod
}

func named[T client.Object](name string) func(client.Object) bool {
	return func(o client.Object) bool {
		_, is := o.(T)
		return is && (name == "" || o.GetName() == name)
	}
}

func find[T client.Object](c *cluster, name string) T {
	return c.objects[slices.IndexFunc(c.objects, named[T](name))].(T)
}

// remove takes out the object of this type and name, or all of the type.
func remove[T client.Object](c *cluster, name string) {
	c.objects = slices.DeleteFunc(c.objects, named[T](name))
}

func (c *cluster) node() *corev1.Node         { return find[*corev1.Node](c, "n1") }
func (c *cluster) gpuNode() *v1alpha1.GPUNode { return find[*v1alpha1.GPUNode](c, "n1") }
func (c *cluster) quota() *v1alpha1.GPUResourceQuota {
	return find[*v1alpha1.GPUResourceQuota](c, "budget")
}

func (c *cluster) crd() *unstructured.Unstructured {
	return find[*unstructured.Unstructured](c, "gpuresourcequotas.quotient.dev")
}

// specFields returns the fields of a quota's spec, as its CRD has them.
func (c *cluster) specFields() map[string]any {
	version := c.crd().Object["spec"].(map[string]any)["versions"].([]any)[0].(map[string]any)
	fields, _, err := unstructured.NestedFieldNoCopy(version, "schema", "openAPIV3Schema", "properties", "spec", "properties")
	c.must(err)
	return fields.(map[string]any)
}

func (c *cluster) validator() *admissionv1.ValidatingWebhook {
	return &find[*admissionv1.ValidatingWebhookConfiguration](c, "quotient").Webhooks[0]
}

func (c *cluster) lapse(lease string) {
	find[*coordinationv1.Lease](c, lease).Spec.RenewTime.Time = now.Add(-5 * time.Minute)
}

func (c *cluster) editClients(edit func(*admissionv1.WebhookClientConfig)) {
	mutating, validating := find[*admissionv1.MutatingWebhookConfiguration](c, "quotient"), find[*admissionv1.ValidatingWebhookConfiguration](c, "quotient")
	for i := range mutating.Webhooks {
		edit(&mutating.Webhooks[i].ClientConfig)
	}
	for i := range validating.Webhooks {
		edit(&validating.Webhooks[i].ClientConfig)
	}
}

func (c *cluster) setBundle(parts ...[]byte) {
	c.editClients(func(config *admissionv1.WebhookClientConfig) { config.CABundle = slices.Concat(parts...) })
}

// authority returns a CA that is valid between these offsets from now.
func (c *cluster) authority(from, until time.Duration) []byte {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	c.must(err)
	template := &x509.Certificate{NotBefore: now.Add(from), NotAfter: now.Add(until)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	c.must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// failCalls makes each call to a webhook fail. A pod gets no further than the first.
func (c *cluster) failCalls(cause string) {
	for guard, first := range map[string]string{guards[0]: guards[0], guards[1]: guards[0], guards[2]: guards[2], teamWebhook: teamWebhook} {
		c.answers[guard] = apierrors.NewInternalError(fmt.Errorf("failed calling webhook %q: failed to call webhook: %s", first, cause))
	}
}

// fail sets a condition of n1's GPUNode to false, as the agent does.
func (c *cluster) fail(kind, reason string, vital bool) {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: "The agent says " + reason + ".", LastTransitionTime: ago(time.Minute)}
	meta.SetStatusCondition(&c.gpuNode().Status.Conditions, condition)
	if condition.Type = v1alpha1.ConditionReady; vital {
		meta.SetStatusCondition(&c.gpuNode().Status.Conditions, condition)
	}
}

func (c *cluster) withdraw(reason string) {
	card := &c.gpuNode().Status.GPUs[1]
	card.Healthy, card.Reason, card.Message = false, reason, "The card says "+reason+"."
	c.fail(v1alpha1.ConditionGPUsHealthy, "GPUsWithdrawn", false)
}

func (c *cluster) create(_ context.Context, _ client.WithWatch, object client.Object, options ...client.CreateOption) error {
	if len(new(client.CreateOptions).ApplyOptions(options).DryRun) == 0 {
		c.t.Errorf("a %T was created for good", object)
	}
	i := 1
	switch object.(type) {
	case *v1alpha1.GPUResourceQuota:
		i = 2
	case *v1alpha1.GPUTeam:
		i = 4
	case *corev1.Binding:
		i = 3
	default:
		if object.GetAnnotations()[v1alpha1.AnnotationVRAMRequest] == "none" {
			i = 0
		} else if c.answers[guards[0]] != nil {
			object.GetAnnotations()[v1alpha1.AnnotationClaims] = "{}"
		}
	}
	c.dryRuns[i] = object.GetNamespace()
	return c.answers[guards[i]]
}

func (c *cluster) mayRead(object any, namespace string) error {
	if c.refusal == nil {
		return nil
	}
	_, kind, _ := strings.Cut(fmt.Sprintf("%T", object), ".")
	if u, is := object.(*unstructured.Unstructured); is {
		kind = u.GetKind()
	}
	return c.refusal(strings.TrimSuffix(kind, "List"), namespace)
}

func (c *cluster) client() client.WithWatch {
	scheme, err := manager.Scheme()
	c.must(err)
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, object := range c.objects {
		if crd, is := object.(*unstructured.Unstructured); is {
			mapper.Add(v1alpha1.GroupVersion.WithKind(recast[struct{ Names struct{ Kind string } }](crd.Object["spec"]).Names.Kind), meta.RESTScopeRoot)
		}
	}
	var served meta.RESTMapper = mapper
	if c.betaClaims {
		version := runtimeschema.GroupVersion{Group: resourcev1.GroupName, Version: "v1beta1"}
		beta := meta.NewDefaultRESTMapper([]runtimeschema.GroupVersion{version})
		beta.Add(version.WithKind("ResourceClaim"), meta.RESTScopeNamespace)
		served = meta.MultiRESTMapper{mapper, beta}
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(served).WithObjects(c.objects...).
		WithObjectTracker(clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())).
		WithIndex(&corev1.Pod{}, "spec.schedulerName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.SchedulerName} }).
		WithInterceptorFuncs(interceptor.Funcs{
			Create: c.create,
			Get: func(ctx context.Context, next client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
				if err := c.mayRead(into, key.Namespace); err != nil {
					return err
				}
				return next.Get(ctx, key, into)
			},
			List: func(ctx context.Context, next client.WithWatch, into client.ObjectList, options ...client.ListOption) error {
				if err := c.mayRead(into, new(client.ListOptions).ApplyOptions(options).Namespace); err != nil {
					return err
				}
				return next.List(ctx, into, options...)
			},
		}).Build()
}

func (c *cluster) examine() *report {
	c.t.Helper()
	c.must(c.facts.gather(c.t.Context(), c.client()))
	return diagnose(&c.facts)
}
