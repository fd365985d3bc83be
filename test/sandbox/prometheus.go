package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/metrics"
)

// Prometheus's jobs.
const (
	jobController = "quotient-controller"
	jobScheduler  = "quotient-scheduler"
	jobAgent      = "quotient-agent"
)

// manyNodes is the number of nodes above which their agents' one endpoint is scraped less often.
const manyNodes = 100

// PrometheusConfig returns the path of a configuration that scrapes every replica and the simulated agents. Its targets
// are in the order of the replicas, and change with each start of the sandbox.
func (s *Sandbox) PrometheusConfig() string { return s.dir.path("prometheus.yml") }

// addTarget returns the address of a new target of a job.
func (s *Sandbox) addTarget(job string) string {
	address := s.ports.any().address()
	s.targets[job] = append(s.targets[job], address)
	return address
}

// metricsFlags has a replica serve a new target of a job.
func (s *Sandbox) metricsFlags(job string) []string {
	return []string{"--metrics-bind-address=" + s.addTarget(job), "--metrics-cert-dir=" + string(s.serving)}
}

// serveAgents serves the metrics of all simulated agents on one endpoint, which has an agent's rights.
func (s *Sandbox) serveAgents(ctx context.Context, agents prometheus.Collector) error {
	registry, config := prometheus.NewRegistry(), s.Config()
	registry.MustRegister(agents)
	config.Impersonate.UserName = manifests.AgentUser(v1alpha1.DefaultNamespace)
	endpoint := metrics.Endpoint{Address: s.addTarget(jobAgent), CertDir: string(s.serving)}
	if s.ports.err != nil {
		return s.ports.err
	}
	stop, err := endpoint.Start(ctx, config, registry)
	if err != nil {
		return err
	}
	s.tasks.Go(func() {
		<-s.tasksCtx.Done()
		stop()
	})
	return nil
}

func (s *Sandbox) writePrometheusConfig(ctx context.Context, nodes int) error {
	token, err := s.readerToken(ctx)
	if err != nil {
		return fmt.Errorf("making Prometheus's account: %w", err)
	}
	type object = map[string]any
	tokenFile := s.dir.path("pki", "prometheus.token")
	var jobs []object
	for _, name := range []string{jobController, jobScheduler, jobAgent} {
		job := object{
			"job_name": name, "honor_labels": true, "scheme": "https", "static_configs": []object{{"targets": s.targets[name]}},
			"tls_config": object{"ca_file": s.authority.certFile}, "authorization": object{"credentials_file": tokenFile},
		}
		if name == jobAgent && nodes > manyNodes {
			job["scrape_interval"] = "30s"
		}
		jobs = append(jobs, job)
	}
	text, err := yaml.Marshal(object{"global": object{"scrape_interval": "5s", "evaluation_interval": "5s"}, "scrape_configs": jobs})
	return errors.Join(err, replaceFile(tokenFile, []byte(token)), replaceFile(s.PrometheusConfig(), text))
}

// readerToken returns a token of an account that may read metrics, and nothing else.
func (s *Sandbox) readerToken(ctx context.Context) (string, error) {
	const lifetime = 365 * 24 * time.Hour
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.DefaultNamespace, Name: "sandbox-prometheus"}}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: account.Name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "quotient-metrics-reader"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}},
	}
	for _, object := range []client.Object{account, binding} {
		if err := client.IgnoreAlreadyExists(s.client.Create(ctx, object)); err != nil {
			return "", err
		}
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime / time.Second))}}
	err := s.client.SubResource("token").Create(ctx, account, request)
	return request.Status.Token, err
}
