package view

import (
	"context"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// Kind is one of the kinds of object that the model is built from.
type Kind string

// The kinds.
const (
	Teams    Kind = "GPUTeams"
	Quotas   Kind = "GPUResourceQuotas"
	Pods     Kind = "pods"
	GPUNodes Kind = "GPUNodes"
	Nodes    Kind = "Nodes"
	Leases   Kind = "Leases"
	Claims   Kind = "ResourceClaims"
	Slices   Kind = "ResourceSlices"
	Classes  Kind = "DeviceClasses"
	Events   Kind = "events"
)

// Unserved reports whether a list failed only because the cluster has no Dynamic Resource Allocation, or a Quotient that is older than teams.
// It then has no objects of the kind.
func (k Kind) Unserved(err error) bool {
	isOptional := k == Teams || k == Claims || k == Slices || k == Classes
	return isOptional && (meta.IsNoMatchError(err) || apierrors.IsNotFound(err))
}

// Scope says what to read.
type Scope struct {
	// Namespace is that of the quotas, pods and claims, or empty for all. QuotientNamespace is where the agents' Leases are.
	Namespace, QuotientNamespace string
	// Selector, if set, picks pods.
	Selector labels.Selector
}

// Query returns an empty list of a kind, and the options that fill it.
func (s Scope) Query(kind Kind) (client.ObjectList, *client.ListOptions) {
	switch kind {
	case Teams:
		return &v1alpha1.GPUTeamList{}, &client.ListOptions{}
	case Quotas:
		return &v1alpha1.GPUResourceQuotaList{}, &client.ListOptions{Namespace: s.Namespace}
	case Pods:
		unfinished := fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")
		return &corev1.PodList{}, &client.ListOptions{Namespace: s.Namespace, LabelSelector: s.Selector, FieldSelector: unfinished}
	case Events:
		return &corev1.EventList{}, &client.ListOptions{Namespace: s.Namespace, FieldSelector: fields.OneTermEqualSelector("reason", reason.EventQueued)}
	case GPUNodes:
		return &v1alpha1.GPUNodeList{}, &client.ListOptions{}
	case Nodes:
		return &corev1.NodeList{}, &client.ListOptions{}
	case Claims:
		return &resourcev1.ResourceClaimList{}, &client.ListOptions{Namespace: s.Namespace}
	case Slices:
		return &resourcev1.ResourceSliceList{}, &client.ListOptions{}
	case Classes:
		return &resourcev1.DeviceClassList{}, &client.ListOptions{}
	}
	return &coordinationv1.LeaseList{}, &client.ListOptions{Namespace: s.QuotientNamespace}
}

// pageSize bounds how many objects are in memory untrimmed.
const pageSize = 500

// Read lists the required kind, if any, and as many of the others as the user may.
func Read(ctx context.Context, c client.Reader, s Scope, required Kind, others ...Kind) (*Objects, error) {
	in := &Objects{Namespace: s.Namespace}
	for _, kind := range append([]Kind{required}, others...) {
		if kind == "" {
			continue
		}
		switch err := in.read(ctx, c, s, kind); {
		case apierrors.IsForbidden(err) && kind != required:
			in.Hidden = append(in.Hidden, kind)
		case kind.Unserved(err):
			in.Unserved = append(in.Unserved, kind)
		case err != nil:
			return nil, fmt.Errorf("listing %s: %w", kind, err)
		}
	}
	return in, nil
}

func (o *Objects) read(ctx context.Context, c client.Reader, s Scope, kind Kind) error {
	continueToken := ""
	for {
		list, options := s.Query(kind)
		options.Limit, options.Continue = pageSize, continueToken
		if err := c.List(ctx, list, options); err != nil {
			return err
		}
		err := meta.EachListItem(list, func(object runtime.Object) error {
			o.Add(Trim(object))
			return nil
		})
		continueToken = list.GetContinue()
		if err != nil || continueToken == "" {
			return err
		}
	}
}

// Add keeps an object of any of the kinds. It ignores anything else, and the pods that NeedsPod is false for.
func (o *Objects) Add(object any) {
	switch object := object.(type) {
	case *v1alpha1.GPUTeam:
		o.Teams = append(o.Teams, *object)
	case *v1alpha1.GPUResourceQuota:
		o.Quotas = append(o.Quotas, *object)
	case *corev1.Pod:
		if NeedsPod(object) {
			o.Pods = append(o.Pods, *object)
		}
	case *corev1.Event:
		o.Events = append(o.Events, *object)
	case *v1alpha1.GPUNode:
		o.GPUNodes = append(o.GPUNodes, *object)
	case *corev1.Node:
		o.Nodes = append(o.Nodes, *object)
	case *coordinationv1.Lease:
		o.Leases = append(o.Leases, *object)
	case *resourcev1.ResourceClaim:
		o.Claims = append(o.Claims, *object)
	case *resourcev1.ResourceSlice:
		o.Slices = append(o.Slices, *object)
	case *resourcev1.DeviceClass:
		o.Classes = append(o.Classes, *object)
	}
}

// NeedsPod reports whether a pod may ask for a GPU, by itself or through a ResourceClaim.
func NeedsPod(pod *corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 || dialect.MayAsk(pod) }

// Trim drops what Build does not read. It may change the object.
func Trim(object any) any {
	switch object := object.(type) {
	case *corev1.Pod:
		return trimPod(object)
	case *corev1.Node:
		trimmed, _ := pricing.TrimNode(object) // It never fails.
		node := trimmed.(*corev1.Node)
		node.Spec.Unschedulable = object.Spec.Unschedulable
		if i := slices.IndexFunc(object.Status.Conditions, isNotReady); i >= 0 {
			node.Status.Conditions = []corev1.NodeCondition{object.Status.Conditions[i]}
		}
		return node
	case *resourcev1.ResourceClaim: // Its owner is the pod that it was made for.
		object.ManagedFields = nil
		return object
	case *v1alpha1.GPUNode:
		object.Status.Sockets, object.Status.NICs = nil, nil
		for i := range object.Status.GPUs {
			object.Status.GPUs[i].NVLinkPeers = nil
		}
	}
	if object, ok := object.(metav1.Object); ok {
		object.SetManagedFields(nil)
		object.SetOwnerReferences(nil)
	}
	return object
}

func trimPod(object *corev1.Pod) *corev1.Pod {
	pod := pricing.TrimPod(object)
	pod.Spec.ResourceClaims, pod.Status.ResourceClaimStatuses = object.Spec.ResourceClaims, object.Status.ResourceClaimStatuses
	if NeedsPod(object) { // These give a pod its workload, its gang and its place in the queue.
		pod.OwnerReferences, pod.Labels, pod.CreationTimestamp, pod.DeletionTimestamp = object.OwnerReferences, object.Labels, object.CreationTimestamp, object.DeletionTimestamp
		pod.Spec.Priority, pod.Spec.SchedulingGates = object.Spec.Priority, object.Spec.SchedulingGates
		pod.Spec.SchedulingGroup, pod.Spec.Subdomain = object.Spec.SchedulingGroup, object.Spec.Subdomain
	}
	if pod.Status.Phase == corev1.PodPending {
		pod.Status.Conditions = object.Status.Conditions
		pod.Status.InitContainerStatuses = object.Status.InitContainerStatuses
		pod.Status.ContainerStatuses = object.Status.ContainerStatuses
	} else if workload.ResizePending(object) != "" {
		pod.Status.Conditions = object.Status.Conditions
	}
	if pod.DeletionTimestamp != nil { // workload.ChargedUntil reads these.
		pod.DeletionGracePeriodSeconds = object.DeletionGracePeriodSeconds
		pod.Spec = object.Spec
		pod.Status.Conditions = object.Status.Conditions
	}
	return pod
}
