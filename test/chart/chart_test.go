package chart

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/internal/expect"
)

const ca = "-----BEGIN CERTIFICATE-----\r\nAAAA\r\n-----END CERTIFICATE-----\r\n"

var (
	withCertManager = []string{"certificates.source=cert-manager", "--api-versions=cert-manager.io/v1/Certificate"}
	withOwnSecret   = []string{"certificates.source=secret", "certificates.secretName=own"}
	withEverything  = []string{
		"monitoring.serviceMonitors.enabled=true", "monitoring.prometheusRule.enabled=true", "monitoring.dashboards.enabled=true", "networkPolicies.enabled=true",
		"--api-versions=monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PrometheusRule", "image.pullSecrets={key}", "controller.hostNetwork=true",
		"agent.privileged=false", "agent.runtimeClassName=nvidia", "agent.driver.hostDevices=true", "networkPolicies.webhookFrom[0].ipBlock.cidr=192.0.2.0/24",
	}
)

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestEveryConfigurationRendersTheSameTwiceAndHasOnlyKnownFields(t *testing.T) {
	for name, args := range map[string][]string{
		"default": nil, "cert-manager": withCertManager, "everything": withEverything, "suspended": {"suspended=true"},
		"secret": append(withOwnSecret, "--set-literal=certificates.caBundle="+ca),
	} {
		t.Run(name, func(t *testing.T) {
			first, err := template(t, args...)
			must(t, err)
			second, err := template(t, args...)
			must(t, err)
			equal(t, "the second rendering", first, second)
			if strings.Contains(first, "<nil>") {
				t.Error("a template reads a value that the chart lacks")
			}
			for key, object := range parse(t, first) {
				if typed, err := scheme.Scheme.New(object.GroupVersionKind()); err == nil {
					if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true); err != nil {
						t.Errorf("%s: %v", key, err)
					}
				}
			}
		})
	}
}

func TestSuspendingAlsoCoversThePolicyThatReadsQuotas(t *testing.T) {
	for value, want := range map[string]int{"false": 0, "true": 10} { // Eight webhooks, and the policies on visible devices and on teams' gates.
		out, err := template(t, "suspended="+value)
		must(t, err)
		equal(t, "the match conditions with suspended="+value, want, strings.Count(out, "name: suspended\n"))
	}
}

func TestTheChartAndThePlainManifestsInstallTheSame(t *testing.T) {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), checkout+"/config/default")
	must(t, err)
	text, err := built.AsYaml()
	must(t, err)
	plain := parse(t, string(text))
	kubeScheduler := as[appsv1.Deployment](t, plain, "Deployment/quotient-scheduler").Spec.Template.Spec.Containers[0].Image
	chart := render(t, "--no-hooks", "--kube-version="+kubeScheduler[strings.LastIndex(kubeScheduler, ":")+1:])

	delete(plain, "Namespace/quotient-system")
	for key, object := range chart {
		if annotations := object.GetAnnotations(); object.GetKind() == "CustomResourceDefinition" {
			equal(t, "what becomes of "+key+" with the release", "keep", annotations["helm.sh/resource-policy"])
			delete(annotations, "helm.sh/resource-policy")
			object.SetAnnotations(annotations)
		}
	}
	equal(t, "the objects", plain, chart)
}

func TestAnotherNamespaceIsUsedThroughout(t *testing.T) {
	manifests, err := template(t, slices.Concat(withCertManager, withEverything, []string{"--namespace=gpu"})...)
	must(t, err)
	for key, object := range parse(t, manifests) {
		// The alerts' texts name the default namespace as an example.
		if text := expect.JSON(object); strings.Contains(text, "quotient-system") && object.GetKind() != "PrometheusRule" {
			t.Errorf("%s names quotient-system", key)
		}
	}
	hooks := as[admissionv1.ValidatingWebhookConfiguration](t, parse(t, manifests), "ValidatingWebhookConfiguration/quotient")
	equal(t, "the webhook's namespace", "gpu", hooks.Webhooks[0].ClientConfig.Service.Namespace)
}

func TestImagesAreNamedAsPeopleTypeThem(t *testing.T) {
	for want, args := range map[[2]string][]string{
		{"quotient.local/quotient:dev", "registry.k8s.io/kube-scheduler:v1.33.1"}:        {"--kube-version=v1.33.1-eks-4096722"},
		{"quotient.local/quotient:dev", "registry.k8s.io/kube-scheduler:v1.32.0"}:        {"--kube-version=v1.32.0-gke.1448000"},
		{"quotient.local/quotient:dev", "registry.k8s.io/kube-scheduler:v1.33.4"}:        {"--kube-version=v1.33.4+0a1b2c3"},
		{"example.com:5000/a/quotient:v1", "registry.k8s.io/kube-scheduler:v1.34.2"}:     {"--kube-version=v1.34.2+k3s1", "image.registry=example.com:5000/a/", "image.tag=v1"},
		{"quotient.local/quotient:12345678", "registry.k8s.io/kube-scheduler:v1.35.0"}:   {"--kube-version=1.35", "image.tag=12345678"},
		{"quotient.local/quotient:20261226", "example.com/kube-scheduler:v1.32.9-patch"}: {"--values=" + file(t, "\ufeffimage:\r\n  tag: 20261226\r\n"), "scheduler.kubeScheduler.image=example.com/kube-scheduler", "scheduler.kubeScheduler.tag=v1.32.9-patch"},
	} {
		pod := as[appsv1.Deployment](t, render(t, args...), "Deployment/quotient-scheduler").Spec.Template.Spec
		equal(t, strings.Join(args, " "), want, [2]string{pod.InitContainers[0].Image, pod.Containers[0].Image})
	}
}

