package manifests

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

// mostScanned is the most annotations that a policy loops over. The API server's cost tracking makes that take quadratic
// time, so every key that decides a charge is looked up by name instead.
const mostScanned = 256

// isCreate is true in CEL for a request that has no oldObject.
const isCreate = "request.operation == 'CREATE'"

// SchedulerUser returns the only user who may send Quotient's annotations with a Binding.
func SchedulerUser(namespace string) string {
	return "system:serviceaccount:" + namespace + ":quotient-scheduler"
}

// ControllerUser returns the user of the webhooks, the syncer and the queue.
func ControllerUser(namespace string) string {
	return "system:serviceaccount:" + namespace + ":quotient-controller"
}

// Policies returns the admission policies and their bindings. They keep a pod's charge as the webhooks last admitted it, and limit
// what the agents and the controller may write. The API server evaluates them itself, so those requests never wait for Quotient.
func Policies(namespace string) []runtime.Object {
	var labels []string
	for _, keys := range dialect.AllKeys() {
		if keys.EnablingLabel != "" {
			labels = append(labels, keys.EnablingLabel)
		}
	}
	podPluginKeys := []string{workload.AnnotationRequiredPlugins, workload.AnnotationRequiredPlugins + "/pod"}
	// The peers' keys are among them because a pod that is older than the install is charged from those.
	fixed := "[\n  '" + strings.Join(slices.Concat(dialect.AnnotationKeys(), gang.Keys(), []string{v1alpha1.AnnotationBorrow}), "',\n  '") + "'\n]"

	claims := admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: matching(namespace, rule("", "v1", []string{"pods", "pods/status"}, admissionv1.Update)),
		MatchConditions: []admissionv1.MatchCondition{{
			Name: "changes-annotations-or-labels",
			Expression: "object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({}) ||\n" +
				"object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})\n",
		}},
		Variables: []admissionv1.Variable{
			{Name: "fixed", Expression: fixed + "\n"},
			{Name: "after", Expression: "object.metadata.?annotations.orValue({})"},
			{Name: "before", Expression: "oldObject.metadata.?annotations.orValue({})"},
			{Name: "pluginKeys", Expression: fmt.Sprintf("'%[1]s' in variables.before && '%[2]s' in variables.before ? %[3]s +\n"+
				"(object.spec.containers + object.spec.?initContainers.orValue([])).map(c, '%[2]s/container.' + c.name) : []\n",
				v1alpha1.AnnotationClaims, workload.AnnotationRequiredPlugins, list(podPluginKeys))},
			// The webhooks do not see the status subresource.
			{Name: "checked", Expression: "request.?subResource.orValue('') == '' && " + changesTheCharge()},
			{Name: "open", Expression: fmt.Sprintf("(variables.checked ? %s : []) +\n(request.userInfo.username == '%s' ? ['%s'] : [])\n",
				list(append(dialect.AmountKeys(), v1alpha1.AnnotationClaims, v1alpha1.AnnotationBorrowed)), SchedulerUser(namespace), v1alpha1.AnnotationAllocation)},
			{Name: "queueKeys", Expression: fmt.Sprintf("request.userInfo.username == '%s' ? [] : %s",
				ControllerUser(namespace), list([]string{v1alpha1.AnnotationQueuedAt, v1alpha1.AnnotationReleasedFor, v1alpha1.AnnotationBorrowed}))},
			{Name: "changed", Expression: "(variables.fixed + variables.pluginKeys + variables.queueKeys).filter(k, variables.after[?k] != variables.before[?k] && !(k in variables.open)) +\n" +
				list(labels) + ".filter(k, object.metadata.?labels[?k] != oldObject.metadata.?labels[?k])\n"},
			{Name: "misspelt", Expression: fmt.Sprintf("size(variables.after) > %d ? [] :\n"+
				"variables.after.filter(k, k.matches('^quotient[.]dev/(?i:vram|tflop)') && !(k in variables.fixed) && !(k in variables.before))\n", mostScanned)},
		},
		Validations: []admissionv1.Validation{
			forbidAny("changed", reason.ImmutableField, "",
				" cannot be added, changed or removed once a pod exists; only the TFlops and VRAM of a pod that Quotient admitted can, so create a new pod instead"),
			forbidAny("misspelt", reason.MalformedRequest, "",
				" is not a key of Quotient; a pod is resized with "+strings.Join(dialect.AmountKeys(), ", ")),
		},
	}

	// The API server copies a Binding's annotations and labels onto the pod, and pod admission never sees that write.
	bindings := admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: everywhere(rule("", "v1", []string{"pods/binding", "bindings"}, admissionv1.Create)),
		MatchConditions: []admissionv1.MatchCondition{{
			Name: "not-quotients-scheduler", Expression: fmt.Sprintf("request.userInfo.username != '%s'", SchedulerUser(namespace)),
		}},
		Variables: []admissionv1.Variable{
			{Name: "fixed", Expression: fixed + "\n"},
			{Name: "sent", Expression: "object.metadata.?annotations.orValue({})"},
			ignoredVariable(namespace),
		},
		Validations: []admissionv1.Validation{forbidUnless(
			fmt.Sprintf("variables.ignored ? !%s.exists(k, k in variables.sent) :\n"+
				"!(variables.fixed + %s).exists(k, k in variables.sent) &&\n"+
				"!%s.exists(k, k in object.metadata.?labels.orValue({})) &&\n"+
				"(size(variables.sent) > %d || !variables.sent.exists(k, k.startsWith('%s') || k.startsWith('%s')))\n",
				list([]string{v1alpha1.AnnotationClaims, v1alpha1.AnnotationAllocation}), list(podPluginKeys), list(labels), mostScanned, v1alpha1.KeyPrefix, workload.AnnotationRequiredPlugins),
			reason.MalformedRequest, "only Quotient's scheduler may send quotient.dev/ annotations or other GPU keys with a Binding; remove them")},
	}
	return slices.Concat(policy("quotient-claims", claims), policy("quotient-bindings", bindings),
		policy("quotient-allocations", allocations(namespace)), deletionPolicies(namespace), policy("quotient-agents", agents(namespace)),
		policy("quotient-controller", controller(namespace)), visibleDevices(namespace), policy("quotient-resourceclaims", resourceClaims(namespace)), teamGates(namespace))
}

