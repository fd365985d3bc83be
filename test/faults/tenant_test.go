//go:build faults

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/objects"
)

type size = history.Size

// ask is a way to ask for GPUs, with what the docs say that it means.
type ask struct {
	want    history.Want
	options []objects.PodOption
}

func asking(count int64, small, big size, options ...objects.PodOption) ask {
	return ask{history.Want{Count: count, Small: small, Big: big}, options}
}

// resizable has limits that leave room for every size that it is given.
func resizable(tflops, gib int64) ask {
	want := size{tflops * 1000, gib << 10}
	return ask{history.Want{Count: 1, Small: want, Big: want, AnyCard: true}, []objects.PodOption{objects.Annotated(
		"quotient.dev/tflops-request", fmt.Sprint(tflops), "quotient.dev/vram-request", fmt.Sprint(gib, "Gi"), "quotient.dev/tflops-limit", "60", "quotient.dev/vram-limit", "16Gi")}}
}

var (
	wholeCard = asking(1, history.Small, history.Big, objects.Limits("nvidia.com/gpu", "1"))
	asks      = []ask{
		wholeCard, resizable(10, 2), resizable(30, 8), resizable(20, 12),
		asking(1, size{25_000, 6144}, size{37_500, 6144}, objects.VRAM("6Gi")),
		asking(2, size{25_000, 6144}, size{75_000, 12288}, objects.VRAM("25%"), objects.Annotated("quotient.dev/gpu-count", "2")),
		asking(1, size{20_000, 4096}, size{20_000, 4096}, objects.Limits("quotient.dev/tflops", "20", "quotient.dev/vram", "4Gi")),
		asking(1, size{10_000, 3000}, size{30_000, 3000}, objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "3000", "nvidia.com/gpucores", "10")),
		asking(1, size{0, 2000}, size{0, 2000}, objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "2000")),
		asking(1, size{15_000, 2048}, size{15_000, 2048}, objects.Labelled("tensor-fusion.ai/enabled", "true"),
			objects.Annotated("tensor-fusion.ai/tflops-request", "15", "tensor-fusion.ai/vram-request", "2Gi")),
		asking(1, size{50_000, 12288}, size{150_000, 24576}, objects.Annotated("gpu-fraction", "0.5"), objects.Scheduler("kai-scheduler")),
		asking(1, size{20_000, 5000}, size{60_000, 5000}, objects.Limits("volcano.sh/vgpu-number", "1", "volcano.sh/vgpu-memory", "5000", "volcano.sh/vgpu-cores", "20")),
	}
)

func (a ask) pod(namespace, name string) *corev1.Pod {
	pod := objects.Pod(name, append(slices.Clone(a.options), objects.Annotated(history.AnnotationWant, expect.JSON(a.want)))...)
	pod.Namespace = namespace
	return pod
}

// mostPods keeps a tenant's queue short enough to move.
const mostPods = 24

// actWithin keeps a tenant from waiting out a fault.
const actWithin = 15 * time.Second

// tenant is one namespace's users. They shrug off every refusal.
type tenant struct {
	*world
	namespace string
	random    *rand.Rand
	made      int
}

// act does a few things at once, so that they race.
func (tn *tenant) act(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, actWithin)
	defer cancel()
	var list corev1.PodList
	if tn.api.List(ctx, &list, client.InNamespace(tn.namespace)) != nil {
		return
	}
	var claims resourcev1.ResourceClaimList
	if tn.namespace == claimed && tn.api.List(ctx, &claims, client.InNamespace(tn.namespace)) != nil {
		return
	}
	var acting sync.WaitGroup
	for range 1 + tn.random.IntN(5) {
		action, forClaims := tn.choose(list.Items), tn.namespace == claimed && tn.random.IntN(4) > 0
		if forClaims {
			action = tn.chooseForClaims(list.Items, claims.Items)
		}
		acting.Go(func() {
			err := action(ctx)
			if err == nil || !strings.Contains(err.Error(), "exceeded quota") {
				return
			}
			tn.denied.Add(1)
			switch {
			case forClaims:
				tn.deniedClaims.Add(1)
			case strings.Contains(err.Error(), "total.max.gpus."):
				tn.deniedByModel.Add(1)
			case strings.Contains(err.Error(), "total.max.hours."):
				tn.deniedByHours.Add(1)
			}
		})
	}
	acting.Wait()
}

