package observability

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

const (
	gib            = 1 << 30
	visionUses     = `sum(quotient_quota{namespace="vision", resource="requests.vram", type="used"})`
	thresholdAlert = `count by (alertstate, namespace, quota, resource) (ALERTS{alertname="QuotientQuotaAtThreshold", namespace="vision"})`
)

// cappedModel ends the labels of a cap in GPUs of which a thousandth is left.
var cappedModel = fmt.Sprintf(`namespace="by-model", quota="budget", resource="gpus.%s"}`, objects.Card.Name)

func is(value float64) map[string]float64 { return map[string]float64{"{}": value} }

func TestPrometheusFollowsTheSandbox(t *testing.T) {
	t.Parallel()
	need(t, "prometheus", "promtool")
	s := newScene(t)
	s.addNode(busyNode, 4)
	s.annotateNode(busyNode, simnode.AnnotationFailedGPUs, "3")
	s.addNode(deadNode, 1)
	s.addTeam("vision", `total: {requests: {tflops: "200", vram: 20Gi}, maxWorkers: 10, alertThresholdPercent: 80}`)
	s.addTeam("speech", `total: {requests: {vram: 400Gi}}`)
	s.addTeam("by-model", fmt.Sprintf(`total: {gpus: {%q: "0.334", other: 0}}`, objects.Card.Name))

	// Counters must be scraped before they move, or they have no rate.
	s.await("sum by (job) (up)", map[string]float64{`{job="quotient-controller"}`: 2, `{job="quotient-scheduler"}`: 2, `{job="quotient-agent"}`: 1})
	s.await(`count(quotient_admission_denials_total{namespace="vision", cap="total.max.vram.request"})`, is(2))
	s.await("sum(quotient_quota_ready) + sum(quotient_agent_ready) + count(quotient_agent_silent)", is(7))
	s.annotateNode(deadNode, simnode.AnnotationAgent, "dead")
	s.await(`count(quotient_gpu_healthy == 0)`, is(1))

	s.admit(pod("speech", "notebook", "30", "6Gi", "0"))
	s.admit(pod("vision", "trainer", "50", "12Gi", "80"))
	s.admit(pod("by-model", "third", "10", "8Gi", "100"))
	s.await("sum(quotient_container_requested_vram_bytes)", is(26*gib))
	s.await(visionUses, is(12*gib))
	must(t, s.gives(t.Context(), thresholdAlert, map[string]float64{}))

	s.admit(pod("speech", "too-wide", "10", "24Gi", "50", objects.Annotated(v1alpha1.AnnotationGPUCount, "4")))
	s.startQueueing("speech") // A queue would not have let that pod reach the scheduler.
	filler := pod("vision", "filler", "20", "8Gi", "50")
	s.admit(filler)
	s.deny(pod("vision", "one-too-many", "10", "4Gi", "50"))
	s.await(thresholdAlert, map[string]float64{`{alertstate="firing", namespace="vision", quota="budget", resource="requests.vram"}`: 1})

	t.Run("each fault raises its alert", s.faultsRaiseAlerts)
	t.Run("panels show the scene", s.panelsShowTheScene)
	s.lendAndReclaim()
	t.Run("teams raise their alerts", s.teamsRaiseAlerts)
	t.Run("panels show the teams", s.panelsShowTheTeams)
	s.budgetHours()
	t.Run("every series that a rule reads exists", s.rulesReadWhatExists)
	t.Run("every dashboard query returns data", s.queriesReturnData)
	t.Run("variables offer names and filter by them", s.variablesFilter)
	t.Run("promtool accepts every endpoint", s.endpointsPassPromtool)

	must(t, s.admin.Delete(t.Context(), filler))
	s.await(thresholdAlert, map[string]float64{})
	must(t, s.gives(t.Context(), visionUses, is(12*gib)))
}

