package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

type series = metricstest.Series

const gibibyte = float64(gpu.GiB)

// scraper follows the sandbox's prometheus.yml. Its targets start with the controllers, in their order.
type scraper struct {
	t       *testing.T
	targets []string
	token   string
	client  *http.Client
}

func newScraper(t *testing.T) *scraper {
	t.Helper()
	var config struct {
		Jobs []struct {
			Static        []struct{ Targets []string } `json:"static_configs"`
			TLS           map[string]string            `json:"tls_config"`
			Authorization map[string]string            `json:"authorization"`
		} `json:"scrape_configs"`
	}
	text, err := os.ReadFile(cluster.PrometheusConfig())
	must(t, errors.Join(err, yaml.Unmarshal(text, &config)))
	token, err := os.ReadFile(config.Jobs[0].Authorization["credentials_file"])
	must(t, err)
	roots, err := cert.NewPool(config.Jobs[0].TLS["ca_file"])
	must(t, err)
	s := &scraper{t: t, token: string(token), client: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}}
	t.Cleanup(s.client.CloseIdleConnections)
	for _, job := range config.Jobs {
		s.targets = append(s.targets, job.Static[0].Targets...)
	}
	if want := len(controllers) + len(extenders) + 1; len(s.targets) != want {
		t.Fatalf("the targets are %q, want %d", s.targets, want)
	}
	return s
}

func (s *scraper) get(target, token string, want int) (string, error) {
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, "https://"+target+"/metrics", nil)
	must(s.t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != want {
		err = fmt.Errorf("%s answered %d, want %d: %.300s", target, response.StatusCode, want, body)
	}
	return string(body), err
}

// scrape adds up what the targets report.
func (s *scraper) scrape(targets ...string) (series, error) {
	all := series{}
	for _, target := range targets {
		text, err := s.get(target, s.token, http.StatusOK)
		if err != nil {
			return nil, err
		}
		own, err := metricstest.Parse(text)
		must(s.t, err)
		for name, value := range own {
			all[name] += value
		}
	}
	return all, nil
}

// leadingController waits for one, and gives its index.
func (s *scraper) leadingController() (leader int) {
	s.t.Helper()
	eventually(s.t, func() error {
		if leader = slices.IndexFunc(s.targets[:len(controllers)], func(target string) bool {
			own, _ := s.scrape(target) // One that is down does not lead.
			return own[`quotient_leader{component="controller"}`] == 1
		}); leader < 0 {
			return errors.New("no controller leads")
		}
		return nil
	})
	return leader
}

// await waits until a query of all targets has this result.
func (s *scraper) await(want series, query func(series) series) {
	s.t.Helper()
	eventually(s.t, func() error {
		all, err := s.scrape(s.targets...)
		if diff := cmp.Diff(want, query(all), cmpopts.EquateEmpty()); err == nil && diff != "" {
			err = fmt.Errorf("the metrics (-want +got):\n%s", diff)
		}
		return err
	})
}

// having is the query for the series with these labels, given as name, value.
func having(labels ...string) func(series) series {
	return func(all series) series {
		for i := 0; i < len(labels); i += 2 {
			all = metricstest.Where(all, labels[i], labels[i+1])
		}
		return all
	}
}

func sumBy(label, metric string, labels ...string) func(series) series {
	return func(all series) series { return metricstest.Sum(having(labels...)(all), metric, label) }
}

func TestOnlyTheMetricsReaderMayScrape(t *testing.T) {
	t.Parallel()
	s, tm := newScraper(t), newBareTeam(t)
	account, request := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: tm.name, Name: "default"}}, &authenticationv1.TokenRequest{}
	for _, role := range []string{"admin", "quotient-metrics-reader"} { // A namespace's binding grants no path.
		must(t, tm.Create(tm.ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: tm.name, Name: account.Name}},
		}))
	}
	must(t, admin.SubResource("token").Create(tm.ctx, account, request))
	for _, target := range s.targets {
		for token, want := range map[string]int{
			"": http.StatusUnauthorized, "made-up": http.StatusUnauthorized, request.Status.Token: http.StatusForbidden, s.token: http.StatusOK,
		} {
			eventually(t, func() error {
				_, err := s.get(target, token, want)
				return err
			})
		}
	}

	config := rest.AnonymousClientConfig(cluster.Config())
	config.BearerToken = s.token
	reader, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper()})
	must(t, err)
	must(t, forbidden(reader.List(tm.ctx, &corev1.PodList{}), "cannot list"))
}

func TestAQuotaIsCountedOnceBeforeAndAfterAFailover(t *testing.T) {
	s, tm := newScraper(t), newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "20Gi"))
	tm.awaitRunning(tm.admit("first", objects.VRAM("4Gi")))
	vram := sumBy("type", "quotient_quota", "namespace", tm.name, "resource", "requests.vram")
	want := series{"cap": 20 * gibibyte, "threshold": 19 * gibibyte, "used": 4 * gibibyte, "reserved": 0}
	leaders := func() { s.await(series{"controller": 1, "scheduler": 1}, sumBy("component", "quotient_leader")) }
	leaders()
	s.await(want, vram)

	all := s.targets
	leader := s.leadingController()
	whileDown(t, controllers[leader:leader+1], func() {
		s.targets = slices.Delete(slices.Clone(all), leader, leader+1)
		s.await(want, vram)
	})
	s.targets = all
	leaders()
	tm.admit("second", objects.VRAM("2Gi"))
	want["used"] = 6 * gibibyte
	s.await(want, vram)
}

