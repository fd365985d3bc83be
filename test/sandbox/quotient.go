package sandbox

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/internal/controlplane"
)

// findQuotient returns the path of the quotient program: the one named, else the one beside this program, else the one on PATH.
func findQuotient(named string) (string, error) {
	candidates := []string{named}
	if named == "" {
		candidates = []string{"quotient"}
		if self, err := os.Executable(); err == nil {
			candidates = []string{filepath.Join(filepath.Dir(self), "quotient"), "quotient"}
		}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("the program quotient was not found (tried %q); keep it beside quotient-sandbox or on PATH, as `make build` and `go install ./cmd/...` do", candidates)
}

// writeAccountKubeconfig writes a kubeconfig with the name and groups, and so the rights, of one of Quotient's service accounts.
func (s *Sandbox) writeAccountKubeconfig(path, account string) error {
	write := func(server string) error {
		return s.authority.writeKubeconfig(path, server, "system:serviceaccount:"+v1alpha1.DefaultNamespace+":"+account,
			"system:serviceaccounts", "system:serviceaccounts:"+v1alpha1.DefaultNamespace)
	}
	if err := write(s.apiURL()); err != nil || s.options.Intercept == nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return err
	}
	direct, err := rest.TransportFor(config)
	if err != nil {
		return err
	}
	server, err := s.proxy("https", nil, s.options.Intercept(account, direct), func(*http.Request) string { return s.apiPort.address() })
	return errors.Join(err, write(server))
}

// addReplica sets up a process of the program quotient, which is named after its command.
func (s *Sandbox) addReplica(command string, index int, args ...string) (*process, error) {
	health := s.ports.any()
	p := &process{name: fmt.Sprint(command, "-", index), path: s.options.Quotient, health: "http://" + health.address() + "/readyz"}
	p.args = slices.Concat([]string{command, "--health-probe-bind-address=" + health.address()}, args, s.metricsFlags("quotient-"+command))
	if s.clients = append(s.clients, p); !s.options.Profile {
		return p, nil
	}
	address := s.ports.any().address()
	p.args = append(p.args, "--pprof-bind-address="+address)
	return p, replaceFile(s.dir.path("pprof", p.name), []byte(address))
}

// planControllers sets up the replicas of `quotient controller`, and the address of their webhooks.
func (s *Sandbox) planControllers(replicas int) (err error) {
	kubeconfig, pair := s.dir.path("pki", "controller.kubeconfig"), keyPair(s.dir.path("pki", "webhook"))
	var backends []backend
	for i := range replicas {
		webhooks := s.ports.any()
		flags := []string{
			"--kubeconfig=" + kubeconfig, "--cert-dir=" + string(pair), "--whole-gpus=manage", "--peer-shares=manage",
			fmt.Sprint("-v=", map[bool]int{false: 1, true: 0}[s.options.Profile]), "--webhook-bind-address=" + webhooks.address(),
		}
		p, err := s.addReplica("controller", i, append(flags, s.options.ControllerFlags...)...)
		if err != nil {
			return err
		}
		backends = append(backends, backend{p, webhooks})
	}
	s.webhookURL, err = s.balance("https", backends)
	return errors.Join(err, s.writeAccountKubeconfig(kubeconfig, "quotient-controller"), s.authority.writeKeyPair(pair, "quotient-webhook"))
}

// planSchedulers sets up the replicas of `quotient scheduler`, and the kube-scheduler that calls whichever of them leads.
func (s *Sandbox) planSchedulers(replicas int) (err error) {
	kubeconfig, settingsFile := s.dir.path("pki", "scheduler.kubeconfig"), s.dir.path("pki", "kube-scheduler.yaml")
	if err := s.writeAccountKubeconfig(kubeconfig, "quotient-scheduler"); err != nil {
		return err
	}
	proxied, proxyFlags, err := s.planAPIProxy(kubeconfig, replicas)
	if err != nil {
		return err
	}
	var backends []backend
	for i := range replicas {
		extender := s.ports.any()
		p, err := s.addReplica("scheduler", i, append([]string{"--kubeconfig=" + kubeconfig, "--extender-bind-address=" + extender.address()}, proxyFlags...)...)
		if err != nil {
			return err
		}
		p.standsBy, backends = true, append(backends, backend{p, extender})
	}
	if s.extenderURL, err = s.balance("http", backends); err != nil {
		return err
	}

	settings := manifests.KubeScheduler(s.extenderURL)
	settings.Object["clientConnection"] = map[string]any{"kubeconfig": proxied, "qps": rateLimit, "burst": rateLimit}
	text, err := yaml.Marshal(settings)
	secure := s.ports.any()
	s.clients = append(s.clients, &process{
		name: "quotient-kube-scheduler", path: s.programs[controlplane.Scheduler], health: secure.https() + "/readyz", args: append(s.serveOn(secure), "--config="+settingsFile),
	})
	return errors.Join(err, replaceFile(settingsFile, text), replaceFile(s.dir.path("extender-url"), []byte(s.extenderURL+"\n")))
}
