package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// labelTeam keeps a test's pods to its own nodes.
const labelTeam = "test.quotient.dev/team"

// team is a namespace with nodes of its own. Its client works in that namespace.
type team struct {
	client.Client
	t    *testing.T
	ctx  context.Context
	name string

	mu       sync.Mutex
	warnings []string
}

// newTeam returns a team with one node that has one card of 100 TFlops and 24Gi.
func newTeam(t *testing.T) *team {
	t.Helper()
	tm := newBareTeam(t)
	tm.addManagedNode("n1", 1, objects.Card)
	return tm
}

// newBareTeam returns a team without nodes. Its namespace gets the labels, given as key, value.
func newBareTeam(t *testing.T, labels ...string) *team {
	t.Helper()
	tm := &team{t: t, ctx: t.Context()}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "team-"}}
	for i := 0; i < len(labels); i += 2 {
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, labels[i], labels[i+1])
	}
	must(t, admin.Create(tm.ctx, namespace))
	tm.name = namespace.Name
	config := cluster.Config()
	config.WarningHandlerWithContext = tm
	c, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper()})
	must(t, err)
	tm.Client = client.NewNamespacedClient(c, tm.name)
	must(t, client.IgnoreAlreadyExists(tm.Create(tm.ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}})))
	t.Cleanup(func() { must(t, admin.Delete(context.Background(), namespace)) })
	return tm
}

func (tm *team) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	tm.mu.Lock()
	defer tm.mu.Unlock()
	tm.warnings = append(tm.warnings, text)
}

// takeWarnings returns the warnings since it was last called.
func (tm *team) takeWarnings() string {
	tm.mu.Lock()
	defer tm.mu.Unlock()
	all := strings.Join(tm.warnings, "\n")
	tm.warnings = nil
	return all
}

func (tm *team) nodeName(short string) string { return tm.name + "-" + short }

func (tm *team) addManagedNode(short string, gpus int, m gpu.Model) *v1alpha1.GPUNode {
	tm.t.Helper()
	node, gpuNode := objects.ManagedNode(tm.nodeName(short), gpus, m)
	tm.addNode(node, gpuNode)
	tm.awaitPricedOn(node.Name, m, objects.VRAM("100%"))
	return gpuNode
}

func (tm *team) addDevicePluginNode(short string, gpus int, m gpu.Model) {
	tm.t.Helper()
	node := objects.DevicePluginNode(tm.nodeName(short), gpus, m)
	node.Status.Conditions = nil // As a user would write it; the simulated kubelet reports it Ready.
	tm.addNode(node, nil)
	tm.awaitPricedOn(node.Name, m, objects.Limits("nvidia.com/gpu", "1"))
}

func (tm *team) addNode(node *corev1.Node, gpuNode *v1alpha1.GPUNode) {
	tm.t.Helper()
	node.Labels[labelTeam] = tm.name
	must(tm.t, simnode.Add(tm.ctx, admin, node, gpuNode))
	tm.t.Cleanup(func() { must(tm.t, simnode.Remove(context.Background(), admin, node.Name)) })
}

// awaitPricedOn waits until every replica knows a node. It asks in a namespace without quotas.
func (tm *team) awaitPricedOn(node string, m gpu.Model, wholeCard objects.PodOption) {
	tm.t.Helper()
	want := fmt.Sprintf(`"price":{"requests":{"tflops":%q,"vram":%q}`, gpu.TFlops.Format(m.Capacity[gpu.TFlops]), gpu.VRAM.Format(m.Capacity[gpu.VRAM]))
	onEveryReplica(tm.t, func() error {
		pod := objects.Pod("probe", wholeCard)
		pod.Namespace, pod.Spec.NodeSelector = metav1.NamespaceDefault, map[string]string{corev1.LabelHostname: node}
		if err := admin.Create(tm.ctx, pod, client.DryRunAll); err != nil {
			return err
		}
		return contains(pod.Annotations[v1alpha1.AnnotationClaims], want)
	})
}

// pod returns a pod for the team's nodes.
func (tm *team) pod(name string, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, options...)
	pod.Namespace, pod.Spec.NodeSelector = tm.name, map[string]string{labelTeam: tm.name}
	return pod
}

// admit creates a pod, and gives it as it was stored.
func (tm *team) admit(name string, options ...objects.PodOption) *corev1.Pod {
	tm.t.Helper()
	pod := tm.pod(name, options...)
	must(tm.t, tm.Create(tm.ctx, pod))
	return pod
}

