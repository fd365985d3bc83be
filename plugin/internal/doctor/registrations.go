package doctor

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
)

// hook and configuration hold either kind, since a validating webhook has no field that a mutating one lacks.
type (
	hook          = admissionv1.MutatingWebhook
	configuration = admissionv1.MutatingWebhookConfiguration
)

// recast converts a value to another type that has the same JSON.
func recast[T any](from any) (to T) {
	data, _ := json.Marshal(from) // Both ends are API types, or parts of them.
	_ = json.Unmarshal(data, &to)
	return to
}

func wantedWebhooks(namespace string) []configuration {
	return recast[[]configuration](manifests.Webhooks(namespace))
}

func readWebhooks(r *reader) (all seen[[]hook]) {
	for _, want := range wantedWebhooks(v1alpha1.DefaultNamespace) {
		var have configuration
		if r.getAs(want.TypeMeta, want.Name, &have) {
			return seen[[]hook]{forbidden: true}
		}
		all.value = append(all.value, have.Webhooks...)
	}
	return all
}

// registeredFor returns the namespace of the webhooks' Service. Without a Service it returns the namespace that they skip as their
// own, or "".
func registeredFor(hooks []hook) string {
	if services := servicesOf(hooks); len(services) > 0 {
		return services[0].Namespace
	}
	for i := range hooks {
		for _, term := range ptr.Deref(hooks[i].NamespaceSelector, metav1.LabelSelector{}).MatchExpressions {
			if term.Key == corev1.LabelMetadataName && len(term.Values) == 2 && term.Values[0] == metav1.NamespaceSystem {
				return term.Values[1]
			}
		}
	}
	return ""
}

