//go:build faults

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// forTeams is the label of a namespace's team, and the label and taint of the teams' nodes.
const forTeams = "faults.test/team"

var (
	children = []string{"first", "second"}
	// movingMembers are below the parent, in either child.
	movingMembers = []string{history.TeamPrefix + "a", history.TeamPrefix + "b", history.TeamPrefix + "c"}
	members       = append([]string{history.Outsider}, movingMembers...)
)

// addTeams adds teams whose guarantees are most of four cards, and whose maxes are more than those.
func (w *world) addTeams() {
	ctx := w.t.Context()
	for i := range 2 {
		node, gpuNode := objects.ManagedNode(fmt.Sprint(history.TeamPrefix, i), 2, objects.Model("Small=100/24Gi"))
		node.Labels[forTeams], node.Spec.Taints = "true", []corev1.Taint{{Key: forTeams, Effect: corev1.TaintEffectNoSchedule}}
		must(w.t, simnode.Add(ctx, w.api, node, gpuNode))
	}
	selects := func(name string) string {
		return fmt.Sprintf("namespaceSelector: {matchLabels: {%s: %s}}, ", forTeams, name)
	}
	w.create(objects.Team(history.Parent, "guaranteed: {vram: 48Gi}, max: {vram: 72Gi}"))
	w.create(objects.Team(history.Outsider, selects(history.Outsider)+"guaranteed: {vram: 32Gi}, max: {vram: 80Gi}"))
	for _, name := range children {
		w.create(objects.Team(name, selects(name)+"guaranteed: {vram: 24Gi}, parent: "+history.Parent))
	}
	for i, name := range members {
		team := children[i%len(children)]
		if name == history.Outsider {
			team = name
		}
		w.addNamespace(name, map[string]string{forTeams: team})
	}
}

// asMember has a pod go to the teams' nodes.
func asMember(pod *corev1.Pod, canBorrow bool) *corev1.Pod {
	pod.Annotations[history.AnnotationBorrow] = fmt.Sprint(canBorrow)
	pod.Spec.NodeSelector, pod.Spec.Tolerations = map[string]string{forTeams: "true"}, []corev1.Toleration{{Key: forTeams, Operator: corev1.TolerationOpExists}}
	return pod
}

// startMembers has the namespaces of teams act in turn, so that together they add about as much load as two other tenants.
func (w *world) startMembers(seed uint64) func(context.Context) {
	random := rand.New(rand.NewPCG(seed, uint64(len(tenants)+1)))
	var all []*tenant
	for _, name := range slices.Concat(members, members[:1]) {
		all = append(all, &tenant{world: w, namespace: name, random: random, made: 1_000_000 * len(all)})
	}
	return func(ctx context.Context) { pick(random, all).act(ctx) }
}

// newPod returns a pod of the tenant's. One of a team has no priority, so that only a guarantee can evict it.
func (tn *tenant) newPod(name string, isUrgent bool) *corev1.Pod {
	if strings.HasPrefix(tn.namespace, history.TeamPrefix) {
		return asMember(resizable(10, 4+4*tn.random.Int64N(4)).pod(tn.namespace, name), tn.random.IntN(4) > 0)
	}
	pod := pick(tn.random, asks).pod(tn.namespace, name)
	if isUrgent {
		pod.Spec.PriorityClassName = urgent
	}
	return pod
}

func moveNamespace(w *world, random *rand.Rand) (string, error) {
	namespace, team := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: pick(random, movingMembers)}}, pick(random, children)
	return fmt.Sprintf("move %s to team %s", namespace.Name, team), w.api.Patch(w.t.Context(), namespace, merge(fields{"metadata": fields{"labels": fields{forTeams: team}}}))
}

func deleteTeamQuota(w *world, random *rand.Rand) (string, error) {
	quota := &v1alpha1.GPUResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: pick(random, members), Name: v1alpha1.TeamQuotaName}}
	return "delete the team's quota in " + quota.Namespace, client.IgnoreNotFound(w.api.Delete(w.t.Context(), quota))
}

// plantInTeams breaks each promise of teams, once the webhooks have gone.
func (w *world) plantInTeams(t *testing.T, finds func(string)) {
	t.Helper()
	var pod *corev1.Pod
	for i := range 6 {
		pod = asMember(resizable(10, 16).pod(history.Outsider, fmt.Sprint("planted-", i)), false)
		must(t, w.api.Create(t.Context(), pod))
	}
	finds("guarantee exceeded: pod team-outsider/planted-2")
	finds("max exceeded: pod team-outsider/planted-5")
	finds("the status of team team-outsider has 0Mi in use")
	eviction := fields{"status": fields{"conditions": []fields{{"type": corev1.DisruptionTarget, "status": "True", "reason": "EvictionByEvictionAPI"}}}}
	must(t, w.api.Status().Patch(t.Context(), pod, merge(eviction)))
	finds("pod team-outsider/planted-5 is reclaimed, and is not marked")
}
