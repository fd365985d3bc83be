package scheduler

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"quotient.dev/quotient/api/v1alpha1"
)

// podAPI is the live calls that the extender makes. Each is about the pod with that very UID.
type podAPI interface {
	// get gives nil if the pod has gone.
	get(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error)
	// touch gives the pod a new version. That has kube-scheduler try it again, and fails any Binding made for an older one.
	touch(ctx context.Context, pod *metav1.ObjectMeta) error
	bind(ctx context.Context, binding *corev1.Binding) error
	evict(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error
	// list calls each for every unfinished pod of Quotient's scheduler.
	list(ctx context.Context, onlyUnbound bool, each func(*corev1.Pod)) error
}

// unfinished selects the pods that can hold a GPU.
const unfinished = "status.phase!=Succeeded,status.phase!=Failed"

type clusterPods struct{ api kubernetes.Interface }

func (c clusterPods) get(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	live, err := c.api.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && live.UID != pod.UID {
		return nil, nil
	}
	return live, err
}

func (c clusterPods) touch(ctx context.Context, pod *metav1.ObjectMeta) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pod.UID, v1alpha1.AnnotationRetry, rand.String(10))
	_, err := c.api.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// bind uses the pod's subresource, since the older resource "bindings" ignores a wrong UID. It sends one request: were the
// client to retry, the last answer would say nothing about a first request that may still land.
func (c clusterPods) bind(ctx context.Context, binding *corev1.Binding) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.api.CoreV1().RESTClient().Post().Namespace(binding.Namespace).Resource("pods").Name(binding.Name).SubResource("binding").
		Body(binding).MaxRetries(0).Do(ctx).Error()
}

func (c clusterPods) evict(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	}
	if dryRun {
		eviction.DeleteOptions.DryRun = []string{metav1.DryRunAll}
	}
	// The typed call would wait out a budget's Retry-After, and hold up all scheduling meanwhile.
	return c.api.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(callTimeout).Do(ctx).Error()
}

func (c clusterPods) list(ctx context.Context, onlyUnbound bool, each func(*corev1.Pod)) error {
	selector := unfinished + ",spec.schedulerName=" + v1alpha1.SchedulerName
	if onlyUnbound {
		selector += ",spec.nodeName="
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: selector}, func(object runtime.Object) error {
		if pod, ok := object.(*corev1.Pod); ok {
			each(pod)
		}
		return nil
	})
}

// refusedOutright reports whether the API server has answered that it did not carry a request out.
func refusedOutright(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.Status().Code/100 == 4 && status.Status().Code != http.StatusRequestTimeout
}

// willNotPass reports whether a request was refused, and would be again.
func willNotPass(err error) bool {
	return refusedOutright(err) && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err)
}
