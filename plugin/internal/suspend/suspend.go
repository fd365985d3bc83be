// Package suspend is `kubectl quotient suspend` and `resume`. They need nothing of Quotient to be running.
package suspend

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const mutating, validating, policy = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicy"

// NewCommands returns `suspend` and `resume`.
func NewCommands(env *cmdutil.Env) []*cobra.Command {
	// The validating webhook and the policy refuse a pod that was not rewritten, so they go first and come back last.
	command := func(use, short, done string, condition map[string]string, kinds ...string) *cobra.Command {
		condition["name"] = manifests.Suspension
		return &cobra.Command{
			Use: use, Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
			RunE: func(c *cobra.Command, _ []string) error {
				api, err := env.Connect()
				if err != nil {
					return err
				}
				for _, kind := range kinds {
					merge := mergeIntoWebhooks
					if kind == policy {
						merge = mergeIntoPolicy
					}
					if err := merge(c.Context(), api, kind, condition); err != nil {
						return err
					}
				}
				_, err = fmt.Fprintln(env.Out, done)
				return err
			},
		}
	}
	return []*cobra.Command{
		command("suspend", "In an emergency, stop sending pods and quotas to Quotient's webhooks",
			"Enforcement is suspended: new GPU pods are neither rewritten nor refused, and new shares get no GPU.\nRun `kubectl quotient resume` to end that.",
			map[string]string{"expression": "false"}, validating, policy, mutating),
		command("resume", "End a suspension",
			"Enforcement is on. Pods that were created meanwhile are counted; create again those that ask for a share.",
			map[string]string{"$patch": "delete"}, mutating, policy, validating),
	}
}

// mergeIntoPolicy patches a match condition into the policy that denies NVIDIA_VISIBLE_DEVICES. An emergency must not wait for one that is missing.
func mergeIntoPolicy(ctx context.Context, api client.Client, kind string, condition map[string]string) error {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(kind))
	object.SetName(manifests.VisibleDevicesPolicy)
	return client.IgnoreNotFound(patch(ctx, api, object, map[string]any{"spec": map[string]any{"matchConditions": []any{condition}}}))
}

// mergeIntoWebhooks patches a match condition into each webhook of a configuration. Helm keeps one that it did not write.
func mergeIntoWebhooks(ctx context.Context, api client.Client, kind string, condition map[string]string) error {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(kind))
	if err := api.Get(ctx, client.ObjectKey{Name: manifests.Configuration}, object); apierrors.IsNotFound(err) {
		return fmt.Errorf("the cluster has no %s %s; install Quotient, or check your --context", kind, manifests.Configuration)
	} else if err != nil {
		return err
	}
	webhooks, _ := object.Object["webhooks"].([]any)
	for i, webhook := range webhooks {
		fields, _ := webhook.(map[string]any)
		webhooks[i] = map[string]any{"name": fields["name"], "matchConditions": []any{condition}}
	}
	return patch(ctx, api, object, map[string]any{"webhooks": webhooks})
}

func patch(ctx context.Context, api client.Client, object client.Object, fields map[string]any) error {
	data, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return api.Patch(ctx, object, client.RawPatch(types.StrategicMergePatchType, data), client.FieldOwner("kubectl-quotient"))
}