func TestDenialsAreCountedByCapAndGoWithTheQuotaOnEveryReplica(t *testing.T) {
	t.Parallel()
	s, tm := newScraper(t), newTeam(t)
	tm.addQuota(objects.Quota("q", "{total: {requests: {vram: 10Gi}, maxWorkers: 5}, single: {maxRequests: {vram: 8Gi}}}"))
	onEveryReplica(t, func() error {
		return forbidden(tm.Create(tm.ctx, tm.pod("dry", objects.VRAM("9Gi")), client.DryRunAll))
	})
	for _, vram := range []string{"9Gi", "9Gi", "9Gi", "12Gi", "12Gi"} {
		tm.deny(tm.pod("denied", objects.VRAM(vram)), "exceeded quota")
	}
	s.await(series{"single.max.vram.request": 5, "total.max.vram.request": 2, "total.max.workers.limit": 0},
		sumBy("cap", "quotient_admission_denials_total", "namespace", tm.name))
	must(t, tm.Delete(tm.ctx, tm.quota("q")))
	s.await(nil, having("namespace", tm.name))
}

func TestSeriesGoWithAFinishedPodADeletedPodAndADeletedNode(t *testing.T) {
	t.Parallel()
	s, tm := newScraper(t), newBareTeam(t)
	node := tm.addAgentNode("n1", 1)
	finishes, goes := tm.awaitRunning(tm.admit("finishes", objects.VRAM("4Gi"))), tm.awaitRunning(tm.admit("goes", objects.VRAM("2Gi")))
	allocated := sumBy("node", "quotient_gpu_allocated_vram_bytes", "node", node)
	s.await(series{"finishes": 2 * gibibyte, "goes": gibibyte}, sumBy("pod", "quotient_container_measured_vram_bytes", "namespace", tm.name))
	s.await(series{node: 6 * gibibyte}, allocated)

	must(t, tm.Status().Patch(tm.ctx, finishes, merge(`{"status":{"phase":"Succeeded"}}`)))
	s.await(nil, having("namespace", tm.name, "pod", "finishes"))
	s.await(series{node: 6*gibibyte - 4294967296}, allocated)
	must(t, tm.Delete(tm.ctx, goes))
	s.await(nil, func(all series) (left series) {
		for key, value := range having("namespace", tm.name)(all) {
			if !strings.HasPrefix(key, "quotient_usage_") { // The hours that were used stay.
				left = series{key: value}
			}
		}
		return left
	})

	s.await(series{node: 0}, sumBy("node", "quotient_agent_silent", "node", node))
	must(t, simnode.Remove(tm.ctx, admin, node))
	s.await(nil, having("node", node))
}

func TestWaitingPodsAreCountedByReason(t *testing.T) {
	t.Parallel()
	s, tm := newScraper(t), newTeam(t)
	first := tm.awaitRunning(tm.admit("first", objects.VRAM("20Gi")))
	tm.admit("a", objects.VRAM("8Gi"))
	tm.admit("b", objects.VRAM("8Gi"))
	tm.admit("picky", objects.VRAM("1Gi"), objects.Annotated(v1alpha1.AnnotationGPUModel, "T4"))
	tm.admit("many-cpus", objects.VRAM("1Gi"), objects.Limits("cpu", "1000"))
	waiting := sumBy("reason", "quotient_scheduler_waiting_pods", "namespace", tm.name)
	eventually(t, func() error { // Only then does the reason have to outlast kube-scheduler's own message.
		return contains(asJSON(tm.pods()), "needs 8Gi VRAM", "of model T4")
	})
	s.await(series{"vram": 2, "model": 1, "constraints": 1}, waiting)
	must(t, tm.Delete(tm.ctx, first))
	s.await(series{"model": 1, "constraints": 1}, waiting)
	must(t, tm.DeleteAllOf(tm.ctx, &corev1.Pod{}))
	s.await(nil, waiting)
}

func TestEveryMetricIsDocumentedServedAndWellFormed(t *testing.T) {
	t.Parallel()
	s, tm := newScraper(t), newBareTeam(t)
	tm.addAgentNode("n1", 1)
	tm.addQuota(objects.VRAMQuota("q", "48Gi"))
	tm.admit("runs", objects.VRAM("20Gi"))
	tm.admit("waits", objects.VRAM("20Gi"))
	tm.admit("greedy", objects.VRAM("1Gi"), objects.Annotated(simnode.AnnotationLoad, "200"))
	names := func(pattern, text string) []string {
		found := map[string]bool{}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found[match[1]] = true
		}
		return slices.Sorted(maps.Keys(found))
	}
	page, err := os.ReadFile("../../docs/reference/metrics.md")
	must(t, err)
	eventually(t, func() error {
		var all strings.Builder
		// The sandbox has no observer. The tests in nodeagent/agent check that one serves these.
		all.WriteString("# TYPE quotient_agent_observing\n# TYPE quotient_container_uncharged\n")
		for _, target := range s.targets {
			text, err := s.get(target, s.token, http.StatusOK)
			if err != nil {
				return err
			}
			if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
				t.Fatalf("%s serves faulty metrics: %v %v", target, err, problems)
			}
			all.WriteString(text)
		}
		if diff := cmp.Diff(names("`(quotient_\\w+)`", string(page)), names(`# TYPE (quotient_\w+)`, all.String())); diff != "" {
			return fmt.Errorf("the metrics (-documented +served):\n%s", diff)
		}
		return nil
	})
}
