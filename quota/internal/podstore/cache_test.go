package podstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func newPod(name string, version int, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, options...)
	pod.Namespace, pod.UID, pod.ResourceVersion = "team", types.UID(fmt.Sprint(name, "@", version)), strconv.Itoa(version)
	return pod
}

func TestPackingKeepsWhatIsPricedAndHoldsAWorkloadOnce(t *testing.T) {
	worker := func(i int) *corev1.Pod {
		pod := newPod(fmt.Sprint("p-", i), i, objects.VRAM("4Gi"), objects.Limits("nvidia.com/gpu", "2"), objects.OnNode(fmt.Sprint("n-", i)), objects.Labelled("index", fmt.Sprint(i)),
			objects.Annotated(v1alpha1.AnnotationClaims, "{}", v1alpha1.AnnotationAllocation, strings.Repeat("a", i)))
		pod.CreationTimestamp, pod.DeletionTimestamp = metav1.Unix(int64(i), 0), new(metav1.Unix(9, 0))
		pod.Spec.Priority, pod.Spec.SchedulingGates, pod.Status.Phase = new(int32(7)), []corev1.PodSchedulingGate{workload.Gate}, corev1.PodRunning
		return pod
	}
	var all []*Pod
	for i := range 3 {
		pod := worker(i)
		pod.Annotations["cni.example/address"] = fmt.Sprint("10.0.0.", i)
		all = append(all, pack(pod, Keys{}))
		if diff := cmp.Diff(pricing.TrimPod(worker(i)), all[i].Unpack()); diff != "" {
			t.Errorf("pod %d (-trimmed +unpacked):\n%s", i, diff)
		}
		if !all[i].Gated || all[i].shared != all[0].shared {
			t.Errorf("pod %d has lost its gate, or shares nothing with the first", i)
		}
	}
}

type lists struct {
	next corev1.PodList
}

func (l *lists) set(version int, pods ...*corev1.Pod) {
	l.next = corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}}
	for _, pod := range pods {
		l.next.Items = append(l.next.Items, *pod)
	}
}

func (l *lists) list(_ context.Context, _, _ string, visit func(*corev1.Pod)) (string, error) {
	for i := range l.next.Items {
		visit(&l.next.Items[i])
	}
	return l.next.ResourceVersion, nil
}

func TestTheStoreFollowsGPUPodsThroughABrokenWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := objects.VRAM("1Gi")
		api, changes := &lists{}, 0
		var w *watch.RaceFreeFakeWatcher
		kept := newPod("kept", 1, gpu)
		api.set(5, kept, newPod("plain", 2), newPod("missed", 3, gpu), newPod("replaced", 4, gpu))
		s, err := Watch(t.Context(), Source(api.list, func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			w = watch.NewRaceFreeFake()
			return w, nil
		}, Keys{}), time.Minute, func(string) { changes++ }, Keys{})
		if err != nil {
			t.Fatal(err)
		}
		want := func(version string, uids ...types.UID) {
			t.Helper()
			synctest.Wait()
			var got []types.UID
			for _, p := range s.In("team") {
				got = append(got, p.UID)
			}
			if slices.Sort(got); s.Version() != version || !slices.Equal(got, uids) {
				t.Fatalf("got %q at version %s, want %q at %s", got, s.Version(), uids, version)
			}
		}
		want("5", "kept@1", "missed@3", "replaced@4")

		w.Add(newPod("another-plain", 6))
		want("6", "kept@1", "missed@3", "replaced@4")
		w.Action(watch.Bookmark, newPod("", 7))
		if want("7", "kept@1", "missed@3", "replaced@4"); changes != 3 {
			t.Errorf("got %d changes, want one for each GPU pod", changes)
		}
		brief := newPod("brief", 8, gpu)
		w.Add(brief.DeepCopy())
		brief.ResourceVersion = "9"
		w.Delete(brief)
		want("9", "kept@1", "missed@3", "replaced@4")

		api.set(20, kept, newPod("replaced", 15, gpu))
		w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		<-time.After(10 * time.Second)
		want("20", "kept@1", "replaced@15")
		for uid, gone := range map[types.UID]bool{"brief@8": true, "missed@3": true, "replaced@4": true, "kept@1": false, "replaced@15": false} {
			if s.Deleted(uid) != gone {
				t.Errorf("Deleted(%s) is %t", uid, !gone)
			}
		}
		w.Add(brief)
		if want("9", "brief@8", "kept@1", "replaced@15"); s.Deleted(brief.UID) {
			t.Error("a pod that a restore has brought back is still taken as deleted")
		}
	})
}