// wakesForClaims matches the update with which the queue has the claim controller look at an unbound pod again.
var wakesForClaims = "has(oldObject.spec.resourceClaims) && !has(oldObject.spec.nodeName) && " + changesOnly(v1alpha1.AnnotationRetry)

// changesOnly matches an update of one annotation.
func changesOnly(key string) string {
	return `object.spec == oldObject.spec &&
object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?finalizers == oldObject.metadata.?finalizers &&
object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
[object, oldObject].all(o, o.metadata.?annotations.orValue({}).all(k,
  k == '` + key + `' || object.metadata.?annotations[?k] == oldObject.metadata.?annotations[?k]))
`
}

// untracksJobPod matches the two updates around the eviction of a Job's pod: the one that swaps the Job's finalizer for Quotient's
// label, and the one that swaps them back.
const untracksJobPod = `object.spec == oldObject.spec && object.metadata.?annotations == oldObject.metadata.?annotations &&
object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'Job' && o.?controller.orValue(false)) &&
object.metadata.?finalizers.orValue([]).filter(f, f != '` + batchv1.JobTrackingFinalizer + `') ==
  oldObject.metadata.?finalizers.orValue([]).filter(f, f != '` + batchv1.JobTrackingFinalizer + `') &&
object.metadata.?labels[?'` + v1alpha1.LabelEvicting + `'].hasValue() != ('` + batchv1.JobTrackingFinalizer + `' in object.metadata.?finalizers.orValue([])) &&
[object, oldObject].all(o, o.metadata.?labels.orValue({}).all(k,
  k == '` + v1alpha1.LabelEvicting + `' || object.metadata.?labels[?k] == oldObject.metadata.?labels[?k]))
`

// controller narrows the controller's right to patch pods, with which it could otherwise run any image under any pod's service account.
func controller(namespace string) admissionv1.ValidatingAdmissionPolicySpec {
	return admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: everywhere(rule("", "v1", []string{"pods"}, admissionv1.Update)),
		MatchConditions: []admissionv1.MatchCondition{{
			Name: "quotients-controller", Expression: fmt.Sprintf("request.userInfo.username == '%s'", ControllerUser(namespace)),
		}},
		Validations: []admissionv1.Validation{{
			Expression: fmt.Sprintf("oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == '%s') &&\n"+
				"object.spec.containers == oldObject.spec.containers && object.spec.?initContainers == oldObject.spec.?initContainers ||\n%s||\n%s||\n%s",
				v1alpha1.SchedulingGateQuota, wakesForClaims, changesOnly(v1alpha1.AnnotationBorrowed), untracksJobPod),
			Message: "Quotient's controller may change only pods that wait in a queue, and not their containers, the mark of a borrower, and the tracking finalizer of a Job's pod that it evicts",
			Reason:  new(metav1.StatusReasonForbidden),
		}},
	}
}