func servicesOf(hooks []hook) []client.ObjectKey {
	var keys []client.ObjectKey
	for i := range hooks {
		if s := hooks[i].ClientConfig.Service; s != nil {
			if key := (client.ObjectKey{Namespace: s.Namespace, Name: s.Name}); !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (e examination) checkWebhooks(c *check) {
	if !visible(c, e.webhooks, "webhook configurations") {
		return
	}
	c.Summary = fmt.Sprintf("%d are registered for %s", len(e.webhooks.value), e.own)
	if e.named != "" && e.named != e.own {
		c.found(wrongNamespace, e.own, "the flag says "+e.named)
	}
	for _, wanted := range wantedWebhooks(e.own) {
		for _, want := range wanted.Webhooks {
			switch i := slices.IndexFunc(e.webhooks.value, func(h hook) bool { return h.Name == want.Name }); {
			case i >= 0:
				compareWebhook(c, &want, &e.webhooks.value[i])
			case want.Name == teamWebhook && !e.servesTeams():
			case want.Name != claimWebhook || !e.dra.unserved:
				c.found(webhookMissing, want.Name, "")
			}
		}
	}
}

func isSuspension(m admissionv1.MatchCondition) bool { return m.Name == manifests.Suspension }

func compareWebhook(c *check, want, have *hook) {
	address := ptr.Deref(have.ClientConfig.URL, "")
	if s := have.ClientConfig.Service; s != nil {
		address = ptr.Deref(s.Path, "")
	}
	var none metav1.LabelSelector
	wantSelector, haveSelector := ptr.Deref(want.NamespaceSelector, none), ptr.Deref(have.NamespaceSelector, none)
	differs := differing(map[string]bool{
		"matchConditions":    same(want.MatchConditions, have.MatchConditions),
		"namespaceSelector":  covers(haveSelector, wantSelector),
		"reinvocationPolicy": covers(have.ReinvocationPolicy, want.ReinvocationPolicy),
		"sideEffects":        same(want.SideEffects, have.SideEffects),
		"timeoutSeconds":     ptr.Deref(have.TimeoutSeconds, 0) >= *want.TimeoutSeconds,
	})
	path := *want.ClientConfig.Service.Path
	switch {
	case slices.ContainsFunc(have.MatchConditions, isSuspension):
		c.found(enforcementSuspended, want.Name, "")
	case !covers(have.Rules, want.Rules):
		c.found(webhookBypassed, want.Name, fmt.Sprintf("its rules do not cover %v of %v", want.Rules[0].Operations, want.Rules[0].Resources))
	case !same(none, ptr.Deref(have.ObjectSelector, none)):
		c.found(webhookBypassed, want.Name, "it has the objectSelector "+metav1.FormatLabelSelector(have.ObjectSelector))
	case !strings.HasSuffix(address, path):
		c.found(webhookBypassed, want.Name, fmt.Sprintf("it is called at %q, not at %s", address, path))
	case *want.FailurePolicy == admissionv1.Fail && ptr.Deref(have.FailurePolicy, admissionv1.Fail) != admissionv1.Fail:
		c.found(webhookFailsOpen, want.Name, "")
	case differs != "":
		c.found(webhookDiffers, want.Name, differs)
	case !covers(wantSelector, haveSelector): // Some hosted clusters add terms to every webhook.
		c.found(webhookNarrowed, want.Name, "it selects "+metav1.FormatLabelSelector(&haveSelector))
	}
}

func (e examination) checkPolicies(c *check) {
	if !visible(c, e.policies, "admission policies") || !visible(c, e.bindings, "admission policies' bindings") {
		return
	}
	policies, bindings, wanted := e.policies.value.Items, e.bindings.value.Items, 0
	if len(policies) == 0 && e.has(kubernetesTooOld) {
		c.skip("they need a newer Kubernetes")
		return
	}
	for _, object := range manifests.Policies(e.own) {
		want, isPolicy := object.(*admissionv1.ValidatingAdmissionPolicy)
		if !isPolicy {
			continue
		}
		wanted++
		p := slices.IndexFunc(policies, func(p admissionv1.ValidatingAdmissionPolicy) bool { return p.Name == want.Name })
		b := slices.IndexFunc(bindings, func(b admissionv1.ValidatingAdmissionPolicyBinding) bool {
			return b.Name == want.Name && b.Spec.PolicyName == want.Name
		})
		switch {
		case p < 0:
			c.found(policyMissing, want.Name, "")
		case b < 0:
			c.found(policyMissing, want.Name, "it has no binding")
		case slices.ContainsFunc(policies[p].Spec.MatchConditions, isSuspension):
			if !e.has(enforcementSuspended) {
				c.found(enforcementSuspended, want.Name, "")
			}
		default:
			comparePolicy(c, want, &policies[p].Spec, &bindings[b].Spec)
		}
	}
	c.Summary = fmt.Sprintf("%d are bound and deny", wanted)
}

func comparePolicy(c *check, want *admissionv1.ValidatingAdmissionPolicy, have *admissionv1.ValidatingAdmissionPolicySpec, binding *admissionv1.ValidatingAdmissionPolicyBindingSpec) {
	differs := differing(map[string]bool{
		"matchConstraints":             covers(have.MatchConstraints, want.Spec.MatchConstraints),
		"matchConditions":              same(want.Spec.MatchConditions, have.MatchConditions),
		"variables":                    same(want.Spec.Variables, have.Variables),
		"validations":                  same(want.Spec.Validations, have.Validations),
		"its binding's matchResources": binding.MatchResources == nil,
	})
	switch {
	case !slices.Contains(binding.ValidationActions, admissionv1.Deny):
		c.found(policyNotEnforced, want.Name, fmt.Sprintf("its binding's validationActions are %v", binding.ValidationActions))
	case *want.Spec.FailurePolicy == admissionv1.Fail && ptr.Deref(have.FailurePolicy, admissionv1.Fail) != admissionv1.Fail:
		c.found(policyNotEnforced, want.Name, "its failurePolicy is Ignore")
	case differs != "":
		c.found(policyDiffers, want.Name, differs)
	}
}

// differing names the fields that do not agree. It is empty if all do.
func differing(agrees map[string]bool) string {
	maps.DeleteFunc(agrees, func(_ string, equal bool) bool { return equal })
	if len(agrees) == 0 {
		return ""
	}
	return "it differs in " + strings.Join(slices.Sorted(maps.Keys(agrees)), ", ")
}

func same(a, b any) bool { return covers(a, b) && covers(b, a) }

// covers reports whether have holds all that want does. The API server adds defaults, and a template may reorder lists
// and wrap expressions differently.
func covers(have, want any) bool { return coversJSON(recast[any](have), recast[any](want)) }

func coversJSON(have, want any) bool {
	switch want := want.(type) {
	case nil:
	case map[string]any:
		fields, _ := have.(map[string]any)
		for key, value := range want {
			if !coversJSON(fields[key], value) {
				return false
			}
		}
	case []any:
		items, _ := have.([]any)
		for _, value := range want {
			if !slices.ContainsFunc(items, func(item any) bool { return coversJSON(item, value) }) {
				return false
			}
		}
	case string:
		text, _ := have.(string)
		return slices.Equal(strings.Fields(manifests.WithoutFurtherResources(text)), strings.Fields(manifests.WithoutFurtherResources(want)))
	default:
		return have == want
	}
	return true
}
