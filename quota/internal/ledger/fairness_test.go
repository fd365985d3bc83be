package ledger

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
)

// slowAPI is an overloaded API server on synctest's clock: a call takes about 400 ms, and the watch is of no use.
type slowAPI struct {
	API
	mu      sync.Mutex
	random  *rand.Rand
	version int
}

// halfway takes one leg of a round trip.
func (a *slowAPI) halfway() {
	a.mu.Lock()
	leg := time.Duration(150+a.random.IntN(100)) * time.Millisecond
	a.mu.Unlock()
	time.Sleep(leg)
}

func (a *slowAPI) Cached(context.Context, string) *v1alpha1.GPULedger { return nil }

func (a *slowAPI) Get(context.Context, string) (*v1alpha1.GPULedger, error) {
	a.halfway()
	defer a.halfway()
	a.mu.Lock()
	defer a.mu.Unlock()
	l := &v1alpha1.GPULedger{Spec: v1alpha1.GPULedgerSpec{State: v1alpha1.LedgerOpen, Quotas: []types.UID{"q"}}}
	l.ResourceVersion = strconv.Itoa(a.version)
	return l, nil
}

func (a *slowAPI) Update(_ context.Context, l *v1alpha1.GPULedger) error {
	a.halfway()
	defer a.halfway()
	a.mu.Lock()
	defer a.mu.Unlock()
	if l.ResourceVersion != strconv.Itoa(a.version) {
		return apierrors.NewConflict(schema.GroupResource{}, l.Name, nil)
	}
	a.version++
	l.Generation++
	l.ResourceVersion, l.Spec.Reservations = strconv.Itoa(a.version), nil
	return nil
}

func TestABusyReplicaDoesNotStarveAnotherOnASlowAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &slowAPI{random: rand.New(rand.NewPCG(1, 1)), version: 1}
		var clients sync.WaitGroup
		for replica := range 2 {
			reserver := NewReserver(api, clock.RealClock{})
			for client := range 8 {
				clients.Go(func() {
					for i := range 100 {
						api.halfway()
						ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
						name := fmt.Sprint(replica, client, i)
						_, err := reserver.Reserve(ctx, "team", Request{UID: types.UID(name), Name: name, Quotas: []types.UID{"q"}, Check: func(budget.Balance) error { return nil }})
						if cancel(); err != nil {
							t.Errorf("replica %d: %v", replica, err)
							return
						}
					}
				})
			}
		}
		clients.Wait()
		time.Sleep(time.Minute) // The Reservers' goroutines end once they have been idle.
	})
}
