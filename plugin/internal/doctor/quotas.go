package doctor

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

func (e examination) checkQuotas(c *check) {
	if e.has(controllerDown) {
		c.skip("their status is stale without a controller")
		return
	}
	if !visible(c, e.quotas, "quotas") {
		return
	}
	inForce, written := 0, 0
	for i := range e.quotas.value.Items {
		q := &e.quotas.value.Items[i]
		name := q.Namespace + "/" + q.Name
		ready := meta.FindStatusCondition(q.Status.Conditions, v1alpha1.ConditionReady)
		e.checkKeysOf(c, name, q.Spec.Total.GPUs)
		if !budget.IsTeamQuota(q) {
			written++
		}
		switch {
		case q.DeletionTimestamp != nil, ready == nil && e.now.Sub(q.CreationTimestamp.Time) < settling:
			continue
		case ready == nil:
			c.found(quotaNotCounted, name, "it was created "+e.age(q.CreationTimestamp.Time)+" ago")
		case ready.Status == metav1.ConditionTrue:
			if !budget.IsTeamQuota(q) {
				inForce++
			}
		case ready.Reason == v1alpha1.ReasonNamespaceIgnored:
			c.found(quotaIgnored, name, "")
		default:
			c.found(quotaNotReady, name, ready.Message)
		}
	}
	c.Summary = fmt.Sprintf("%d of %d are Ready", inForce, written)
	if written == 0 {
		c.Summary = "there is none"
	}
}

// modelNames is the models of the cluster's cards, and those with the catalogue's.
type modelNames struct{ present, known []string }

// checkKeysOf finds the keys of a quota's or a team's gpus that match no card of the cluster, and so count nothing.
func (e examination) checkKeysOf(c *check, name string, amounts ...map[string]v1alpha1.GPUCap) {
	var names []string
	for _, gpus := range amounts {
		names = slices.AppendSeq(names, maps.Keys(gpus))
	}
	slices.Sort(names)
	for _, key := range gpu.Keys(slices.Compact(names)) {
		if !key.IsPattern() {
			continue
		}
		if !visible(c, e.nodes, "Nodes") || !visible(c, e.gpuNodes, "GPUNodes") || !visible(c, e.dra.classes, "DeviceClasses") || !visible(c, e.dra.slices, "ResourceSlices") {
			return
		}
		if e.models.known == nil {
			inventory := e.inventory()
			*e.models = modelNames{inventory.PresentModelNames(), inventory.ModelNames()}
		}
		switch {
		case slices.ContainsFunc(e.models.present, key.Matches):
		case slices.ContainsFunc(e.models.known, key.Matches):
			c.found(modelAbsent, name, fmt.Sprintf("its key %q", key.Name))
		default:
			c.found(modelUnknown, name, fmt.Sprintf("its key %q is nearest to %s", key.Name, gpu.NearestModel(key.Name, e.models.known)))
		}
	}
}

func (e examination) hasQuota(namespace string) bool {
	for i := range e.quotas.value.Items {
		if e.quotas.value.Items[i].Namespace == namespace {
			return true
		}
	}
	return false
}

// hasTeam reports whether a namespace has the quota of a team.
func hasTeam(quotas []v1alpha1.GPUResourceQuota, namespace string) bool {
	return slices.ContainsFunc(quotas, func(q v1alpha1.GPUResourceQuota) bool { return q.Namespace == namespace && budget.IsTeamQuota(&q) })
}
