package watchdog_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/watchdog"
	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(300)
	m.Run()
}

const grace = 30 * time.Second

// tenant is a share of one container, in GiB. One with no name is a process of the host's.
type tenant struct {
	name                 string
	request, limit, used int64
}

// card has 20Gi.
func card(tenants ...tenant) []watchdog.Card {
	c := watchdog.Card{UUID: "GPU-a", VRAM: 20 * gpu.GiB, Reading: meter.Reading{Usage: device.Usage{Listed: true}, Owners: map[int]meter.Owner{}}}
	for pid, t := range tenants {
		c.Reading.Processes = append(c.Reading.Processes, device.Process{PID: pid, VRAM: t.used * gpu.GiB})
		if t.name != "" {
			c.Shares = append(c.Shares, watchdog.Share{Containers: []string{t.name}, Request: t.request * gpu.GiB, Limit: t.limit * gpu.GiB})
			c.Reading.Owners[pid] = meter.Owner{Containers: []string{t.name}}
		}
	}
	return []watchdog.Card{c}
}

// judge writes each finding as "NAME over" or "NAME short", with a "!" if it is due.
func judge(w *watchdog.Watchdog, at time.Duration, cards []watchdog.Card) (all []string) {
	for _, f := range w.Judge(time.Unix(0, 0).Add(at), cards) {
		all = append(all, fmt.Sprint(f.Container, []string{" over", " short"}[f.Cause], map[bool]string{true: "!"}[f.Due]))
	}
	return all
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("findings (-want +got):\n%s", diff)
	}
}

func TestWhoIsDueAfterTheGrace(t *testing.T) {
	for name, test := range map[string]struct {
		tenants []tenant
		want    []string
	}{
		"at its limit":                         {[]tenant{{"a", 4, 4, 4}}, nil},
		"over its limit":                       {[]tenant{{"a", 4, 4, 5}, {"b", 4, 4, 4}}, []string{"a over!"}},
		"bursting on a card with room":         {[]tenant{{"a", 4, 20, 12}, {"b", 8, 8, 1}}, nil},
		"bursting into what nobody reserved":   {[]tenant{{"a", 4, 20, 16}, {"b", 4, 4, 4}}, nil},
		"bursting into a neighbour's request":  {[]tenant{{"a", 4, 20, 18}, {"b", 8, 8, 2}}, []string{"a short!"}},
		"the furthest above, not the largest":  {[]tenant{{"a", 10, 20, 12}, {"b", 2, 20, 7}, {"c", 8, 8, 1}}, []string{"b short!", "a short"}},
		"one over its limit frees enough":      {[]tenant{{"a", 4, 4, 13}, {"b", 4, 20, 6}, {"c", 8, 8, 1}}, []string{"a over!"}},
		"a process of the host fills the card": {[]tenant{{"a", 4, 20, 6}, {"b", 8, 8, 1}, {used: 13}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := &watchdog.Watchdog{Grace: grace}
			judge(w, 0, card(test.tenants...))
			expect(t, judge(w, grace, card(test.tenants...)), test.want...)
		})
	}
}

func TestTheGraceStartsAfreshOnceUseHasFallen(t *testing.T) {
	w, over := &watchdog.Watchdog{Grace: grace}, card(tenant{"a", 4, 4, 5})
	expect(t, judge(w, 0, over), "a over")
	expect(t, judge(w, grace-time.Second, card(tenant{"a", 4, 4, 3})))
	expect(t, judge(w, grace, over), "a over")
	expect(t, judge(w, 2*grace-time.Second, over), "a over")
	expect(t, judge(w, 2*grace, over), "a over!")
}

func TestOneSampleIsNeverEnough(t *testing.T) {
	w, over := &watchdog.Watchdog{}, card(tenant{"a", 4, 4, 5})
	expect(t, judge(w, 0, over), "a over")
	expect(t, judge(w, time.Second, over), "a over!")
}

func TestTheNextOnAShortCardGetsAGraceOfItsOwn(t *testing.T) {
	w := &watchdog.Watchdog{Grace: grace}
	both, one := card(tenant{"a", 2, 20, 10}, tenant{"b", 2, 20, 9}, tenant{"c", 8, 8, 1}), card(tenant{"b", 2, 20, 19}, tenant{"c", 8, 8, 1})
	judge(w, 0, both)
	expect(t, judge(w, grace, both), "a short!", "b short")
	expect(t, judge(w, grace+time.Second, one), "b short")
	expect(t, judge(w, 2*grace, one), "b short!")
}

func TestAShareThatKeepsItsRequestIsNeverFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tenants := make([]tenant, rapid.IntRange(1, 6).Draw(t, "tenants"))
		for i := range tenants {
			request := rapid.Int64Range(0, 3).Draw(t, "request")
			tenants[i] = tenant{name: []string{"", "a", "b", "c", "d", "e"}[i], request: request, limit: rapid.Int64Range(request, 20).Draw(t, "limit")}
		}
		w := &watchdog.Watchdog{Grace: grace}
		for sample := range 8 {
			for i := range tenants {
				tenants[i].used = rapid.Int64Range(0, 12).Draw(t, "used")
			}
			found, evicted := judge(w, time.Duration(sample)*grace, card(tenants...)), 0
			for _, each := range tenants[1:] {
				is := func(what string) bool {
					return slices.Contains(found, each.name+what) || slices.Contains(found, each.name+what+"!")
				}
				if is(" over") != (each.used > each.limit) || is(" short") && each.used <= each.request {
					t.Fatalf("found %q of %+v", found, tenants)
				}
				if slices.Contains(found, each.name+" short!") {
					evicted++
				}
			}
			if evicted > 1 {
				t.Fatalf("more than one is due at once: %q", found)
			}
		}
	})
}
