package syncer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/test/objects"
)

// These tests are of quota.Store. They are here because it admits nothing until a syncer has opened the ledger.

// admit has the deadline that the webhook gives.
func (c *fakeCluster) admit(pod *corev1.Pod, cost workload.Cost) ([]string, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 8*time.Second)
	defer cancel()
	return c.store.Admit(ctx, pod, cost, false)
}

// wantAdmitted admits a pod of this many GiB, and does not store it.
func (c *fakeCluster) wantAdmitted(name string, gi int64) *corev1.Pod {
	c.t.Helper()
	pod := c.pod(name, objects.VRAM(fmt.Sprint(gi, "Gi")))
	if warnings, err := c.admit(pod, vram(gi)); err != nil || warnings != nil {
		c.t.Fatalf("pod %s: got %q and %v, want it admitted with no warning", name, warnings, err)
	}
	return pod
}

func (c *fakeCluster) wantDenied(gi int64, name string) (message string) {
	c.t.Helper()
	_, err := c.admit(c.pod("denied"), vram(gi))
	if e := exceeded(err); e == nil || e.Quota != name || errors.Is(err, quota.ErrUnavailable) {
		c.t.Fatalf("%dGi: got %v, want a denial by quota %s", gi, err, name)
	}
	return err.Error()
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from: %v", part, got)
		}
	}
}

func TestANamespaceWithoutAQuotaCostsNoAPICall(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		elsewhere := objects.Quota("forbid", "total: {maxWorkers: 0}")
		elsewhere.Namespace = "other"
		c.create(elsewhere)
		terms, err := c.store.Terms(t.Context(), testNamespace, nil)
		must(t, err)
		wantSame(t, "terms", terms, budget.Terms{})
		c.wantAdmitted("a", 80)
		wantSame(t, "API calls", c.calls.Load(), 0)
	})
}

func TestEveryQuotaOfANamespaceApplies(t *testing.T) {
	for _, names := range [][2]string{{"a", "b"}, {"b", "a"}} {
		inCluster(t, func(_ *testing.T, c *fakeCluster) {
			small, large := objects.VRAMQuota(names[0], "8Gi"), objects.VRAMQuota(names[1], "20Gi")
			c.create(small, large.DeepCopy())
			c.startSyncer()
			c.wantDenied(12, small.Name)
			c.delete(c.quota(large.Name))
			c.wantDenied(12, small.Name)
			c.create(large)
			c.delete(small)
			c.wantAdmitted("fits", 12)
		})
	}
}

func TestADenialBySeveralQuotasNamesEachAndGivesOneRemedy(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.VRAMQuota("a", "10Gi"), objects.VRAMQuota("b", "20Gi"), objects.VRAMQuota("c", "99Gi"))
		c.startSyncer()
		c.wantAdmitted("first", 10)

		never := c.wantDenied(12, "a")
		wantText(t, never, "exceeded quota: a, total.max.vram.request: asked 12Gi, used 0, reserved 10Gi, allowed 10Gi", "exceeded quota: b,", "Unresolvable")
		if strings.Contains(never, "quota: c") || strings.Contains(never, "Waiting can help") {
			t.Errorf("the denial says too much: %s", never)
		}
		if later := c.wantDenied(10, "a"); strings.Contains(later, "Unresolvable") {
			t.Errorf("waiting would help, but got: %s", later)
		}
	})
}

func TestADryRunChargesNothingAndARepeatChargesOnce(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.VRAMQuota("budget", "8Gi"))
		c.startSyncer()
		_, err := c.store.Admit(t.Context(), c.pod("dry"), vram(8), true)
		must(t, err)
		pod := c.wantAdmitted("real", 4)
		_, err = c.admit(pod, vram(4))
		must(t, err)
		c.wantAdmitted("last", 4)
		_, err = c.store.Admit(t.Context(), c.pod("dry"), vram(1), true)
		wantText(t, err, "exceeded quota: budget", "reserved 8Gi")
	})
}

const warnAt4Gi = "{enforcement: Warn, total: {requests: {vram: 4Gi}}}"

func TestAQuotaThatWarnsCountsAndAdmitsWhileAnotherEnforces(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.Quota("advice", warnAt4Gi), objects.VRAMQuota("budget", "10Gi"))
		c.startSyncer()
		c.wantAdmitted("within", 4)
		warnings, err := c.admit(c.pod("over"), vram(6))
		must(t, err)
		wantSame(t, "warnings", warnings, []string{
			"exceeded quota: advice, total.max.vram.request: asked 6Gi, used 0, reserved 4Gi, allowed 4Gi (admitted, since the quota only warns)",
		})
		c.wantDenied(1, "budget")
	})
}

