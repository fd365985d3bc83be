package manifests

import (
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/heartbeat"
)

// NodeNameExtra is where the API server puts the node of the pod that a token is bound to.
const NodeNameExtra = "authentication.kubernetes.io/node-name"

// AgentUser returns the user that all node agents run as.
func AgentUser(namespace string) string {
	return "system:serviceaccount:" + namespace + ":quotient-agent"
}

// ObserverUser returns the user that the agents of observed nodes run as. It has a part of AgentUser's rights.
func ObserverUser(namespace string) string {
	return "system:serviceaccount:" + namespace + ":quotient-observer"
}

// agents limits each node agent to its own node, and to the changes that it needs to make there. RBAC can do neither.
func agents(namespace string) admissionv1.ValidatingAdmissionPolicySpec {
	var validations []admissionv1.Validation
	require := func(resource, message string, all ...string) {
		expression := strings.Join(all, " &&\n")
		if resource != "" {
			expression = fmt.Sprintf("request.resource.resource != '%s' ||\n%s", resource, expression)
		}
		validations = append(validations, admissionv1.Validation{Expression: expression + "\n", Message: message, Reason: new(metav1.StatusReasonForbidden)})
	}
	same := func(path string) string {
		return fmt.Sprintf("variables.after.%[1]s == variables.before.%[1]s", path)
	}
	// A write to the status of a Node or a pod can change these too.
	keepsMetadata := "['labels', 'annotations', 'finalizers', 'ownerReferences'].all(k, " + same("metadata[?k]") + ")"
	keepsStatusBut := func(fields ...string) string {
		return fmt.Sprintf("[variables.after.status, variables.before.status].all(s, s.all(k, k in %s || %s))", list(fields), same("status[?k]"))
	}

	require("", "a node agent needs a token that is bound to its pod, since only that names its node", "variables.node != ''")
	require("gpunodes", "a node agent may write only its own node's GPUNode", "variables.after.metadata.name == variables.node")
	require("gpunodes", "an observer may only write a status that is marked as observed",
		fmt.Sprintf("(request.userInfo.username != '%s' || request.operation == 'CREATE' || variables.after.?status.?observed.orValue(false))", ObserverUser(namespace)))
	require("leases", "a node agent may renew only its own node's lease", fmt.Sprintf("variables.after.metadata.name == '%s' + variables.node", heartbeat.LeasePrefix))
	require("events", "a node agent may report events only as its own node, and about no other",
		"variables.node.startsWith(variables.after.reportingInstance) && size(variables.after.reportingInstance) == (size(variables.node) < 128 ? size(variables.node) : 128)",
		"(variables.after.regarding.kind == 'Pod' || variables.after.regarding.kind == 'Node' && variables.after.regarding.name == variables.node)")
	require("nodes", "a node agent may change only its own Node, and only to remove a GPU resource that is 0",
		"variables.after.metadata.name == variables.node", keepsMetadata, keepsStatusBut("capacity", "allocatable"),
		"['capacity', 'allocatable'].all(f, variables.after.status[?f].orValue({}).all(k, "+same("status[f][?k]")+") &&\n"+
			"  variables.before.status[?f].orValue({}).all(k, k in variables.after.status[?f].orValue({}) || k in variables.gpuResources && variables.before.status[f][k] == '0'))")
	require("pods", "a node agent may change only the GPU pods of its own node, and only to fail them",
		"variables.before.spec.?nodeName.orValue('') == variables.node",
		"['labels', 'finalizers', 'ownerReferences'].all(k, "+same("metadata[?k]")+")",
		fmt.Sprintf("[variables.after, variables.before].all(o, o.metadata.?annotations.orValue({}).all(k, k == '%s' || %s))", v1alpha1.AnnotationRetry, same("metadata.?annotations[?k]")),
		keepsStatusBut("phase", "reason", "message"), "variables.after.status.phase == 'Failed'",
		fmt.Sprintf("%s.exists(k, k in variables.before.metadata.?annotations.orValue({}))", list([]string{v1alpha1.AnnotationClaims, v1alpha1.AnnotationAllocation})))

	writes := []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
	var rules []admissionv1.NamedRuleWithOperations
	for _, r := range []admissionv1.RuleWithOperations{
		rule(v1alpha1.GroupVersion.Group, "*", []string{"gpunodes", "gpunodes/status"}, writes...),
		rule("coordination.k8s.io", "v1", []string{"leases"}, writes...),
		rule("events.k8s.io", "v1", []string{"events"}, writes...),
		rule("", "v1", []string{"nodes/status", "pods/status"}, admissionv1.Update),
	} {
		rules = append(rules, admissionv1.NamedRuleWithOperations{RuleWithOperations: r})
	}
	return admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: rules, MatchPolicy: new(admissionv1.Exact)},
		MatchConditions:  []admissionv1.MatchCondition{{Name: "is-a-node-agent", Expression: fmt.Sprintf("request.userInfo.username in ['%s', '%s']", AgentUser(namespace), ObserverUser(namespace))}},
		Variables: []admissionv1.Variable{
			{Name: "node", Expression: fmt.Sprintf("request.userInfo.?extra[?'%s'][?0].orValue('')", NodeNameExtra)},
			// Without dyn() the type checker would check each rule against every kind.
			{Name: "after", Expression: "dyn(object)"}, {Name: "before", Expression: "dyn(oldObject)"},
			{Name: "gpuResources", Expression: list(dialect.ManagedResources())},
		},
		Validations: validations,
	}
}
