package explain

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

// timedQuota returns a quota with these keys in hours, in a namespace that has used ten hours of H100s.
func timedQuota(enforcement, keys string) *v1alpha1.GPUResourceQuota {
	quota := objects.Quota("budget", fmt.Sprintf("{enforcement: %s, total: {hours: {gpus: {%s}}}}", enforcement, keys))
	quota.TypeMeta, quota.Namespace = metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUResourceQuota"}, "team"
	quota.Status.Used, quota.Status.Reserved = new(gpu.Usage{}.API()), new(gpu.Usage{}.API())
	quota.Status.Hours = budget.CountHours(quota.Spec.Total.Hours, nil, time.Now(), gpu.CardsOf(gpu.SetOf(h100.Name), 10*3600e3), "")
	return quota
}

func opensAgain(quota *v1alpha1.GPUResourceQuota) string {
	return "spent; opens again " + quota.Status.Hours.End.Format("2006-01-02 15:04 UTC")
}

func TestNoReplicaFitsASpentBudget(t *testing.T) {
	serve := deploymentOf(2, objects.VRAM("100%"))
	explain := func(t4s int, stored client.Object, documents ...client.Object) string {
		nodes := mixedNodes(2, 2)
		if t4s == 0 {
			node, gpuNode := objects.ManagedNode("h", 2, h100)
			nodes = []client.Object{node, gpuNode}
		}
		var file string
		for _, document := range append(documents, serve) {
			file += asJSON(t, document)
		}
		return run(t, withoutDryRuns(clusterOf(t, append(nodes, stored)...)), file, "-f -")
	}
	spent := timedQuota("Enforce", "H100: 10")
	out := explain(0, spent)
	wantParts(t, out, "Denied; 0 of 2 replicas fit", "total.max.hours.H100: used 10 of 10 GPU-hours", opensAgain(spent), "raise spec.total.hours.gpus.H100 above 10")
	wantNone(t, out, "Wait for other GPU pods", "Held by")
	wantParts(t, explain(2, spent), "2 of 2 replicas fit; there is room now on t\n")
	wantParts(t, explain(0, timedQuota("Queue", "any: 10")), "0 of 2 replicas fit", "until there are hours left", opensAgain(spent))
	wantParts(t, explain(0, timedQuota("Warn", "any: 10")), "2 of 2 replicas fit", "only warns has room for 0")

	// Applying a quota gives no hours back, unless it raises them.
	applied := func(keys string) client.Object {
		quota := timedQuota("Enforce", keys)
		quota.Status = v1alpha1.GPUResourceQuotaStatus{}
		return quota
	}
	wantParts(t, explain(0, spent, applied("H100: 10")), "Denied; 0 of 2 replicas fit")
	wantParts(t, explain(0, spent, applied("H100: 11")), "2 of 2 replicas fit", "used 10 of 11 GPU-hours")
	wantParts(t, explain(0, spent, applied("any: 5")), "has spent the hours of total.max.hours.any already")
}

func TestATenantWhoCannotSeeTheModelsIsNotToldThatAPodFitsASpentBudget(t *testing.T) {
	file := asJSON(t, deploymentOf(2, objects.VRAM("8Gi")))
	for want, quota := range map[string]*v1alpha1.GPUResourceQuota{
		"Denied; a budget in hours is spent, so no pod would start now":     timedQuota("Enforce", "any: 10"),
		"Unverified; a budget in hours is spent, so no pod would start now": timedQuota("Queue", "any: 10"),
		"so it can start now only on a model which that does not count":     timedQuota("Enforce", "H100: 10"),
		"2 of 2 replicas fit": timedQuota("Enforce", "H100: 11, other: 0"),
	} {
		wantParts(t, run(t, asViewer(clusterOf(t, quota)), file, "-f -"), want)
	}
}

func TestAQueuedPodWaitsForItsTeamsHoursAndNotForOtherPods(t *testing.T) {
	hours := timedQuota("Queue", "any: 10")
	quota := withWait(teamQuota(t, fullTeam, vramOf("max: 1Ti, used: 0")), "next", reason.QuotaExceeded, "")
	quota.Status.Teams[1].Hours = hours.Status.Hours
	all := []client.Object{quota, running(t, "other", "n", objects.VRAM("8Gi")), gated(t, "next", objects.VRAM("8Gi"))}
	out := asTenant(t, "", "next", all...)
	wantParts(t, out, "Hours:     team research, any: used 10 of 10 GPU-hours; "+opensAgain(hours), "raise spec.hours.gpus.any of the GPUTeam research")
	wantNone(t, out, "Held by", "room in its team's guarantee")
	wantParts(t, asTenant(t, "", "next -o yaml", all...), "standing: WaitsForHours", "cap: total.max.hours.any", "spent: true")
	wantParts(t, asTenant(t, "", "other", all...), "Running", opensAgain(hours))
}
