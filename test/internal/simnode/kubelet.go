package simnode

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

// AnnotationKubelet stops the kubelet of a Node that has it with the value "dead". No pod starts there, and deleted ones stay Terminating.
const AnnotationKubelet = "sandbox.quotient.dev/kubelet"

func kubeletIsDead(node *corev1.Node) bool { return node.Annotations[AnnotationKubelet] == "dead" }

var errNoAgent = errors.New("the node's agent does not run")

// reportReady leaves a Ready condition that is there to the user, so that a failure can be staged.
func (n *Nodes) reportReady(ctx context.Context, node *corev1.Node) error {
	if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }) {
		return nil
	}
	node = node.DeepCopy()
	node.Status.Conditions = append(node.Status.Conditions, objects.Node(node.Name).Status.Conditions...)
	_, err := n.api.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}

func (n *Nodes) syncPod(ctx context.Context, key string) error {
	pod := n.pod(key)
	if pod == nil {
		return nil
	}
	node, pods := n.node(pod.Spec.NodeName), n.api.CoreV1().Pods(pod.Namespace)
	if node == nil || kubeletIsDead(node) {
		return nil
	}
	if pod.DeletionTimestamp != nil {
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	}
	if err := n.runContainers(ctx, node, pod); err != nil || pod.Status.Phase != corev1.PodPending {
		return err
	}
	_, err := pods.UpdateStatus(ctx, started(pod), metav1.UpdateOptions{})
	return err
}

// runContainers has the node's agent, if it is to have one, decide on a GPU pod's containers.
func (n *Nodes) runContainers(ctx context.Context, node *corev1.Node, pod *corev1.Pod) error {
	if node.Annotations[annotationGPUs] == "" || pod.Annotations[v1alpha1.AnnotationAllocation] == "" {
		return nil
	}
	a := n.agent(node.Name)
	if a == nil || isDead(node) {
		return errNoAgent
	}
	a.follow(pod)
	if pod.Status.Phase == corev1.PodPending {
		a.reap(n.pod)
		a.SetIgnored(n.ignored.GetStore().ListKeys())
		if err := a.start(ctx, pod); err != nil {
			return err
		}
	}
	a.work(pod)
	return nil
}

// keepsRunning is false for an ordinary init container.
func keepsRunning(pod *corev1.Pod, c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways ||
		slices.ContainsFunc(pod.Spec.Containers, func(app corev1.Container) bool { return app.Name == c.Name })
}

// started returns the pod as a kubelet would report it once all its containers run.
func started(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.StartTime = corev1.PodRunning, &now
	for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	statuses := func(containers []corev1.Container) []corev1.ContainerStatus {
		var all []corev1.ContainerStatus
		for i := range containers {
			c := &containers[i]
			runs := keepsRunning(pod, c)
			state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
			if !runs {
				state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}}
			}
			all = append(all, corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: true, Started: &runs, State: state})
		}
		return all
	}
	status.InitContainerStatuses, status.ContainerStatuses = statuses(pod.Spec.InitContainers), statuses(pod.Spec.Containers)
	return pod
}
