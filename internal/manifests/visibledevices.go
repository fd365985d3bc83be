package manifests

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

// VisibleDevicesPolicy names the admission policy that denies pods which take GPUs without asking for any.
const VisibleDevicesPolicy = "quotient-visible-devices"

// visibleDevices returns that policy and its binding. The namespace's quotas are its parameters, so the API server decides by itself,
// and monitoring agents and device plugins that set the variable never wait for Quotient. The webhooks check new pods that have claims.
func visibleDevices(namespace string) []runtime.Object {
	takes := fmt.Sprintf("c.?env.orValue([]).exists(e, e.name == '%s' && (has(e.valueFrom) || !(e.?value.orValue('') in %s)))", workload.VisibleDevices, list(workload.NoDeviceValues()))
	// A team with an empty selector also takes the GPU Operator's namespace. Its privileged containers could reach every GPU anyway.
	takes += fmt.Sprintf(" &&\n  !(params.metadata.name == '%s' && c.?securityContext.?privileged.orValue(false))", v1alpha1.TeamQuotaName)
	spec := admissionv1.ValidatingAdmissionPolicySpec{
		ParamKind: overQuotas(),
		MatchConstraints: &admissionv1.MatchResources{NamespaceSelector: routing.NamespaceSelector(namespace), ResourceRules: []admissionv1.NamedRuleWithOperations{
			{RuleWithOperations: rule("", "v1", []string{"pods"}, admissionv1.Create)},
			{RuleWithOperations: rule("", "v1", []string{"pods/ephemeralcontainers"}, admissionv1.Update)},
		}},
		MatchConditions: []admissionv1.MatchCondition{{
			Name:       "not-checked-by-the-webhooks",
			Expression: fmt.Sprintf("request.operation == 'UPDATE' || !(%s)", annotated("object", v1alpha1.AnnotationClaims)),
		}, {
			Name: "the-quota-is-enforced", Expression: quotaEnforces,
		}},
		Variables: []admissionv1.Variable{{
			Name: "takers",
			Expression: fmt.Sprintf("request.operation == 'UPDATE' ?\n"+
				"object.spec.?ephemeralContainers.orValue([]).filter(c, %[1]s &&\n  !(c in oldObject.spec.?ephemeralContainers.orValue([]))).map(c, c.name) :\n"+
				"(object.spec.containers + object.spec.?initContainers.orValue([])).filter(c, %[1]s).map(c, c.name)\n", takes),
		}},
		Validations: []admissionv1.Validation{forbidAny("takers", reason.MalformedRequest, `container "`, `"`+workload.TakesUnchargedGPUs)},
	}
	return policyOverParams(VisibleDevicesPolicy, spec)
}
