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

// staleAfter is how long a watch may be down before the readiness check fails. It is long enough for an API server to restart.
const staleAfter = 30 * time.Second

// Watches tracks whether the watches behind a manager's caches are open.
type Watches struct {
	mu sync.Mutex
	// downSince holds, for each kind that has had an open watch, when that watch went down. The time is zero while it is open.
	downSince map[string]time.Time
}

func (w *Watches) newInformer(source toolscache.ListerWatcher, object runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	return toolscache.NewSharedIndexInformer(w.Follow(reflect.TypeOf(object).Elem().Name(), source), object, resync, indexers)
}

// Follow wraps a ListerWatcher so that Check covers its watch. Use it for watches outside the manager's cache.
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
			if err != nil || reflect.TypeOf(events) == reflect.TypeOf(watch.NewEmptyWatch()) {
				return events, err
			}
			w.set(kind, true)
			return followedWatch{events, sync.OnceFunc(func() { w.set(kind, false) })}, nil
		},
	}
}

// followedWatch reports its end. A reflector stops a watch that has broken at once, and may pause for a minute before its next call.
type followedWatch struct {
	watch.Interface
	ended func()
}

func (f followedWatch) Stop() {
	f.ended()
	f.Interface.Stop()
}

// IsDown reports whether a watch has been open, and is not now.
func (w *Watches) IsDown(kind string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.downSince[kind].IsZero()
}

// Forget makes Check ignore a watch that was stopped on purpose.
func (w *Watches) Forget(kind string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.downSince, kind)
}

func (w *Watches) set(kind string, open bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.downSince == nil {
		w.downSince = map[string]time.Time{}
	}
	since, opened := w.downSince[kind]
	if open {
		w.downSince[kind] = time.Time{}
	} else if opened && since.IsZero() {
		w.downSince[kind] = time.Now()
	}
}

// Check is a readiness check that fails if a watch has been down for too long. It ignores a watch that has never been open.
func (w *Watches) Check(*http.Request) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for kind, since := range w.downSince {
		if !since.IsZero() && time.Since(since) > staleAfter {
			return fmt.Errorf("the watch of %ss has been down for %s", kind, time.Since(since).Round(time.Second))
		}
	}
	return nil
}

// ListThenWatch has a reflector call the source's List, and not stream the first state.
func ListThenWatch(source *toolscache.ListWatch) toolscache.ListerWatcher {
	return plainListWatch{source}
}

type plainListWatch struct{ *toolscache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }
