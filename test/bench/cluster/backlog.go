package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

const (
	backlogSize, backlogNodes = 2400, 50
	// backlogWindow is the length of a round, and giveUpAfter the time that counts for a pod that is not bound by then.
	backlogWindow, giveUpAfter = 15 * time.Second, 20 * time.Second

	// The namespaces of the backlog, of the pods for the T4, and of the plain pods.
	waitingTeam, otherTeam, plainTeam = "waiting", "other", "plain"
	kubeScheduler                     = "quotient-kube-scheduler"
	urgent                            = "urgent"
)

// backlogRig is a sandbox whose H100s are all taken, with one free T4.
type backlogRig struct {
	*rig
	pods cache.Store
	// probes counts the pods for the T4.
	probes int
}

// backlog measures what pods that cannot be placed cost the others.
func backlog(ctx context.Context, t *table) {
	ctx, stop := context.WithCancel(ctx)
	r := &backlogRig{rig: start(ctx, backlogNodes, 1)}
	defer r.close()
	defer stop()
	r.fill()
	stopPlainPods := r.startPlainPods()
	defer func() { _ = stopPlainPods() }() // For a round that fails; one that ends checks the error below.

	quietWait, quietCores := r.windows()
	quietRestart := r.restart()
	process := r.process(extender).PID
	arrivalWait, arrivalCost := r.arrive()
	busyWait, busyCores := r.windows()
	reuse := r.reuse()
	lost := 0.0
	if r.process(extender).PID != process { // It exits with its lease.
		lost = 1
	}
	busyRestart := r.restart()
	check(stopPlainPods())

	t.row("Milliseconds until another team's pod is bound, behind 2,400 waiting pods against none", busyWait, quietWait, ratioAtMost(1.5))
	t.row("Cores for kube-scheduler and the extender meanwhile", busyCores, quietCores, atMost(0.25))
	t.row("Leases that the extender lost", samples{lost}, nil, atMost(0))
	t.row("Milliseconds until a waiting pod has freed cards", reuse, nil, atMost(1000))
	t.row("Milliseconds until the other team's pod is bound, while the 2,400 arrive", samples{arrivalWait.median()}, samples{quietWait.median()}, target{})
	t.row("Their CPU milliseconds for each pod that arrives", samples{arrivalCost}, nil, target{})
	t.row("Milliseconds from a restart of the extender until that pod is bound", samples{busyRestart}, samples{quietRestart}, target{})
}

func onH100(pod *corev1.Pod) {
	pod.Spec.PriorityClassName = urgent
	objects.Annotated(v1alpha1.AnnotationGPUModel, "H100")(pod)
}

func (r *backlogRig) fill() {
	informer := coreinformers.NewPodInformer(r.typed, metav1.NamespaceAll, 0, nil)
	go informer.RunWithContext(r.ctx)
	r.pods = informer.GetStore()
	node, gpus := objects.ManagedNode("t4", 1, objects.Model("T4"))
	check(simnode.Add(r.ctx, r.api, node, gpus))
	check(r.api.Create(r.ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: urgent}, Value: 1000}))
	r.addTeam(waitingTeam, roomy)
	r.addTeam(otherTeam, roomy)
	check(r.addNamespace(plainTeam, false))
	for i := range backlogNodes {
		check(r.create(waitingTeam, objects.Pod(fmt.Sprint("full-", i), objects.Limits("nvidia.com/gpu", "8"), onH100)))
	}
	r.await("the H100s to be taken", 100*time.Millisecond, func() bool { return r.count(isBound) == backlogNodes })
}

func isBound(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }

// count returns the number of the waiting team's pods that match.
func (r *backlogRig) count(matches func(*corev1.Pod) bool) (n int) {
	for _, object := range r.pods.List() {
		if pod, ok := object.(*corev1.Pod); ok && pod.Namespace == waitingTeam && matches(pod) {
			n++
		}
	}
	return n
}

