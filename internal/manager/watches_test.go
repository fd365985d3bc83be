package manager

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestAWatchIsDownFromItsEndAndNotOnlyFromTheNextCall(t *testing.T) {
	var watches Watches
	source := watches.Follow("Node", &toolscache.ListWatch{
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	})
	events, err := source.WatchWithContext(t.Context(), metav1.ListOptions{})
	if err != nil || watches.IsDown("Node") {
		t.Fatalf("an open watch is down, or failed with %v", err)
	}
	if events.Stop(); !watches.IsDown("Node") {
		t.Error("a watch that has ended is not down")
	}
}

func TestCachesAreStaleWhileAWatchStaysDown(t *testing.T) {
	refused := errors.New("refused")
	for name, fail := range map[string]func() (watch.Interface, error){
		"refused":   func() (watch.Interface, error) { return nil, refused },
		"timed out": func() (watch.Interface, error) { <-time.After(5 * time.Second); return watch.NewEmptyWatch(), nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var watches Watches
				var down atomic.Bool
				var open atomic.Pointer[watch.FakeWatcher]
				informer := watches.newInformer(&toolscache.ListWatch{
					ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return &corev1.NodeList{}, nil },
					WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
						if options.SendInitialEvents != nil {
							return nil, refused
						}
						if down.Load() {
							return fail()
						}
						open.Store(watch.NewFake())
						return open.Load(), nil
					},
				}, &corev1.Node{}, 0, nil)
				expect := func(when string, after time.Duration, current bool) {
					t.Helper()
					<-time.After(after)
					if err := watches.Check(nil); (err == nil) != current {
						t.Fatalf("%s: want current to be %t, got %v", when, current, err)
					}
				}
				// The default handler paces itself by a time from outside the test, and would sleep for years.
				if err := informer.SetWatchErrorHandler(func(*toolscache.Reflector, error) {}); err != nil {
					t.Fatal(err)
				}
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				down.Store(true)
				go informer.RunWithContext(ctx)
				expect("before the first watch", time.Hour, true)
				down.Store(false)
				expect("with a quiet watch", time.Hour, true)
				down.Store(true)
				open.Load().Stop()
				expect("after a short break", staleAfter-time.Second, true)
				expect("after a long one", 5*time.Second, false)
				down.Store(false)
				expect("once it is back", 2*time.Minute, true)
			})
		})
	}
}
