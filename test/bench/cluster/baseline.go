package main

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
)

// baseline is the namespace that Quotient ignores.
const baseline = "baseline"

func wholeGPU(int) objects.PodOption { return objects.Limits("nvidia.com/gpu", "1") }

// addResourceQuota makes the namespace baseline, under Kubernetes' own quota on this many GPUs.
func (r *rig) addResourceQuota(gpus string) {
	check(r.addNamespace(baseline, true))
	quota := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: baseline, Name: "q"}, Spec: corev1.ResourceQuotaSpec{Hard: objects.ResourceList("requests.nvidia.com/gpu", gpus)},
	}
	check(r.api.Create(r.ctx, quota))
	r.await("the ResourceQuota", 100*time.Millisecond, func() bool {
		check(r.api.Get(r.ctx, client.ObjectKeyFromObject(quota), quota))
		return len(quota.Status.Used) > 0
	})
}

// addFloorWebhooks has the pods of the namespace baseline pass two webhooks that decide nothing. The mutating one answers with a fixed
// patch. With balanced set they are behind a proxy, as the sandbox's replicas are. Like a Service, they are called over HTTP/1.1.
func (r *rig) addFloorWebhooks(balanced bool) (stop func()) {
	patch := r.fixedPatch()
	var calls atomic.Int64
	behind := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(request.Body).Decode(&review) == nil {
			calls.Add(1)
			response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
			if request.URL.Path == "/mutate" {
				response.Patch, response.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
			}
			_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
		}
	}))
	target, err := url.Parse(behind.URL)
	check(err)
	proxy, transport := httputil.NewSingleHostReverseProxy(target), behind.Client().Transport.(*http.Transport)
	proxy.Transport, transport.MaxIdleConnsPerHost = transport, 256
	front := httptest.NewTLSServer(sandbox.WithWholeBody(proxy))
	server := map[bool]*httptest.Server{false: behind, true: front}[balanced]

	name := metav1.ObjectMeta{Name: baseline}
	hook := registrationv1.ValidatingWebhook{
		Name: "idle.bench.test", SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: baseline}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create}, Rule: registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}
	check(r.api.Create(r.ctx, &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: name, Webhooks: []registrationv1.ValidatingWebhook{hook}}))
	check(r.api.Create(r.ctx, &registrationv1.MutatingWebhookConfiguration{ObjectMeta: name, Webhooks: []registrationv1.MutatingWebhook{{
		Name: hook.Name, SideEffects: hook.SideEffects, AdmissionReviewVersions: hook.AdmissionReviewVersions,
		ClientConfig:      registrationv1.WebhookClientConfig{URL: new(server.URL + "/mutate"), CABundle: hook.ClientConfig.CABundle},
		NamespaceSelector: hook.NamespaceSelector, Rules: hook.Rules,
	}}}))
	r.await("both webhooks", 100*time.Millisecond, func() bool {
		calls.Store(0)
		check(r.create(baseline, objects.Pod("probe"), metav1.DryRunAll))
		return calls.Load() == 2
	})
	return func() {
		front.Close()
		behind.Close()
	}
}

// fixedPatch returns a patch with which a pod of the baseline gets what Quotient's webhook adds to a share, but for its scheduler.
func (r *rig) fixedPatch() []byte {
	pod, err := r.typed.CoreV1().Pods(team).Create(r.ctx, objects.Pod("probe", share(0)), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	check(err)
	add := func(path string, value any) map[string]any {
		return map[string]any{"op": "add", "path": path, "value": value}
	}
	patch, err := json.Marshal([]any{
		add("/metadata/annotations", pod.Annotations), add("/spec/containers/0/env", pod.Spec.Containers[0].Env),
		add("/spec/tolerations/-", pod.Spec.Tolerations[len(pod.Spec.Tolerations)-1]), add("/spec/nodeSelector", pod.Spec.NodeSelector),
	})
	check(err)
	return patch
}
