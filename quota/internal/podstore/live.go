package podstore

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Pages are sized by the pods of the one before, since a pod can have 1.5 MiB.
const firstPage, longestPage, pageBytes = 8, 500, 4 << 20

// Source gives what Watch needs. Its lists are Live's, since a reflector's own may hold every pod whole, and be of any age.
func Source(api client.Reader, changes toolscache.WatchFuncWithContext, wholeGPUResources ...string) *toolscache.ListWatch {
	return &toolscache.ListWatch{WatchFuncWithContext: changes, ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		pods, version, err := Live(ctx, api, metav1.NamespaceAll, wholeGPUResources...)
		list := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
		for _, p := range pods {
			list.Items = append(list.Items, p)
		}
		return list, err
	}}
}

// Live lists a namespace's GPU pods as the API server has them now, with the list's resource version.
func Live(ctx context.Context, api client.Reader, namespace string, wholeGPUResources ...string) ([]*Pod, string, error) {
	var pods []*Pod
	for limit, next := firstPage, ""; ; {
		var page corev1.PodList
		if err := api.List(ctx, &page, client.InNamespace(namespace), client.Limit(limit), client.Continue(next)); err != nil {
			return nil, "", err
		}
		largest := 1
		for i := range page.Items {
			if p := pack(&page.Items[i], wholeGPUResources...); p != nil {
				pods = append(pods, p)
			}
			largest = max(largest, page.Items[i].Size())
		}
		if page.Continue == "" {
			return pods, page.ResourceVersion, nil
		}
		limit, next = min(pageBytes/largest+1, longestPage), page.Continue
	}
}
