package nodeagent

import (
	"cmp"
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/nodeagent/agent"
)

// Observe measures a node whose GPUs a device plugin hands out, until ctx ends. It writes no file, and connects to neither the
// container runtime nor MPS. release must close the driver until its next call. It returns an error only for bad options.
func Observe(ctx context.Context, config *rest.Config, options Options, release func()) error {
	api, err := newClient(config)
	if err != nil {
		return err
	}
	r := &runner{Options: options, changed: make(chan struct{}, 1)}
	observer := agent.NewObserver(options.Settings, agent.ObserverDependencies{
		Driver: options.Driver, Release: release, Host: options.Machine, Client: api, Clock: clock.RealClock{}, Changed: r.requestPublish,
	})
	r.reporter = observer

	// Nothing waits for an observer, so it is ready even without a driver, and holds up no rollout.
	stop, err := r.serve(ctx, config, observer, probes(func() error { return cmp.Or(r.alive(), observer.NeedsRestart()) }, r.alive))
	if err != nil {
		return err
	}
	defer stop()

	seen := make(chan struct{})
	hasSeen := sync.OnceFunc(func() { close(seen) })
	watchNode(ctx, api, options.Settings.Node, observer)
	go follow(ctx, api, &corev1.PodList{}, client.MatchingFieldsSelector{Selector: fields.OneTermEqualSelector("spec.nodeName", options.Settings.Node)},
		reducePod, func(found []*observedPod) {
			var running []agent.ObservedContainer
			for _, pod := range found {
				running = append(running, pod.running...)
			}
			observer.SetContainers(running)
			hasSeen()
		})
	go func() {
		select {
		case <-seen:
			r.sample(ctx, func() {})
		case <-ctx.Done():
		}
	}()

	var running sync.WaitGroup
	running.Go(func() { r.renewLease(ctx) })
	r.publish(ctx)
	running.Wait()
	r.retire(ctx)
	return nil
}

// observedPod is all that an observer keeps of a pod.
type observedPod struct {
	metav1.PartialObjectMetadata
	running []agent.ObservedContainer
}

func reducePod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	reduced := &observedPod{running: agent.ObservedContainers(pod)}
	reduced.ObjectMeta = metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}
	return reduced, nil
}
