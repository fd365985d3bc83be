package budget

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/internal/workload"
)

// hoursPrefix is followed by a key in the name of a budget in hours.
const hoursPrefix = "total.max.hours."

// HoursCap returns the cap of one key of a budget in hours. Its amounts are in thousandths of a GPU-hour.
func HoursCap(key string) Cap { return Cap(hoursPrefix + key) }

// HoursKey returns the key of a budget in hours. It reports false for any other cap.
func (c Cap) HoursKey() (string, bool) {
	key, found := strings.CutPrefix(string(c), hoursPrefix)
	return key, found && key != ""
}

// hoursCap defines the cap of one key. No pod's cost counts against it, since only the status knows the hours that were used.
func hoursCap(key string) definition {
	return definition{
		cap: HoursCap(key), field: "total.hours.gpus." + key, resource: "hours." + key,
		allowed: func(s spec) (int64, bool) {
			if s.Total.Hours == nil {
				return 0, false
			}
			allowed, capped := s.Total.Hours.GPUs[key]
			return gpu.Scaled(allowed.Quantity, resource.Milli), capped
		},
		asked: func(workload.Cost) int64 { return 0 },
	}
}

// HoursKeys returns the keys of a budget in hours, sorted. The budget may be nil.
func HoursKeys(hours *v1alpha1.HoursBudget) []gpu.Key {
	if hours == nil {
		return nil
	}
	return gpu.Keys(slices.Sorted(maps.Keys(hours.GPUs)))
}

// Hours is the state of one key of a budget in hours, in thousandths of a GPU-hour.
type Hours struct {
	Key           gpu.Key
	Allowed, Used int64
}

// Cap returns that of the key.
func (h Hours) Cap() Cap { return HoursCap(h.Key.Name) }

// Spent reports whether no hours are left.
func (h Hours) Spent() bool { return h.Used >= h.Allowed }

// HoursIn returns the state of each key in a status, which may be nil.
func HoursIn(status *v1alpha1.HoursStatus) []Hours {
	if status == nil {
		return nil
	}
	names, all := make([]string, len(status.GPUs)), make([]Hours, len(status.GPUs))
	for i := range status.GPUs {
		names[i] = status.GPUs[i].Key
	}
	for i, key := range gpu.Keys(names) {
		use := &status.GPUs[i]
		all[i] = Hours{key, gpu.Scaled(use.Allowed.Quantity, resource.Milli), gpu.Scaled(use.Used.Quantity, resource.Milli)}
	}
	return all
}

// CountHours returns the status of a budget at a time. used holds thousandths of a GPU times seconds in the period, and held those that are held now.
// Within a period no key falls below the stored status, which may be nil, so the hours that a failover loses open no budget.
func CountHours(hours *v1alpha1.HoursBudget, stored *v1alpha1.HoursStatus, at time.Time, used, held gpu.Cards) *v1alpha1.HoursStatus {
	period := cmp.Or(hours.Period, v1alpha1.PeriodMonth)
	start, end := usage.PeriodOf(period, at)
	at = at.Truncate(time.Second)
	status := &v1alpha1.HoursStatus{Period: period, Start: metav1.NewTime(start), End: metav1.NewTime(end), CountedAt: metav1.NewTime(at)}
	reported := func(amount int64) v1alpha1.ReportedAmount {
		return v1alpha1.ReportedAmount{Quantity: *resource.NewMilliQuantity(amount, resource.DecimalSI)}
	}
	var before []Hours
	if stored != nil && stored.Period == period && stored.Start.Equal(&status.Start) {
		before = HoursIn(stored)
	}
	for _, key := range HoursKeys(hours) {
		h := Hours{key, gpu.Scaled(hours.GPUs[key.Name].Quantity, resource.Milli), usage.MilliHours(key.Count(used))}
		// The key `other` is another one once the keys beside it have changed.
		if i := slices.IndexFunc(before, func(earlier Hours) bool { return reflect.DeepEqual(earlier.Key, key) }); i >= 0 {
			h.Used = max(h.Used, before[i].Used)
		}
		use := v1alpha1.HoursUse{Key: key.Name, Allowed: reported(h.Allowed), Used: reported(h.Used)}
		if rate := key.Count(held); rate > 0 && !h.Spent() {
			if seconds := gpu.Scale(h.Allowed-h.Used, int64(time.Hour/time.Second), rate); seconds < end.Unix()-at.Unix() {
				use.RunsOutAt = new(metav1.NewTime(at.Add(time.Duration(seconds) * time.Second)))
			}
		}
		status.GPUs = append(status.GPUs, use)
	}
	return status
}

// spent returns the budgets in hours that a pod needs and that have none left: the quota's own, and those of the teams that it reports.
// The status decides, so that every replica and the plugin agree without a clock.
func spent(q *v1alpha1.GPUResourceQuota, pod workload.Cost) (all ExceededErrors) {
	add := func(e ExceededError, status *v1alpha1.HoursStatus) {
		for _, h := range HoursIn(status) {
			if h.Spent() && h.Key.Count(pod.Total.Cards) > 0 {
				e.Breaches = append(e.Breaches, Breach{Cap: h.Cap(), Used: h.Used, Allowed: h.Allowed, Until: status.End.UTC()})
			}
		}
		if e.Breaches != nil {
			all = append(all, new(e))
		}
	}
	if q.Spec.Total.Hours != nil {
		add(ExceededError{Quota: q.Name}, q.Status.Hours)
	}
	for i := range q.Status.Teams {
		if t := &q.Status.Teams[i]; t.Hours != nil {
			add(ExceededError{Quota: "the hours of team " + t.Name, TeamAmount: TeamAmount{Team: t.Name}}, t.Hours)
		}
	}
	return all
}

// SpentKeys returns the keys that have no hours left in a status, which may be nil.
func SpentKeys(status *v1alpha1.HoursStatus) (keys []string) {
	for _, h := range HoursIn(status) {
		if h.Spent() {
			keys = append(keys, h.Key.Name)
		}
	}
	return keys
}

// Spent returns those of the list that are budgets in hours, or nil. No pod's end gives them room.
func (all ExceededErrors) Spent() (spent ExceededErrors) {
	for _, e := range all {
		if e.isSpent() {
			spent = append(spent, e)
		}
	}
	return spent
}

func (e *ExceededError) isSpent() bool {
	return slices.ContainsFunc(e.Breaches, func(b Breach) bool { _, inHours := b.Cap.HoursKey(); return inHours })
}

// withoutSpent leaves out the budgets in hours, which a pod that waits will find open in the next period.
func (all ExceededErrors) withoutSpent() ExceededErrors {
	if all = slices.DeleteFunc(all, (*ExceededError).isSpent); len(all) == 0 {
		return nil
	}
	return all
}
