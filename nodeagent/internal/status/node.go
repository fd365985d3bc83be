package status

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/dialect"
)

// ClearPluginResources removes from a managed Node the GPU resources that an uninstalled device plugin has left at 0. The
// kubelet ignores a resource that its Node does not list, but fails a pod that asks for one that is listed at 0.
func ClearPluginResources(ctx context.Context, api client.StatusClient, node *corev1.Node) error {
	remove := map[string]any{}
	for _, name := range dialect.ManagedResources() {
		if amount, listed := node.Status.Capacity[corev1.ResourceName(name)]; listed && amount.IsZero() {
			remove[name] = nil
		}
	}
	if len(remove) == 0 || !IsManaged(node) {
		return nil
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion}, // The plugin may have just come back.
		"status":   map[string]any{"capacity": remove, "allocatable": remove},
	})
	if err != nil {
		return err
	}
	err = api.Status().Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, client.RawPatch(types.MergePatchType, patch))
	if err != nil && !apierrors.IsConflict(err) { // After a conflict, the watch delivers the newer Node.
		return fmt.Errorf("clearing a device plugin's leftovers from the Node: %w", err)
	}
	return nil
}