// deny checks that a pod is refused with 403 and these texts.
func (tm *team) deny(pod *corev1.Pod, texts ...string) {
	tm.t.Helper()
	must(tm.t, forbidden(tm.Create(tm.ctx, pod), texts...))
}

func forbidden(err error, texts ...string) error {
	if !apierrors.IsForbidden(err) {
		return fmt.Errorf("want a refusal with status 403, got: %w", err)
	}
	return contains(err.Error(), texts...)
}

// addQuota creates a quota and waits until it is in force.
func (tm *team) addQuota(quota *v1alpha1.GPUResourceQuota) {
	tm.t.Helper()
	must(tm.t, tm.Create(tm.ctx, quota))
	tm.awaitCondition(quota.Name, v1alpha1.ConditionReady, metav1.ConditionTrue)
}

func (tm *team) quota(name string) *v1alpha1.GPUResourceQuota {
	tm.t.Helper()
	quota := &v1alpha1.GPUResourceQuota{}
	must(tm.t, tm.Get(tm.ctx, client.ObjectKey{Name: name}, quota))
	return quota
}

// queues returns what the namespace's quotas say of its queue, for a test's message.
func (tm *team) queues() (text string) {
	tm.t.Helper()
	var quotas v1alpha1.GPUResourceQuotaList
	must(tm.t, tm.List(tm.ctx, &quotas))
	for i := range quotas.Items {
		text += asJSON(quotas.Items[i].Status.Queued)
	}
	return text
}

func (tm *team) awaitCondition(quota, kind string, status metav1.ConditionStatus) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		q := tm.quota(quota)
		if c := meta.FindStatusCondition(q.Status.Conditions, kind); c == nil || c.Status != status || c.ObservedGeneration != q.Generation {
			return fmt.Errorf("%s is not %s at generation %d in %+v", kind, status, q.Generation, q.Status.Conditions)
		}
		return nil
	})
}

// awaitUsed waits until the quota named "q" shows these requests and workers, and nothing reserved. An empty amount is not checked.
func (tm *team) awaitUsed(tflops, vram string, workers int32) {
	tm.t.Helper()
	is := func(q resource.Quantity, want string) bool { return want == "" || q.Equal(resource.MustParse(want)) }
	eventually(tm.t, func() error {
		status := tm.quota("q").Status
		if used := status.Used; used == nil || !is(used.Requests.TFlops, tflops) || !is(used.Requests.VRAM, vram) || used.Workers != workers || status.Reserved.Workers > 0 {
			return fmt.Errorf("want %q TFlops, %q and %d workers in use, and nothing reserved; the status is %s", tflops, vram, workers, asJSON(status))
		}
		return nil
	})
}

func (tm *team) pods() []corev1.Pod {
	tm.t.Helper()
	var list corev1.PodList
	must(tm.t, tm.List(tm.ctx, &list))
	return list.Items
}

// awaitRunning returns the pod once it runs.
func (tm *team) awaitRunning(pod *corev1.Pod) *corev1.Pod {
	tm.t.Helper()
	eventually(tm.t, func() error {
		if must(tm.t, tm.Get(tm.ctx, client.ObjectKeyFromObject(pod), pod)); pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("pod %s is not running: %s", pod.Name, asJSON(pod.Status))
		}
		return nil
	})
	return pod
}

// events returns the notes of the team's events that have this reason.
func (tm *team) events(reason string) []string {
	tm.t.Helper()
	var list eventsv1.EventList
	must(tm.t, tm.List(tm.ctx, &list, client.MatchingFields{"reason": reason}))
	var notes []string
	for i := range list.Items {
		notes = append(notes, list.Items[i].Note)
	}
	return notes
}

func (tm *team) awaitEvent(reason string, texts ...string) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		notes := tm.events(reason)
		if len(notes) == 0 {
			return fmt.Errorf("there is no %s event", reason)
		}
		return contains(strings.Join(notes, "\n"), texts...)
	})
}

func (tm *team) labelNamespace(key, valueJSON string) {
	tm.t.Helper()
	must(tm.t, admin.Patch(tm.ctx, namespaceNamed(tm.name), merge(`{"metadata":{"labels":{%q:%s}}}`, key, valueJSON)))
}

func namespaceNamed(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func merge(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}
