// Package claimstore follows the cluster's ResourceClaims for GPUs. An informer would keep every other claim too.
package claimstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	toolscache "k8s.io/client-go/tools/cache"

	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/manager"
)

// rememberDeletions is the time after which the reservation of a claim that came and went has expired anyway.
const rememberDeletions time.Duration = manager.CommitWindow

// Cache holds the GPU claims as a watch delivers them, trimmed. Its version is always in step with its content.
type Cache struct {
	api     API
	changed func(namespace string)
	filled  chan struct{}
	deleted *utilcache.Expiring

	mu      sync.Mutex
	version string
	// heard is when the version last moved on.
	heard    time.Time
	observer func(Change)
	// claims is by namespace.
	claims map[string]map[types.UID]*resourcev1.ResourceClaim
}

// Watch fills a Cache from the API's Source, and keeps it current until ctx ends. It calls changed, which must not use the Cache,
// for each change to a namespace's GPU claims.
func Watch(ctx context.Context, api API, source *toolscache.ListWatch, changed func(namespace string)) (*Cache, error) {
	c := &Cache{api: api, changed: changed, filled: make(chan struct{}), deleted: utilcache.NewExpiring(), claims: map[string]map[types.UID]*resourcev1.ResourceClaim{}}
	options := toolscache.ReflectorOptions{Name: "GPU claims"}
	go toolscache.NewReflectorWithOptions(manager.ListThenWatch(source), &resourcev1.ResourceClaim{}, reflectorStore{c}, options).RunWithContext(ctx)
	select {
	case <-c.filled:
		return c, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Version returns the resource version that the Cache has reached.
func (c *Cache) Version() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// In lists a namespace's GPU claims. They must not be changed.
func (c *Cache) In(namespace string) []*resourcev1.ResourceClaim {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.claims[namespace]))
}

// Deleted reports whether the watch has lately seen this claim go.
func (c *Cache) Deleted(uid types.UID) bool {
	_, deleted := c.deleted.Get(uid)
	return deleted
}

// Change is a version of a claim, or its last one if it is Gone.
type Change struct {
	Claim *resourcev1.ResourceClaim
	Gone  bool
	// LastHeard is set for the list that follows a broken watch. The change came after it.
	LastHeard time.Time
}

// Observe sets the one function that is told of each claim that the Cache has, and then of each change. It must be quick, and not use the Cache.
func (c *Cache) Observe(observer func(Change)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observer = observer
	for _, claims := range c.claims {
		for _, claim := range claims {
			observer(Change{Claim: claim})
		}
	}
}

// record applies a change, and tells the observer.
func (c *Cache) record(change Change) {
	if change.Gone {
		c.remove(change.Claim)
	} else {
		c.put(change.Claim)
	}
	if c.observer != nil {
		c.observer(change)
	}
}

func (c *Cache) put(claim *resourcev1.ResourceClaim) {
	if c.claims[claim.Namespace] == nil {
		c.claims[claim.Namespace] = map[types.UID]*resourcev1.ResourceClaim{}
	}
	c.claims[claim.Namespace][claim.UID] = claim
	c.deleted.Delete(claim.UID) // A restore of etcd has brought it back.
	c.changed(claim.Namespace)
}

func (c *Cache) remove(claim *resourcev1.ResourceClaim) {
	delete(c.claims[claim.Namespace], claim.UID)
	if len(c.claims[claim.Namespace]) == 0 {
		delete(c.claims, claim.Namespace)
	}
	c.deleted.Set(claim.UID, nil, rememberDeletions)
	c.changed(claim.Namespace)
}

// reflectorStore is the Cache as a reflector writes to it. The reflector checks the objects' type.
type reflectorStore struct{ *Cache }

var _ toolscache.ReflectorBookmarkStore = reflectorStore{}

// at makes a change that brings the Cache to a version.
func (s reflectorStore) at(version string, change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.version, s.heard = version, time.Now()
	return nil
}

func (reflectorStore) Resync() error                   { return nil }
func (s reflectorStore) Bookmark(version string) error { return s.at(version, func() {}) }
func (s reflectorStore) Add(object any) error          { return s.apply(object, false) }
func (s reflectorStore) Update(object any) error       { return s.apply(object, false) }
func (s reflectorStore) Delete(object any) error       { return s.apply(object, true) }

// apply makes a change if the claim is for GPUs. A claim's spec never changes, so that holds for all of its versions or for none.
func (s reflectorStore) apply(object any, gone bool) error {
	claim := object.(*resourcev1.ResourceClaim)
	if !s.api.IsGPUClaim(&claim.Spec) {
		return s.Bookmark(claim.ResourceVersion)
	}
	return s.at(claim.ResourceVersion, func() { s.record(Change{Claim: dra.TrimClaim(claim), Gone: gone}) })
}

func (s reflectorStore) Replace(objects []any, version string) error {
	listed := make(map[types.UID]*resourcev1.ResourceClaim, len(objects))
	for _, object := range objects {
		claim := object.(*resourcev1.ResourceClaim)
		listed[claim.UID] = claim
	}
	return s.at(version, func() {
		for _, claims := range s.claims {
			for uid, old := range claims {
				if listed[uid] == nil {
					s.record(Change{Claim: old, Gone: true, LastHeard: s.heard})
				}
			}
		}
		for _, claim := range listed {
			s.record(Change{Claim: claim, LastHeard: s.heard})
		}
		select {
		case <-s.filled:
		default:
			close(s.filled)
		}
	})
}
