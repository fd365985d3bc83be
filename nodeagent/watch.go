package nodeagent

import (
	"context"
	"errors"
	"reflect"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/internal/enforce"
)

// newClient returns a client that knows its few kinds without discovery, so that the agent starts while the API server is away.
func newClient(config *rest.Config) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	mapper := meta.NewDefaultRESTMapper(nil)
	if err := errors.Join(corev1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), eventsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	for kind, scope := range map[schema.GroupVersionKind]meta.RESTScope{
		corev1.SchemeGroupVersion.WithKind("Node"):          meta.RESTScopeRoot,
		corev1.SchemeGroupVersion.WithKind("Namespace"):     meta.RESTScopeRoot,
		v1alpha1.GroupVersion.WithKind("GPUNode"):           meta.RESTScopeRoot,
		corev1.SchemeGroupVersion.WithKind("Pod"):           meta.RESTScopeNamespace,
		coordinationv1.SchemeGroupVersion.WithKind("Lease"): meta.RESTScopeNamespace,
		eventsv1.SchemeGroupVersion.WithKind("Event"):       meta.RESTScopeNamespace,
	} {
		mapper.Add(kind, scope)
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme, Mapper: mapper})
}

// watchNode keeps an agent or an observer informed of its Node, its GPUNode and the ignored namespaces, until ctx ends.
func watchNode(ctx context.Context, api client.WithWatch, node string, a reporter) {
	own := client.MatchingFields{metav1.ObjectNameField: node}
	go follow(ctx, api, &corev1.NodeList{}, own, nil, func(found []*corev1.Node) {
		var node *corev1.Node
		if len(found) > 0 {
			node = found[0]
		}
		a.SetNode(node)
	})
	go follow(ctx, api, &v1alpha1.GPUNodeList{}, own, nil, func(found []*v1alpha1.GPUNode) {
		version := ""
		if len(found) > 0 {
			version = found[0].ResourceVersion
		}
		a.GPUNodeChanged(version)
	})
	go follow(ctx, api, &corev1.NamespaceList{}, client.MatchingLabels{v1alpha1.LabelIgnore: "true"}, nil, func(found []*corev1.Namespace) {
		names := make([]string, len(found))
		for i, namespace := range found {
			names[i] = namespace.Name
		}
		a.SetIgnored(names)
	})
}

// watch also keeps an agent informed of its pods' resizes and deletions.
func watch(ctx context.Context, api client.WithWatch, node string, a *agent.Agent) {
	watchNode(ctx, api, node, a)
	go follow(ctx, api, enforce.NewPodList(), enforce.PodsOn(node), trimPod, func(found []*metav1.PartialObjectMetadata) {
		resized := map[types.UID]map[string]string{}
		gracePeriods := map[types.UID]*int64{}
		for _, pod := range found {
			gracePeriods[pod.UID] = pod.DeletionGracePeriodSeconds
			if pod.Annotations != nil {
				resized[pod.UID] = pod.Annotations
			}
		}
		a.SetResized(resized)
		a.SetPods(gracePeriods)
	})
}

// trimPod keeps only a pod's identity, its grace period and what the agent needs of a resize.
func trimPod(object any) (any, error) {
	if pod, ok := object.(*metav1.PartialObjectMetadata); ok {
		pod.ObjectMeta = metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			DeletionGracePeriodSeconds: pod.DeletionGracePeriodSeconds, Annotations: agent.ResizeAnnotations(pod.Annotations),
		}
	}
	return object, nil
}

// follow calls onChange with all objects that match, once they have been listed and after each change. If there is a transform, it
// turns each into a P.
func follow[P any](ctx context.Context, api client.WithWatch, empty client.ObjectList, matching client.ListOption, transform cache.TransformFunc, onChange func([]P)) {
	newList := func() client.ObjectList { return empty.DeepCopyObject().(client.ObjectList) }
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list := newList()
			return list, api.List(ctx, list, &client.ListOptions{Raw: &options, Limit: options.Limit, Continue: options.Continue}, matching)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			return api.Watch(ctx, newList(), &client.ListOptions{Raw: &options}, matching)
		},
	}, itemOf(empty), 0)

	var mu sync.Mutex
	changed := func(any) {
		mu.Lock()
		defer mu.Unlock()
		if !informer.HasSynced() {
			return
		}
		var found []P
		for _, object := range informer.GetStore().List() {
			found = append(found, object.(P))
		}
		onChange(found)
	}
	// These fail only on an informer that has started or stopped.
	_ = informer.SetTransform(transform)
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, after any) { changed(after) }, DeleteFunc: changed})
	go informer.RunWithContext(ctx)
	if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		changed(nil)
	}
}

// itemOf returns an empty object of the type that a list holds.
func itemOf(list client.ObjectList) runtime.Object {
	items, _ := meta.GetItemsPtr(list) // Every list of the API has Items.
	return reflect.New(reflect.TypeOf(items).Elem().Elem()).Interface().(runtime.Object)
}
