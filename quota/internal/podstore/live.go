package podstore

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

// Lister is podstream.Client's List, which holds one pod at a time.
type Lister func(ctx context.Context, namespace, fieldSelector string, visit func(*corev1.Pod)) (version string, err error)

// Source returns what Watch needs. Its lists are Live's, since a reflector's own may hold every pod whole, and be of any age.
func Source(api Lister, changes toolscache.WatchFuncWithContext, keys Keys) *toolscache.ListWatch {
	return &toolscache.ListWatch{WatchFuncWithContext: changes, ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		pods, version, err := Live(ctx, api, metav1.NamespaceAll, keys)
		list := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
		for _, p := range pods {
			list.Items = append(list.Items, p)
		}
		return list, err
	}}
}

// Live lists a namespace's GPU pods as the API server has them now, with the list's resource version.
func Live(ctx context.Context, api Lister, namespace string, keys Keys) ([]*Pod, string, error) {
	var pods []*Pod
	version, err := api(ctx, namespace, "", func(pod *corev1.Pod) {
		if p := pack(pod, keys); p != nil {
			pods = append(pods, p)
		}
	})
	if err != nil {
		return nil, "", err
	}
	return pods, version, nil
}
