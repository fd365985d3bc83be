package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// timeline builds a history of whole cards in the namespace "team". A write's revision is its second.
type timeline struct {
	t       *testing.T
	entries []Entry
}

func second(n int) time.Time { return time.Date(2026, 3, 1, 12, 0, n, 0, time.UTC) }

func (l *timeline) write(at int, key, text string) *Entry {
	l.t.Helper()
	e := Entry{Revision: int64(at), At: second(at), Key: key}
	if err := json.Unmarshal([]byte(text), &e); err != nil {
		l.t.Fatal(err)
	}
	l.entries = append(l.entries, e)
	return &l.entries[len(l.entries)-1]
}

func (l *timeline) run(at int, name string) *Entry {
	e := l.write(at, name, "{}")
	e.Pod = scriptedPod(name, e.At)
	e.Pod.Annotations["quotient.dev/allocation"] = `{"claims": [{"gpus": [{"uuid": "0", "tflops": "100", "vram": "24Gi"}]}]}`
	return e
}

func (l *timeline) remove(at int, name string) *Entry { return l.write(at, name, "{}") }

func (l *timeline) restore(at, snapshot int) {
	l.entries = append(l.entries, Entry{Revision: int64(snapshot), At: second(at), Restart: true})
}

func (l *timeline) recordDays(until int, days string) {
	l.write(until, "usage", fmt.Sprintf(`{"usage": {"spec": {"namespace": "team", "month": "2026-03", "countedUntil": %q, "series": [{"days": %q}]}}}`,
		second(until).Format(time.RFC3339), days))
}

func (l *timeline) record(until, seconds int) {
	l.recordDays(until, fmt.Sprint("1 ", seconds*1000, " ", seconds*100_000, " ", seconds*24576))
}

// budget writes a quota of 36 GPU-seconds.
func (l *timeline) budget(at int, used string) {
	l.write(at, "quota", fmt.Sprintf(`{"quota": {"metadata": {"namespace": "team"}, "spec": {"total": {"hours": {"gpus": {"any": "10m"}}}},
		"status": {"hours": {"countedAt": %q, "gpus": [{"allowed": "10m", "used": %q}]}}}}`, second(at).Format(time.RFC3339), used))
}

func TestTheRulesForUsage(t *testing.T) {
	for name, tc := range map[string]struct {
		// steps follow a pod that runs from second 10.
		steps func(*timeline)
		want  string
	}{
		"all that was held":       {func(l *timeline) { l.remove(30, "one"); l.record(50, 20) }, ""},
		"counted past its end":    {func(l *timeline) { l.remove(30, "one"); l.record(50, 22) }, "22000 thousandths of a GPU"},
		"counted past its time":   {func(l *timeline) { l.record(20, 12); l.remove(90, "one") }, "usage exceeded"},
		"too much of VRAM alone":  {func(l *timeline) { l.recordDays(20, "1 1000 1000 200000;2 0 0 200000") }, "400000 MiB"},
		"an end that was held up": {func(l *timeline) { l.remove(30, "one").HeldUp = 5 * time.Second; l.record(50, 25) }, ""},
		"no record":               {func(*timeline) {}, "no usage on record"},
		"an empty record":         {func(l *timeline) { l.recordDays(20, "") }, "no usage on record"},
		"an unreadable record":    {func(l *timeline) { l.recordDays(20, "1 many") }, "cannot be read"},
		"a record that goes back": {func(l *timeline) { l.record(30, 5); l.record(20, 5) }, "goes back"},

		"an end that a restore undid": {func(l *timeline) {
			l.record(25, 15)
			l.remove(30, "one")
			l.restore(40, 20)
			l.run(40, "one").Found = true
			l.record(50, 40)
		}, ""},
		"a start that a restore undid": {func(l *timeline) { l.restore(40, 5); l.record(50, 30) }, ""},
		"counted past that restore":    {func(l *timeline) { l.restore(40, 5); l.record(50, 32) }, "usage exceeded"},
		"counted again after a restore": {func(l *timeline) {
			l.restore(40, 20)
			l.run(40, "one").Found = true
			l.record(50, 50)
		}, "usage exceeded"},

		"a budget that is spent":      {func(l *timeline) { l.record(50, 40); l.budget(50, "11m") }, ""},
		"a budget that stays open":    {func(l *timeline) { l.record(50, 40); l.budget(50, "9m") }, "have all of its 10m GPU-hours"},
		"a budget that closes early":  {func(l *timeline) { l.record(20, 10); l.budget(20, "10m") }, "has 10m GPU-hours"},
		"a pod just after the budget": {func(l *timeline) { l.record(50, 40); l.budget(50, "11m"); l.run(55, "two") }, ""},
		"a pod long after the budget": {func(l *timeline) { l.record(50, 40); l.budget(50, "11m"); l.run(99, "two") }, "hours exceeded: pod team/two"},
	} {
		l := &timeline{t: t}
		l.write(0, "node", `{"node": {"status": {"gpus": [{"uuid": "0", "tflops": "100", "vram": "24Gi"}]}}}`)
		l.run(10, "one")
		tc.steps(l)
		state := Replay(l.entries)
		found := state.checkUsage()
		for _, v := range state.Violations {
			found = append(found, v.Text)
		}
		// A timeline has no caps, and only one card.
		found = slices.DeleteFunc(found, func(text string) bool { return strings.HasPrefix(text, "quota ") || strings.HasPrefix(text, "card ") })
		if got := strings.Join(found, "\n"); !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s: found %q, want %q", name, got, tc.want)
		}
	}
}
