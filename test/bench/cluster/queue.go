package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

const (
	queueNodes, queuedPods = 1000, 5000
	// runningPods fill every node, with four GPUs each.
	runningPods = 2 * queueNodes
	// freedPods end one after the other, and restWindow is how long nothing changes after that.
	freedPods, restWindow = 50, 20 * time.Second
	// lastTimer is how long after a release a queue looks once more whether the pod has been bound.
	lastTimer = 30 * time.Second
)

// queueRig is a full cluster on which pods wait in the queues of some namespaces.
type queueRig struct {
	*rig
	namespaces int
	// freed counts the running pods that have been deleted.
	freed int

	mu sync.Mutex
	// released and bound have the time at which the watch showed that of each pod.
	released, bound []time.Time
}

// queue measures how soon freed room is used, and what a queue costs while it stands still.
func queue(ctx context.Context, t *table) { queueIn(ctx, t, 1) }

// queues does so for many queues that wait for the same nodes.
func queues(ctx context.Context, t *table) { queueIn(ctx, t, 50) }

func queueIn(ctx context.Context, t *table, namespaces int) {
	ctx, stop := context.WithCancel(ctx)
	r := &queueRig{rig: start(ctx, queueNodes, 1), namespaces: namespaces}
	defer r.close()
	defer stop()
	r.follow()
	for i := range namespaces {
		r.addTeam(r.namespace(i), "enforcement: Queue\n"+roomy)
	}
	check(together(clients, runningPods, func(i int) error {
		return r.create(r.namespace(i), objects.Pod(fmt.Sprint("running-", i), objects.Limits(workload.ResourceGPU, "4")))
	}))
	r.await("the nodes to be full", time.Second, func() bool { _, bound := r.seen(); return len(bound) == runningPods })
	_, idleCPU := r.rest()
	check(together(clients, queuedPods, func(i int) error {
		return r.create(r.namespace(i), objects.Pod(fmt.Sprint("queued-", i), queuedShape(i/namespaces)))
	}))

	name := fmt.Sprintf("%d pods wait for nodes in %d namespace(s)", queuedPods, namespaces)
	r.measure(t, name, idleCPU)
	if namespaces == 1 {
		patch := fmt.Appendf(nil, `{"spec":{"total":{"maxWorkers":%d}}}`, r.quota(r.namespace(0)).Status.Used.Workers)
		check(r.api.Patch(ctx, r.quota(r.namespace(0)), client.RawPatch(types.MergePatchType, patch)))
		r.measure(t, "They wait for a cap", idleCPU)
	}
	t.row("The controller's peak MiB", samples{r.peakMiB(leader)}, nil, atMost(250))
}

func (r *queueRig) namespace(i int) string { return fmt.Sprint("team-", i%r.namespaces) }

// queuedShape returns pods of one, two and four GPUs, and shares of several sizes. Each fits where one running pod has ended.
func queuedShape(i int) objects.PodOption {
	if i%4 == 3 {
		return objects.Annotated(v1alpha1.AnnotationVRAMRequest, fmt.Sprint(20+i%7*10, "Gi"))
	}
	return objects.Limits(workload.ResourceGPU, fmt.Sprint(1<<(i%4)))
}

func (r *queueRig) follow() {
	informer := coreinformers.NewPodInformer(r.typed, metav1.NamespaceAll, 0, nil)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		old, _ := before.(*corev1.Pod)
		pod, _ := after.(*corev1.Pod)
		r.mu.Lock()
		defer r.mu.Unlock()
		if workload.Gated(old) && !workload.Gated(pod) {
			r.released = append(r.released, time.Now())
		}
		if !isBound(old) && isBound(pod) {
			r.bound = append(r.bound, time.Now())
		}
	}})
	check(err)
	go informer.RunWithContext(r.ctx)
	cache.WaitForCacheSync(r.ctx.Done(), informer.HasSynced)
}

func (r *queueRig) seen() (released, bound []time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.released), slices.Clip(r.bound)
}

// queueWrites counts the writes of the kinds that a queue makes. The benchmark itself only creates and deletes pods.
func (r *queueRig) queueWrites() float64 {
	return r.counter(`apiserver_request_total\{.*resource="(?:(?:pods",.*subresource="|gpuledgers",.*|gpuresourcequotas",.*|gputeams",.*)",verb="(?:PUT|PATCH)|events",.*verb="(?:POST|PATCH))"`)
}

// settle waits until nothing has been written for longer than a status may lag.
func (r *queueRig) settle() (writes float64) {
	writes = -1
	r.await("the queue to stand still", 4*time.Second, func() bool {
		before := writes
		writes = r.queueWrites()
		return writes == before
	})
	return writes
}

// rest returns the writes and the controller's share of a core while nothing changes.
func (r *queueRig) rest() (writes, cores float64) {
	writes = r.settle()
	cpu := r.cpuSeconds(leader)
	time.Sleep(restWindow)
	return r.queueWrites() - writes, (r.cpuSeconds(leader) - cpu) / restWindow.Seconds()
}

// freeOne deletes a running pod, and returns the seconds until a queued one is released, and until that is bound.
func (r *queueRig) freeOne() (toRelease, toBinding float64) {
	releasedBefore, boundBefore := r.seen()
	began := time.Now()
	check(r.typed.CoreV1().Pods(r.namespace(r.freed)).Delete(r.ctx, fmt.Sprint("running-", r.freed), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	r.freed++
	var released, bound []time.Time
	r.await("the freed room to be used", 10*time.Millisecond, func() bool {
		released, bound = r.seen()
		return len(bound) > len(boundBefore) && len(bound) == len(released) && time.Since(bound[len(bound)-1]) > 500*time.Millisecond
	})
	return released[len(releasedBefore)].Sub(began).Seconds(), bound[len(boundBefore)].Sub(began).Seconds()
}

func (r *queueRig) measure(t *table, name string, idleCPU float64) {
	progress("  %s", name)
	writesBefore := r.settle()
	releasedBefore, _ := r.seen()
	var profiling sync.WaitGroup
	profiling.Go(func() { r.profile(fmt.Sprint("queue-", r.namespaces, "-", r.freed), leader, "profile?seconds=20") })
	var toRelease, toBinding samples
	for range freedPods {
		released, bound := r.freeOne()
		toRelease, toBinding = append(toRelease, released), append(toBinding, bound)
	}
	profiling.Wait()
	r.profile(fmt.Sprint("queue-heap-", r.namespaces), leader, "heap")
	released, _ := r.seen()
	writesEach := (r.settle() - writesBefore) / float64(len(released)-len(releasedBefore))
	time.Sleep(lastTimer)
	writesAtRest, cpuAtRest := r.rest()

	t.row(name+": seconds from freed room to a release", toRelease, nil, target{})
	t.row("  Seconds from freed room to a binding", toBinding, nil, atMost(0.5))
	t.row("  Quotient's writes for each released pod", samples{writesEach}, nil, target{})
	t.row("  Its writes while the queue stands still", samples{writesAtRest}, nil, atMost(0))
	t.row("  The controller's cores meanwhile, against no queue", samples{cpuAtRest}, samples{idleCPU}, target{})
}
