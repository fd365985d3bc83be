package scheduler

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/scheduler/internal/cache"
	"quotient.dev/quotient/scheduler/internal/parking"
)

const (
	wakeInterval = 200 * time.Millisecond
	// auditInterval is how often the cache is checked against a live list of pods.
	auditInterval = 5 * time.Minute
	// confirmWithin is how long the watch may take to show a Binding before that check is made early.
	confirmWithin = 30 * time.Second
	// maxConcurrentWrites is how many pods are written to at a time.
	maxConcurrentWrites = 16
)

// lead takes over from the last leader. It then runs the background work: audits, resizes, waking pods and evicting them from failed cards.
func (e *extender) lead(ctx context.Context, api kubernetes.Interface, synced []toolscache.InformerSynced) error {
	for err := e.fence(ctx); err != nil; err = e.fence(ctx) {
		if ctx.Err() != nil {
			return nil // The replica is stopping, which is what failed the call.
		}
		log.FromContext(ctx).Error(err, "Could not fence off the last leader's Bindings; trying again")
		e.clock.Sleep(time.Second)
	}
	// The teams come before the pods, or learning of them would wake every parked pod.
	if _, err := e.followTeams(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	podsSynced, err := e.watchPods(ctx, api)
	if err != nil {
		return err
	}
	agents, err := heartbeat.Watch(ctx, api, e.namespace, e.silenceChanged)
	if err != nil {
		return err
	}
	if !toolscache.WaitForCacheSync(ctx.Done(), append(synced, podsSynced, agents.HasSynced)...) {
		return nil
	}
	e.cache.SeedPolicy()
	e.current.Store(true)
	defer e.current.Store(false)
	for name, problem := range e.cache.BrokenNodes() {
		e.reportBroken(name, problem)
	}
	log.FromContext(ctx).Info("Serving as the leader")

	if e.failedGPUs != nil {
		go e.failedGPUs.Run(ctx, agents.AgentTime)
	}
	audited := e.clock.Now()
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if e.clock.Since(audited) < auditInterval && !e.cache.Unconfirmed(confirmWithin) {
			return
		}
		if err := e.audit(ctx); err != nil {
			log.FromContext(ctx).Error(err, "Could not check the cache against a live list of pods")
			return
		}
		audited = e.clock.Now()
	}, confirmWithin/2)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		e.followResizes(ctx) // This comes first, so that a running pod gets freed room before a waiting one does.
		e.wake(ctx)
	}, wakeInterval)
	return nil
}

// fence makes sure that no Binding or resize of an earlier leader can still be applied, by giving every pod that awaits one a new version.
//
// A leader checks its lease after it has a pod's version and before it sends a Binding for that version. So a Binding
// that is still on its way, or in a frozen process, is for a version older than this lease. The pods are listed for the
// cache only after this. It also wakes the pods that the last leader refused, which this one knows nothing of. Parked
// pods stay parked, since the cache adopts those from the watch.
func (e *extender) fence(ctx context.Context) error {
	var touches errgroup.Group
	touches.SetLimit(maxConcurrentWrites)
	err := e.pods.list(ctx, func(pod *corev1.Pod) {
		if len(pod.Spec.SchedulingGates) > 0 || pod.DeletionTimestamp != nil {
			return // The API server binds neither.
		}
		if pod.Spec.NodeName != "" && !cache.ReadPod(pod).Resizing() {
			return
		}
		touches.Go(func() error {
			err := e.pods.touch(ctx, &pod.ObjectMeta, parking.Keep(pod))
			if isPermanent(err) {
				// A policy may forbid changes to one pod. That must not stop all scheduling.
				if !apierrors.IsNotFound(err) {
					log.FromContext(ctx).Error(err, "Could not touch a pod", "pod", klog.KObj(pod))
				}
				return nil
			}
			return err
		})
	})
	return errors.Join(err, touches.Wait())
}

// wake makes kube-scheduler retry the refused pods that may fit now. kube-scheduler cannot tell by itself, since it sees neither
// GPUNodes nor held room.
func (e *extender) wake(ctx context.Context) {
	if _, err := e.followTeams(ctx); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Could not read the teams")
	}
	var touches errgroup.Group
	touches.SetLimit(maxConcurrentWrites)
	for _, pod := range e.cache.Wake() {
		touches.Go(func() error {
			err := e.pods.touch(ctx, pod.Meta(), parking.Wake())
			if isPermanent(err) && !apierrors.IsNotFound(err) {
				err = e.pods.unpark(ctx, pod.Meta())
			}
			if err != nil && !isPermanent(err) {
				e.cache.WakeAgain(pod)
				return err
			}
			return nil
		})
	}
	if err := touches.Wait(); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Could not wake a waiting pod; trying again")
		e.clock.Sleep(time.Second)
	}
}

func (e *extender) audit(ctx context.Context) error {
	began := e.clock.Now()
	alive := sets.New[types.UID]()
	if err := e.pods.list(ctx, func(pod *corev1.Pod) { alive.Insert(pod.UID) }); err != nil {
		return err
	}
	e.cache.Audit(alive, began)
	e.waitlist.audit(alive, began)
	return nil
}
