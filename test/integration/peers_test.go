package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
)

// caller sends a review straight to the sandbox's replicas from a loopback address of its own, and keeps its connections open.
type caller struct {
	*team
	client *http.Client
	review string
}

func (tm *team) callerAt(address string, pod *corev1.Pod) caller {
	transport := &http.Transport{
		DialContext:     (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}).DialContext,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // A tenant need not trust them.
	}
	tm.t.Cleanup(transport.CloseIdleConnections)
	return caller{tm, &http.Client{Transport: transport}, asJSON(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "forged", Namespace: tm.name, Operation: admissionv1.Create, Object: apiruntime.RawExtension{Object: pod},
	}})}
}

// awaitAnswer waits until every replica answers on these routes with a status and a text.
func (c caller) awaitAnswer(status int, text string, paths ...string) {
	c.t.Helper()
	eventually(c.t, func() error {
		for _, name := range controllers {
			for _, path := range paths {
				response, err := c.client.Post("https://"+webhookAddressOf(c.t, name)+path, "application/json", strings.NewReader(c.review))
				if err != nil {
					return err
				}
				body, err := io.ReadAll(response.Body)
				if err := errors.Join(err, response.Body.Close()); err != nil {
					return err
				}
				if response.StatusCode != status || !strings.Contains(string(body), text) {
					return fmt.Errorf("%s%s: want status %d and %q, got %d: %s", name, path, status, text, response.StatusCode, body)
				}
			}
		}
		return nil
	})
}

func TestAReviewFromATenantsPodReservesNothingAndRevealsNoFigure(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8 on loopback")
	}
	t.Parallel()
	victim, tenant := newTeam(t), newBareTeam(t)
	victim.addQuota(objects.VRAMQuota("q", "8Gi"))
	fits := victim.pod("forged", objects.VRAM("5Gi"))
	must(t, victim.Create(victim.ctx, fits, client.DryRunAll))
	report := func(pod *corev1.Pod, status string) {
		must(t, tenant.Status().Patch(tenant.ctx, pod, merge(`{"status":%s}`, status)))
	}
	const refusal = "only the API server may call"
	routes := []string{manifests.PathMutatePod, manifests.PathReapplyPod, manifests.PathMutateUpdate, manifests.PathValidateUpdate, manifests.PathValidateQuota}

	// Its connections are open before the address is a pod's. The address is the pod's second.
	forger := victim.callerAt("127.0.0.2", fits)
	forger.awaitAnswer(http.StatusOK, `"allowed":true`, manifests.PathMutatePod)
	pod := tenant.admit("forger")
	report(pod, `{"podIP":"fd00::2","podIPs":[{"ip":"fd00::2"},{"ip":"127.0.0.2"}]}`)
	forger.awaitAnswer(http.StatusForbidden, refusal, routes...)
	forger.awaitAnswer(http.StatusForbidden, refusal, manifests.PathValidatePod)
	victim.admit("real", objects.VRAM("8Gi"))

	// Pods that have the API server's address keep nobody out.
	report(tenant.admit("made-up"), `{"podIP":"127.0.0.1","podIPs":[{"ip":"127.0.0.1"}]}`)
	report(tenant.admit("on-the-host", func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }), `{"podIP":"127.0.0.3","podIPs":[{"ip":"127.0.0.3"}]}`)
	tenant.labelNamespace(v1alpha1.LabelIgnore, `"true"`)
	forger.awaitAnswer(http.StatusOK, "allowed 8Gi", manifests.PathValidatePod)
	tenant.labelNamespace(v1alpha1.LabelIgnore, "null")
	forger.awaitAnswer(http.StatusForbidden, refusal, manifests.PathValidatePod)
	report(pod, `{"phase":"Succeeded"}`)
	forger.awaitAnswer(http.StatusOK, "allowed 8Gi", manifests.PathValidatePod)
	victim.callerAt("127.0.0.3", fits).awaitAnswer(http.StatusOK, "allowed 8Gi", manifests.PathValidatePod)
	victim.deny(victim.pod("another", objects.VRAM("1Gi")), "exceeded quota: q")
}

// webhookAddressOf returns the address at which one of the sandbox's controllers serves the webhooks.
func webhookAddressOf(t *testing.T, name string) string {
	t.Helper()
	pid, err := sandbox.PID(clusterDir, name)
	must(t, err)
	arguments, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	must(t, err)
	_, rest, _ := strings.Cut(string(arguments), "--webhook-bind-address=")
	address, _, _ := strings.Cut(rest, "\x00")
	return address
}
