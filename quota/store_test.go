package quota

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/test/metricstest"
	"quotient.dev/quotient/test/objects"
)

// Admission needs an open ledger, so its tests are in syncer/admission_test.go.

func TestTheStoreLetsGoOfThePodsWhenTheirTermEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Store
		first, endFirst := context.WithCancel(t.Context())
		second, endSecond := context.WithCancel(t.Context())
		current := &podstore.Cache{}
		s.FollowPods(first, &podstore.Cache{})
		s.FollowPods(second, current)
		endFirst()
		synctest.Wait()
		if s.pods.Load() != current {
			t.Error("the end of an earlier term took the current term's pods")
		}
		endSecond()
		synctest.Wait()
		if s.pods.Load() != nil {
			t.Error("the Store still has the pods")
		}
	})
}

func TestTheDenialsOfDeletedQuotasAreForgottenWithoutAScrape(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	d := &denials{counts: map[types.UID]map[budget.Cap]int64{}}
	for i := range 3 {
		q := objects.VRAMQuota("budget", "20Gi")
		q.UID = types.UID(fmt.Sprint(i))
		d.quotas = fake.NewClientBuilder().WithScheme(scheme).WithObjects(q).Build()
		d.add(budget.Quotas{*q}, budget.ExceededErrors{{Quota: q.Name}})
	}
	if len(d.counts) != 1 {
		t.Errorf("the denials of %d quotas are kept, want 1", len(d.counts))
	}
}

// slowLedgers takes a second over each write.
type slowLedgers struct {
	ledger.API
	err error
}

func (l *slowLedgers) Update(context.Context, *v1alpha1.GPULedger) error {
	<-time.After(time.Second)
	return l.err
}

func TestLedgerWritesAreTimedByResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &slowLedgers{}
		timed := timeWrites(api)
		down := errors.New("connection refused")
		conflict := apierrors.NewConflict(schema.GroupResource{}, "team", down)
		for _, api.err = range []error{nil, conflict, conflict, down, down, down} {
			if err := timed.Update(t.Context(), nil); !errors.Is(err, api.err) {
				t.Errorf("got %v, want %v", err, api.err)
			}
		}
		got := metricstest.Sum(metricstest.Collect(t, timed.writes), "quotient_ledger_write_duration_seconds_sum", "result")
		if diff := cmp.Diff(metricstest.Series{"stored": 1, "conflict": 2, "error": 3}, got); diff != "" {
			t.Errorf("seconds (-want +got):\n%s", diff)
		}
	})
}
