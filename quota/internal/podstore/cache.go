// Package podstore follows the cluster's GPU pods in little memory. An informer would keep every other pod too.
package podstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"quotient.dev/quotient/internal/manager"
)

// Cache holds the GPU pods as a watch delivers them. Its version is always in step with its content.
type Cache struct {
	keys Keys

	changed  func(namespace string)
	remember time.Duration
	filled   chan struct{}

	mu      sync.Mutex
	version string
	// heard is when the version last moved on.
	heard    time.Time
	observer func(Change)
	// pods is by namespace and name.
	pods map[string]map[string]*Pod
	// deleted holds when each recently deleted pod went.
	deleted map[types.UID]time.Time
	pruned  time.Time
}

// Watch fills a Cache from a Source, and keeps it current until ctx ends. It calls changed, which must not use the Cache, for each change
// to a namespace's GPU pods. It remembers each deletion for the time given.
func Watch(ctx context.Context, source *toolscache.ListWatch, remember time.Duration, changed func(namespace string), keys Keys) (*Cache, error) {
	s := &Cache{keys: keys, changed: changed, remember: remember, filled: make(chan struct{}), pods: map[string]map[string]*Pod{}, deleted: map[types.UID]time.Time{}}
	go toolscache.NewReflectorWithOptions(manager.ListThenWatch(source), &corev1.Pod{}, reflectorStore{s}, toolscache.ReflectorOptions{Name: "GPU pods"}).RunWithContext(ctx)
	select {
	case <-s.filled:
		return s, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Version returns the resource version that the Cache has reached.
func (s *Cache) Version() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

// In lists a namespace's GPU pods.
func (s *Cache) In(namespace string) []*Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Pod, 0, len(s.pods[namespace])), maps.Values(s.pods[namespace]))
}

// Namespaces lists those that have GPU pods.
func (s *Cache) Namespaces() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.pods))
}

// VersionOf returns the resource version of a pod, or "" if the Cache lacks it.
func (s *Cache) VersionOf(namespace, name string, uid types.UID) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.pods[namespace][name]; p != nil && p.UID == uid {
		return p.Version
	}
	return ""
}

// Deleted reports whether the watch has lately seen this pod go.
func (s *Cache) Deleted(uid types.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.deleted[uid]
	return ok
}

// put stores a pod in place of any other of its name.
func (s *Cache) put(p *Pod, source Origin) {
	namespace := p.namespace.Value()
	old := s.pods[namespace][p.Name]
	if old != nil && old.UID != p.UID {
		s.tell(Change{Pod: old, Before: old, Gone: true, Source: source})
		s.remove(old, true)
		old = nil
	}
	s.tell(Change{Pod: p, Before: old, Source: source})
	if s.pods[namespace] == nil {
		s.pods[namespace] = map[string]*Pod{}
	}
	s.pods[namespace][p.Name] = p
	delete(s.deleted, p.UID) // A restore of etcd has brought it back.
	s.changed(namespace)
}

func (s *Cache) remove(p *Pod, gone bool) {
	namespace := p.namespace.Value()
	delete(s.pods[namespace], p.Name)
	if len(s.pods[namespace]) == 0 {
		delete(s.pods, namespace)
	}
	if gone {
		now := time.Now()
		s.deleted[p.UID] = now
		if now.Sub(s.pruned) > s.remember {
			maps.DeleteFunc(s.deleted, func(_ types.UID, at time.Time) bool { return now.Sub(at) > s.remember })
			s.pruned = now
		}
	}
	s.changed(namespace)
}

// reflectorStore is the Cache as a reflector writes to it.
type reflectorStore struct{ *Cache }

var _ toolscache.ReflectorBookmarkStore = reflectorStore{}

// at makes a change that brings the Cache to a version.
func (f reflectorStore) at(version string, change func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.version, f.heard = version, time.Now()
	return nil
}

func (reflectorStore) Resync() error                   { return nil }
func (f reflectorStore) Bookmark(version string) error { return f.at(version, func() {}) }
func (f reflectorStore) Add(object any) error          { return f.Update(object) }

func (f reflectorStore) Update(object any) error {
	pod := object.(*corev1.Pod) // The reflector checks the type.
	if p := pack(pod, f.keys); p != nil {
		return f.at(p.Version, func() { f.put(p, Watched) })
	}
	return f.drop(pod, false)
}

func (f reflectorStore) Delete(object any) error { return f.drop(object.(*corev1.Pod), true) }

func (f reflectorStore) drop(pod *corev1.Pod, gone bool) error {
	return f.at(pod.ResourceVersion, func() {
		if old := f.pods[pod.Namespace][pod.Name]; old != nil {
			f.tell(Change{Pod: cmp.Or(pack(pod, f.keys), old), Before: old, Gone: true, Source: Watched})
			f.remove(old, gone)
		}
	})
}

func (f reflectorStore) Replace(objects []any, version string) error {
	pods := make([]*Pod, len(objects))
	listed := make(map[types.UID]bool, len(objects))
	for i, object := range objects {
		pods[i] = object.(*Pod)
		listed[pods[i].UID] = true
	}
	return f.at(version, func() {
		for _, named := range f.pods {
			for _, old := range named {
				if !listed[old.UID] {
					f.tell(Change{Pod: old, Before: old, Gone: true, Source: Listed})
					f.remove(old, true)
				}
			}
		}
		for _, p := range pods {
			f.put(p, Listed)
		}
		select {
		case <-f.filled:
		default:
			close(f.filled)
		}
	})
}
