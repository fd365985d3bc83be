// Package manifests builds the objects that tell Kubernetes about Quotient: the webhook configurations, the admission
// policies and kube-scheduler's settings. Their rules come from the dialects' own keys, so the two cannot drift apart.
package manifests

import (
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/routing"
)

// The webhooks' routes.
const (
	PathMutatePod      = "/mutate-pod"
	PathReapplyPod     = "/reapply-pod"
	PathMutateUpdate   = "/mutate-pod-update"
	PathValidateUpdate = "/validate-pod-update"
	PathValidatePod    = "/validate-pod"
	PathValidateClaim  = "/validate-resourceclaim"
	PathValidateQuota  = "/validate-gpuresourcequota"
	PathValidateTeam   = "/validate-gputeam"
)

// Timeout is how long the API server waits for a webhook.
const Timeout = 10 * time.Second

// Configuration names both the mutating and the validating webhook configuration.
const Configuration = "quotient"

// Suspension names the match condition, always false, that each webhook has while enforcement is suspended.
const Suspension = "suspended"

const webhookService = "quotient-webhook"

// WebhookHost returns the name that the API server expects in the webhooks' certificate.
func WebhookHost(namespace string) string { return webhookService + "." + namespace + ".svc" }

// Webhooks returns the webhook configurations of an install in this namespace. They lack only their CA bundle.
func Webhooks(namespace string) []runtime.Object {
	clientConfig := func(path string) admissionv1.WebhookClientConfig {
		return admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: namespace, Name: webhookService, Path: &path}}
	}
	pods := []admissionv1.RuleWithOperations{rule("", "v1", []string{"pods"}, admissionv1.Create)}
	updates := []admissionv1.RuleWithOperations{rule("", "v1", []string{"pods"}, admissionv1.Update)}
	writesOf := func(resource string) []admissionv1.RuleWithOperations {
		return []admissionv1.RuleWithOperations{rule(v1alpha1.GroupVersion.Group, v1alpha1.GroupVersion.Version, []string{resource}, admissionv1.Create, admissionv1.Update)}
	}
	claims := []admissionv1.RuleWithOperations{claimRule("resourceclaims", admissionv1.Create), claimRule("resourceclaims/status", admissionv1.Update)}
	gpuPods := []admissionv1.MatchCondition{{Name: "asks-for-a-gpu", Expression: asksForGPU()}}
	charged := []admissionv1.MatchCondition{{Name: "lifts-the-gate-or-resizes", Expression: changesTheCharge()}}
	fail, timeout, versions := new(admissionv1.Fail), new(int32(Timeout/time.Second)), []string{"v1"}
	// Without this annotation AKS adds to each webhook's namespaceSelector, and an upgrade then conflicts with it.
	named := metav1.ObjectMeta{Name: Configuration, Annotations: map[string]string{"admissions.enforcer/disabled": "true"}}

	return []runtime.Object{
		&admissionv1.MutatingWebhookConfiguration{
			TypeMeta: typeMeta("MutatingWebhookConfiguration"), ObjectMeta: named,
			Webhooks: []admissionv1.MutatingWebhook{{
				Name: "mutate-pod.quotient.dev", ClientConfig: clientConfig(PathMutatePod), Rules: pods,
				NamespaceSelector: routing.NamespaceSelector(namespace), MatchConditions: gpuPods,
				SideEffects: new(admissionv1.SideEffectClassNone), ReinvocationPolicy: new(admissionv1.IfNeededReinvocationPolicy),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}, {
				// It only gets updates that the API server would refuse without it, so it need not fail closed.
				Name: "reapply-pod.quotient.dev", ClientConfig: clientConfig(PathReapplyPod), Rules: updates,
				NamespaceSelector: routing.NamespaceSelector(namespace), MatchConditions: []admissionv1.MatchCondition{{Name: "undoes-a-rewrite", Expression: undoesARewrite}},
				SideEffects:   new(admissionv1.SideEffectClassNone),
				FailurePolicy: new(admissionv1.Ignore), TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}, {
				// It is not reinvoked, so any change that it finds in the claims annotation is the sender's.
				Name: "mutate-pod-update.quotient.dev", ClientConfig: clientConfig(PathMutateUpdate), Rules: updates,
				NamespaceSelector: routing.NamespaceSelector(namespace), MatchConditions: charged,
				SideEffects:   new(admissionv1.SideEffectClassNone),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}},
		},
		&admissionv1.ValidatingWebhookConfiguration{
			TypeMeta: typeMeta("ValidatingWebhookConfiguration"), ObjectMeta: named,
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name: "validate-pod.quotient.dev", ClientConfig: clientConfig(PathValidatePod), Rules: pods,
				NamespaceSelector: routing.NamespaceSelector(namespace), MatchConditions: gpuPods,
				SideEffects:   new(admissionv1.SideEffectClassNoneOnDryRun),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}, {
				Name: "validate-quota.quotient.dev", ClientConfig: clientConfig(PathValidateQuota), Rules: writesOf("gpuresourcequotas"),
				SideEffects:   new(admissionv1.SideEffectClassNone),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}, {
				Name: "validate-pod-update.quotient.dev", ClientConfig: clientConfig(PathValidateUpdate), Rules: updates,
				NamespaceSelector: routing.NamespaceSelector(namespace), MatchConditions: charged,
				SideEffects:   new(admissionv1.SideEffectClassNoneOnDryRun),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}, {
				Name: "validate-claim.quotient.dev", ClientConfig: clientConfig(PathValidateClaim), Rules: claims,
				NamespaceSelector: routing.NamespaceSelector(namespace), MatchConditions: chargedClaims(namespace),
				SideEffects:   new(admissionv1.SideEffectClassNoneOnDryRun),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}, {
				Name: "validate-team.quotient.dev", ClientConfig: clientConfig(PathValidateTeam), Rules: writesOf("gputeams"),
				SideEffects:   new(admissionv1.SideEffectClassNone),
				FailurePolicy: fail, TimeoutSeconds: timeout, AdmissionReviewVersions: versions,
			}},
		},
	}
}

func rule(group, version string, resources []string, operations ...admissionv1.OperationType) admissionv1.RuleWithOperations {
	return admissionv1.RuleWithOperations{
		Operations: operations,
		Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{version}, Resources: resources},
	}
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind}
}
