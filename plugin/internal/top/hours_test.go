package top

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/usage"
)

// thisMonth returns a budget in hours with its status, and the time at which it starts again.
func thisMonth(t *testing.T, keys string) (*v1alpha1.HoursBudget, *v1alpha1.HoursStatus, string) {
	t.Helper()
	spec, status := &v1alpha1.HoursBudget{Period: v1alpha1.PeriodMonth, GPUs: map[string]v1alpha1.GPUHours{}}, &v1alpha1.HoursStatus{Period: v1alpha1.PeriodMonth}
	status.Start.Time, status.End.Time = usage.PeriodOf(v1alpha1.PeriodMonth, time.Now())
	if err := yaml.UnmarshalStrict([]byte(keys), &status.GPUs); err != nil {
		t.Fatal(err)
	}
	for _, use := range status.GPUs {
		spec.GPUs[use.Key] = v1alpha1.GPUHours(use.Allowed)
	}
	return spec, status, status.End.Format("2006-01-02 15:04 UTC")
}

func wantParts(t *testing.T, tenant bool, args string, all []client.Object, parts ...string) {
	t.Helper()
	out, _, err := run(t, tenant, args, all...)
	for _, part := range parts {
		if err != nil || !strings.Contains(strings.Join(strings.Fields(out), " "), part) {
			t.Errorf("top %s lacks %q (%v):\n%s", args, part, err, out)
		}
	}
}

func TestAQuotasHoursSayWhenTheyRunOutOrOpenAgain(t *testing.T) {
	for _, tc := range []struct{ keys, state, row string }{
		{`[{key: T4, allowed: 50, used: 1}, {key: H100, allowed: 1000, used: "1000.5"}]`, "Spent(hours.H100)", "H100 [#########|#] 100% 1000.5/1000 Month spent; opens again END"},
		{`[{key: any, allowed: 100, used: 95, runsOutAt: "2099-01-02T03:04:05Z"}]`, "Alert(hours.any)", "any [#########|#] 95% 95/100 Month runs out 2099-01-02 03:04 UTC"},
		{`[{key: any, allowed: 100, used: "94.999"}]`, "OK", "any [#########|.] 94% 94.999/100 Month lasts until it starts again END"},
		{`[{key: other, allowed: 0, used: 0}]`, "OK", "other [.........|.] 0% 0/0 Month allows none"},
	} {
		var end string
		quota := quotaUsing("timed", 10)
		quota.Spec.Total.Hours, quota.Status.Hours, end = thisMonth(t, tc.keys)
		row := strings.Replace(tc.row, "END", end, 1)
		wantParts(t, false, "quota -n timed", []client.Object{quota}, " "+tc.state+" ", "NAME KEY GPU-HOURS PERIOD OUTLOOK budget "+row)
		wantParts(t, false, "quota -A", []client.Object{quota}, "NAMESPACE NAME KEY GPU-HOURS PERIOD OUTLOOK timed budget "+row)
	}
}

func TestATeamsSpentHoursAreShownToAnAdminAndToATenant(t *testing.T) {
	var end string
	team := gpuTeam(t, "vision", "alertThresholdPercent: 50", ready)
	team.Spec.Hours, team.Status.Hours, end = thisMonth(t, `[{key: H100, allowed: 10, used: 10}]`)
	own := membership("a", team)
	own.Status.Teams[0].Hours = team.Status.Hours
	for tenant, bar := range map[bool]string{false: "[#####|#####]", true: "[##########]"} {
		wantParts(t, tenant, "teams -n a", []client.Object{team, own}, "Spent(hours.H100)", fmt.Sprintf("vision H100 %s 100%% 10/10 Month spent; opens again %s", bar, end))
	}
}
