package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/view"
)

const hoursSpentSummary = "a budget in hours is spent"

// hoursReport is one key of a budget in hours: a quota's, or else a team's.
type hoursReport struct {
	Quota string `json:"quota,omitempty"`
	Team  string `json:"team,omitempty"`
	view.Hours
}

func (h *hoursReport) describe() string {
	owner := "quota " + h.Quota
	if h.Team != "" {
		owner = "team " + h.Team
	}
	return fmt.Sprintf("%s, %s: used %s of %s GPU-hours; %s", owner, h.Key, h.Used, h.Allowed, h.Outlook())
}

// hours returns the budgets in hours of the quotas, and of the team and those above it.
func (s *quotaState) hours() (all []hoursReport) {
	for i := range s.quotas {
		if q := &s.quotas[i]; q.Spec.Total.Hours != nil {
			for _, h := range view.HoursIn(q.Status.Hours, new(budget.NewCalculator(q))) {
				all = append(all, hoursReport{Quota: q.Name, Hours: h})
			}
		}
	}
	for i := range s.team.reports {
		for _, h := range view.HoursIn(s.team.reports[i].Hours, nil) {
			all = append(all, hoursReport{Team: s.team.reports[i].Name, Hours: h})
		}
	}
	return all
}

// addHours gives each report about GPUs its namespace's budgets in hours, unless a document's trial has done so.
func (in *inspector) addHours(r *report) {
	for _, g := range r.Pods {
		in.addHours(g.Example)
	}
	state := in.quotas[r.Namespace]
	if state == nil || r.Hours != nil || r.Cost == nil && len(r.Claims) == 0 {
		return
	}
	r.Hours = state.hours()
	if r.Cost != nil && len(r.WouldFit) > 0 {
		if spent := state.exceeded(workload.Cost{Total: gpu.UsageFromAPI(r.Cost.Usage)}).Spent(); spent != nil {
			r.warn("a change that means creating the pod again helps only once there are hours left in " + spent.Describe())
		}
	}
}

// hours writes a report's budgets in hours, unless a report above has shown them.
func (p *printer) hours(indent string, all []hoursReport) {
	var lines []string
	for i := range all {
		lines = append(lines, all[i].describe())
	}
	if p.firstTime(fmt.Sprint(lines)) {
		p.field(indent, "Hours:", lines...)
	}
}

func breaksHours(c cause) bool {
	_, inHours := budget.Cap(c.Cap).HoursKey()
	return inHours
}

// hoursCause words a spent key. A denial does not carry the period's end, which the report's hours give.
func hoursCause(c reason.Cause, key string) cause {
	limit := budget.Cap(c.Cap)
	owner, name, field := "quota "+c.Quota, c.Cap, "spec."+limit.Field()
	if c.Team != "" {
		owner, name, field = "team "+c.Team, limit.Resource(), "spec.hours.gpus."+key+" of the GPUTeam "+c.Team
	}
	remedy := "have an admin raise " + field + " above " + limit.Describe(c.Used) + "."
	if !(gpu.Key{Name: key}).IsAny() {
		remedy = "allow a model that has hours left, or " + remedy
	} else {
		remedy = "or " + remedy
	}
	if c.Allowed == 0 {
		remedy = "Waiting cannot help: " + strings.TrimPrefix(remedy, "or ")
	} else {
		remedy = "Wait until the hours start again, " + remedy + " Ending other pods gives no hours back."
	}
	return cause{
		Reason: c.Code, Quota: c.Quota, Team: c.Team, Cap: c.Cap, Remedy: remedy,
		Message: fmt.Sprintf("%s, %s: used %s of %s GPU-hours, so none is left", owner, name, limit.Describe(c.Used), limit.Describe(c.Allowed)),
	}
}

// addHoursWait completes the report of a queued pod if one of the caps that it lacks is in hours, and reports whether that is so.
// No other pod holds that room, and no node has it.
func addHoursWait(r *report, lacking []cause) bool {
	i := slices.IndexFunc(lacking, breaksHours)
	if i < 0 {
		return false
	}
	spent := lacking[i]
	r.Causes[0].Remedy, spent.Remedy = spent.Remedy, ""
	if len(r.Causes) > 1 && r.Causes[1].Reason == reason.QuotaExceeded { // The queue's status names the cap only in words.
		r.Causes[1] = spent
	} else {
		r.Causes = append(r.Causes, spent)
	}
	if r.Team != nil && spent.Team != "" {
		r.Team.stands(waitsForHours)
	}
	return true
}

// noteSpentHours keeps a document whose models are not known from being said to fit while a key is spent. It reports whether one is.
func noteSpentHours(r *report, state *quotaState) bool {
	anyModel := workload.Cost{Total: gpu.Usage{Cards: gpu.CardsOf(gpu.UnknownModel, 1)}}
	// A key of 0 only rules its models out, and admission then picks another.
	spent := slices.DeleteFunc(state.exceeded(anyModel).Spent().Causes(), func(c reason.Cause) bool { return c.Allowed == 0 && !countsAllModels(c) })
	if len(spent) == 0 {
		return false
	}
	r.Replicas.Admitted, r.Replicas.Guaranteed, r.Replicas.Borrowing = new(int64(0)), nil, nil
	r.Causes = append(r.Causes, quotaCauses(spent, change{})...)
	r.Verdict, r.Summary = verdictUnverified, hoursSpentSummary+", so it can start now only on a model which that does not count"
	if slices.ContainsFunc(spent, countsAllModels) {
		r.Summary = hoursSpentSummary + ", so no pod would start now"
	}
	if slices.ContainsFunc(state.exceededWhileQueued(anyModel).Spent().Causes(), countsAllModels) {
		r.Verdict = verdictDenied
	}
	return true
}

func countsAllModels(c reason.Cause) bool {
	key, _ := budget.Cap(c.Cap).HoursKey()
	return gpu.Key{Name: key}.IsAny()
}

// hoursOnceApplied returns the status that a document's budget in hours would get, which has the hours that the stored quota has counted.
func (p *manifestCheck) hoursOnceApplied(state *quotaState, quota *v1alpha1.GPUResourceQuota) *v1alpha1.HoursStatus {
	if quota.Spec.Total.Hours == nil {
		return nil
	}
	status := budget.CountHours(quota.Spec.Total.Hours, nil, p.now, "", "")
	for i := range status.GPUs {
		use := &status.GPUs[i]
		counted := countedHours(state.quotas, status, gpu.Key{Name: use.Key})
		if counted == nil && !p.created[quota.Namespace] {
			p.couldNotCheck("whether %s has spent the hours of %s already: no quota counts those yet", quota.Namespace, budget.HoursCap(use.Key))
		}
		use.Used = cmp.Or(counted, use).Used
	}
	return status
}

// countedHours returns a quota's entry for the same hours as a key of this status, or nil. What `other` counts depends on the keys beside it.
func countedHours(quotas budget.Quotas, status *v1alpha1.HoursStatus, key gpu.Key) *v1alpha1.HoursUse {
	sameKey := func(a, b v1alpha1.HoursUse) bool { return a.Key == b.Key }
	for i := range quotas {
		old := quotas[i].Status.Hours
		if old == nil || old.Period != status.Period || !key.IsPattern() && !key.IsAny() && !slices.EqualFunc(old.GPUs, status.GPUs, sameKey) {
			continue
		}
		if at := slices.IndexFunc(old.GPUs, func(use v1alpha1.HoursUse) bool { return use.Key == key.Name }); at >= 0 {
			return &old.GPUs[at]
		}
	}
	return nil
}
