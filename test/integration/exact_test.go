package integration

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func (tm *team) createNumbered(i int, amount string) error {
	return tm.Create(tm.ctx, tm.pod(fmt.Sprint("p-", i), objects.VRAM(amount)))
}

func TestConcurrentCreatesFillAQuotaExactly(t *testing.T) {
	for _, c := range []struct {
		creates, room int
		quota         string
	}{{200, 10, "40Gi"}, {30, 5, "20Gi"}} {
		tm := newTeam(t)
		tm.addQuota(objects.VRAMQuota("q", c.quota))
		admitted := 0
		for _, err := range concurrently(c.creates, c.creates, func(i int) error { return tm.createNumbered(i, "4Gi") }) {
			if err == nil {
				admitted++
			} else {
				must(t, forbidden(err, "exceeded quota: q"))
			}
		}
		if stored := len(tm.pods()); admitted != c.room || stored != c.room {
			t.Errorf("of %d creates %d were admitted and %d stored, want %d", c.creates, admitted, stored, c.room)
		}
		for _, name := range controllers {
			decided := logLines(t, name, ` a pod"`, `"namespace":"`+tm.name+`"`)
			t.Logf("%s decided %d of %d creates", name, decided, c.creates)
			if decided == 0 {
				t.Errorf("%s served no request", name)
			}
		}
		tm.awaitUsed("", c.quota, int32(c.room))
	}
}

// unscheduled asks for 1Gi, in a way that no scheduler of the sandbox spends time on.
func unscheduled(pod *corev1.Pod) {
	objects.Limits("aliyun.com/gpu-mem", "1")(pod)
	pod.Spec.SchedulerName = "nobody"
}

func TestABurstThatFitsIsAdmittedWhole(t *testing.T) {
	const clients, pods = 64, 640
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "640Gi"))
	must(t, errors.Join(concurrently(clients, pods, func(i int) error {
		return tm.Create(tm.ctx, tm.pod(fmt.Sprint("p-", i), unscheduled))
	})...))
	tm.awaitUsed("", "640Gi", pods)
	tm.deny(tm.pod("over", objects.VRAM("1Gi")), "used 640Gi")
	eventually(t, func() error { return tm.DeleteAllOf(tm.ctx, &corev1.Pod{}) })
	tm.awaitUsed("0", "0", 0)
}

// Each round kills replicas once a number of pods is in, with the other creates under way, and goes on creating through the restart.
func TestKillingReplicasInABurstNeverExceedsTheQuota(t *testing.T) {
	const room = 10
	var teams []*team
	for _, round := range []struct {
		after   int
		victims []string
	}{{1, controllers}, {3, controllers[:1]}, {5, controllers[1:]}} {
		tm := newTeam(t)
		teams = append(teams, tm)
		tm.addQuota(objects.VRAMQuota("q", "40Gi"))
		var mu sync.Mutex
		admitted, broken := 0, 0
		var crashed error
		create := func(i int) error {
			err := tm.createNumbered(i, "4Gi")
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				if admitted++; admitted == round.after {
					for _, name := range round.victims {
						crashed = errors.Join(crashed, crash(name))
					}
				}
			} else if !apierrors.IsForbidden(err) {
				broken++
			}
			return err
		}
		concurrently(50, 200, create)
		must(t, crashed)
		next := 200
		onEveryReplica(t, func() error { next++; return forbidden(create(next), "exceeded quota: q") })
		stored := len(tm.pods())
		t.Logf("killed %v after %d pods: %d creates broke off, %d pods stored", round.victims, round.after, broken, stored)
		if stored > room || admitted < round.after {
			t.Errorf("%d pods are stored under a quota for %d; the kill was due after %d of %d", stored, room, round.after, admitted)
		}
		awaitLeader(t)
	}

	// What the killed replicas reserved for pods that never came is given back, and no more than that.
	t.Parallel()
	for _, tm := range teams {
		next := 1000
		eventually(t, func() error {
			for next++; tm.createNumbered(next, "4Gi") == nil; {
				next++
			}
			if stored := len(tm.pods()); stored < room {
				return fmt.Errorf("only %d pods fit", stored)
			}
			return nil
		})
		tm.awaitUsed("", "40Gi", room)
	}
}

// awaitLeader waits until a replica runs the syncer.
func awaitLeader(t *testing.T) {
	t.Helper()
	tm := newBareTeam(t)
	eventually(t, func() error { return tm.Create(tm.ctx, objects.VRAMQuota("q", "1Gi")) })
	tm.awaitCondition("q", v1alpha1.ConditionReady, metav1.ConditionTrue)
}

func TestTheChargeOfAPodThatIsRefusedLaterIsGivenBack(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "8Gi"))
	tm.admit("first", objects.VRAM("4Gi"))
	tm.awaitUsed("", "4Gi", 1)
	// Storage refuses it, after admission has reserved for it.
	if err := tm.Create(tm.ctx, tm.pod("first", objects.VRAM("4Gi"))); !apierrors.IsAlreadyExists(err) {
		t.Fatalf("want AlreadyExists, got: %v", err)
	}
	tm.deny(tm.pod("second", objects.VRAM("4Gi")), "used 4Gi, reserved 4Gi", "a name that is taken, it is freed within 90 s")
	eventually(t, func() error { return tm.Create(tm.ctx, tm.pod("second", objects.VRAM("4Gi"))) })
	tm.awaitUsed("", "8Gi", 2)
}

func TestALostLedgerStaysClosedAndThenComesBackWhole(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "8Gi"))
	tm.admit("first", objects.VRAM("4Gi"))
	must(t, admin.Delete(tm.ctx, &v1alpha1.GPULedger{ObjectMeta: metav1.ObjectMeta{Name: tm.name}}))
	tm.awaitCondition("q", v1alpha1.ConditionReady, metav1.ConditionFalse)
	if err := tm.Create(tm.ctx, tm.pod("second", objects.VRAM("4Gi"))); !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "try again") {
		t.Fatalf("want status 503 and try again, got: %v", err)
	}
	tm.admit("plain")
	tm.awaitCondition("q", v1alpha1.ConditionReady, metav1.ConditionTrue)
	tm.admit("second", objects.VRAM("4Gi"))
	tm.deny(tm.pod("third", objects.VRAM("4Gi")), "exceeded quota: q")
}
