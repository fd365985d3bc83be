package manifests

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"quotient.dev/quotient/internal/reason"
)

func TestEveryDenialThatATenantCanMeetEndsInATag(t *testing.T) {
	forComponents := map[string]bool{"quotient-agents": true, "quotient-controller": true}
	var checked int
	for _, object := range Policies("quotient-system") {
		policy, ok := object.(*admissionv1.ValidatingAdmissionPolicy)
		if !ok || forComponents[policy.Name] {
			continue
		}
		for _, v := range policy.Spec.Validations {
			checked++
			message := v.Message + strings.TrimSuffix(v.MessageExpression, "'")
			if code, text := reason.Read(message); code == "" || code.Tag(text) != message {
				t.Errorf("%s: %q does not end in a tag", policy.Name, message)
			}
		}
	}
	if checked == 0 {
		t.Error("no policy has a validation")
	}
}

func TestNoBindingMakesTheAPIServerReadItsParameterFromEtcd(t *testing.T) {
	var checked int
	for _, object := range Policies("quotient-system") {
		if binding, ok := object.(*admissionv1.ValidatingAdmissionPolicyBinding); ok && binding.Spec.ParamRef != nil {
			if checked++; binding.Spec.ParamRef.Name != "" {
				t.Errorf("%s names its parameter", binding.Name)
			}
		}
	}
	if checked == 0 {
		t.Error("no binding has a parameter")
	}
}