func matching(namespace string, rule admissionv1.RuleWithOperations) *admissionv1.MatchResources {
	return &admissionv1.MatchResources{
		NamespaceSelector: routing.NamespaceSelector(namespace),
		ResourceRules:     []admissionv1.NamedRuleWithOperations{{RuleWithOperations: rule}},
	}
}

// everywhere matches in the ignored namespaces too.
func everywhere(rule admissionv1.RuleWithOperations) *admissionv1.MatchResources {
	return &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: rule}}}
}

// ignoredVariable is routing.Ignored in CEL, for the request's namespace.
func ignoredVariable(own string) admissionv1.Variable {
	return admissionv1.Variable{Name: "ignored", Expression: fmt.Sprintf("request.namespace in %s || namespaceObject.metadata.?labels[?'%s'].orValue('') == 'true'",
		list([]string{metav1.NamespaceSystem, own}), v1alpha1.LabelIgnore)}
}

// annotated returns CEL that is true if the pod has this annotation.
func annotated(pod, key string) string {
	return fmt.Sprintf("'%s' in %s.metadata.?annotations.orValue({})", key, pod)
}

// wantsGPU returns asksForGPU for any pod variable. The type checker would warn about its checks for null, so the pod is untyped.
func wantsGPU(pod string) string {
	return regexp.MustCompile(`\bobject\.`).ReplaceAllLiteralString(asksForGPU(), "dyn("+pod+").")
}

// finished returns workload.Finished in CEL.
func finished(pod string) string {
	return pod + ".?status.?phase.orValue('') in ['Succeeded', 'Failed']"
}

// forbidUnless returns a validation that denies a request unless the expression is true. Its message ends in the code's tag.
func forbidUnless(expression string, code reason.Code, message string) admissionv1.Validation {
	return admissionv1.Validation{Expression: expression, Message: code.Tag(message), Reason: new(metav1.StatusReasonForbidden)}
}

// forbidAny returns a validation that denies a request unless a variable is an empty list. Its message has the list's first item
// between before and after, and ends in the code's tag. Neither text may contain a single quote.
func forbidAny(variable string, code reason.Code, before, after string) admissionv1.Validation {
	message := fmt.Sprintf("variables.%s[0] + '%s'", variable, code.Tag(after))
	if before != "" {
		message = fmt.Sprintf("'%s' + %s", before, message)
	}
	return admissionv1.Validation{
		Expression: fmt.Sprintf("size(variables.%s) == 0", variable), MessageExpression: message, Reason: new(metav1.StatusReasonForbidden),
	}
}

// policy returns a policy that fails closed, and the binding that enforces it.
func policy(name string, spec admissionv1.ValidatingAdmissionPolicySpec) []runtime.Object {
	spec.FailurePolicy = new(admissionv1.Fail)
	return []runtime.Object{
		&admissionv1.ValidatingAdmissionPolicy{TypeMeta: typeMeta("ValidatingAdmissionPolicy"), ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec},
		&admissionv1.ValidatingAdmissionPolicyBinding{
			TypeMeta: typeMeta("ValidatingAdmissionPolicyBinding"), ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
		},
	}
}

// policyOverParams returns a policy that is evaluated for each object of its ParamKind in the request's namespace, and its binding.
// It fails open: while the API server cannot list that kind, as during an install, a policy that fails closed refuses every pod.
//
// The binding names no parameter, since the API server would read that from etcd for each request in a namespace that lacks it.
func policyOverParams(name string, spec admissionv1.ValidatingAdmissionPolicySpec) []runtime.Object {
	objects := policy(name, spec)
	for _, object := range objects {
		switch object := object.(type) {
		case *admissionv1.ValidatingAdmissionPolicy:
			object.Spec.FailurePolicy = new(admissionv1.Ignore)
		case *admissionv1.ValidatingAdmissionPolicyBinding:
			object.Spec.ParamRef = &admissionv1.ParamRef{Selector: &metav1.LabelSelector{}, ParameterNotFoundAction: new(admissionv1.AllowAction)}
		}
	}
	return objects
}

// overQuotas is the ParamKind of a policy that acts only in namespaces with a quota.
func overQuotas() *admissionv1.ParamKind {
	return &admissionv1.ParamKind{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUResourceQuota"}
}

// quotaEnforces is budget.Enforces in CEL, for the parameter of such a policy.
const quotaEnforces = "params.?spec.?enforcement.orValue('') != '" + string(v1alpha1.EnforcementWarn) + "'"
