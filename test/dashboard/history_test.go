package dashboard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/test/objects"
)

// habit is what a namespace does on each working day. At weekends it does half.
type habit struct {
	namespace, teams, model string
	// hours is reserved, and the others are percentages: observed of hours, and measured and idle of observed.
	hours, observed, measured, idle int64
}

var habits = []habit{
	{"pretraining", "language research", "NVIDIA H100 80GB HBM3", 280, 100, 85, 2},
	{"finetuning", "language research", "NVIDIA H100 80GB HBM3", 60, 100, 50, 10},
	{"detection", "vision research", "NVIDIA H100 80GB HBM3", 90, 50, 60, 10},
	{"detection", "vision research", "Tesla T4", 40, 0, 0, 0},
	{"inference", "product", "NVIDIA L4", 120, 100, 40, 0},
	{"sketches", "", "Tesla T4", 50, 100, 4, 70},
	{"sketches", "", `<mark>card</mark>`, 2, 0, 0, 0},
}

// recordAYear stores the habits up to now, and returns the GPU-hours that were reserved by month, and by month and team.
func recordAYear(t *testing.T, now time.Time) map[string]int64 {
	records, reserved := map[string]*usage.Record{}, map[string]int64{}
	for day := usage.MonthOf(now).AddDate(-1, 0, 0); day.Before(now); day = day.Add(usage.Day) {
		month := day.Format(usage.MonthLayout)
		for _, h := range habits {
			hours := h.hours + h.hours*int64(day.YearDay()%5)/10
			if day.Weekday() == time.Saturday || day.Weekday() == time.Sunday {
				hours /= 2
			}
			if records[h.namespace+month] == nil {
				records[h.namespace+month] = usage.NewRecord(h.namespace, day)
			}
			record, observed := records[h.namespace+month], hours*36000*h.observed
			if record.CountedUntil = day.Add(usage.Day); record.CountedUntil.After(now) {
				record.CountedUntil = now
			}
			record.Add(usage.NewKey(strings.Fields(h.teams), h.model, ""), day, usage.Amounts{
				usage.GPUs: hours * 3600e3, usage.ObservedGPUs: observed, usage.MeasuredGPUs: observed * h.measured / 100, usage.IdleGPUs: observed * h.idle / 100,
			})
			reserved[month] += hours
			reserved[month+h.teams] += hours * int64(min(len(h.teams), 1))
		}
	}
	for _, record := range records {
		must(t, admin.Create(t.Context(), record.Encode()))
	}
	return reserved
}

// withoutRecords stops the controller, which would record the hours of other tests' pods, and deletes what it has recorded.
func withoutRecords(t *testing.T) {
	resume := cluster.Suspend("controller-0")
	deleteAll := func() { must(t, admin.DeleteAllOf(context.Background(), &v1alpha1.GPUUsage{})) }
	deleteAll()
	t.Cleanup(func() {
		deleteAll()
		must(t, resume(context.Background()))
	})
}

// hoursAt returns a budget in hours, and its status at a time.
func hoursAt(t *testing.T, period v1alpha1.Period, at time.Time, keys string) (*v1alpha1.HoursBudget, *v1alpha1.HoursStatus) {
	spec, status := &v1alpha1.HoursBudget{Period: period, GPUs: map[string]v1alpha1.GPUHours{}}, &v1alpha1.HoursStatus{Period: period, CountedAt: metav1.NewTime(at)}
	status.Start.Time, status.End.Time = usage.PeriodOf(period, at)
	must(t, yaml.UnmarshalStrict([]byte(keys), &status.GPUs))
	for _, use := range status.GPUs {
		spec.GPUs[use.Key] = v1alpha1.GPUHours(use.Allowed)
	}
	return spec, status
}

func (p *tab) pickMonth(month string) {
	p.t.Helper()
	p.eval(`(s => { s.value = %q; s.dispatchEvent(new Event("input", {bubbles: true})) })(document.querySelector("#month"))`, month)
}

const reservedInAll = `document.querySelector("#history .sums dd")?.textContent.replaceAll(",", "")`

func TestHistoryIsEmptyAtFirst(t *testing.T) {
	prepare(t)
	withoutRecords(t)
	address, _ := serve(t)
	p := open(t, address)
	p.awaitText("#history", "No use of GPUs is recorded for "+time.Now().UTC().Format("January 2006"), "within about five minutes")
	p.expect(`[document.querySelectorAll("#month option").length, document.querySelector("#budgets")]`, fmt.Sprint(usage.KeptMonths+1, ","))
	p.look("usage-empty")
}

