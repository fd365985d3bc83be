package view

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
)

// The states of a quota. The first that holds is its state.
const (
	QuotaNotReady = "NotReady"
	// QuotaMember is for a Membership, which has no caps to be near.
	QuotaMember = "Member"
	QuotaOver   = "Over"
	// QuotaSpent is for a budget in hours of which a key is used up.
	QuotaSpent = "Spent"
	QuotaFull  = "Full"
	QuotaAlert = "Alert"
	// QuotaClosed is for a quota whose caps of 0 admit no pod.
	QuotaClosed = "Closed"
	QuotaOK     = "OK"
	// QuotaNone is for a namespace that has GPU pods or claims and no quota.
	QuotaNone = "NoQuota"
)

// notCountedYet is the message of a quota or a team that has no status.
const notCountedYet = "Its use has not been counted yet. If that lasts, run kubectl quotient doctor."

// The keys of Quota.Resources that every quota has.
var (
	RequestsTFlops = budget.TotalTFlopsRequest.Resource()
	RequestsVRAM   = budget.TotalVRAMRequest.Resource()
	LimitsTFlops   = budget.TotalTFlopsLimit.Resource()
	LimitsVRAM     = budget.TotalVRAMLimit.Resource()
	Workers        = budget.TotalWorkers.Resource()
)

// Quota is one quota, or a namespace that lacks one.
type Quota struct {
	Namespace   string               `json:"namespace"`
	Name        string               `json:"name,omitempty"`
	Description string               `json:"description,omitempty"`
	Enforcement v1alpha1.Enforcement `json:"enforcement,omitempty"`
	State       string               `json:"state"`
	// Membership is true for the quota that Quotient keeps in each namespace of a team. It is no budget: the amounts of Team apply.
	Membership bool   `json:"membership,omitempty"`
	Team       string `json:"team,omitempty"`
	// Message says why the quota is not ready.
	Message          string `json:"message,omitempty"`
	ThresholdPercent int64  `json:"thresholdPercent"`
	// Alert is true if any resource has reached the threshold, so also when the state is Full or Over.
	Alert     bool             `json:"alert,omitempty"`
	Resources map[string]Gauge `json:"resources"`
	GPUs      GPUs             `json:"gpus"`
	// Hours has the keys of its budget in hours, fullest first.
	Hours []Hours `json:"hours,omitempty"`
	// Fullest names the resource that is nearest its cap, and Percent is the share of that cap that is used.
	Fullest string `json:"fullest,omitempty"`
	Percent *int64 `json:"percent,omitempty"`
	// Running is the sum over the running pods that are measured, so that waiting and count-only pods do not look idle.
	Running Uses `json:"running"`
	Activity
	// Faults counts the namespace's pods by the code of their Fault.
	Faults map[reason.Code]int `json:"faults,omitempty"`
	// Queued is set while pods wait for room.
	Queued *v1alpha1.QueueStatus `json:"queued,omitempty"`
}

// Gauge is the use of one resource against its cap.
type Gauge struct {
	Used     *Amount `json:"used,omitempty"`
	Cap      *Amount `json:"cap,omitempty"`
	Reserved *Amount `json:"reserved,omitempty"`
	Measured *Amount `json:"measured,omitempty"`
	// Percent is the share of the cap that is used, rounded down.
	Percent *int64 `json:"percent,omitempty"`
	// Alert is true if use has reached the threshold, and Over if it is above the cap.
	Alert bool `json:"alert,omitempty"`
	Over  bool `json:"over,omitempty"`

	limit budget.Cap
}

// String returns use against the cap, such as "12Gi/16Gi".
func (g Gauge) String() string {
	if g.Used == nil || g.Cap == nil {
		return g.Used.String() + "/" + g.Cap.String()
	}
	return g.limit.AbbreviateUse(g.Used.value, g.Cap.value)
}

// podTotals is the sum over a namespace's pods and claims.
type podTotals struct {
	cost    gpu.Usage
	running Uses
	faults  map[reason.Code]int
	// hasUnknownTFlops is true if a running pod may be busy without showing in running.
	hasUnknownTFlops bool
	// hasUnknownCost is true if cost lacks the price of a claim.
	hasUnknownCost bool
}

