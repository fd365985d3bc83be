package scheduler

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/eviction"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/scheduler/internal/cache"
)

// podAPI is the live calls that the extender makes. Each applies only to the pod with the given UID.
type podAPI interface {
	// get returns nil if the pod has gone.
	get(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error)
	// touch sets the pod's retry annotation. That has kube-scheduler try it again unless it stays parked, and fails any
	// Binding made for an older version.
	touch(ctx context.Context, pod *metav1.ObjectMeta, value string) error
	// unpark wakes a pod that cannot be touched, by replacing the message that holds its mark.
	unpark(ctx context.Context, pod *metav1.ObjectMeta) error
	bind(ctx context.Context, binding *corev1.Binding) error
	// resize fails if the pod has changed since r.Pod was read.
	resize(ctx context.Context, r *cache.Resized) error
	evict(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error
	// list calls each for every unfinished pod of Quotient's scheduler.
	list(ctx context.Context, each func(*corev1.Pod)) error
}

// unfinished selects the pods that can hold a GPU.
const unfinished = "status.phase!=Succeeded,status.phase!=Failed"

type clusterPods struct {
	api       kubernetes.Interface
	evictions *eviction.API
}

func (c clusterPods) get(ctx context.Context, pod *metav1.ObjectMeta) (*corev1.Pod, error) {
	return c.evictions.GetPod(ctx, pod)
}

func (c clusterPods) touch(ctx context.Context, pod *metav1.ObjectMeta, value string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pod.UID, v1alpha1.AnnotationRetry, value)
	_, err := c.api.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (c clusterPods) unpark(ctx context.Context, pod *metav1.ObjectMeta) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[{"type":%q,"message":"The pod is being tried again."}]}}`, pod.UID, corev1.PodScheduled)
	_, err := c.api.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// bind uses the pod's subresource, since the older resource "bindings" ignores a wrong UID. It sends one request. If the client
// retried, the last answer would say nothing about a first request that may still be applied.
func (c clusterPods) bind(ctx context.Context, binding *corev1.Binding) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.api.CoreV1().RESTClient().Post().Namespace(binding.Namespace).Resource("pods").Name(binding.Name).SubResource("binding").
		Body(binding).MaxRetries(0).Do(ctx).Error()
}

// resize patches the pod's status, which accepts annotations too. So the allocation and the condition change in one write.
func (c clusterPods) resize(ctx context.Context, r *cache.Resized) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	allocation, err := r.Allocation.Encode()
	if err != nil {
		return err
	}
	condition := map[string]any{"type": v1alpha1.PodConditionResizePending, "$patch": "delete"}
	if r.Pending != "" {
		condition = map[string]any{"type": condition["type"], "status": corev1.ConditionTrue, "reason": "NoRoom", "message": r.Pending, "lastTransitionTime": metav1.Now()}
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": r.Pod.ResourceVersion, "annotations": map[string]string{v1alpha1.AnnotationAllocation: allocation}},
		"status":   map[string]any{"conditions": []any{condition}},
	})
	if err == nil {
		_, err = c.api.CoreV1().Pods(r.Pod.Namespace).Patch(ctx, r.Pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

func (c clusterPods) evict(ctx context.Context, pod *metav1.ObjectMeta, dryRun bool) error {
	return c.evictions.EvictPod(ctx, pod, dryRun)
}

func (c clusterPods) list(ctx context.Context, each func(*corev1.Pod)) error {
	selector := unfinished + ",spec.schedulerName=" + v1alpha1.SchedulerName
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	})
	pages.PageBufferSize = 0 // It would otherwise hold ten pages of whole pods.
	return pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: selector}, func(object runtime.Object) error {
		if pod, ok := object.(*corev1.Pod); ok {
			each(pod)
		}
		return nil
	})
}

// isPermanent reports whether a request was refused, and would be again.
func isPermanent(err error) bool {
	return manager.RefusedOutright(err) && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err)
}
