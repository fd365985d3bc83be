package scheduler

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

const seeds, steps = 100, 120

// history is one random run. Other steps also happen in the middle of a bind, before and after each of its calls.
type history struct {
	*cluster
	random *rand.Rand
	fences bool
	// chosen holds the pods that kube-scheduler has a node for, and late the Bindings that are still on their way.
	chosen []choice
	late   []func() error
	// refused holds the pods that kube-scheduler will not try again unless they are touched.
	refused map[types.UID]string
	depth   int
}

type choice struct {
	pod  *corev1.Pod
	node string
}

func newHistory(t *testing.T, seed uint64, fences bool) *history {
	h := &history{cluster: newCluster(t, "n1"), random: rand.New(rand.NewPCG(seed, 0)), fences: fences, refused: map[types.UID]string{}}
	h.publish(objects.ManagedNode("n2", 2, objects.Card))
	h.api.network = h.carry
	for range steps {
		h.step()
	}
	h.api.network = nil
	for _, deliver := range h.late {
		_ = deliver()
	}
	return h
}

func pick[T any](h *history, from ...T) T { return from[h.random.IntN(len(from))] }

func takeAny[T any](h *history, from *[]T) T {
	i := h.random.IntN(len(*from))
	taken := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return taken
}

func (h *history) step() {
	name := fmt.Sprint("p", h.random.IntN(10))
	pod := h.api.pod(name)
	switch n := h.random.IntN(100); {
	case pod == nil:
		h.create(name, pick(h, "4Gi", "10Gi", "16Gi", "24Gi"), priority(pick[int32](h, 0, 0, 0, 1, 2)),
			objects.Annotated(v1alpha1.AnnotationGPUCount, pick(h, "1", "1", "1", "2")))
	case n < 30 && pod.Spec.NodeName == "":
		h.try(pod)
	case n < 55 && len(h.chosen) > 0:
		next := takeAny(h, &h.chosen)
		serve(h.handler, http.MethodPost, "/bind", encode(h.t, bindingArgs(next.pod, next.node)))
	case n < 68:
		for range h.random.IntN(len(h.api.changes) - h.watched + 1) {
			h.deliverOne()
		}
	case n < 74 || pod.DeletionTimestamp != nil:
		h.api.remove(name)
	case n < 76 && pod.Spec.NodeName != "":
		h.api.update(name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	case n < 80:
		h.api.update(name, objects.Labelled("edit", fmt.Sprint(n)))
	case n < 86:
		h.woken(pick(h, 0, 20*time.Second))
	case n < 88:
		must(h.t, h.audit(h.t.Context()))
	case n < 96 && len(h.late) > 0:
		_ = takeAny(h, &h.late)()
	case n >= 98:
		h.failOver()
	}
}

// mute is the API server to a replica that has died, and so cannot fence its own Bindings.
type mute struct{ podAPI }

func (mute) touch(context.Context, *metav1.ObjectMeta, string) error { return errNoAnswer }

func (h *history) failOver() {
	h.pods = mute{h.pods}
	h.takeOver(h.fences)
}

func (h *history) try(pod *corev1.Pod) {
	delete(h.refused, pod.UID)
	switch result := h.offer(pod); {
	case result.Error != "":
	case len(*result.NodeNames) > 0:
		h.chosen = append(h.chosen, choice{pod, (*result.NodeNames)[0]})
	default:
		h.refused[pod.UID] = pod.ResourceVersion
	}
}

func (h *history) carry(call string, deliver func() error) error {
	if strings.HasPrefix(call, "touch") { // These may come from other goroutines.
		return deliver()
	}
	h.interleave()
	defer h.interleave()
	switch n := h.random.IntN(100); {
	case n < 60:
		return deliver()
	case n < 70:
		return loseAnswer(deliver)
	case n < 80 || !strings.HasPrefix(call, "bind"):
		return pick[error](h, errForbidden, errThrottled, errInternal, errNoAnswer)
	}
	h.late = append(h.late, deliver)
	if h.random.IntN(3) == 0 { // The sender dies before it can do anything about it.
		h.failOver()
	}
	return pick[error](h, errInternal, errNoAnswer)
}

func (h *history) interleave() {
	if h.depth++; h.depth < 3 {
		for range h.random.IntN(3) {
			h.step()
		}
	}
	h.depth--
}

// overcommitted replays the stored pods, and describes the first card that ever had more than it holds. It shares no code with the cache.
func (h *history) overcommitted() string {
	used := map[string]int64{}
	book := func(pod *corev1.Pod, sign int64) {
		if pod == nil || pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded {
			return
		}
		var allocation struct {
			Claims []struct {
				GPUs []struct {
					UUID         string
					TFlops, VRAM resource.Quantity
				}
			}
		}
		must(h.t, json.Unmarshal([]byte(pod.Annotations[v1alpha1.AnnotationAllocation]), &allocation))
		for _, g := range allocation.Claims[0].GPUs {
			used["milli-TFlops of "+g.UUID] += sign * g.TFlops.MilliValue()
			used["bytes of "+g.UUID] += sign * g.VRAM.Value()
		}
	}
	for i, change := range h.api.changes {
		book(change.before, -1)
		book(change.after, 1)
		for what, amount := range used {
			if amount > 24<<30 || strings.HasPrefix(what, "milli") && amount > 100_000 {
				return fmt.Sprintf("write %d takes %d %s", i+1, amount, what)
			}
		}
	}
	return ""
}

// settle lets holds run out and evicted pods go, and has kube-scheduler retry only what it would, until nothing happens any more.
func (h *history) settle() {
	for quiet, rounds := 0, 0; quiet < 3; rounds++ {
		equal(h.t, "the cluster comes to rest", true, rounds < 100)
		writes := len(h.api.changes)
		h.sync()
		h.woken(time.Minute)
		must(h.t, h.audit(h.t.Context()))
		for _, pod := range h.api.unfinished() {
			if pod.DeletionTimestamp != nil {
				h.api.remove(pod.Name)
			} else if pod.Spec.NodeName == "" && h.refused[pod.UID] != pod.ResourceVersion {
				h.chosen = nil
				if h.try(pod); len(h.chosen) > 0 {
					h.bindTo(pod.Name, h.chosen[0].node)
				}
			}
		}
		if quiet++; len(h.api.changes) > writes {
			quiet = 0
		}
	}
}

func TestNoCardIsEverPromisedTwice(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := newHistory(t, seed, true)
			h.settle()
			equal(t, "the overcommitted card", "", h.overcommitted())

			kept := h.cache.Inspect("")
			h.takeOver(true)
			equal(t, "the cache at rest, against one rebuilt", h.cache.Inspect(""), kept)
			for _, pod := range h.api.unfinished() {
				if pod.Spec.NodeName == "" {
					pod = pod.DeepCopy()
					neverPreempts(pod)
					equal(t, "the nodes for "+pod.Name+", which was left waiting", nil, *h.offer(pod).NodeNames)
				}
			}
		})
	}
}

func TestWithoutTheFenceSomeCardIsPromisedTwice(t *testing.T) {
	for seed := range uint64(seeds) {
		if newHistory(t, seed, false).overcommitted() != "" {
			return
		}
	}
	t.Error("no history overcommits a card, so they do not reach what the fence is for")
}