// faultsRaiseAlerts takes pending alerts too, since most fire only after minutes.
func (s *scene) faultsRaiseAlerts(t *testing.T) {
	eventually(t, func() error {
		return s.gives(t.Context(), `count without (alertstate, severity, gpu) (ALERTS{alertname!="QuotientGPUsIdle"})`, map[string]float64{
			`{alertname="QuotientQuotaAtThreshold", namespace="vision", quota="budget", resource="requests.vram"}`: 1,
			`{alertname="QuotientQuotaExhausted", namespace="vision", quota="budget", resource="requests.vram"}`:   1,
			`{alertname="QuotientQuotaAtThreshold", ` + cappedModel:                                                1,
			`{alertname="QuotientQuotaExhausted", ` + cappedModel:                                                  1,
			`{alertname="QuotientGPUUnhealthy", node="gpu.a", reason="Xid"}`:                                       1,
			`{alertname="QuotientAgentSilent", node="gpu-a"}`:                                                      1,
		})
	})
	// The idle alert is not even pending until a pod has been measured for five minutes without a gap, so its rule gets a shorter window.
	all := rules(t)
	idle := all[slices.IndexFunc(all, func(r rule) bool { return r.Alert == "QuotientGPUsIdle" })]
	eventually(t, func() error {
		return s.gives(t.Context(), strings.ReplaceAll(idle.Expr, "[5m]", "[10s]"), map[string]float64{`{namespace="speech", pod="notebook"}`: 30})
	})
}

func (s *scene) rulesReadWhatExists(t *testing.T) {
	for _, selector := range selectors(t) {
		if series, err := s.now(t.Context(), selector); err != nil || len(series) == 0 {
			t.Errorf("%s gives no series: %v", selector, err)
		}
	}
	loaded, err := s.Rules(t.Context(), nil)
	must(t, err)
	want, got := map[string]string{}, map[string]string{}
	for _, r := range rules(t) {
		want[r.Alert] = promv1.RuleHealthGood
	}
	for _, group := range loaded.Groups {
		for _, r := range group.Rules {
			alert := r.(promv1.AlertingRule)
			got[alert.Name] = string(alert.Health) + alert.LastError
		}
	}
	must(t, equal("the rules' health", want, got))
}

func (s *scene) panelsShowTheScene(t *testing.T) {
	const vision, speech = `{namespace="vision", quota="budget"}`, `{namespace="speech", quota="budget"}`
	const byModel, otherModels = `{namespace="by-model", quota="budget"}`, `{namespace="by-model", quota="budget", resource="gpus.other"}`
	holder := func(namespace string) string {
		return fmt.Sprintf(`{model=%q, namespace=%q}`, objects.Card.Name, namespace)
	}
	third, allowed := 0.333, 0.334
	s.awaitPanels(t, map[string]map[string]float64{
		"quotient-quotas/Quotas/A":                is(3),
		"quotient-quotas/At threshold/A":          is(2),
		"quotient-quotas/Full/A":                  is(2),
		"quotient-quotas/Not in force/A":          is(0),
		"quotient-quotas/Denials/A":               is(1),
		"quotient-quotas/Waiting pods/A":          is(1),
		"quotient-quotas/Quotas, fullest first/A": {vision: 1, speech: 102.0 / 400, byModel: third / allowed},
		"quotient-quotas/Quotas, fullest first/B": {vision: 1, speech: 0, byModel: 1},
		"quotient-quotas/Caps in GPUs/B":          {"{" + cappedModel: third, otherModels: 0},
		"quotient-quotas/Caps in GPUs/C":          {"{" + cappedModel: allowed, otherModels: 0},
		"quotient-quotas/Each cap/C": {
			"{" + cappedModel: 0.318 / allowed, `{namespace="speech", quota="budget", resource="requests.vram"}`: 0.95,
			`{namespace="vision", quota="budget", resource="requests.tflops"}`: 0.8, `{namespace="vision", quota="budget", resource="requests.vram"}`: 0.8,
			`{namespace="vision", quota="budget", resource="workers"}`: 0.8,
		},
		"quotient-quotas/GPUs by namespace and model/A":          {holder("by-model"): third, holder("speech"): 4.3, holder("vision"): 0.833},
		"quotient-quotas/Namespaces, most unused TFlops first/A": {`{namespace="speech"}`: 30, `{namespace="vision"}`: 20, `{namespace="by-model"}`: 0},
		"quotient-quotas/The 25 pods with the most unused TFlops/A": {
			`{namespace="speech", pod="notebook"}`: 30, `{namespace="vision", pod="trainer"}`: 10, `{namespace="vision", pod="filler"}`: 10,
		},
		"quotient-quotas/Denials in the time range/A": {`{cap="total.max.vram.request", namespace="vision", quota="budget"}`: 1},
		"quotient-fleet/Faulty GPUs/A":                is(1),
		"quotient-fleet/Silent/A":                     is(1),
		"quotient-fleet/Agents in trouble/A":          {`{node="gpu-a", problem="Silent"}`: 1},
		"quotient-fleet/TFlops/B":                     is(110),
		"quotient-fleet/VRAM/B":                       is(34 * gib),
		"quotient-fleet/Controller leaders/A":         is(1),
	})
}

