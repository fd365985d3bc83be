package dashboard

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"quotient.dev/quotient/api/v1alpha1"
	stored "quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/plugin/view"
)

// weekInTwoMonths is a history on Wednesday, 2 December 2026.
type weekInTwoMonths struct {
	history
	at    time.Time
	lists int
	err   error
}

var monday = time.Date(2026, time.November, 30, 0, 0, 0, 0, time.UTC)

func newWeek(namespace string) *weekInTwoMonths {
	w := &weekInTwoMonths{at: monday.Add(60 * time.Hour)}
	records := []*stored.Record{stored.NewRecord("a", monday), stored.NewRecord("a", w.at), stored.NewRecord("b", w.at)}
	add := func(record, day int, model, user string, hours int64) {
		records[record].Add(stored.NewKey([]string{"of-" + records[record].Namespace, "all"}, model, user), monday.AddDate(0, 0, day), stored.Amounts{hours * 3600e3})
	}
	add(0, -1, "H100", "", 100)
	add(0, 0, "H100", "", 1)
	add(1, 1, "H100", "ada", 2)
	add(1, 1, "H100", "grace", 4)
	add(1, 2, "T4", "", 8)
	add(2, 2, "H100", "", 16)
	keys := []view.Hours{{Key: "H100", Period: v1alpha1.PeriodWeek, Start: monday}, {Key: "other", Period: v1alpha1.PeriodWeek, Start: monday}}
	model := &view.Model{Quotas: []view.Quota{{Namespace: "a", Name: "q", Hours: keys}}, Teams: []view.Team{{Name: "all", Hours: keys[:1]}}}
	w.namespace, w.model, w.now = namespace, func() *view.Model { return model }, func() time.Time { return w.at }
	w.client = interceptor.NewClient(nil, interceptor.Funcs{List: func(_ context.Context, _ client.WithWatch, into client.ObjectList, opts ...client.ListOption) error {
		w.lists++
		list := into.(*v1alpha1.GPUUsageList)
		for _, record := range records {
			if object := record.Encode(); (&client.ListOptions{}).ApplyOptions(opts).LabelSelector.Matches(labels.Set(object.Labels)) {
				list.Items = append(list.Items, *object)
			}
		}
		return w.err
	}})
	return w
}

func TestABurnFollowsItsKeyAcrossAMonthsEnd(t *testing.T) {
	want := []burn{
		{"a/q", "H100", monday, []float64{1, 6, 0, 0, 0, 0, 0}},
		{"a/q", "other", monday, []float64{0, 0, 8, 0, 0, 0, 0}},
		{"all", "H100", monday, []float64{1, 6, 16, 0, 0, 0, 0}},
	}
	if diff := cmp.Diff(want, newWeek("").page(t.Context(), "").Burns); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(want[:2], newWeek("a").page(t.Context(), "").Burns); diff != "" {
		t.Errorf("one namespace's records must not pass for its team's: %s", diff)
	}
}

func TestAMonthIsListedOnceAMinuteAndAFailureIsNotKept(t *testing.T) {
	w := newWeek("a")
	want := []historyRow{{"a", []string{"of-a", "all"}, "H100", [][5]float64{{1, 6}}}, {"a", []string{"of-a", "all"}, "T4", [][5]float64{{2, 8}}}}
	for _, asked := range []string{"", "2026-12", "1999-01", "2027-01", "x,y"} {
		if page := w.page(t.Context(), asked); page.Month != "2026-12" || page.Days != 31 || !cmp.Equal(want, page.Rows) || w.lists != 2 {
			t.Errorf("for %q it made %d lists, and gave %+v", asked, w.lists, page)
		}
	}
	w.at, w.err = w.at.Add(time.Minute), errors.New("broken")
	if page := w.page(t.Context(), "2026-11"); page.Problem != "listing GPUUsages: broken" {
		t.Errorf("the problem is %q", page.Problem)
	}
	w.err = nil
	if page := w.page(t.Context(), "2026-11"); page.Problem != "" || page.Days != 30 || len(page.Rows) != 1 {
		t.Errorf("afterwards it gave %+v", page)
	}
}
