package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

const (
	manyTeams, departments, teamNodes = 1000, 10, 100
	// reclaims is how many pods of an owner take a node back, one after the other.
	reclaims = 20
)

// teams measures how fast the queued pods of many teams are released, and how soon an owner has its GPUs back.
func teams(ctx context.Context, t *table) {
	var toBinding samples
	var peak float64
	inTeams := releaseRate(ctx, "teams", manyTeams, (*queueRig).addTeams, func(r *queueRig) {
		peak, toBinding = r.peakMiB(leader), r.reclaimDelays()
	})
	inQueues := releaseRate(ctx, "queues", manyTeams, (*queueRig).addQueues, nil)
	inOneQueue := releaseRate(ctx, "queue", 1, (*queueRig).addQueues, nil)

	t.row("Pods released a second in 1,000 teams, against 1,000 namespaces with a queue", samples{inTeams}, samples{inQueues}, ratioAtLeast(0.8))
	t.row("  Against one namespace with a queue", samples{inTeams}, samples{inOneQueue}, ratioAtLeast(0.8))
	t.row("  The controller's peak MiB", samples{peak}, nil, target{})
	t.row("Seconds from the end of its victims until an owner's pod is bound, among those teams", toBinding, nil, atMost(2))
}

// releaseRate has pods wait for cordoned nodes, and returns how many are released a second once those are open. then, if set, gets the rig afterwards.
func releaseRate(ctx context.Context, name string, namespaces int, addBudgets, then func(*queueRig)) float64 {
	ctx, stop := context.WithCancel(ctx)
	r := &queueRig{rig: start(ctx, teamNodes, 1), namespaces: namespaces}
	defer r.close()
	defer stop()
	r.follow()
	check(together(clients, namespaces, func(i int) error { return r.addNamespace(r.namespace(i), false) }))
	addBudgets(r)
	r.awaitQuotas()
	r.cordon(true)
	r.settle()
	check(together(clients, queuedPods, func(i int) error {
		return r.create(r.namespace(i), objects.Pod(fmt.Sprint("queued-", i), objects.VRAM("1Gi"), mayBorrow))
	}))
	r.settle()

	var profiling sync.WaitGroup
	profiling.Go(func() { r.profile("release-"+name, leader, "profile?seconds=20") })
	defer profiling.Wait()
	began := time.Now()
	r.cordon(false)
	var released []time.Time
	r.await("the pods to be released", time.Second, func() bool { released, _ = r.seen(); return len(released) == queuedPods })
	rate := queuedPods / released[queuedPods-1].Sub(began).Seconds()
	progress("  %s: %.0f a second", name, rate)
	if then != nil {
		then(r)
	}
	return rate
}

var mayBorrow = objects.Annotated(v1alpha1.AnnotationBorrow, "true")

func (r *queueRig) addQueues() {
	check(together(clients, r.namespaces, func(i int) error { return r.addQuota(r.namespace(i), "enforcement: Queue\n"+roomy) }))
}

// addTeams gives each namespace a team, whose guarantee holds two of its five pods. Each lift is also checked against its department's max.
func (r *queueRig) addTeams() {
	began := time.Now()
	for i := range departments {
		check(r.api.Create(r.ctx, objects.Team(fmt.Sprint("department-", i), "guaranteed: {vram: 200Gi}, max: {vram: 100Ti}")))
	}
	check(together(4, r.namespaces, func(i int) error {
		return r.api.Create(r.ctx, teamOf(r.namespace(i), fmt.Sprintf("parent: department-%d, guaranteed: {vram: 2Gi}", i%departments)))
	}))
	progress("  %d teams were created in %.0f s", r.namespaces, time.Since(began).Seconds())
}

func teamOf(namespace, spec string) *v1alpha1.GPUTeam {
	return objects.Team(namespace, fmt.Sprintf("namespaceSelector: {matchLabels: {%s: %s}}, %s", corev1.LabelMetadataName, namespace, spec))
}

func (r *queueRig) awaitQuotas() {
	r.await("the quotas to be in force", 3*time.Second, func() bool {
		var quotas v1alpha1.GPUResourceQuotaList
		check(r.api.List(r.ctx, &quotas))
		ready := 0
		for i := range quotas.Items {
			if meta.IsStatusConditionTrue(quotas.Items[i].Status.Conditions, v1alpha1.ConditionReady) {
				ready++
			}
		}
		return ready >= r.namespaces
	})
}

func (r *queueRig) cordon(closed bool) {
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, closed))
	check(together(clients, teamNodes, func(i int) error { return r.api.Patch(r.ctx, objects.Node(fmt.Sprint("h100-", i)), patch) }))
}

// reclaimDelays fills the rest of the cluster with borrowers, and returns for each of an owner's pods the seconds from its last victim's end until it is bound.
func (r *queueRig) reclaimDelays() (delays samples) {
	for name, spec := range map[string]string{"owner": fmt.Sprintf("guaranteed: {gpus: {H100: %d}}", 8*reclaims), "borrower": ""} {
		check(r.addNamespace(name, false))
		check(r.api.Create(r.ctx, teamOf(name, spec)))
	}
	r.await("the released pods to be bound", time.Second, func() bool { _, bound := r.seen(); return len(bound) == queuedPods })
	check(together(clients, 2*teamNodes+reclaims, func(i int) error {
		return r.create("borrower", objects.Pod(fmt.Sprint("p-", i), objects.Limits(workload.ResourceGPU, "4"), mayBorrow))
	}))
	r.settle()

	version, err := r.typed.CoreV1().Pods("owner").List(r.ctx, metav1.ListOptions{})
	check(err)
	events, err := r.typed.CoreV1().Pods(metav1.NamespaceAll).Watch(r.ctx, metav1.ListOptions{ResourceVersion: version.ResourceVersion})
	check(err)
	defer events.Stop()
	for i := range reclaims {
		name := fmt.Sprint("p-", i)
		check(r.create("owner", objects.Pod(name, objects.Limits(workload.ResourceGPU, "8"))))
		var ended time.Time
		for event := range events.ResultChan() {
			pod, _ := event.Object.(*corev1.Pod)
			if event.Type == watch.Deleted {
				ended = time.Now()
			} else if pod != nil && pod.Namespace == "owner" && pod.Name == name && isBound(pod) {
				break
			}
		}
		if ended.IsZero() {
			check(fmt.Errorf("the owner's pod %s was bound without an eviction", name))
		}
		delays = append(delays, time.Since(ended).Seconds())
	}
	return delays
}