func TestHelmWritesACABundleOnlyForTheAdminsOwnSecret(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte(ca))
	for name, c := range map[string]struct {
		args []string
		want string
	}{
		"built in":       {},
		"cert-manager":   {args: withCertManager},
		"PEM":            {append(withOwnSecret, "--set-file=certificates.caBundle="+file(t, ca)), ca},
		"wrapped base64": {append(withOwnSecret, "--set-literal=certificates.caBundle="+encoded[:40]+"\n"+encoded[40:]+"\n"), ca},
	} {
		for _, hook := range as[admissionv1.MutatingWebhookConfiguration](t, render(t, c.args...), "MutatingWebhookConfiguration/quotient").Webhooks {
			equal(t, name, c.want, string(hook.ClientConfig.CABundle))
		}
	}
}

func TestBadValuesAreRefusedWithTheirRemedy(t *testing.T) {
	for name, c := range map[string]struct{ args, want []string }{
		"misspelt":                   {[]string{"controller.replica=3"}, []string{"at '/controller/replica'", "no such key", "replicas"}},
		"misspelt at the top":        {[]string{"certificate.source=secret"}, []string{"at '/certificate'", "certificates"}},
		"mistyped":                   {[]string{"controller.replicas=two"}, []string{"/controller/replicas", "want integer"}},
		"not a choice":               {[]string{"controller.wholeGPUs=managed"}, []string{"'count', 'manage'"}},
		"an unknown dialect":         {[]string{"controller.disableDialects={hammi}"}, []string{"'hami'"}},
		"no such port":               {[]string{"controller.ports.webhook=70000"}, []string{"/controller/ports/webhook", "65,535"}},
		"a port twice":               {[]string{"controller.ports.webhook=8443"}, []string{"8443 twice", "a port of its own"}},
		"an old cluster":             {[]string{"--kube-version=v1.31.9-gke.1"}, []string{"1.32 or later", "Upgrade the cluster"}},
		"no cert-manager":            {withCertManager[:1], []string{"Install it first", "certificates.source=built-in"}},
		"an issuer with no use":      {[]string{"certificates.issuerRef.name=company"}, []string{"certificates.source=cert-manager"}},
		"a Secret with no use":       {withOwnSecret[1:], []string{"certificates.source=secret"}},
		"no Secret":                  {withOwnSecret[:1], []string{"set certificates.secretName"}},
		"no CA":                      {withOwnSecret, []string{"--set-file certificates.caBundle"}},
		"a key among the CAs":        {append(withOwnSecret, "--set-literal=certificates.caBundle="+ca+"-----BEGIN EC PRIVATE KEY-----"), []string{"and no key"}},
		"no Prometheus Operator":     {withEverything[1:2], []string{"Install the Prometheus Operator"}},
		"a model that is not known":  {[]string{"controller.poolModels={A100,H1000}"}, []string{`"H1000"`, "MyGPU=100/24Gi"}},
		"a model that is half given": {[]string{"controller.referenceModel=MyGPU=100"}, []string{"referenceModel", "MyGPU=100/24Gi"}},
	} {
		expectRefusal(t, name, c.args, c.want)
	}
}

// A model that the chart lets through and the controller does not know would leave the webhooks with no replica.
func TestTheChartKnowsTheModelsThatTheControllerDoes(t *testing.T) {
	for _, model := range []string{"H100", "h100 pcie", "NVIDIA A100-SXM4-80GB", "Tesla T4", "L4", "A1", "NVIDIA", "Tesla", "RTX 4090", "H100 T4", "MyGPU=100/24Gi", "MyGPU=0/24Gi", "MyGPU=100/24", "My GPU = 62.5/0.5Gi", "-=1/1Gi", "MyGPU=1/0Gi"} {
		_, chartErr := template(t, "--set-literal=controller.referenceModel="+model)
		_, err := gpu.ParseModel(model)
		equal(t, "whether the chart takes "+model, err == nil, chartErr == nil)
	}
}

func TestLimitsAreSwitchedOffHoweverYAMLReadsTheWord(t *testing.T) {
	for _, arg := range []string{"limits.mode=off", "--values=" + file(t, "limits: {mode: off}"), "--values=" + file(t, `limits: {mode: "off"}`)} {
		objects := render(t, arg)
		_, hasMPS := objects["DaemonSet/quotient-mps"]
		args := as[appsv1.DaemonSet](t, objects, "DaemonSet/quotient-agent").Spec.Template.Spec.Containers[0].Args
		equal(t, "whether "+arg+" leaves MPS, and tells the agent", [2]bool{false, true}, [2]bool{hasMPS, slices.Contains(args, "--limits=off")})
	}
}
