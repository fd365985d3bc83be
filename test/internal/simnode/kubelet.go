package simnode

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/objects"
)

const byNode = "node"

type kubelets struct {
	api         kubernetes.Interface
	pods, nodes cache.SharedIndexInformer
	queue       workqueue.TypedRateLimitingInterface[string]
}

// RunKubelets stands in for the kubelets of all simulated nodes until ctx ends: their pods become Running, and go when deleted.
func RunKubelets(ctx context.Context, api kubernetes.Interface) error {
	k := &kubelets{
		api: api,
		pods: coreinformers.NewFilteredPodInformer(api, metav1.NamespaceAll, 0, cache.Indexers{byNode: nodeOf},
			func(o *metav1.ListOptions) { o.FieldSelector = "spec.nodeName!=" }),
		nodes: coreinformers.NewFilteredNodeInformer(api, 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = labelSimulated }),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, 2*time.Second)),
	}
	if _, err := k.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: k.enqueue, UpdateFunc: func(_, pod any) { k.enqueue(pod) }}); err != nil {
		return err
	}
	if _, err := k.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: k.enqueueNode}); err != nil {
		return err
	}
	var running sync.WaitGroup
	running.Go(func() { k.pods.RunWithContext(ctx) })
	running.Go(func() { k.nodes.RunWithContext(ctx) })
	for range workers {
		running.Go(func() { k.work(ctx) })
	}
	<-ctx.Done()
	k.queue.ShutDown()
	running.Wait()
	return nil
}

func nodeOf(object any) ([]string, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		return []string{pod.Spec.NodeName}, nil
	}
	return nil, nil
}

func (k *kubelets) enqueue(object any) {
	if pod, ok := object.(*corev1.Pod); ok {
		k.queue.Add(cache.MetaObjectToName(pod).String())
	}
}

func (k *kubelets) enqueueNode(object any) {
	if node, ok := object.(*corev1.Node); ok {
		k.queue.Add(node.Name)
		pods, _ := k.pods.GetIndexer().ByIndex(byNode, node.Name) // It fails only for an unknown index.
		for _, pod := range pods {
			k.enqueue(pod)
		}
	}
}

func (k *kubelets) work(ctx context.Context) {
	for {
		key, stopped := k.queue.Get()
		if stopped {
			return
		}
		if client.IgnoreNotFound(k.sync(ctx, key)) != nil {
			k.queue.AddRateLimited(key)
		} else {
			k.queue.Forget(key)
		}
		k.queue.Done(key)
	}
}

// sync takes a node's name, or a pod's namespace and name.
func (k *kubelets) sync(ctx context.Context, key string) error {
	if strings.Contains(key, "/") {
		return k.syncPod(ctx, key)
	}
	object, _, err := k.nodes.GetStore().GetByKey(key)
	node, ok := object.(*corev1.Node)
	// A Ready condition that is there is the user's to set, so that a failure can be staged.
	if !ok || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }) {
		return err
	}
	node = node.DeepCopy()
	node.Status.Conditions = append(node.Status.Conditions, objects.Node(key).Status.Conditions...)
	_, err = k.api.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}

func (k *kubelets) syncPod(ctx context.Context, key string) error {
	object, _, err := k.pods.GetStore().GetByKey(key)
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return err
	}
	if _, simulated, err := k.nodes.GetStore().GetByKey(pod.Spec.NodeName); !simulated {
		return err
	}
	switch pods := k.api.CoreV1().Pods(pod.Namespace); {
	case pod.DeletionTimestamp != nil:
		err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	case pod.Status.Phase == corev1.PodPending:
		_, err = pods.UpdateStatus(ctx, started(pod), metav1.UpdateOptions{})
	}
	return err
}

// started gives the pod as a kubelet would report it once all its containers run.
func started(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.StartTime = corev1.PodRunning, &now
	for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	statuses := func(containers []corev1.Container, init bool) []corev1.ContainerStatus {
		var all []corev1.ContainerStatus
		for i := range containers {
			c := &containers[i]
			runs := !init || c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
			state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
			if !runs {
				state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}}
			}
			all = append(all, corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: true, Started: &runs, State: state})
		}
		return all
	}
	status.InitContainerStatuses, status.ContainerStatuses = statuses(pod.Spec.InitContainers, true), statuses(pod.Spec.Containers, false)
	return pod
}