func (tn *tenant) choose(pods []corev1.Pod) func(context.Context) error {
	roll := tn.random.IntN(100)
	if len(pods) == 0 || roll < 55 && len(pods) < mostPods {
		tn.made++
		pod := tn.newPod(fmt.Sprint("p-", tn.made), roll < 4)
		return func(ctx context.Context) error { return tn.api.Create(ctx, pod) }
	}
	pod := pods[tn.random.IntN(len(pods))].DeepCopy()
	switch {
	case pod.Annotations["quotient.dev/vram-limit"] == "16Gi" && roll%3 > 0:
		resized := resizable(10*tn.random.Int64N(6)+10, tn.random.Int64N(16)+1).pod(pod.Namespace, pod.Name)
		patch := merge(fields{"metadata": fields{"uid": pod.UID, "annotations": resized.Annotations}})
		return func(ctx context.Context) error { return tn.api.Patch(ctx, pod, patch) }
	case workload.Gated(pod) && roll%3 == 0:
		return func(ctx context.Context) error {
			return tn.api.Patch(ctx, pod, client.RawPatch(types.StrategicMergePatchType, workload.Lift{}.Patch()))
		}
	case pod.Status.Phase == corev1.PodRunning && roll%4 == 0:
		patch := finish(pod, pick(tn.random, []corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed}))
		return func(ctx context.Context) error { return tn.api.Status().Patch(ctx, pod, patch) }
	case roll%10 == 1: // Another takes its name at once, as in a StatefulSet.
		successor := tn.newPod(pod.Name, false)
		return func(ctx context.Context) error {
			if err := tn.api.Delete(ctx, pod, client.GracePeriodSeconds(0)); err != nil {
				return err
			}
			return tn.api.Create(ctx, successor)
		}
	}
	return func(ctx context.Context) error { return tn.api.Delete(ctx, pod) }
}

// runPlainPod creates a pod that wants no GPU beside a tenant's, in place of an earlier one. Only an API server that is away may refuse it.
func (w *world) runPlainPod(ctx context.Context, number int) {
	const kept = 6
	named := func(number int) *corev1.Pod {
		pod := objects.Pod(fmt.Sprint("plain-", number), objects.Limits("cpu", "100m"))
		pod.Namespace = tenants[number%len(tenants)].name
		return pod
	}
	_ = w.api.Delete(ctx, named(max(number-kept, 0))) // It may be gone, or stay.
	outages, began := w.outages.Load(), time.Now()
	err := w.api.Create(ctx, named(number))
	if err == nil {
		w.recorder.latency.Store(int64(time.Since(began)))
	}
	excused := outages%2 == 1 || w.outages.Load() != outages
	if err != nil && ctx.Err() == nil && (!excused || strings.Contains(err.Error(), "quotient")) {
		w.t.Errorf("a pod that wants no GPU was refused: %v", err)
	}
}

// finish returns the patch of the status with which a kubelet ends a pod.
func finish(pod *corev1.Pod, phase corev1.PodPhase) client.Patch {
	stopped := corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}}}
	return merge(fields{"metadata": fields{"uid": pod.UID}, "status": fields{"phase": phase, "containerStatuses": []corev1.ContainerStatus{stopped}}})
}

func merge(patch fields) client.Patch {
	return client.RawPatch(types.MergePatchType, []byte(expect.JSON(patch)))
}

func pick[T any](random *rand.Rand, all []T) T { return all[random.IntN(len(all))] }
