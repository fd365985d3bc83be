package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/placement"
)

// checkObserved reports what observers have found, and returns what to add to the summary. No pod depends on an observer, so
// nothing here is a fault, and one that has gone is no finding: it may have been switched off.
func (e examination) checkObserved(c *check) string {
	observed, measured := 0, 0
	for _, n := range e.allNodes() {
		if !placement.IsObserved(n.Node, n.gpus) {
			continue
		}
		observed++
		status := &n.gpus.Status
		ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
		if _, _, gone := e.departure(n); gone || ready == nil || ready.Reason == v1alpha1.DriverReasonPaused {
			continue
		}
		if ready.Status != metav1.ConditionTrue {
			c.found(notMeasured, n.Name, cmp.Or(ready.Message, ready.Reason))
			continue
		}
		measured++
		if use := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionUsageMeasured); use != nil && use.Status != metav1.ConditionTrue {
			c.found(usageUnknown, n.Name, cmp.Or(use.Message, use.Reason))
		}
		for i := range status.GPUs {
			if obstacle := placement.CheckCard(n.gpus, &status.GPUs[i]); obstacle.Kind() == placement.CardUnhealthy {
				c.found(observedGPUFault, n.Name+"/"+status.GPUs[i].UUID, obstacle.Detail)
			}
		}
		for _, u := range status.Uncharged {
			c.found(unchargedUse, u.Namespace+"/"+u.Name, fmt.Sprintf("container %s uses %s on %s", u.Container, strings.Join(u.GPUs, ", "), n.Name))
		}
	}
	if observed == 0 {
		return ""
	}
	return fmt.Sprintf("; %d of %s measured", measured, english.Plural(observed, "observed node", ""))
}
