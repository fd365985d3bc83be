package manifests

import (
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
)

// teamGates returns the policy that keeps tenants from lifting the gate in a team's namespace, and its binding. The room that they
// would take may be another team's. The webhooks cannot do that, since they see only the lift of a pod's last gate.
func teamGates(namespace string) []runtime.Object {
	gated := func(pod string) string {
		return fmt.Sprintf("%s.spec.?schedulingGates.orValue([]).exists(g, g.name == '%s')", pod, v1alpha1.SchedulingGateQuota)
	}
	mayUpdate := func(resource, scope string) string {
		return fmt.Sprintf("authorizer.group('%s').resource('%s')%s.check('update').allowed()", v1alpha1.GroupVersion.Group, resource, scope)
	}
	return policyOverParams("quotient-team-gates", admissionv1.ValidatingAdmissionPolicySpec{
		ParamKind:        overQuotas(),
		MatchConstraints: matching(namespace, rule("", "v1", []string{"pods"}, admissionv1.Update)),
		MatchConditions: []admissionv1.MatchCondition{{
			Name:       "another-lifts-the-gate",
			Expression: fmt.Sprintf("request.userInfo.username != '%s' &&\n%s &&\n!%s\n", ControllerUser(namespace), gated("oldObject"), gated("object")),
		}, {
			Name: "the-quota-is-a-teams", Expression: fmt.Sprintf("params.metadata.name == '%s'", v1alpha1.TeamQuotaName),
		}},
		Validations: []admissionv1.Validation{forbidUnless(
			mayUpdate("gpuresourcequotas", ".namespace(request.namespace)")+" ||\n"+mayUpdate("gputeams", "")+"\n", reason.GateIsTeams,
			"the namespace belongs to a team, so only Quotient and a quota admin may remove the scheduling gate "+v1alpha1.SchedulingGateQuota+
				"; kubectl quotient explain says what the pod waits for")},
	})
}
