package convert

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/plugin/internal/manifest"
)

// readCluster returns the cluster's quotas and queues. It reads every namespace, since a queue's budget depends on all that share it.
func readCluster(ctx context.Context, c client.Client, withCohorts bool) ([]manifest.Document, error) {
	documents, err := listKinds(ctx, c, append([]schema.GroupKind{resourceQuotaKind, tensorFusionKind}, queueKinds...))
	switch {
	case err != nil:
		return nil, err
	case len(documents) == 0:
		return nil, errors.New("the cluster has no ResourceQuota, and no quota or queue of TensorFusion, Kueue or KAI; check your --context")
	case !slices.ContainsFunc(documents, isQueue):
		return documents, nil
	}
	related, err := listKinds(ctx, c, slices.DeleteFunc(slices.Clone(relatedKinds), func(kind schema.GroupKind) bool { return kind == cohortKind && !withCohorts }))
	return append(documents, related...), err
}

// listKinds lists those of these kinds that the cluster serves, each in its preferred version.
func listKinds(ctx context.Context, c client.Client, kinds []schema.GroupKind) ([]manifest.Document, error) {
	var documents []manifest.Document
	for _, kind := range kinds {
		mapping, err := c.RESTMapper().RESTMapping(kind)
		if meta.IsNoMatchError(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("finding the kind %s: %w", kind, err)
		}
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := c.List(ctx, list); err != nil {
			return nil, fmt.Errorf("listing the kind %s: %w", kind, err)
		}
		for i := range list.Items {
			documents = append(documents, manifest.Document{Object: &list.Items[i], Where: manifest.Where{File: "the cluster"}})
		}
	}
	return documents, nil
}
