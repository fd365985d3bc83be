package webhook

import (
	"context"
	"net/http"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// retryAfterSeconds is the pause after which client-go, and so kubectl, sends a request again. It does so up to ten times.
const retryAfterSeconds = 1

// withRetryNames has a mutating handler also give a pod with a generateName the name that retryName returns, if there is one.
func withRetryNames(mutate admission.HandlerFunc, retryName func(ctx context.Context, namespace, generateName string) string) admission.HandlerFunc {
	return func(ctx context.Context, request admission.Request) admission.Response {
		response := mutate(ctx, request)
		// A pod that needs no patch asks for no GPU, or is here for the second time.
		if len(response.Patches) == 0 || request.Name != "" || isDryRun(request) {
			return response
		}
		var pod struct {
			Metadata struct {
				Name         string `json:"name"`
				GenerateName string `json:"generateName"`
			} `json:"metadata"`
		}
		if decode(request.Object.Raw, &pod) != nil || pod.Metadata.Name != "" || pod.Metadata.GenerateName == "" {
			return response
		}
		if name := retryName(ctx, request.Namespace, pod.Metadata.GenerateName); name != "" {
			response.Patches = append(response.Patches, jsonpatch.NewOperation("add", "/metadata/name", name))
		}
		return response
	}
}

// adviseRetry has the client of a request that was refused for the moment send it again by itself.
//
// Kubernetes' controllers and Quotient's own are left out. They retry from a queue, and a client that retried in place would keep one
// of their few workers from every other namespace. So is a dry run, which asks how things stand now.
func adviseRetry(request admission.Request, ownNamespace string, response admission.Response) admission.Response {
	if response.Allowed || response.Result.Code != http.StatusServiceUnavailable || isDryRun(request) {
		return response
	}
	const accounts = "system:serviceaccount:"
	switch user := request.UserInfo.Username; {
	case user == "system:kube-controller-manager", strings.HasPrefix(user, accounts+metav1.NamespaceSystem+":"), strings.HasPrefix(user, accounts+ownNamespace+":"):
		return response
	}
	return withRetryAfter(response)
}

// withRetryAfter has the API server send the header Retry-After with a refusal.
func withRetryAfter(response admission.Response) admission.Response {
	if response.Result.Details == nil {
		response.Result.Details = &metav1.StatusDetails{}
	}
	response.Result.Details.RetryAfterSeconds = retryAfterSeconds
	return response
}