func (t *podTotals) addClaim(c *Claim) {
	if !c.ChargedToPod {
		t.cost = t.cost.Add(c.cost)
		t.hasUnknownCost = t.hasUnknownCost || c.GPUs == nil
	}
}

func (t *podTotals) add(p *Pod) {
	if p.abandoned {
		return
	}
	t.cost = t.cost.Add(p.cost)
	if p.Fault != nil {
		if t.faults == nil {
			t.faults = map[reason.Code]int{}
		}
		t.faults[p.Fault.ReasonCode]++
	}
	if p.State != PodRunning {
		return
	}
	// A pod that has stalled on a failed card measures 0, and is not idle.
	t.hasUnknownTFlops = t.hasUnknownTFlops || p.hasUnknownTFlops() || p.Fault != nil
	for _, d := range gpu.Dimensions {
		use, sum := p.of(d), t.running.of(d)
		if use.Measured != nil {
			sum.Requested = sum.Requested.plus(use.Requested)
			sum.Measured = sum.Measured.plus(use.Measured)
		}
	}
}

func buildQuotas(in *Objects, pods []Pod, claims []Claim) []Quota {
	totals := map[string]podTotals{}
	for i := range pods {
		t := totals[pods[i].Namespace]
		t.add(&pods[i])
		totals[pods[i].Namespace] = t
	}
	for i := range claims {
		t := totals[claims[i].Namespace]
		t.addClaim(&claims[i])
		totals[claims[i].Namespace] = t
	}

	quotas := []Quota{}
	hasQuota := map[string]bool{}
	for i := range in.Quotas {
		object := &in.Quotas[i]
		quotas = append(quotas, newQuota(object, totals[object.Namespace]))
		hasQuota[object.Namespace] = true
	}
	for namespace, t := range totals {
		if !hasQuota[namespace] && !in.hides(Quotas) {
			quotas = append(quotas, withoutQuota(namespace, t))
		}
	}
	slices.SortFunc(quotas, func(a, b Quota) int {
		return cmp.Or(cmp.Compare(Rank(b.Percent), Rank(a.Percent)), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return quotas
}

// withoutQuota returns the row of a namespace that has GPU pods or claims and no quota.
func withoutQuota(namespace string, pods podTotals) Quota {
	q := Quota{Namespace: namespace, State: QuotaNone, Resources: map[string]Gauge{}}
	calculator := budget.NewCalculator(&v1alpha1.GPUResourceQuota{})
	for _, limit := range calculator.TotalCaps() {
		g := Gauge{limit: limit}
		if !pods.hasUnknownCost {
			g.Used = amountFor(limit, calculator.Used(limit, pods.cost))
		}
		q.Resources[limit.Resource()] = g
	}
	if !pods.hasUnknownCost {
		q.addGPUs(nil, &pods.cost.Cards)
	}
	q.addPods(pods, nil)
	return q
}

func newQuota(object *v1alpha1.GPUResourceQuota, pods podTotals) Quota {
	calculator := budget.NewCalculator(object)
	status := &object.Status
	q := Quota{
		Namespace:        object.Namespace,
		Name:             object.Name,
		Description:      truncate(object.Annotations[annotationDescription]),
		Enforcement:      cmp.Or(object.Spec.Enforcement, v1alpha1.EnforcementEnforce),
		ThresholdPercent: calculator.ThresholdPercent(),
		Resources:        map[string]Gauge{},
	}
	if budget.IsTeamQuota(object) {
		q.Membership, q.Team = true, teamOf(object)
	}
	if status.Queued != nil && status.Queued.Workers > 0 {
		q.Queued = status.Queued.DeepCopy()
		q.Queued.Message = readable(q.Queued.Message)
		for i := range q.Queued.Waits {
			q.Queued.Waits[i].Message = readable(q.Queued.Waits[i].Message)
		}
	}
	var fullest Gauge
	for _, limit := range calculator.TotalCaps() {
		g := newGauge(calculator, limit, status)
		q.Resources[limit.Resource()] = g
		q.Alert = q.Alert || g.Alert
		if compareFullness(g, fullest) > 0 && g.Percent != nil {
			fullest = g
			q.Fullest, q.Percent = limit.Resource(), g.Percent
		}
	}
	var used *gpu.Cards
	if status.Used != nil {
		used = new(gpu.CardsFromAPI(status.Used.GPUs))
	}
	q.addGPUs(object.Spec.Total.GPUs, used)
	q.addPods(pods, status.Measured)
	q.State, q.Message = q.state(status)
	q.Hours = HoursIn(status.Hours, &calculator)
	q.Alert = q.Alert || slices.ContainsFunc(q.Hours, func(h Hours) bool { return h.Alert })
	q.State, q.Fullest, q.Percent = withHours(q.State, q.Fullest, q.Percent, q.Hours)
	return q
}

func newGauge(calculator budget.Calculator, limit budget.Cap, status *v1alpha1.GPUResourceQuotaStatus) Gauge {
	g := Gauge{limit: limit}
	if allowed, capped := calculator.Allowed(limit); capped {
		g.Cap = amountFor(limit, allowed)
	}
	if status.Reserved != nil {
		g.Reserved = amountFor(limit, calculator.Used(limit, gpu.UsageFromAPI(*status.Reserved)))
	}
	if status.Used != nil {
		used := gpu.UsageFromAPI(*status.Used)
		g.Used = amountFor(limit, calculator.Used(limit, used))
		g.Percent = percent(g.Used, g.Cap)
		g.Alert = calculator.Alerts(limit, used)
		g.Over = calculator.Over(limit, used)
	}
	return g
}

// fullerThan tells two gauges at 100% apart by which is over its cap.
func (g Gauge) fullerThan(other Gauge) bool {
	return Rank(g.Percent) > Rank(other.Percent) || g.Over && !other.Over
}

// amountFor returns a value in the unit of a cap.
func amountFor(limit budget.Cap, value int64) *Amount {
	if d, ok := limit.Dimension(); ok {
		return &Amount{d, value}
	}
	if _, inGPUs := limit.Key(); inGPUs {
		return &Amount{cards, value}
	}
	return &Amount{count, value}
}

// addPods sets what is known from the namespace's pods. reported is the measured use in the quota's status.
func (q *Quota) addPods(pods podTotals, reported *v1alpha1.Measurement) {
	q.Running, q.Faults = pods.running, pods.faults
	tflops, vram := q.Resources[RequestsTFlops], q.Resources[RequestsVRAM]
	tflops.Measured, vram.Measured = amountOf(gpu.TFlops, reported), amountOf(gpu.VRAM, reported)
	if reported == nil { // The status follows the nodes' reports by a second or two.
		tflops.Measured, vram.Measured = q.Running.TFlops.Measured, q.Running.VRAM.Measured
	}
	// If the measured pods do next to nothing, all of the team's work may be in those that are not measured.
	if pods.hasUnknownTFlops && q.Running.activity().Idle {
		q.Running.TFlops = Use{}
		tflops.Measured = nil
	}
	q.Activity = q.Running.activity()
	q.Resources[RequestsTFlops], q.Resources[RequestsVRAM] = tflops, vram
}

func (q *Quota) state(status *v1alpha1.GPUResourceQuotaStatus) (state, message string) {
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	switch {
	case ready == nil:
		return QuotaNotReady, notCountedYet
	case ready.Status != metav1.ConditionTrue:
		return QuotaNotReady, readable(ready.Message)
	case q.Membership:
		return QuotaMember, ""
	case q.Resources[q.Fullest].Over:
		return QuotaOver, ""
	case Rank(q.Percent) >= 100:
		return QuotaFull, ""
	case q.Alert:
		return QuotaAlert, ""
	case q.forbidsEveryModel():
		return QuotaClosed, ""
	}
	for _, g := range q.Resources {
		if _, inGPUs := g.limit.Key(); !inGPUs && g.Cap.Rank() == 0 {
			return QuotaClosed, ""
		}
	}
	return QuotaOK, ""
}
