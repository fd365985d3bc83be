//go:build node && linux

package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/internal/standin"
	"quotient.dev/quotient/test/objects"
)

// startsDir is a volume in which each container notes its view whenever it starts.
const startsDir = "/starts"

// team is a namespace. Its client works in that namespace.
type team struct {
	client.Client
	t    *testing.T
	ctx  context.Context
	name string
}

// newTeam returns a team whose namespace has the labels, given as key, value. Its pods are gone when the test has ended.
func newTeam(t *testing.T, labels ...string) *team {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "team-"}}
	for i := 0; i < len(labels); i += 2 {
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, labels[i], labels[i+1])
	}
	ctx := context.WithoutCancel(t.Context())
	must(t, admin.Create(ctx, namespace))
	tm := &team{Client: client.NewNamespacedClient(admin, namespace.Name), t: t, ctx: ctx, name: namespace.Name}
	must(t, client.IgnoreAlreadyExists(tm.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}})))
	t.Cleanup(func() {
		if t.Failed() {
			events, err := kubectl("", "events", "-n", tm.name)
			t.Logf("the events of %s (%v):\n%s", tm.name, err, events)
		}
		tm.deletePods()
	})
	return tm
}

// in returns the same team for a subtest.
func (tm *team) in(t *testing.T) *team {
	sub := *tm
	sub.t = t
	return &sub
}

func (tm *team) deletePods() {
	tm.t.Helper()
	must(tm.t, tm.DeleteAllOf(tm.ctx, &corev1.Pod{}))
	eventually(tm.t, func() error {
		var list corev1.PodList
		must(tm.t, tm.List(tm.ctx, &list))
		return same("the number of pods left", 0, len(list.Items))
	})
}

// on keeps a pod to one card.
func on(card standin.Card) objects.PodOption {
	return objects.Annotated("nvidia.com/use-gpuuuid", card.UUID)
}

// apply creates a pod with kubectl. Its init containers note their view and exit, and the others note it and sleep.
func (tm *team) apply(name string, options ...objects.PodOption) *corev1.Pod {
	tm.t.Helper()
	pod := objects.Pod(name, options...)
	pod.APIVersion, pod.Kind, pod.Namespace = "v1", "Pod", tm.name
	pod.Spec.TerminationGracePeriodSeconds = new(int64(2))
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "starts"})
	for i, c := range workload.Containers(&pod.Spec) {
		script := probe + " >>" + startsDir + "/" + c.Name
		if i >= len(pod.Spec.InitContainers) {
			script = "trap exit TERM\n" + script + "\nsleep 86400 & wait"
		}
		c.Image, c.Command, c.VolumeMounts = image, []string{"sh", "-c", script}, append(c.VolumeMounts, corev1.VolumeMount{Name: "starts", MountPath: startsDir})
	}
	_, err := kubectl(asJSON(pod), "apply", "--validate=false", "-f", "-")
	must(tm.t, err)
	return pod
}

// await reads the pod again until it passes a check.
func (tm *team) await(pod *corev1.Pod, what string, check func() bool) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		var fresh corev1.Pod
		must(tm.t, tm.Get(tm.ctx, client.ObjectKeyFromObject(pod), &fresh))
		if *pod = fresh; !check() {
			return fmt.Errorf("pod %s is not %s: %s", pod.Name, what, asJSON(pod.Status))
		}
		return nil
	})
}

// awaitRunning returns the pod once all its app containers run.
func (tm *team) awaitRunning(pod *corev1.Pod) *corev1.Pod {
	tm.t.Helper()
	tm.await(pod, "running", func() bool {
		return pod.Status.Phase == corev1.PodRunning &&
			!slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })
	})
	return pod
}

// exec runs a script in a container, and returns what it prints.
func (tm *team) exec(pod *corev1.Pod, container, script string) string {
	tm.t.Helper()
	out, err := kubectl("", "exec", "-n", tm.name, pod.Name, "-c", container, "--", "sh", "-c", script)
	must(tm.t, err)
	return out
}

// allocated returns the cards that the scheduler chose for the first claim of a pod, once that runs.
func (tm *team) allocated(pod *corev1.Pod) []standin.Card {
	tm.t.Helper()
	parsed := workload.Parse(tm.awaitRunning(pod))
	must(tm.t, parsed.AllocationErr)
	var chosen []standin.Card
	for _, gpu := range parsed.Allocation.Assignments[0].GPUs {
		chosen = append(chosen, cards[slices.IndexFunc(cards, func(c standin.Card) bool { return c.UUID == gpu.UUID })])
	}
	return chosen
}

// addQuota gives the team a quota that all its pods fit, and waits until it is in force.
func (tm *team) addQuota() {
	tm.t.Helper()
	must(tm.t, tm.Create(tm.ctx, objects.VRAMQuota("q", "100Gi")))
	eventually(tm.t, func() error {
		return same("whether the quota is ready", true, meta.IsStatusConditionTrue(tm.quota().Conditions, v1alpha1.ConditionReady))
	})
}

func (tm *team) quota() v1alpha1.GPUResourceQuotaStatus {
	tm.t.Helper()
	var quota v1alpha1.GPUResourceQuota
	must(tm.t, tm.Get(tm.ctx, client.ObjectKey{Name: "q"}, &quota))
	return quota.Status
}

func (tm *team) awaitCharged(vram string) {
	tm.t.Helper()
	eventually(tm.t, func() error { return same("the VRAM charged", vram, tm.quota().Used.Requests.VRAM.String()) })
}

// awaitEvent waits for an event about an object, whose message has this text.
func awaitEvent(t *testing.T, object client.Object, reason, text string) {
	t.Helper()
	eventually(t, func() error {
		var list corev1.EventList
		must(t, admin.List(t.Context(), &list, client.InNamespace(object.GetNamespace()), client.MatchingFields{"involvedObject.name": object.GetName(), "reason": reason}))
		var messages []string
		for i := range list.Items {
			messages = append(messages, list.Items[i].Message)
		}
		if !slices.ContainsFunc(messages, func(message string) bool { return strings.Contains(message, text) }) {
			return fmt.Errorf("no %s event of %s says %q; they say %q", reason, object.GetName(), text, messages)
		}
		return nil
	})
}
