package ledger

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/cache"

	"quotient.dev/quotient/api/v1alpha1"
)

const (
	// storeTimeout is how long an admitted pod may take to be stored before it is taken as refused.
	storeTimeout = 3 * time.Second
	// nameLease is how long a name that was given to one retry is kept from the next, since the first may succeed.
	nameLease = 250 * time.Millisecond
	// firstPoll is the first pause between two looks for a pod. Later ones grow to nameLease.
	firstPoll = 2 * time.Millisecond
	// The API server makes a name from at most maxPrefix characters of generateName, and randomSuffix more.
	maxPrefix, randomSuffix = 58, 5
)

// PodExists reports whether the API server has a pod of this name now.
type PodExists func(ctx context.Context, namespace, name string) (bool, error)

// Retries keeps the retries of a refused pod from piling up reservations.
//
// Something that comes after Quotient, such as a ResourceQuota, may refuse a pod whose reservation is stored. Nothing tells Quotient,
// so the reservation stays for its 90 s, and a controller retries within milliseconds under a new generated name. Reservations
// under one name count as their maximum, so a retry that takes the refused pod's name holds no further room.
//
// Exactness does not depend on any of this. If a pod that was only slow is taken as refused, one of the two finds its name taken.
type Retries struct {
	reserver *Reserver
	exists   PodExists
	// reads lets the pods of a burst share their calls to the API server.
	reads singleflight.Group

	mu     sync.Mutex
	leased *cache.Expiring
}

// NewRetries returns a Retries for the ledgers of a Reserver.
func NewRetries(reserver *Reserver, exists PodExists) *Retries {
	return &Retries{reserver: reserver, exists: exists, leased: cache.NewExpiringWithClock(reserver.clock)}
}

// sibling is a reserved name that was generated from the same prefix as the new pod's would be.
type sibling struct {
	name string
	// retried is true if more than one pod has reserved under it.
	retried bool
}

// Name returns the name of a refused pod with this generateName, for a new pod to take, or "" if there is none.
// While the last such pod to be admitted is neither stored nor known to be refused, it waits for up to storeTimeout.
func (r *Retries) Name(ctx context.Context, namespace, generateName string) string {
	siblings := r.siblings(ctx, namespace, generateName)
	if len(siblings) == 0 {
		return ""
	}
	last := siblings[0]
	began := r.reserver.clock.Now()
	for pause := firstPoll; ctx.Err() == nil; pause = min(2*pause, nameLease) {
		overdue := r.reserver.clock.Since(began) >= storeTimeout
		if !r.missing(ctx, namespace, last.name) {
			return ""
		}
		for _, s := range siblings {
			refused := overdue || last.retried && s.retried
			if refused && r.lease(namespace, s.name) && (s == last || r.missing(ctx, namespace, s.name)) {
				return s.name
			}
		}
		if overdue {
			return ""
		}
		r.reserver.clock.Sleep(pause)
	}
	return ""
}

// siblings returns the reserved names that come from a prefix, the most recently reserved first.
func (r *Retries) siblings(ctx context.Context, namespace, generateName string) []sibling {
	ledger := r.reserver.Latest(ctx, namespace)
	if ledger == nil {
		return nil
	}
	if found := siblingsIn(ledger, generateName); len(found) > 0 {
		return found
	}
	// A retry can arrive before the watch shows what another replica has reserved.
	live, err, _ := r.reads.Do(namespace, func() (any, error) { return r.reserver.api.Get(ctx, namespace) })
	if err != nil {
		return nil // The validating webhook reports it.
	}
	return siblingsIn(live.(*v1alpha1.GPULedger), generateName)
}

func siblingsIn(ledger *v1alpha1.GPULedger, generateName string) []sibling {
	prefix := generateName[:min(len(generateName), maxPrefix)]
	var siblings []sibling
	index := map[string]int{}
	for _, r := range slices.Backward(ledger.Spec.Reservations) {
		if r.Update.Version != "" || !generatedFrom(prefix, r.Name) {
			continue
		}
		if i, seen := index[r.Name]; seen {
			siblings[i].retried = true
			continue
		}
		index[r.Name] = len(siblings)
		siblings = append(siblings, sibling{name: r.Name})
	}
	return siblings
}

// generatedFrom reports whether the API server could have made a name from a prefix. Its suffixes have no vowel, 0, 1 or 3.
func generatedFrom(prefix, name string) bool {
	suffix, ok := strings.CutPrefix(name, prefix)
	return ok && len(suffix) == randomSuffix && !strings.ContainsAny(suffix, "aeiouy013-.")
}

// missing reports whether a name is known to have no pod.
func (r *Retries) missing(ctx context.Context, namespace, name string) bool {
	exists, err, _ := r.reads.Do(namespace+"/"+name, func() (any, error) { return r.exists(ctx, namespace, name) })
	return err == nil && !exists.(bool)
}

// lease reports whether a name was free to be given to a retry, and if so keeps it from others.
func (r *Retries) lease(namespace, name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := namespace + "/" + name
	if _, taken := r.leased.Get(key); taken {
		return false
	}
	r.leased.Set(key, nil, nameLease)
	return true
}
