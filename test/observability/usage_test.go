package observability

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
)

// budgetHours gives a quota and a team that hold GPUs a budget in hours, and waits until their use is seen to grow.
func (s *scene) budgetHours() {
	const hours = `"hours":{"gpus":{"any":1000}}`
	quota := &v1alpha1.GPUResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "speech", Name: "budget"}}
	must(s.t, s.admin.Patch(s.t.Context(), quota, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"total":{`+hours+`}}}`))))
	team := &v1alpha1.GPUTeam{ObjectMeta: metav1.ObjectMeta{Name: "lab"}}
	must(s.t, s.admin.Patch(s.t.Context(), team, client.RawPatch(types.MergePatchType, []byte(`{"spec":{`+hours+`}}`))))
	for _, metric := range []string{"quotient_quota", "quotient_team"} {
		s.await(`count(deriv(`+metric+`{resource="hours.any", type="used"}[1h]) > 0)`, is(1))
	}
	s.await(`count(count by (type) (rate(quotient_usage_gpu_seconds_total{type!="idle"}[1m]) > 0))`, is(3))
}

// TestUsagePanelsAddUpAcrossAFailover runs the queries on made-up series, whose sums are known exactly.
// For ten minutes, the team vision holds six GPUs, and a namespace in no team holds twelve that nobody measures.
func TestUsagePanelsAddUpAcrossAFailover(t *testing.T) {
	t.Parallel()
	need(t, "promtool")
	var input []map[string]string
	add := func(values, format string, args ...any) {
		input = append(input, map[string]string{"series": fmt.Sprintf(format, args...), "values": values})
	}
	const counter = `quotient_usage_gpu_seconds_total{instance=%q, namespace=%q, team=%q, model="H100", type=%q}`
	for kind, gpus := range map[string]int{"reserved": 6, "observed": 6, "measured": 3, "idle": 0} {
		add(fmt.Sprintf("0+%dx20", 60*gpus), counter, "a", "detect", "vision", kind)
		add("0x20", counter, "b", "detect", "vision", kind)
	}
	// Another leader counts the second half, from 0.
	add("0x15 720+720x4", counter, "b", "loose", "", "reserved")
	add("0+720x15 10800x4", counter, "a", "loose", "", "reserved")
	add("0x20", counter, "a", "loose", "", "idle")
	for _, instance := range []string{"a", "b"} {
		for kind, values := range map[string]string{"used": "40+1x20", "threshold": "80x20", "cap": "100x20"} {
			add(values, `quotient_quota{instance=%q, namespace="detect", quota="q", resource="hours.H100", type=%q}`, instance, kind)
			add(values, `quotient_team{instance=%q, team="vision", resource="hours.H100", type=%q}`, instance, strings.Replace(kind, "cap", "max", 1))
		}
	}
	add("99995x20", `quotient_quota{namespace="nearly", quota="q", resource="hours.any", type="used"}`)
	add("100000x20", `quotient_quota{namespace="nearly", quota="q", resource="hours.any", type="cap"}`)

	const (
		vision, noTeam = `{model="H100", team="vision"}`, `{model="H100", team="(no team)"}`
		quota, nearly  = `{namespace="detect", quota="q", resource="hours.H100"}`, `{namespace="nearly", quota="q", resource="hours.any"}`
		team           = `{resource="hours.H100", team="vision"}`
	)
	queries := map[string]string{}
	for _, d := range dashboards(t) {
		for name, q := range d.queries() {
			queries[name] = d.expand(q.Expr)
		}
	}
	var checks []map[string]any
	for name, want := range map[string]map[string]float64{
		"quotient-usage/Reserved GPU-hours/A":                    is(3),
		"quotient-usage/Measured GPU-hours/A":                    is(0.5),
		"quotient-usage/GPU-hours by team and model/A":           {vision: 1, noTeam: 2},
		"quotient-usage/GPU-hours by team and model/D":           {vision: 0},
		"quotient-usage/Budgets in hours, fullest first/B":       {quota: 40, nearly: 5},
		"quotient-usage/Budgets in hours, fullest first/D":       {quota: 40 * 60},
		"quotient-usage/Hours left of the ten fullest budgets/B": {quota: 20},
		"quotient-teams/Hours left of the ten fullest budgets/A": {team: 40},
		"quotient-teams/Budgets in hours, fullest first/A":       {team: 0.6},
		"quotient-quotas/Full/A":                                 is(0),
	} {
		var samples []map[string]any
		for labels, value := range want {
			samples = append(samples, map[string]any{"labels": labels, "value": value})
		}
		checks = append(checks, map[string]any{"expr": "round(1000 * (" + queries[name] + ")) / 1000", "eval_time": "20m", "exp_samples": samples})
	}
	text, err := yaml.Marshal(map[string]any{"tests": []any{map[string]any{"interval": "1m", "input_series": input, "promql_expr_test": checks}}})
	must(t, err)
	path := filepath.Join(t.TempDir(), "usage.yaml")
	must(t, os.WriteFile(path, text, 0o600))
	promtool(t, nil, "test", "rules", path)
}
