package syncer

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/metering"
)

// The hours in a status are brought up to date after minRefresh, or after a second for each status that has any, whichever is longer.
const minRefresh = time.Minute

// hoursSyncer says what the status of a budget in hours is to be. The hours grow all the time, and a write for each count would never end.
type hoursSyncer struct {
	*syncer
	meter *metering.Meter
	// requests is set by a source, before the meter runs.
	requests syncQueue
	// statuses counts those that have hours.
	statuses atomic.Int64
}

func newHoursSyncer(s *syncer) *hoursSyncer {
	h, r := &hoursSyncer{syncer: s}, s.runner
	h.meter = metering.New(metering.Options{
		Client: r.client, Live: r.live, Recorder: r.recorder, Inventory: r.options.Inventory.Inventory, Members: r.options.Teams.Members,
		Dialects: r.options.Dialects, UserKeys: r.options.UserKeys, Silent: func(node string) bool { return s.agents.Silent(node) }, Counted: h.askForWrites,
		Watching: func() bool { return !r.options.Watches.IsDown(podKind) && !r.options.Watches.IsDown(claimKind) },
	})
	return h
}

// follow has a worker start the meter.
func (h *hoursSyncer) follow(_ context.Context, q syncQueue) error {
	h.requests = q
	q.Add(requestFor(startMeter, ""))
	return nil
}

// ofQuota returns the hours that the status of a quota with such a budget is to have.
func (h *hoursSyncer) ofQuota(q *v1alpha1.GPUResourceQuota) *v1alpha1.HoursStatus {
	return h.choose(q.Status.Hours, h.meter.Hours(metering.Owner{Namespace: q.Namespace}, q.Spec.Total.Hours, q.Status.Hours), budget.NewCalculator(q))
}

// ofTeam returns the hours that a team's status is to have, and reports whether it has others.
func (h *hoursSyncer) ofTeam(ctx context.Context, t *team.Team) (hours *v1alpha1.HoursStatus, changed bool) {
	var stored v1alpha1.GPUTeam
	if t.Hours == nil || h.runner.client.Get(ctx, client.ObjectKey{Name: t.Name}, &stored, client.UnsafeDisableDeepCopy) != nil {
		return nil, false // A cycle follows the team's deletion.
	}
	hours = h.choose(stored.Status.Hours, h.meter.Hours(metering.Owner{Team: t.Name}, t.Hours, stored.Status.Hours), t.MaxCaps)
	return hours, hours != stored.Status.Hours
}

// withTeamHours returns a member's quotas with the hours of its teams. Its status gets those only after a cycle, which is too late
// for the queue if the namespace has just joined, or its quota is new.
func (h *hoursSyncer) withTeamHours(ctx context.Context, quotas budget.Quotas, t *team.Team) budget.Quotas {
	quotas = slices.Clone(quotas)
	status := &quotas.TeamQuota().Status
	status.Teams = nil
	for above := range t.AndAncestors() {
		if hours, _ := h.ofTeam(ctx, above); hours != nil {
			status.Teams = append(status.Teams, v1alpha1.TeamReport{Name: above.Name, Hours: hours})
		}
	}
	return quotas
}

// choose returns the counted status if it would change what is admitted or alerted, or if the stored one has become old. Either may be nil.
func (h *hoursSyncer) choose(stored, counted *v1alpha1.HoursStatus, caps budget.Calculator) *v1alpha1.HoursStatus {
	if counted == nil {
		return stored
	}
	actsAlike := func(a, b budget.Hours) bool {
		return a.Key.Name == b.Key.Name && a.Allowed == b.Allowed && a.Spent() == b.Spent() && caps.AlertsOnHours(a) == caps.AlertsOnHours(b)
	}
	if stored == nil || stored.Period != counted.Period || !stored.Start.Equal(&counted.Start) || !slices.EqualFunc(budget.HoursIn(stored), budget.HoursIn(counted), actsAlike) {
		return counted
	}
	age := counted.CountedAt.Sub(stored.CountedAt.Time)
	if age < max(minRefresh, time.Duration(h.statuses.Load())*time.Second) || equality.Semantic.DeepEqual(stored.GPUs, counted.GPUs) {
		return stored
	}
	return counted
}

// askForWrites asks for the write of each status whose hours are to change.
func (h *hoursSyncer) askForWrites(ctx context.Context) {
	quotas, err := quota.List(ctx, h.runner.client, metav1.NamespaceAll)
	var members *team.Members
	if err == nil {
		members, err = h.runner.options.Teams.Members(ctx)
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not read the budgets in hours")
		return
	}
	var statuses int
	for i := range quotas {
		// A namespace that Quotient ignores has no use in its status.
		if q := &quotas[i]; q.Spec.Total.Hours != nil && q.Status.Used != nil {
			if statuses++; h.ofQuota(q) != q.Status.Hours {
				h.enqueue(h.requests, 0, q.Namespace)
			}
		}
	}
	for _, t := range members.All {
		if hours, changed := h.ofTeam(ctx, t); hours != nil {
			if statuses += 1 + len(members.Namespaces(t)); changed {
				h.teams.askForCycle()
			}
		}
	}
	h.statuses.Store(int64(statuses))
}

// spentIn returns the keys that have no hours left in a quota's status: its own, and those of each team.
func spentIn(status *v1alpha1.GPUResourceQuotaStatus) [][]string {
	all := [][]string{budget.SpentKeys(status.Hours)}
	for i := range status.Teams {
		all = append(all, budget.SpentKeys(status.Teams[i].Hours))
	}
	return slices.DeleteFunc(all, func(keys []string) bool { return keys == nil })
}
