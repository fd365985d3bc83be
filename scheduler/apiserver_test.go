package scheduler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/scheduler/internal/cache"
)

const gracePeriod = 30 * time.Second

var (
	podsResource = corev1.Resource("pods")

	errNoAnswer  = errors.New("connection reset by peer")
	errInternal  = apierrors.NewInternalError(errors.New("etcd has no leader"))
	errForbidden = apierrors.NewForbidden(podsResource, "", errors.New("a policy denies it"))
	errThrottled = apierrors.NewTooManyRequests("slow down", 1)
	errConflict  = apierrors.NewConflict(podsResource, "", errors.New("a precondition failed"))
)

// change is one event of the watch.
type change struct{ before, after *corev1.Pod }

// apiServer stores pods by name and checks preconditions as the real one does. A stored pod is replaced, never changed.
type apiServer struct {
	clock clock.PassiveClock
	// network carries each call, which is named like "bind a". It may drop the request or the answer, or deliver it later.
	network func(call string, deliver func() error) error

	mu      sync.Mutex
	pods    map[string]*corev1.Pod
	changes []change
	calls   []string
}

// store must be called under the lock. A nil pod is deleted.
func (s *apiServer) store(name string, pod *corev1.Pod) {
	s.changes = append(s.changes, change{s.pods[name], pod})
	if pod == nil {
		delete(s.pods, name)
		return
	}
	pod.ResourceVersion = strconv.Itoa(len(s.changes))
	s.pods[name] = pod
}

func (s *apiServer) create(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pod.UID = types.UID(pod.Name + "-" + strconv.Itoa(len(s.changes)))
	s.store(pod.Name, pod)
}

func (s *apiServer) update(name string, edit func(*corev1.Pod)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pod := s.pods[name].DeepCopy()
	edit(pod)
	s.store(name, pod)
}

func (s *apiServer) remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(name, nil)
}

func (s *apiServer) pod(name string) *corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pods[name]
}

func (s *apiServer) unfinished() []*corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	pods := slices.SortedFunc(maps.Values(s.pods), func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(pods, workload.Finished)
}

// take returns the sorted names of the pods that got a verb since it was last asked.
func (s *apiServer) take(verb string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	s.calls = slices.DeleteFunc(s.calls, func(call string) bool {
		name, found := strings.CutPrefix(call, verb+" ")
		if found {
			names = append(names, name)
		}
		return found
	})
	slices.Sort(names)
	return names
}

// call runs handle on a copy of the pod, and stores that if it is told to.
func (s *apiServer) call(verb string, id *metav1.ObjectMeta, handle func(*corev1.Pod) (changed bool, err error)) error {
	name, uid := id.Name, id.UID
	deliver := func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls = append(s.calls, verb+" "+name)
		pod := s.pods[name].DeepCopy()
		switch {
		case pod == nil:
			return apierrors.NewNotFound(podsResource, name)
		case pod.UID != uid:
			return errConflict
		}
		changed, err := handle(pod)
		if changed {
			s.store(name, pod)
		}
		return err
	}
	if s.network == nil {
		return deliver()
	}
	return s.network(verb+" "+name, deliver)
}

func (s *apiServer) get(_ context.Context, id *metav1.ObjectMeta) (*corev1.Pod, error) {
	var found *corev1.Pod
	err := s.call("get", id, func(pod *corev1.Pod) (bool, error) { found = pod; return false, nil })
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil, nil
	}
	return found, err
}

func (s *apiServer) touch(_ context.Context, id *metav1.ObjectMeta, value string) error {
	return s.call("touch", id, func(pod *corev1.Pod) (bool, error) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationRetry, value)
		return true, nil
	})
}

func (s *apiServer) unpark(_ context.Context, id *metav1.ObjectMeta) error {
	return s.call("unpark", id, func(pod *corev1.Pod) (bool, error) {
		pod.Status.Conditions = nil
		return true, nil
	})
}

func (s *apiServer) bind(_ context.Context, binding *corev1.Binding) error {
	binding = binding.DeepCopy()
	return s.call("bind", &binding.ObjectMeta, func(pod *corev1.Pod) (bool, error) {
		if binding.ResourceVersion != "" && binding.ResourceVersion != pod.ResourceVersion || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil {
			return false, errConflict
		}
		pod.Spec.NodeName = binding.Target.Name
		for key, value := range binding.Annotations {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
		}
		return true, nil
	})
}

func (s *apiServer) resize(_ context.Context, r *cache.Resized) error {
	return s.call("resize", r.Pod.Meta(), func(pod *corev1.Pod) (changed bool, err error) {
		if pod.ResourceVersion != r.Pod.ResourceVersion {
			return false, errConflict
		}
		pod.Status.Conditions = []corev1.PodCondition{{Type: v1alpha1.PodConditionResizePending, Message: r.Pending}}
		pod.Annotations[v1alpha1.AnnotationAllocation], err = r.Allocation.Encode()
		return true, err
	})
}

func (s *apiServer) evict(_ context.Context, id *metav1.ObjectMeta, dryRun bool) error {
	if dryRun {
		return s.call("rehearse", id, func(*corev1.Pod) (bool, error) { return false, nil })
	}
	return s.call("evict", id, func(pod *corev1.Pod) (bool, error) {
		pod.DeletionTimestamp = &metav1.Time{Time: s.clock.Now().Add(gracePeriod)}
		return true, nil
	})
}

func (s *apiServer) list(_ context.Context, each func(*corev1.Pod)) error {
	for _, pod := range s.unfinished() {
		if pod.Spec.SchedulerName == v1alpha1.SchedulerName {
			each(pod)
		}
	}
	return nil
}

// on hands one kind of call to f, and delivers the others.
func (s *apiServer) on(call string, f func(deliver func() error) error) {
	others := s.network
	s.network = func(name string, deliver func() error) error {
		switch {
		case name == call:
			return f(deliver)
		case others != nil:
			return others(name, deliver)
		}
		return deliver()
	}
}

// once is like on, for the next such call.
func (s *apiServer) once(call string, f func(deliver func() error) error) {
	done := false
	s.on(call, func(deliver func() error) error {
		if done {
			return deliver()
		}
		done = true
		return f(deliver)
	})
}

func failWith(err error) func(func() error) error { return func(func() error) error { return err } }

func loseAnswer(deliver func() error) error {
	_ = deliver()
	return errNoAnswer
}
