package main

import (
	"context"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"quotient.dev/quotient/test/objects"
)

func scheduling(ctx context.Context, t *table) {
	r := start(ctx, 1000, 1)
	defer r.close()
	r.addTeam(team, roomy)
	check(r.addNamespace(baseline, true))
	side := func(namespace string, ask func(int) objects.PodOption, processes ...string) func() float64 {
		return func() (rate float64) {
			r.spend("scheduling-"+namespace, 20*time.Second, func() { rate = r.bindAll(namespace, ask) }, append(processes, apiServer, "etcd", "kube-controller-manager", "kube-scheduler")...)
			r.empty(namespace)
			time.Sleep(5 * time.Second)
			return rate
		}
	}
	ours, theirs := alternate(side(team, share, leader, extender, "quotient-kube-scheduler"), side(baseline, plain))
	t.row("Shares created, bound and reported a second, on 1,000 nodes, against plain pods", ours, theirs, ratioAtLeast(0.6))
}

// bindAll creates a burst of pods, and gives how many were bound in a second. It waits for the kubelets' reports, which a side that
// binds faster than they are written would otherwise not pay for.
func (r *rig) bindAll(namespace string, ask func(int) objects.PodOption) float64 {
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	var running atomic.Int64
	informer := coreinformers.NewFilteredPodInformer(r.typed, namespace, 0, nil, func(o *metav1.ListOptions) { o.FieldSelector = "status.phase=Running" })
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { running.Add(1) }})
	check(err)
	go informer.RunWithContext(ctx)
	r.await("the watch", 10*time.Millisecond, informer.HasSynced)
	began := time.Now()
	r.burst(namespace, burstSize, ask)
	r.await("the pods to run", 10*time.Millisecond, func() bool { return running.Load() == burstSize })
	return burstSize / time.Since(began).Seconds()
}
