package budget

import (
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
)

// Enforces reports whether a quota applies to its pods, both at admission and in where they may go.
// A mode that this release does not know enforces.
func Enforces(quota *v1alpha1.GPUResourceQuota) bool {
	return quota.Spec.Enforcement != v1alpha1.EnforcementWarn
}

// Queues reports whether a quota has pods wait for room instead of denying them.
func Queues(quota *v1alpha1.GPUResourceQuota) bool {
	return quota.Spec.Enforcement == v1alpha1.EnforcementQueue
}

// Quotas is the quotas of one namespace, in the order of their names. A pod must fit all that enforce.
type Quotas []v1alpha1.GPUResourceQuota

// Sorted sorts the quotas in place, and returns them.
func Sorted(quotas []v1alpha1.GPUResourceQuota) Quotas {
	slices.SortFunc(quotas, func(a, b v1alpha1.GPUResourceQuota) int { return strings.Compare(a.Name, b.Name) })
	return quotas
}

// UIDs returns the UID of each quota.
func (qs Quotas) UIDs() []types.UID {
	uids := make([]types.UID, len(qs))
	for i := range qs {
		uids[i] = qs[i].UID
	}
	return uids
}

// FirstEnforcing returns the first quota that denies or queues pods, or nil. Its defaults are the ones that apply.
// The quota of the namespace's team has none, and comes last.
func (qs Quotas) FirstEnforcing() *v1alpha1.GPUResourceQuota {
	for i := range qs {
		if Enforces(&qs[i]) && !IsTeamQuota(&qs[i]) {
			return &qs[i]
		}
	}
	return qs.TeamQuota()
}

// AnyQueues reports whether new pods get the quota's scheduling gate.
func (qs Quotas) AnyQueues() bool {
	return slices.ContainsFunc(qs, func(q v1alpha1.GPUResourceQuota) bool { return Queues(&q) })
}

// Exceeded returns the quotas that deny or queue a pod of this cost.
func (qs Quotas) Exceeded(pod workload.Cost, balance Balance) ExceededErrors {
	_, exceeded := qs.Room(pod, balance)
	return exceeded
}

// Room returns how many pods of this cost the enforcing quotas can take. If that is none, it also returns Exceeded.
func (qs Quotas) Room(pod workload.Cost, balance Balance) (int64, ExceededErrors) {
	return qs.room(true, pod, balance)
}

// RoomBeforeWarning is Room for the quotas that only warn.
func (qs Quotas) RoomBeforeWarning(pod workload.Cost, balance Balance) (int64, ExceededErrors) {
	return qs.room(false, pod, balance)
}

func (qs Quotas) room(enforcing bool, pod workload.Cost, balance Balance) (int64, ExceededErrors) {
	pods := int64(math.MaxInt64)
	var all ExceededErrors
	for i := range qs {
		if Enforces(&qs[i]) != enforcing {
			continue
		}
		n, exceeded := NewCalculator(&qs[i]).room(pod, balance)
		pods = min(pods, n)
		if exceeded != nil {
			all = append(all, exceeded)
		}
		if lacking := spent(&qs[i], pod); lacking != nil {
			pods, all = 0, append(all, lacking...)
		}
	}
	return pods, all
}

// ExceededWhileQueued returns the quotas that deny a pod that joins the queue. One that queues only has to hold the pod when it is empty.
func (qs Quotas) ExceededWhileQueued(pod workload.Cost, balance Balance) ExceededErrors {
	var all ExceededErrors
	for i := range qs {
		if Queues(&qs[i]) {
			all = append(all, qs[i:i+1].ExceededAlone(pod)...)
		} else {
			all = append(all, qs[i:i+1].Exceeded(pod, balance)...)
		}
	}
	return all
}

// Has reports whether there is a quota of this name.
func (qs Quotas) Has(name string) bool {
	return slices.ContainsFunc(qs, func(q v1alpha1.GPUResourceQuota) bool { return q.Name == name })
}

// Calculator returns that of the quota with this name. For any other name it returns that of a quota without caps.
func (qs Quotas) Calculator(name string) Calculator {
	if i := slices.IndexFunc(qs, func(q v1alpha1.GPUResourceQuota) bool { return q.Name == name }); i >= 0 {
		return NewCalculator(&qs[i])
	}
	return NewCalculator(&v1alpha1.GPUResourceQuota{})
}

// ExceededAlone returns the quotas that could not hold a pod even if they were empty. A pod behind a scheduling gate is refused only for that.
func (qs Quotas) ExceededAlone(pod workload.Cost) ExceededErrors {
	return qs.Exceeded(pod, Balance{}).withoutSpent()
}
