package manager

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// staleAfter lets a watch outlast the restart of an API server.
const staleAfter = 30 * time.Second

// Watches tells whether a manager's caches still follow the cluster.
type Watches struct {
	mu sync.Mutex
	// broken holds since when each kind has been without the watch that it once had.
	broken map[string]time.Time
}

func (w *Watches) newInformer(source toolscache.ListerWatcher, object runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	return toolscache.NewSharedIndexInformer(w.Follow(reflect.TypeOf(object).Elem().Name(), source), object, resync, indexers)
}

// Follow has Check cover a watch that is not the manager's.
func (w *Watches) Follow(kind string, source toolscache.ListerWatcher) *toolscache.ListWatch {
	inner := toolscache.ToListerWatcherWithContext(source)
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			w.set(kind, false)
			return inner.ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w.set(kind, false)
			events, err := inner.WatchWithContext(ctx, options)
			// client-go turns a timeout into an empty watch.
			w.set(kind, err == nil && reflect.TypeOf(events) != reflect.TypeOf(watch.NewEmptyWatch()))
			return events, err
		},
	}
}

// Forget has Check pass over a watch that has been given up on purpose.
func (w *Watches) Forget(kind string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.broken, kind)
}

func (w *Watches) set(kind string, open bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.broken == nil {
		w.broken = map[string]time.Time{}
	}
	if since, opened := w.broken[kind]; open {
		w.broken[kind] = time.Time{}
	} else if opened && since.IsZero() {
		w.broken[kind] = time.Now()
	}
}

// Check is a readiness check. It says nothing of a cache that has yet to be filled.
func (w *Watches) Check(*http.Request) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for kind, since := range w.broken {
		if !since.IsZero() && time.Since(since) > staleAfter {
			return fmt.Errorf("the watch of %ss has been down for %s", kind, time.Since(since).Round(time.Second))
		}
	}
	return nil
}
