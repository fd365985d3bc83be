package view

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// The states of a quota. The first that holds is its state.
const (
	QuotaNotReady = "NotReady"
	QuotaOver     = "Over"
	QuotaFull     = "Full"
	QuotaAlert    = "Alert"
	// QuotaClosed is for one with a cap of 0.
	QuotaClosed = "Closed"
	QuotaOK     = "OK"
	// QuotaNone is for a namespace that has GPU pods and no quota.
	QuotaNone = "NoQuota"
)

// The resources that a quota caps in total.
const (
	RequestsTFlops = "requests.tflops"
	RequestsVRAM   = "requests.vram"
	LimitsTFlops   = "limits.tflops"
	LimitsVRAM     = "limits.vram"
	Workers        = "workers"
)

// defaultThreshold is the CRD's default.
const defaultThreshold = 95

// Quota is one quota, or a namespace that lacks one.
type Quota struct {
	Namespace   string               `json:"namespace"`
	Name        string               `json:"name,omitempty"`
	Description string               `json:"description,omitempty"`
	Enforcement v1alpha1.Enforcement `json:"enforcement,omitempty"`
	State       string               `json:"state"`
	// Message says why it is not ready.
	Message          string           `json:"message,omitempty"`
	ThresholdPercent int64            `json:"thresholdPercent"`
	Resources        map[string]Gauge `json:"resources"`
	// Fullest names the resource that is nearest its cap, and Percent is that one's.
	Fullest string `json:"fullest,omitempty"`
	Percent *int64 `json:"percent,omitempty"`
	// Running is the sum over the running pods that are measured. Waiting and count-only pods must not pass for idle ones.
	Running Uses `json:"running"`
	Idle    bool `json:"idle,omitempty"`
	// Queued is set while pods wait for room.
	Queued *v1alpha1.QueueStatus `json:"queued,omitempty"`
}

// Gauge is the use of one resource against its cap.
type Gauge struct {
	Used     *Amount `json:"used,omitempty"`
	Cap      *Amount `json:"cap,omitempty"`
	Reserved *Amount `json:"reserved,omitempty"`
	Measured *Amount `json:"measured,omitempty"`
	// Percent is the share of the cap that is used, and Alert is true if that has reached the threshold.
	Percent *int64 `json:"percent,omitempty"`
	Alert   bool   `json:"alert,omitempty"`
}

// tally is the sum over a namespace's pods.
type tally struct {
	cost    gpu.Usage
	running Uses
}

func buildQuotas(in *Objects, pods []Pod) []Quota {
	tallies := map[string]tally{}
	for i := range pods {
		p := &pods[i]
		t := tallies[p.Namespace]
		if !p.abandoned {
			t.cost = t.cost.Add(p.cost)
		}
		for _, d := range gpu.Dimensions {
			if use, sum := p.of(d), t.running.of(d); p.State == PodRunning && use.Measured != nil {
				sum.Requested, sum.Measured = sum.Requested.plus(use.Requested), sum.Measured.plus(use.Measured)
			}
		}
		tallies[p.Namespace] = t
	}

	quotas, budgeted := []Quota{}, map[string]bool{}
	for i := range in.Quotas {
		object := &in.Quotas[i]
		quotas, budgeted[object.Namespace] = append(quotas, newQuota(object, tallies[object.Namespace].running)), true
	}
	for namespace, t := range tallies {
		if !budgeted[namespace] && !in.hides(Quotas) {
			quotas = append(quotas, Quota{
				Namespace: namespace, State: QuotaNone, Running: t.running, Idle: t.running.idle(), Resources: t.gauges(),
			})
		}
	}
	slices.SortFunc(quotas, func(a, b Quota) int {
		return cmp.Or(cmp.Compare(Rank(b.Percent), Rank(a.Percent)), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return quotas
}

func (t *tally) gauges() map[string]Gauge {
	gauges := map[string]Gauge{}
	measured := [len(resources)]*Amount{t.running.TFlops.Measured, t.running.VRAM.Measured}
	for i, used := range usageAmounts(new(t.cost.API())) {
		gauges[resources[i]] = Gauge{Used: used, Measured: measured[i]}
	}
	return gauges
}

var resources = [...]string{RequestsTFlops, RequestsVRAM, LimitsTFlops, LimitsVRAM, Workers}

// amounts returns an amount for each of the resources.
func amounts(requests, limits *v1alpha1.Resources, workers *int32) [len(resources)]*Amount {
	var pods *Amount
	if workers != nil {
		pods = &Amount{count, max(int64(*workers), 0)}
	}
	return [...]*Amount{amountOf(gpu.TFlops, requests), amountOf(gpu.VRAM, requests), amountOf(gpu.TFlops, limits), amountOf(gpu.VRAM, limits), pods}
}

func usageAmounts(u *v1alpha1.Usage) [len(resources)]*Amount {
	if u == nil {
		return amounts(nil, nil, nil)
	}
	both := func(a v1alpha1.Amounts) *v1alpha1.Resources {
		return &v1alpha1.Resources{TFlops: &a.TFlops, VRAM: &a.VRAM}
	}
	return amounts(both(u.Requests), both(u.Limits), &u.Workers)
}

func newQuota(object *v1alpha1.GPUResourceQuota, running Uses) Quota {
	total, status := &object.Spec.Total, &object.Status
	q := Quota{
		Namespace: object.Namespace, Name: object.Name, Description: clip(object.Annotations[annotationDescription]),
		Enforcement: cmp.Or(object.Spec.Enforcement, v1alpha1.EnforcementEnforce), ThresholdPercent: defaultThreshold,
		Resources: map[string]Gauge{}, Running: running, Idle: running.idle(),
	}
	if status.Queued != nil && status.Queued.Workers > 0 {
		q.Queued = status.Queued
	}
	if total.AlertThresholdPercent != nil {
		q.ThresholdPercent = int64(*total.AlertThresholdPercent)
	}
	caps, measured := amounts(&total.Requests, &total.Limits, total.MaxWorkers), amounts(status.Measured, nil, nil)
	if status.Measured == nil { // The status follows the nodes' reports by a second or two.
		measured[0], measured[1] = running.TFlops.Measured, running.VRAM.Measured
	}
	used, reserved := usageAmounts(status.Used), usageAmounts(status.Reserved)
	var over, alert, closed bool
	for i, name := range resources {
		g := Gauge{Used: used[i], Cap: caps[i], Reserved: reserved[i], Measured: measured[i], Percent: percent(used[i], caps[i])}
		g.Alert = g.Used.Rank() > 0 && Rank(g.Percent) >= q.ThresholdPercent
		q.Resources[name] = g
		if Rank(g.Percent) > Rank(q.Percent) {
			q.Fullest, q.Percent = name, g.Percent
		}
		over, alert, closed = over || g.Cap != nil && g.Used.Rank() > g.Cap.value, alert || g.Alert, closed || g.Cap.Rank() == 0
	}

	switch ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil:
		q.State, q.Message = QuotaNotReady, "Its use has not been counted yet. If that lasts, run kubectl quotient doctor."
	case ready.Status != metav1.ConditionTrue:
		q.State, q.Message = QuotaNotReady, clip(ready.Message)
	case over:
		q.State = QuotaOver
	case Rank(q.Percent) >= 100:
		q.State = QuotaFull
	case alert:
		q.State = QuotaAlert
	case closed:
		q.State = QuotaClosed
	default:
		q.State = QuotaOK
	}
	return q
}