// obstacles holds the ways in which a ledger can fail to take a pod of 4Gi, with what each says.
var obstacles = map[string]struct {
	arrange func(*fakeCluster)
	says    string
	wait    time.Duration
}{
	"no syncer has made a ledger": {func(*fakeCluster) {}, "not been counted yet", 4 * time.Second},
	"the ledger was lost": {func(c *fakeCluster) {
		c.startSyncer()
		c.loseLedger()
	}, "being rebuilt", 4 * time.Second},
	"the API server is down": {func(c *fakeCluster) {
		c.startSyncer()
		c.down.Store(true)
	}, errDown.Error(), 8 * time.Second},
}

func (c *fakeCluster) loseLedger() {
	c.delete(&v1alpha1.GPULedger{ObjectMeta: metav1.ObjectMeta{Name: testNamespace}})
	follow()
}

func TestAPodThatCannotBeCheckedIsToldToTryAgain(t *testing.T) {
	for name, obstacle := range obstacles {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *fakeCluster) {
				c.create(objects.Quota("advice", warnAt4Gi), objects.VRAMQuota("budget", "8Gi"))
				obstacle.arrange(c)
				began := time.Now()
				_, err := c.admit(c.pod("a"), vram(4))
				if !errors.Is(err, quota.ErrUnavailable) {
					t.Errorf("got %v, want %v", err, quota.ErrUnavailable)
				}
				wantText(t, err, "try again", "quota budget", obstacle.says)
				wantSame(t, "wait, on the fake clock", time.Since(began), obstacle.wait)
			})
		})
	}
}

func TestQuotasThatOnlyWarnNeverDeny(t *testing.T) {
	for name, obstacle := range obstacles {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *fakeCluster) {
				c.create(objects.Quota("advice", warnAt4Gi))
				obstacle.arrange(c)
				warnings, err := c.admit(c.pod("a"), vram(4))
				must(t, err)
				wantText(t, warnings, "not checked against quota advice", obstacle.says)
			})
		})
	}
	t.Run("the sum overflows", func(t *testing.T) {
		inCluster(t, func(t *testing.T, c *fakeCluster) {
			c.create(objects.Quota("advice", warnAt4Gi))
			c.startSyncer()
			warnings, err := c.admit(c.pod("a"), overflowing)
			must(t, err)
			wantText(t, warnings, "too large to count")
		})
	})
}

var overflowing = workload.Cost{Total: gpu.Usage{Limits: gpu.Amounts{gpu.Overflow}, Workers: 1}}

func TestASumThatOverflowsIsDeniedForGood(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.VRAMQuota("budget", "8Gi"))
		c.startSyncer()
		_, err := c.admit(c.pod("a"), overflowing)
		wantText(t, err, "too large to count")
		wantSame(t, "asked to try again", errors.Is(err, quota.ErrUnavailable), false)
	})
}

func TestAPodAppliedTogetherWithItsQuotaWaitsForTheLedger(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *fakeCluster) {
		c.startSyncer()
		c.create(objects.VRAMQuota("budget", "8Gi"))
		c.wantAdmitted("a", 8)
		c.wantDenied(1, "budget")
	})
}

func TestDefaultsComeFromTheFirstEnforcingQuotaByName(t *testing.T) {
	const some, others = "single: {defaultRequests: {vram: 1Gi}, defaultLimits: {tflops: 5}}", "single: {defaultRequests: {tflops: 9, vram: 9Gi}}"
	for name, c := range map[string]struct{ a, b, want string }{
		"both have defaults": {some, others, some},
		"the first has none": {"{}", others, "{}"},
		"the first warns":    {"enforcement: Warn\n" + others, some, some},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, cluster *fakeCluster) {
				cluster.create(objects.Quota("b", c.b), objects.Quota("a", c.a))
				terms, err := cluster.store.Terms(t.Context(), testNamespace, nil)
				must(t, err)
				got := v1alpha1.SingleQuota{DefaultRequests: terms.DefaultRequests, DefaultLimits: terms.DefaultLimits}
				wantSame(t, "defaults", got, objects.Quota("", c.want).Spec.Single)
			})
		})
	}
}

func TestHeadroomComesFromEnforcingQuotasWithNoAPICall(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.create(objects.Quota("advice", "{enforcement: Warn, total: {requests: {vram: 4Gi}}, single: {defaultRequests: {vram: 1Gi}}}"))
		terms, err := c.store.Terms(t.Context(), testNamespace, nil)
		must(t, err)
		wantSame(t, "terms of a quota that warns", terms, budget.Terms{})

		c.create(objects.VRAMQuota("budget", "10Gi"))
		c.startSyncer()
		c.wantAdmitted("a", 4)
		calls := c.calls.Load()
		terms, err = c.store.Terms(t.Context(), testNamespace, nil)
		must(t, err)
		for gi, want := range map[int64]pricing.Fit{6: pricing.FitsNow, 7: pricing.FitsLater, 10: pricing.FitsLater, 11: pricing.FitsNever} {
			wantSame(t, fmt.Sprint("fit of ", gi, "Gi"), terms.Headroom(vram(gi)), want)
		}
		wantSame(t, "API calls", c.calls.Load(), calls)
	})
}