func (r *backlogRig) remove(namespace, name string) error {
	return r.typed.CoreV1().Pods(namespace).Delete(r.ctx, name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

// startPlainPods starts one each second, and ends it ten seconds later.
func (r *backlogRig) startPlainPods() (stop func() error) {
	const lifetime = 10
	ctx, cancel := context.WithCancel(r.ctx)
	done := make(chan error, 1)
	go func() {
		started := 0
		done <- wait.PollUntilContextCancel(r.ctx, time.Second, true, func(context.Context) (bool, error) {
			started++
			err := r.create(plainTeam, objects.Pod(fmt.Sprint("p-", started), plain(0)))
			if err == nil && started > lifetime {
				err = r.remove(plainTeam, fmt.Sprint("p-", started-lifetime))
			}
			return ctx.Err() != nil, err
		})
	}()
	return sync.OnceValue(func() error {
		cancel()
		return <-done
	})
}

// probe returns the milliseconds from the creation of a pod for the T4 until it is bound. It then deletes the pod.
func (r *backlogRig) probe() float64 {
	r.probes++
	name, began := fmt.Sprint("t4-", r.probes), time.Now()
	check(r.create(otherTeam, objects.Pod(name, objects.VRAM("1Gi"), objects.Annotated(v1alpha1.AnnotationGPUModel, "T4"))))
	r.await("the pod for the T4", time.Millisecond, func() bool {
		object, _, _ := r.pods.GetByKey(otherTeam + "/" + name) // The store never fails.
		pod, seen := object.(*corev1.Pod)
		return seen && isBound(pod) || time.Since(began) > giveUpAfter
	})
	took := time.Since(began)
	check(r.remove(otherTeam, name))
	return took.Seconds() * 1000
}

// probeUntil probes twice a second, and returns the waits and the CPU seconds that scheduling took.
func (r *backlogRig) probeUntil(done func() bool) (waits samples, cpu float64) {
	before := r.cpuSeconds(extender) + r.cpuSeconds(kubeScheduler)
	r.await("the end of a round", 500*time.Millisecond, func() bool {
		waits = append(waits, r.probe())
		return done()
	})
	return waits, r.cpuSeconds(extender) + r.cpuSeconds(kubeScheduler) - before
}

// windows returns each round's median wait and share of a core.
func (r *backlogRig) windows() (waits, cores samples) {
	for range *rounds {
		began := time.Now()
		round, cpu := r.probeUntil(func() bool { return time.Since(began) > backlogWindow })
		waits, cores = append(waits, round.median()), append(cores, cpu/time.Since(began).Seconds())
		progress("  %.0f ms and %.3f cores", round.median(), cores[len(cores)-1])
	}
	return waits, cores
}

// arrive creates the backlog, in 20 shapes. It returns once kube-scheduler has tried every pod.
func (r *backlogRig) arrive() (waits samples, cpuMillisEach float64) {
	created := make(chan error, 1)
	go func() {
		created <- together(clients, backlogSize, func(i int) error {
			return r.create(waitingTeam, objects.Pod(fmt.Sprint("p-", i), share(i), onH100))
		})
	}()
	waits, cpu := r.probeUntil(func() bool {
		select {
		case err := <-created:
			check(err)
		default:
		}
		tried := r.count(func(pod *corev1.Pod) bool { return !isBound(pod) && len(pod.Status.Conditions) > 0 })
		progress("  %d pods of the backlog have been tried", tried)
		return tried == backlogSize
	})
	return waits, 1000 * cpu / backlogSize
}

// reuse returns the milliseconds from the deletion of a pod that fills a node until a waiting pod is bound there.
func (r *backlogRig) reuse() (waits samples) {
	for i := range *rounds {
		name := fmt.Sprint("full-", i)
		full, err := r.typed.CoreV1().Pods(waitingTeam).Get(r.ctx, name, metav1.GetOptions{})
		check(err)
		began := time.Now()
		check(r.remove(waitingTeam, name))
		r.await("a freed card to be reused", 10*time.Millisecond, func() bool {
			return r.count(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == full.Spec.NodeName && pod.Name != name }) > 0
		})
		waits = append(waits, time.Since(began).Seconds()*1000)
		time.Sleep(2 * time.Second) // The node fills up.
	}
	return waits
}

// restart returns the milliseconds from the start of a new extender until a pod for the T4 is bound.
func (r *backlogRig) restart() float64 {
	resume := r.Suspend(extender)
	began := time.Now()
	check(resume(r.ctx))
	return time.Since(began).Seconds()*1000 + r.probe()
}
