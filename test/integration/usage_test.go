package integration

import (
	"fmt"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/test/objects"
)

// awaitHours waits until the namespace's record has GPU-hours of a user on a model.
func (tm *team) awaitHours(user, model string) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		var object v1alpha1.GPUUsage
		if err := admin.Get(tm.ctx, client.ObjectKey{Name: usage.NewRecord(tm.name, time.Now()).Name()}, &object); err != nil {
			return err
		}
		r, err := usage.Decode(&object)
		must(tm.t, err)
		for key, days := range r.Series {
			if key.User == user && key.Model == objects.Model(model).Name && *days != (usage.Days{}) {
				return nil
			}
		}
		return fmt.Errorf("the record has %v", object.Spec.Series)
	})
}

func TestTheHoursOfACountOnlyPodAreRecordedUnderItsUser(t *testing.T) {
	t.Parallel()
	const user = `=Ada "Lovelace", <b>`
	tm := newBareTeam(t, v1alpha1.LabelWholeGPUs, "count")
	tm.addDevicePluginNode("a", 1, objects.Model("T4"))
	tm.awaitRunning(tm.admit("notebook", wholeGPUs(1), objects.Annotated(v1alpha1.AnnotationUser, user)))
	if warnings := tm.takeWarnings(); warnings != "" {
		t.Errorf("the user's key gets a warning: %s", warnings)
	}
	time.Sleep(2 * time.Second)
	tm.remove("notebook")
	tm.awaitHours(user, "T4")
}

// hours checks that a claim's hours are recorded under the user of its pod.
func (c draCluster) hours(t *testing.T) {
	tm := newBareTeam(t)
	tm.create(objects.ClaimTemplate("gpu", gpusOf("T4", 1)))
	pod := c.pod("trainer", "t4", usesTemplate("gpu"), objects.Labelled(v1alpha1.AnnotationUser, "ada"))
	tm.create(pod)
	tm.awaitRunning(pod)
	tm.awaitHours("ada", "T4")
}

func TestPodsOfATeamWithoutHoursOnOneModelRunOnAnother(t *testing.T) {
	inEachKindOfOrganisation(t, func(t *testing.T, o *organisation) {
		o.addGPUs("a", 2, "T4")
		o.addGPUs("b", 1, "H100")
		m := o.addLeaf("lab", "guaranteed: {gpus: {any: 3}}, hours: {gpus: {T4: 0}}")
		eventually(t, func() error { return contains(asJSON(m.quota(v1alpha1.TeamQuotaName).Status.Teams), `"hours"`) })
		if first := m.awaitRunning(m.start("first", wholeGPUs(1))); first.Spec.NodeName != o.nodeName("b") {
			t.Errorf("the pod runs on %s, and not on the dearer card that has hours", first.Spec.NodeName)
		}
		m.start("second", wholeGPUs(2))
		m.awaitWaiting("second", reason.QuotaExceeded, o.long("It waits for hours in the hours of team $lab, hours.T4: used 0, allowed 0 GPU-hours until"), "spec.hours")
		must(t, m.Delete(m.ctx, m.quota(v1alpha1.TeamQuotaName)))
		eventually(t, func() error {
			return m.Get(m.ctx, client.ObjectKey{Name: v1alpha1.TeamQuotaName}, &v1alpha1.GPUResourceQuota{})
		})
		time.Sleep(2 * time.Second)
		m.awaitStanding(standing{inside: 1, queued: 1})
		must(t, o.patchTeam("lab", `{"hours":{"gpus":{"T4":100}}}`))
		m.awaitStanding(standing{inside: 2})
	})
}