func TestHistoryShowsEachMonthOfAYear(t *testing.T) {
	prepare(t)
	now := time.Now().UTC()
	must(t, admin.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "detection"}}))
	quota := objects.Quota("budget", `total: {hours: {period: Week, gpus: {H100: 1500, T4: 5}}, alertThresholdPercent: 80}`)
	quota.Namespace = "detection"
	must(t, admin.Create(t.Context(), quota))
	t.Cleanup(func() { must(t, admin.Delete(context.Background(), quota)) })
	letTenantView(t, "detection")
	eventually(t, func() error {
		if err := admin.Get(t.Context(), client.ObjectKeyFromObject(quota), quota); err != nil || !meta.IsStatusConditionTrue(quota.Status.Conditions, v1alpha1.ConditionReady) {
			return errors.Join(err, errors.New("the quota is not Ready"))
		}
		return nil
	})
	withoutRecords(t)
	reserved := recordAYear(t, now)

	// The controller is stopped, so the test says what it would have counted.
	must(t, admin.Get(t.Context(), client.ObjectKeyFromObject(quota), quota))
	_, quota.Status.Hours = hoursAt(t, v1alpha1.PeriodWeek, now, `[{key: H100, allowed: 1500, used: 500}, {key: T4, allowed: 5, used: 200}]`)
	must(t, admin.Status().Update(t.Context(), quota))

	thisMonth, lastMonth := now.Format(usage.MonthLayout), usage.MonthOf(now).AddDate(0, -1, 0)
	address, _ := serve(t)
	p := open(t, address)
	p.await(reservedInAll, fmt.Sprint(reserved[thisMonth]))
	daysSoFar := int(now.Sub(quota.Status.Hours.Start.Time) / usage.Day)
	p.await(`[...document.querySelectorAll("#budgets .burn .left:not(.guessed)")].map(e => e.points.length)`, fmt.Sprintf("%d,%[1]d", daysSoFar+2))

	month := lastMonth.Format(usage.MonthLayout)
	p.pickMonth(month)
	p.await(reservedInAll, fmt.Sprint(reserved[month]))
	p.expect(`document.querySelectorAll(".days li").length`, fmt.Sprint(usage.MonthOf(now).Add(-usage.Day).Day()))
	p.expectAll(".history tbody th", "language", "product", "vision", "sketchesa namespace in no team", "vision", "sketchesa namespace in no team")
	p.expectAll(".history tbody tr:last-child :is([data-label=Model], [data-label=Measured], [data-label=Idle])", "<mark>card</mark>", "unknown", "unknown")
	p.expectAll(".history tbody tr:nth-child(4) td .dim", " · 4%", " · 70%")
	p.look("usage-year")

	p.filter("language")
	p.await(reservedInAll, fmt.Sprint(reserved[month+"language research"]))
	p.do(chromedp.Reload())
	p.await(reservedInAll, fmt.Sprint(reserved[month+"language research"]))
	p.expect(`[document.querySelector("#month").value, location.hash]`, month+",#month="+month+"&filter=language")
	p.pickMonth(lastMonth.AddDate(-1, 0, 0).Format(usage.MonthLayout))
	p.awaitText("#history", "No use of GPUs is recorded for "+lastMonth.AddDate(-1, 0, 0).Format("January 2006"))

	broken := usage.NewRecord("broken", lastMonth.AddDate(0, -1, 0)).Encode()
	broken.Spec.Series = []v1alpha1.UsageSeries{{Model: "H100", Days: "<b>1</b>"}}
	must(t, admin.Create(t.Context(), broken))
	p.pickMonth(broken.Spec.Month)
	p.awaitText("#history .reason", "GPUUsage "+broken.Name+" is damaged", "<b>1</b>")
	p.await(reservedInAll, fmt.Sprint(reserved[broken.Spec.Month+"language research"]))

	address, _ = serve(t, "--as=tenant", "-n", "detection")
	p = open(t, address)
	p.awaitText("#history", "you may not list GPUUsages", "quotient-usage-viewer")
	p.awaitText("#budgets", "1,000 left of 1,500", "Spent. It opens again on", "A dotted line joins")
	p.expect(`[document.querySelectorAll(".burn .guessed").length, document.querySelector("#month")]`, "2,")
	p.look("usage-tenant")
}

func TestABurnDownHasItsThresholdAndWhenItRunsOut(t *testing.T) {
	s := lendingCluster(t)
	start, _ := usage.PeriodOf(v1alpha1.PeriodWeek, time.Now())
	at, runsOut, end := start.Add(84*time.Hour), start.Add(126*time.Hour), start.Add(7*usage.Day)
	language, product := s.gpuTeam("language"), s.gpuTeam("product")
	language.Spec.AlertThresholdPercent = new(int32(80))
	language.Spec.Hours, language.Status.Hours = hoursAt(t, v1alpha1.PeriodWeek, at, fmt.Sprintf(`[{key: H100, allowed: 1000, used: 600, runsOutAt: %q}]`, runsOut.Format(time.RFC3339)))
	product.Spec.Hours, product.Status.Hours = hoursAt(t, v1alpha1.PeriodWeek, at, `[{key: "<mark>T4", allowed: 20, used: 21}, {key: H100, allowed: 900, used: 90}, {key: other, allowed: 0, used: 0}]`)
	p := s.open("")

	const day = "2 Jan"
	inBrowser := strings.NewReplacer("Sep", "Sept").Replace
	p.expectAll("#budgets :is(.name, .badge)", "✕Spent", "<mark>T4", "▲Runs out early", "H100", "✓OK", "H100", "Closed", "other")
	p.expectAll("#budgets .outlook",
		"Spent. It opens again on "+inBrowser(end.Format(day))+", 00:00 UTC.",
		"With the GPUs held now, it runs out on "+inBrowser(runsOut.Format(day))+", 06:00 UTC.",
		"With the GPUs held now, it lasts until it starts again on "+inBrowser(end.Format(day))+".",
		"It allows no hours of these GPUs.")
	p.expect(`["left", "threshold", "forecast"].map(c => document.querySelector("#budgets li:nth-child(2) ." + c).getAttribute("points")).join(" | ")`,
		"0,0 50,60 | 0,80 100,80 | 50,60 75,100")
	p.expectAll(teamRow("product")+"td:last-child > *", "✕Spent", "hours.<mark>T4 at 105%")
	p.look("budgets")
	p.filter("research")
	p.expectAll("#budgets [data-gputeam]", "language")
}
