// Package suspend implements `kubectl quotient suspend` and `resume`. They work while Quotient itself is down.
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

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const mutating, validating, policy = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicy"

// NewCommands returns `suspend` and `resume`.
func NewCommands(env *cmdutil.Env) []*cobra.Command {
	// The validating webhook and a policy deny a pod that was not mutated, so they are suspended first and resumed last.
	suspend := toggle{
		condition: map[string]string{"name": manifests.Suspension, "expression": "false"},
		kinds:     []string{validating, policy, mutating},
		done:      "Enforcement is suspended: new GPU pods are neither rewritten nor refused, and new shares get no GPU.\nRun `kubectl quotient resume` to end that.",
	}
	resume := toggle{
		condition: map[string]string{"name": manifests.Suspension, "$patch": "delete"},
		kinds:     []string{mutating, policy, validating},
		done:      "Enforcement is on. Pods that were created meanwhile are counted; create again those that ask for a share.",
	}
	return []*cobra.Command{
		suspend.command(env, "suspend", "In an emergency, stop sending pods and quotas to Quotient's webhooks"),
		resume.command(env, "resume", "End a suspension"),
	}
}

// toggle adds or removes the match condition that turns Quotient's admission off.
type toggle struct {
	// condition is the strategic merge patch for a list of match conditions.
	condition map[string]string
	// kinds lists the kinds of the objects to patch, in order.
	kinds []string
	// done is printed afterwards.
	done string
}

func (t toggle) command(env *cmdutil.Env, use, short string) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(c *cobra.Command, _ []string) error { return t.run(c.Context(), env) },
	}
}

func (t toggle) run(ctx context.Context, env *cmdutil.Env) error {
	api, err := env.Connect()
	if err != nil {
		return err
	}
	for _, kind := range t.kinds {
		merge := mergeIntoWebhooks
		if kind == policy {
			merge = mergeIntoPolicies
		}
		if err := merge(ctx, api, kind, t.condition); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintln(env.Out, t.done)
	return err
}

// mergeIntoPolicies patches a match condition into the policies that act for a namespace's quotas: the one that denies
// NVIDIA_VISIBLE_DEVICES, and the one that keeps tenants from lifting a team's gate.
// A missing policy is not an error, since that must not block a suspension in an emergency.
func mergeIntoPolicies(ctx context.Context, api client.Client, kind string, condition map[string]string) error {
	for _, known := range manifests.Policies(v1alpha1.DefaultNamespace) {
		p, isPolicy := known.(*admissionv1.ValidatingAdmissionPolicy)
		if !isPolicy || p.Spec.ParamKind == nil || p.Spec.ParamKind.APIVersion != v1alpha1.GroupVersion.String() {
			continue
		}
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(kind))
		object.SetName(p.Name)
		if err := patch(ctx, api, object, map[string]any{"spec": map[string]any{"matchConditions": []any{condition}}}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// mergeIntoWebhooks patches a match condition into each webhook of a configuration. A Helm upgrade keeps that condition.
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
