package integration

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
)

func TestAnOutageStopsOnlyGPUPodsAndEndsWithoutHelp(t *testing.T) {
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "10Gi"))
	template := tm.pod("", objects.VRAM("4Gi"), objects.Labelled("app", "gpu"))
	whileDown(t, controllers, func() {
		must(t, tm.Create(tm.ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
		}}))
		tm.awaitRunning(tm.admit("plain"))
		tm.awaitEvent("FailedCreate", "mutate-pod.quotient.dev")
		if pods := tm.pods(); len(pods) != 1 {
			t.Errorf("want only the plain pod, got %d pods", len(pods))
		}
	})
	tm.awaitUsed("", "4Gi", 1)
	tm.awaitBound(2)
}

// With the webhooks down, a create fails exactly if the API server's CEL rule sends it to them.
func TestOnlyPodsThatAskForAGPUWaitForTheWebhooks(t *testing.T) {
	tm := newTeam(t)
	type options = []objects.PodOption
	plain := map[string]options{
		"nothing":              nil,
		"CPU and memory":       {objects.Limits("cpu", "500m", "memory", "1Gi"), objects.InitContainer("init"), objects.Annotated("query", "x"), objects.Labelled("a", "b")},
		"another device":       {objects.Limits("amd.com/gpu", "1")},
		"a GPU switched off":   {objects.Limits("nvidia.com/gpu", "0", "nvidia.com/gpumem", "3000")},
		"a vGPU switched off":  {objects.Limits("volcano.sh/vgpu-number", "0", "volcano.sh/vgpu-memory", "3000")},
		"TensorFusion off":     {objects.Labelled("tensor-fusion.ai/enabled", "false"), objects.Annotated("tensor-fusion.ai/vram-request", "4Gi")},
		"someone else's key":   {objects.Annotated("queue.example.com/vram-limit", "1", "quota.io/vram-limit", "1")},
		"a placement wish":     {objects.Annotated(v1alpha1.AnnotationPlacement, "spread")},
		"Quotient's scheduler": {objects.Scheduler("quotient")},
	}
	asking := map[string]options{
		"MIG":                 {objects.Limits("nvidia.com/mig-1g.10gb", "1")},
		"an init container":   {objects.InitContainer("init", "nvidia.com/gpu", "1")},
		"a second container":  {objects.Limits("nvidia.com/gpu", "0"), objects.Container("second", "nvidia.com/gpumem", "3000")},
		"a forged allocation": {objects.Annotated(v1alpha1.AnnotationAllocation, "{}")},
		"a misspelt prefix":   {objects.Annotated("quotient.io/vram-request", "4Gi")},
	}
	for _, keys := range dialect.AllKeys() {
		for _, key := range append(keys.Counts, keys.Amounts...) {
			asking[key] = options{objects.Limits(key, "1")}
		}
		for _, key := range keys.Asking {
			asking[key] = options{objects.Annotated(key, "1")}
		}
		if key := keys.EnablingLabel; key != "" {
			asking[key] = options{objects.Labelled(key, "True")}
		}
	}
	whileDown(t, controllers, func() {
		for name, o := range plain {
			if err := tm.Create(tm.ctx, tm.pod("p", o...), client.DryRunAll); err != nil {
				t.Errorf("a pod with %s: %v", name, err)
			}
		}
		for name, o := range asking {
			if err := tm.Create(tm.ctx, tm.pod("p", o...), client.DryRunAll); contains(fmt.Sprint(err), "failed calling webhook") != nil {
				t.Errorf("a pod with %s did not wait for the webhook: %v", name, err)
			}
		}
		if err := tm.Create(tm.ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "empty"}}); !apierrors.IsInvalid(err) {
			t.Errorf("a pod without containers should get the API server's own error, got: %v", err)
		}
		system := objects.Pod("p", objects.Limits("nvidia.com/gpu", "1"))
		system.Namespace = metav1.NamespaceSystem
		must(t, admin.Create(tm.ctx, system, client.DryRunAll))
	})
}

func TestClaimsAreFixedEvenWhileTheWebhooksAreDown(t *testing.T) {
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "10Gi"))
	pod, plain := tm.awaitRunning(tm.admit("gpu", objects.VRAM("4Gi"))), tm.admit("plain")
	whileDown(t, controllers, func() {
		for _, key := range []string{v1alpha1.AnnotationGPUCount, v1alpha1.AnnotationClaims, v1alpha1.AnnotationAllocation, "required-plugins.noderesource.dev"} {
			for _, value := range []string{`"1Gi"`, "null"} {
				patch := merge(`{"metadata":{"annotations":{%q:%s}}}`, key, value)
				must(t, forbidden(tm.Patch(tm.ctx, pod, patch), key, "create a new pod"))
				must(t, forbidden(tm.Status().Patch(tm.ctx, pod, patch), key))
			}
		}
		for _, annotations := range []string{"null", `{"` + v1alpha1.AnnotationVRAMRequest + `":"1Gi"}`} { // These resize it.
			patch := merge(`{"metadata":{"annotations":%s}}`, annotations)
			must(t, contains(fmt.Sprint(tm.Patch(tm.ctx, pod, patch)), "failed calling webhook"))
			must(t, forbidden(tm.Status().Patch(tm.ctx, pod, patch)))
		}
		must(t, forbidden(tm.Patch(tm.ctx, plain, merge(`{"metadata":{"annotations":{%q:"4Gi"}}}`, v1alpha1.AnnotationVRAMRequest))))
		must(t, tm.Patch(tm.ctx, pod, merge(`{"metadata":{"labels":{"stage":"two"},"annotations":{"note":"mine"}}}`)))

		binding := &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: plain.Name, Annotations: map[string]string{v1alpha1.AnnotationAllocation: "{}"}},
			Target:     corev1.ObjectReference{Name: tm.nodeName("n1")},
		}
		must(t, forbidden(tm.SubResource("binding").Create(tm.ctx, plain, binding), "only Quotient's scheduler"))
	})
	tm.awaitUsed("", "4Gi", 1)
}

func TestANewCertificateIsServedWithoutARestart(t *testing.T) {
	pid, err := sandbox.PID(clusterDir, controllers[0])
	must(t, err)
	args, err := exec.CommandContext(t.Context(), "ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
	must(t, err)
	address := regexp.MustCompile(`--webhook-bind-address=(\S+)`).FindStringSubmatch(string(args))[1]

	pki := filepath.Join(clusterDir, "pki")
	ca, err := tls.LoadX509KeyPair(filepath.Join(pki, "ca.crt"), filepath.Join(pki, "ca.key"))
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	renewed, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		NotBefore: ca.Leaf.NotBefore, NotAfter: ca.Leaf.NotAfter, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(pki, "webhook", "tls.key"), keyPEM, 0o600))
	must(t, os.WriteFile(filepath.Join(pki, "webhook", "tls.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: renewed}), 0o600))

	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(ca.Leaf)
	eventually(t, func() error {
		connection, err := (&tls.Dialer{Config: trust}).DialContext(t.Context(), "tcp", address)
		must(t, err)
		defer connection.Close()
		if !bytes.Equal(connection.(*tls.Conn).ConnectionState().PeerCertificates[0].Raw, renewed) {
			return errors.New("the old certificate is still served")
		}
		return nil
	})
	if now, err := sandbox.PID(clusterDir, controllers[0]); err != nil || now != pid {
		t.Errorf("the controller was restarted: pid %d, then %d (%v)", pid, now, err)
	}
}
