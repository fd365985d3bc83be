package ledger

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// creates takes pods with a generateName through two replicas' webhooks, in turn. The replicas' watches show nothing new.
type creates struct {
	*fixture
	replicas []*Retries
	serial   atomic.Int64
	stored   sync.Map
}

func withCreates(t *testing.T, test func(*testing.T, *creates)) {
	inBubble(t, func(t *testing.T, f *fixture) {
		c := &creates{fixture: f}
		for range 2 {
			reserver := NewReserver(&watched{f, f.ledger()}, clock.RealClock{})
			c.replicas = append(c.replicas, NewRetries(reserver, func(_ context.Context, _, name string) (bool, error) {
				_, exists := c.stored.Load(name)
				return exists, nil
			}))
		}
		test(t, c)
	})
}

// admit reserves 1Gi of a quota without a cap, and returns the pod's name and whether that was an earlier pod's.
func (c *creates) admit(generateName string) (name string, reused bool) {
	n := c.serial.Add(1)
	replica := c.replicas[n%2]
	name = replica.Name(c.t.Context(), namespace, generateName)
	if reused = name != ""; !reused {
		suffix := strings.Map(func(digit rune) rune { return rune("bcdfghjklm"[digit-'0']) }, fmt.Sprintf("%05d", n))
		name = generateName[:min(len(generateName), maxPrefix)] + suffix
	}
	request := ask(types.UID(fmt.Sprint(n)), 1)
	request.Name, request.Check = name, func(budget.Balance) error { return nil }
	wantReserve(c.t, replica.reserver, request, nil)
	return name, reused
}

// create admits a pod and stores it after a delay.
func (c *creates) create(generateName string, delay time.Duration) (reused bool) {
	name, reused := c.admit(generateName)
	<-time.After(delay)
	if _, taken := c.stored.LoadOrStore(name, true); taken {
		c.t.Errorf("a healthy pod found its name %s taken", name)
	}
	return reused
}

func (c *creates) reservedPods() int64 { return BalanceOf(c.ledger()).Reserved.Workers }

func TestRetriesOfARefusedPodHoldOnePodsWorth(t *testing.T) {
	for name, prefix := range map[string]string{"a short prefix": "web-", "a prefix that the API server cuts": strings.Repeat("x", 70)} {
		t.Run(name, func(t *testing.T) {
			withCreates(t, func(t *testing.T, c *creates) {
				for try := range 14 {
					c.admit(prefix)
					<-time.After(5 * time.Millisecond << try) // As a ReplicaSet backs off.
				}
				wantEqual(t, "reserved", BalanceOf(c.ledger()).Reserved, gi(1))
			})
		})
	}
}

func TestAWorkloadThatIsFixedStartsAtOnce(t *testing.T) {
	withCreates(t, func(t *testing.T, c *creates) {
		c.admit("web-")
		c.admit("web-")
		<-time.After(time.Second)
		began := time.Now()
		wantEqual(t, "the first takes the refused name", c.create("web-", 0), true)
		wantEqual(t, "the second takes the refused name", c.create("web-", 0), false)
		wantEqual(t, "wait, on the fake clock", time.Since(began), 0)
	})
}

func TestRetriesAfterSomeReplicasWereStoredHoldOnePodsWorthMore(t *testing.T) {
	withCreates(t, func(t *testing.T, c *creates) {
		for range 3 {
			c.create("web-", 0)
		}
		for range 20 {
			c.admit("web-")
		}
		// A replica that still remembers its own last write misses the other's once.
		if got := c.reservedPods() - 3; got < 1 || got > 2 {
			t.Errorf("the refused pods hold the room of %d, want 1 or 2", got)
		}
	})
}

func TestClientsThatRetryTogetherHoldNoMoreThanOnePodEach(t *testing.T) {
	withCreates(t, func(t *testing.T, c *creates) {
		const clients = 8
		var all sync.WaitGroup
		for range clients {
			all.Go(func() {
				for range 15 {
					c.admit("run-")
					<-time.After(5 * time.Millisecond)
				}
			})
		}
		all.Wait()
		if got := c.reservedPods(); got > clients {
			t.Errorf("%d clients hold the room of %d pods", clients, got)
		}
	})
}

func TestAHealthyBurstKeepsItsOwnNamesAndWaitsOnlyForAWrite(t *testing.T) {
	for _, write := range []time.Duration{10 * time.Millisecond, 2 * time.Second} {
		withCreates(t, func(t *testing.T, c *creates) {
			for size := 1; size <= 256; size *= 2 { // A slow start, from a client with a rate limit.
				var batch sync.WaitGroup
				for range size {
					batch.Go(func() {
						began := time.Now()
						if c.create("web-", write) {
							t.Errorf("with writes of %s, a pod took another's name", write)
						}
						if took := time.Since(began); took > 3*write {
							t.Errorf("with writes of %s, a create took %s on the fake clock", write, took)
						}
					})
					<-time.After(3 * time.Millisecond)
				}
				batch.Wait()
			}
		})
	}
}

func TestOnlyANameGeneratedFromTheSamePrefixIsTaken(t *testing.T) {
	withCreates(t, func(t *testing.T, c *creates) {
		for _, name := range []string{"web-admin", "web-x-bcdfg", "wet-bcdfg", "web-bcdf"} {
			c.wantAnswer(ask(types.UID(name), 1), nil)
		}
		update := ask("web-bcdfg", 1)
		update.Version, update.Attempt = "7", "try"
		c.wantAnswer(update, nil)
		wantEqual(t, "name", c.replicas[0].Name(t.Context(), namespace, "web-"), "")
	})
}

func TestAClientThatRetriesInALoopCannotFillTheLedger(t *testing.T) {
	f := openFixture(t)
	try := func(i int) Request {
		request := ask(types.UID(fmt.Sprint(i)), 1)
		request.Name = "loop"
		return request
	}
	for i := range maxRepeats {
		f.wantAnswer(try(i), nil)
	}
	f.wantAnswer(try(maxRepeats), ErrRepeated)
	f.wantAnswer(try(0), nil)
	f.wantAnswer(ask("other", 1), nil)
}

func TestTwoReviewsWithOneUIDLeaveTheLarger(t *testing.T) {
	update := func(r *Request) { r.Version, r.Attempt = "7", "try" }
	same := func(*Request) {}
	for name, c := range map[string]struct {
		both, second func(*Request)
		want         error
	}{
		"of a create":                  {same, same, nil},
		"of an update":                 {update, same, nil},
		"under another name":           {same, func(r *Request) { r.Name = "other" }, ErrUIDTaken},
		"for another version":          {update, func(r *Request) { r.Version = "8" }, ErrUIDTaken},
		"of a create and of an update": {same, func(r *Request) { r.Version = "7" }, ErrUIDTaken},
	} {
		t.Run(name, func(t *testing.T) {
			f := openFixture(t)
			large, small := ask("a", 14), ask("a", 1)
			small.Usage.Requests[gpu.TFlops] = 50
			c.both(&large)
			c.both(&small)
			c.second(&small)
			f.wantAnswer(large, nil)
			f.wantAnswer(small, c.want)
			want := large.Usage
			if c.want == nil {
				want.Requests[gpu.TFlops] = 50
			}
			wantEqual(t, "balance", BalanceOf(f.ledger()), budget.Balance{Reserved: want})
		})
	}
}