// awaitPanels waits until the named queries give these values.
func (s *scene) awaitPanels(t *testing.T, want map[string]map[string]float64) {
	queries := map[string]string{}
	for _, d := range dashboards(t) {
		for name, q := range d.queries() {
			queries[name] = d.expand(q.Expr)
		}
	}
	eventually(t, func() error {
		var errs []error
		for name, values := range want {
			if err := s.gives(t.Context(), queries[name], values); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
		return errors.Join(errs...)
	})
}

var legendPattern = regexp.MustCompile(`\{\{(\w+)\}\}`)

func (s *scene) queriesReturnData(t *testing.T) {
	for _, d := range dashboards(t) {
		for name, q := range d.queries() {
			series, err := s.drawn(t.Context(), d.expand(q.Expr), q.Instant)
			if err != nil || len(series) == 0 {
				t.Errorf("%s shows nothing (%v): %s", name, err, q.Expr)
				continue
			}
			for _, label := range legendPattern.FindAllStringSubmatch(q.LegendFormat, -1) {
				if series[0][model.LabelName(label[1])] == "" {
					t.Errorf("the legend of %s names %s, which %s lacks", name, label[0], series[0])
				}
			}
		}
	}
}

var labelValuesPattern = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)

func (s *scene) variablesFilter(t *testing.T) {
	names := map[string]model.LabelValues{
		"namespace": {"by-model", "guest", "owner", "speech", "vision"}, "node": {deadNode, teamNode, busyNode}, "team": {"guest", "lab", "orphan", "owner"},
	}
	for _, d := range dashboards(t) {
		v := d.filter()
		call := labelValuesPattern.FindStringSubmatch(v.Query)
		if call == nil {
			t.Fatalf("variable %s of %s is not label_values(SELECTOR, LABEL): %s", v.Name, d.UID, v.Query)
		}
		offered, _, _, err := s.LabelValues(t.Context(), call[2], call[1:2], time.Now().Add(-timeRange), time.Now())
		must(t, errors.Join(err, equal("the values of "+v.Name, names[v.Name], offered)))

		for name, q := range d.queries() {
			shown := 0
			for _, chosen := range offered {
				series, err := s.drawn(t.Context(), d.expand(q.Expr, string(chosen), "no-such-name"), q.Instant)
				must(t, err)
				shown += len(series)
				for _, labels := range series {
					if got, ok := labels[model.LabelName(v.Name)]; ok && got != chosen {
						t.Errorf("%s shows %s while %s is chosen", name, labels, chosen)
					}
				}
			}
			if shown == 0 {
				t.Errorf("%s shows nothing for any one of %s", name, offered)
			}
			if !strings.Contains(q.Expr, "$"+v.Name) {
				continue
			}
			if series, err := s.drawn(t.Context(), d.expand(q.Expr, "no-such-name"), q.Instant); err != nil || len(series) > 0 {
				t.Errorf("%s shows %v for a %s that does not exist: %v", name, series, v.Name, err)
			}
		}
	}
}

func (s *scene) endpointsPassPromtool(t *testing.T) {
	type config struct {
		Jobs []struct {
			Static        []struct{ Targets []string } `json:"static_configs"`
			TLS           map[string]string            `json:"tls_config"`
			Authorization map[string]string
		} `json:"scrape_configs"`
	}
	endpoints := map[string]*rest.Config{}
	for _, job := range read[config](t, s.cluster.PrometheusConfig()).Jobs {
		for _, target := range job.Static[0].Targets {
			endpoints[target] = &rest.Config{BearerTokenFile: job.Authorization["credentials_file"], TLSClientConfig: rest.TLSClientConfig{CAFile: job.TLS["ca_file"]}}
		}
	}
	must(t, equal("the number of endpoints", 5, len(endpoints)))
	for target, credentials := range endpoints {
		client, err := rest.HTTPClientFor(credentials)
		must(t, err)
		response, err := client.Get("https://" + target + "/metrics")
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != http.StatusOK || !strings.Contains(string(body), "\nquotient_") {
			t.Fatalf("%s answers %s: %.200s", target, response.Status, body)
		}
		promtool(t, body, "check", "metrics")
	}
}
