//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// action happens once. It draws all that it needs before it acts, and says what it did. Most faults go on in the background.
type action func(w *world, random *rand.Rand) (string, error)

// event is a fault, or a step of an upgrade.
type event struct {
	do                  action
	isFault, needsTeams bool
}

// deck returns the faults of one run. Those that stop a namespace or the cluster for long are few, or little would be admitted.
func deck(random *rand.Rand) (all []event) {
	for _, kind := range []struct {
		times int
		do    action
	}{
		{3, kill("controller-0", "controller-1")}, {3, kill("scheduler-0", "scheduler-1", "quotient-kube-scheduler")},
		{1, freeze("controller-0", "controller-1")}, {1, freeze("scheduler-0", "scheduler-1")}, {1, restartAPIServer}, {1, restoreEtcd},
		{5, cutWatches}, {8, holdWatches}, {7, loseAnswers}, {6, delayWrites}, {1, deleteLedger}, {1, corruptLedger}, {3, editQuota},
		{4, failGPU}, {4, failNode}, {1, deleteGPUNode},
	} {
		for range kind.times {
			all = append(all, event{do: kind.do, isFault: true})
		}
	}
	all = slices.Concat(all,
		slices.Repeat([]event{{do: moveNamespace, isFault: true, needsTeams: true}}, 8), slices.Repeat([]event{{do: deleteTeamQuota, isFault: true, needsTeams: true}}, 2))
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)))).Round(time.Millisecond)
}

// send waits for a process that is between two starts.
func (w *world) send(name string, signal syscall.Signal) (err error) {
	eventually(w.t, func() error {
		if err = w.signal(name, signal); betweenStarts(err) {
			return err
		}
		return nil
	})
	return err
}

func kill(names ...string) action {
	return func(w *world, random *rand.Rand) (string, error) {
		name := pick(random, names)
		return "kill " + name, w.send(name, syscall.SIGKILL)
	}
}

// leaderOf returns the replica whose log has most lately told of taking the lease.
func (w *world) leaderOf(names []string) string {
	return slices.MaxFunc(names, func(a, b string) int { return strings.Compare(w.tookLease(a), w.tookLease(b)) })
}

// tookLease returns a line that starts with the time.
func (w *world) tookLease(name string) (last string) {
	text, err := os.ReadFile(w.path("logs", name+".log"))
	must(w.t, err)
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, "Successfully acquired lease") {
			last = line
		}
	}
	return last
}

// freeze stops the leader for longer than its lease.
func freeze(names ...string) action {
	return func(w *world, random *rand.Rand) (string, error) {
		span := between(random, 17*time.Second, 22*time.Second)
		name := w.leaderOf(names)
		if w.tookLease(name) == "" {
			return "", fmt.Errorf("the logs of %q name no leader", names)
		}
		w.thawed.Go(func() {
			time.Sleep(span)
			_ = w.signal(name, syscall.SIGCONT) // It may have been killed meanwhile.
		})
		return fmt.Sprintf("freeze %s for %s", name, span), w.send(name, syscall.SIGSTOP)
	}
}

func (w *world) outage(f func()) {
	w.outages.Add(1)
	defer w.outages.Add(1)
	f()
	eventually(w.t, func() error {
		probe := objects.Pod("probe")
		probe.Namespace = metav1.NamespaceDefault
		return w.api.Create(w.t.Context(), probe, client.DryRunAll)
	})
}

func restartAPIServer(w *world, _ *rand.Rand) (_ string, err error) {
	w.outage(func() {
		err = errors.Join(w.send("kube-apiserver", syscall.SIGKILL), w.Suspend("kube-apiserver")(w.t.Context()))
	})
	return "kill the API server", err
}

func restoreEtcd(w *world, random *rand.Rand) (string, error) {
	age := between(random, 3*time.Second, 8*time.Second)
	w.saveEtcd()
	time.Sleep(age)
	w.outage(w.restoreEtcd)
	return fmt.Sprintf("restore etcd from a snapshot that is %s old", age), nil
}

func (w *world) link(random *rand.Rand) (string, *link) {
	account := pick(random, []string{"quotient-controller", "quotient-scheduler"})
	return account, w.links[account]
}

func cutWatches(w *world, random *rand.Rand) (string, error) {
	account, l := w.link(random)
	l.cut()
	return "cut the watches of " + account, nil
}

func holdWatches(w *world, random *rand.Rand) (string, error) {
	account, l := w.link(random)
	span := between(random, time.Second, 6*time.Second)
	l.hold(span)
	return fmt.Sprintf("hold up the watches of %s for %s", account, span), nil
}

