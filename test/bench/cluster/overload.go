package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"quotient.dev/quotient/test/objects"
)

// largest fills a pod to just under etcd's limit of 1.5 MiB.
func largest(pod *corev1.Pod) {
	for i := range 1400 {
		pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, fmt.Sprint(i, strings.Repeat("x", 1024)))
	}
}

// overload sends twice as many pods as their quota takes: from ten times the clients, as large as can be, and both at once.
// Then it sends the worst inputs. The controller has a memory cap throughout.
func overload(ctx context.Context, t *table) {
	r, stop := startCapped(ctx)
	defer stop()
	r.withoutSchedulers()
	r.overloads(t)
	r.worstInputs(t)
}

func (r *rig) overloads(t *table) {
	for i, load := range []struct {
		kind          string
		clients, pods int
		pad           objects.PodOption
	}{{"small", 10 * clients, 6000, func(*corev1.Pod) {}}, {"the largest", clients, 200, largest}, {"the largest", 10 * clients, 320, largest}} {
		namespace, what := nameOf(i), fmt.Sprintf("%d clients, %s pods: ", load.clients, load.kind)
		r.addTeam(namespace, fmt.Sprintf("total: {maxWorkers: %d}", load.pods/2))
		const refusals = `\{name="[a-z-]+\.quotient\.dev".*rejected="true"`
		const series = "apiserver_admission_webhook_admission_duration_seconds_"
		before, seconds, refused := r.peakMiB(leader), r.counter(series+"sum"+refusals), r.counter(series+"count"+refusals)
		stop := r.followPeaks(leader)
		var mu sync.Mutex
		outcomes := map[string]int{}
		check(together(load.clients, load.pods, func(i int) error {
			outcome := outcomeOf(r.createOnce(namespace, objects.Pod(fmt.Sprint("p-", i), share(i), load.pad)))
			mu.Lock()
			defer mu.Unlock()
			outcomes[outcome]++
			return nil
		}))
		progress("  %s%v", what, outcomes)
		stored := 0
		r.await("the count", time.Second, func() bool { // A create that has timed out may still land.
			stored = r.countPods(namespace)
			return int(r.quota(namespace).Status.Used.Workers) == stored
		})
		peaks := stop()
		seconds, refused = r.counter(series+"sum"+refusals)-seconds, r.counter(series+"count"+refusals)-refused

		t.row(what+"the controller's peak MiB, against before", samples{slices.Max(peaks)}, samples{before}, atMost(capMiB))
		t.row("  its restarts", samples{float64(len(peaks) - 1)}, nil, atMost(0))
		t.row("  pods stored and counted, against the quota", samples{float64(stored)}, samples{float64(load.pods / 2)}, ratioAtMost(1))
		t.row("  told to try again, against those sent", samples{float64(outcomes[toldToRetry])}, samples{float64(load.pods)}, target{})
		t.row("  webhook calls that failed or timed out", samples{float64(outcomes[unanswered])}, nil, atMost(0))
		t.row("  mean seconds that a refusal took", samples{seconds / refused}, nil, target{})
		r.empty(namespace)
	}
}

// createOnce keeps client-go from retrying when it is told to.
func (r *rig) createOnce(namespace string, pod *corev1.Pod) error {
	return r.typed.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").MaxRetries(0).Body(pod).Do(r.ctx).Error()
}

const toldToRetry, unanswered = "told to try again", "unanswered by a webhook"

func outcomeOf(err error) string {
	switch {
	case err == nil:
		return "admitted"
	case apierrors.IsForbidden(err):
		return "denied"
	case strings.Contains(err.Error(), "failed calling webhook"):
		return unanswered
	case apierrors.IsServiceUnavailable(err):
		return toldToRetry
	}
	return fmt.Sprintf("%.60s", err)
}

func (r *rig) countPods(namespace string) int {
	text, err := r.typed.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(r.ctx)
	check(err)
	var list metav1.PartialObjectMetadataList
	check(json.Unmarshal(text, &list))
	return len(list.Items)
}
