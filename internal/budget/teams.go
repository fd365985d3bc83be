package budget

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
)

// TeamAmount names a team's guarantee or its max. It is empty for a quota.
type TeamAmount struct {
	Team      string
	Guarantee bool
}

// Describe returns words such as "the max of team vision".
func (a TeamAmount) Describe() string {
	if a.Guarantee {
		return "the guarantee of team " + a.Team
	}
	return "the max of team " + a.Team
}

// Calculator returns the one that treats the amount as a quota with these caps.
func (a TeamAmount) Calculator(total v1alpha1.TotalQuota) Calculator {
	c := NewCalculator(&v1alpha1.GPUResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: a.Describe()}, Spec: v1alpha1.GPUResourceQuotaSpec{Total: total}})
	c.team = a
	return c
}

func (a TeamAmount) nameOf(limit Cap) string {
	if a.Team == "" {
		return string(limit)
	}
	return limit.TeamField()
}

// NameOf returns the name that a cap has in messages.
func (c Calculator) NameOf(limit Cap) string { return c.team.nameOf(limit) }

// TeamField returns a total cap's path under a team's guarantee or max, such as "vram" or "gpus.H100".
func (c Cap) TeamField() string { return strings.TrimPrefix(c.Resource(), "requests.") }

// IsTeamQuota reports whether this is the quota that Quotient keeps in each namespace of a team.
func IsTeamQuota(quota *v1alpha1.GPUResourceQuota) bool { return quota.Name == v1alpha1.TeamQuotaName }

// NewTeamQuota returns that quota for a namespace. It has the namespace's pods queue, and caps nothing.
func NewTeamQuota(namespace string) *v1alpha1.GPUResourceQuota {
	return &v1alpha1.GPUResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.TeamQuotaName},
		Spec:       v1alpha1.GPUResourceQuotaSpec{Enforcement: v1alpha1.EnforcementQueue},
	}
}

// TeamQuota returns the quota of the namespace's team, or nil.
func (qs Quotas) TeamQuota() *v1alpha1.GPUResourceQuota {
	if i := slices.IndexFunc(qs, func(q v1alpha1.GPUResourceQuota) bool { return IsTeamQuota(&q) }); i >= 0 {
		return &qs[i]
	}
	return nil
}

// InTeam returns the quotas as they apply in a team's namespace. Its pods queue even if the team's quota is yet to be created, or has been edited.
func (qs Quotas) InTeam(namespace string) Quotas {
	switch stored := qs.TeamQuota(); {
	case stored == nil:
		return Sorted(append(slices.Clone(qs), *NewTeamQuota(namespace)))
	case !Queues(stored):
		qs = slices.Clone(qs)
		qs.TeamQuota().Spec.Enforcement = v1alpha1.EnforcementQueue
	}
	return qs
}