func loseAnswers(w *world, random *rand.Rand) (string, error) {
	account, l := w.link(random)
	span := between(random, 500*time.Millisecond, 3*time.Second)
	l.set(&l.lossy, span)
	return fmt.Sprintf("lose the answers to the writes of %s for %s", account, span), nil
}

func delayWrites(w *world, random *rand.Rand) (string, error) {
	account, l := w.link(random)
	span := between(random, 500*time.Millisecond, 3*time.Second)
	l.set(&l.late, span)
	return fmt.Sprintf("fail the writes of %s for %s, and deliver them afterwards", account, span), nil
}

func (w *world) ledger(random *rand.Rand) *v1alpha1.GPULedger {
	name := pick(random, tenants).name
	if !w.hasNewerFeatures {
		name = pick(random, tenants[:olderTenants]).name
	} else if random.IntN(4) == 0 {
		name = pick(random, members)
	}
	return &v1alpha1.GPULedger{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func deleteLedger(w *world, random *rand.Rand) (string, error) {
	l := w.ledger(random)
	return "delete the ledger of " + l.Name, client.IgnoreNotFound(w.api.Delete(w.t.Context(), l))
}

// corruptLedger also holds up the syncer's watch, which would otherwise mend most of it before any pod came.
func corruptLedger(w *world, random *rand.Rand) (string, error) {
	l, nothing := w.ledger(random), fields{"requests": fields{"tflops": "0", "vram": "0"}, "workers": 0}
	spec := pick(random, []fields{
		{"used": nothing}, {"used": nothing, "reservations": nil, "state": "Open"}, {"used": nothing, "watermark": "999999999"}, {"reservations": nil, "watermark": "1"},
	})
	w.links["quotient-controller"].hold(3 * time.Second)
	time.Sleep(500 * time.Millisecond)
	return fmt.Sprintf("write %s into the ledger of %s", expect.JSON(spec), l.Name), client.IgnoreNotFound(w.api.Patch(w.t.Context(), l, merge(fields{"spec": spec})))
}

func editQuota(w *world, random *rand.Rand) (string, error) {
	spec := fields{"enforcement": pick(random, []string{"Enforce", "Queue"}), "total": fields{
		"requests": fields{"tflops": fmt.Sprint(150 + 50*random.IntN(6)), "vram": fmt.Sprint(32+8*random.IntN(6), "Gi")}, "maxWorkers": 4 + random.IntN(8),
	}}
	eventually(w.t, func() error { // The webhook may be down.
		return w.api.Patch(w.t.Context(), &v1alpha1.GPUResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "edited", Name: "q"}}, merge(fields{"spec": spec}))
	})
	return "edit a quota to " + expect.JSON(spec), nil
}

// breakNode changes a node for a while.
func (w *world) breakNode(random *rand.Rand, patch fields) (string, error) {
	name, span := pick(random, nodes), between(random, 3*time.Second, 15*time.Second)
	w.healed.Go(func() {
		time.Sleep(span)
		_ = w.healNode(w.t.Context(), name) // All are healed again at the end, since a restore can undo this.
	})
	return fmt.Sprintf("give node %s %s for %s", name, expect.JSON(patch), span), w.patchNode(w.t.Context(), name, patch)
}

func (w *world) patchNode(ctx context.Context, name string, patch fields) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return w.api.Status().Patch(ctx, node, merge(patch))
}

func annotated(key string, value any) fields {
	return fields{"metadata": fields{"annotations": fields{key: value}}}
}

func ready(status corev1.ConditionStatus) fields {
	return fields{"status": fields{"conditions": []fields{{"type": corev1.NodeReady, "status": status}}}}
}

func (w *world) healNode(ctx context.Context, name string) (err error) {
	for _, patch := range []fields{annotated(simnode.AnnotationFailedGPUs, nil), annotated(simnode.AnnotationAgent, nil), ready(corev1.ConditionTrue)} {
		err = errors.Join(err, w.patchNode(ctx, name, patch))
	}
	return err
}

func failGPU(w *world, random *rand.Rand) (string, error) {
	return w.breakNode(random, annotated(simnode.AnnotationFailedGPUs, pick(random, []string{"0", "1", "0,1"})))
}

func failNode(w *world, random *rand.Rand) (string, error) {
	return w.breakNode(random, pick(random, []fields{annotated(simnode.AnnotationAgent, "dead"), ready(corev1.ConditionFalse)}))
}

func deleteGPUNode(w *world, random *rand.Rand) (string, error) {
	node := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: pick(random, nodes)}}
	return "delete the GPUNode " + node.Name, client.IgnoreNotFound(w.api.Delete(w.t.Context(), node))
}
