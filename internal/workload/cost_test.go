package workload_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"pgregory.net/rapid"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func vramPrice(gib int64) workload.Price {
	return workload.Price{Requests: gpu.Amounts{0, gib * gpu.GiB}, Limits: gpu.Amounts{0, 2 * gib * gpu.GiB}}
}

func TestPodCost(t *testing.T) {
	asks := func(count int, gib int64, containers ...string) workload.GPURequest {
		return workload.GPURequest{Containers: containers, Count: count, Price: vramPrice(gib)}
	}
	of := func(resource string, c workload.GPURequest) workload.GPURequest {
		c.Resource = resource
		return c
	}
	type containers = []objects.PodOption
	type claims = []workload.GPURequest
	initial, sidecar, app := objects.InitContainer, objects.Sidecar, objects.Container
	for name, tc := range map[string]struct {
		pod                 containers
		claims              claims
		total, perGPU, gpus int64
	}{
		"amount times count":     {nil, claims{asks(3, 4, "main")}, 12, 4, 3},
		"app containers add up":  {containers{app("b")}, claims{asks(1, 4, "main"), asks(2, 3, "b")}, 10, 4, 3},
		"only an init container": {containers{initial("a")}, claims{asks(1, 6, "a")}, 6, 6, 1},
		"init containers take turns": {
			containers{initial("a"), initial("b"), initial("c")}, claims{asks(1, 9, "a"), asks(1, 9, "b"), asks(1, 9, "c"), asks(1, 5, "main")}, 9, 9, 1,
		},
		"a sidecar adds to the app containers": {containers{sidecar("s")}, claims{asks(1, 2, "s"), asks(1, 5, "main")}, 7, 5, 2},
		"a sidecar adds to a later init container": {
			containers{sidecar("s"), initial("a")}, claims{asks(1, 2, "s"), asks(1, 9, "a"), asks(1, 5, "main")}, 11, 9, 2,
		},
		"a sidecar does not add to an earlier init container": {
			containers{initial("a"), sidecar("s")}, claims{asks(1, 9, "a"), asks(1, 2, "s"), asks(1, 5, "main")}, 9, 9, 2,
		},
		"a shared claim counts once": {containers{sidecar("s"), app("b")}, claims{asks(2, 4, "s", "main", "b")}, 8, 4, 2},
		"a claim shared with an init container adds to the app containers": {
			containers{initial("a"), app("b")}, claims{asks(1, 4, "a", "main"), asks(1, 3, "b")}, 7, 4, 2,
		},
		"MIG instances do not reuse an init container's GPUs": {
			containers{initial("a")}, claims{of("nvidia.com/gpu", asks(3, 80, "a")), of("nvidia.com/mig-7g.80gb", asks(3, 80, "main"))}, 480, 80, 6,
		},
		"a share does reuse them":            {containers{initial("a")}, claims{of("nvidia.com/gpu", asks(1, 80, "a")), asks(1, 8, "main")}, 80, 80, 1},
		"two claims of one container add up": {nil, claims{asks(1, 5, "main"), asks(1, 10, "main")}, 15, 10, 2},
	} {
		total := vramPrice(tc.total)
		want := workload.Cost{Total: gpu.Usage{Requests: total.Requests, Limits: total.Limits, Workers: 1}, PerGPU: vramPrice(tc.perGPU), GPUs: tc.gpus}
		if diff := cmp.Diff(want, workload.PodCost(&objects.Pod("p", tc.pod...).Spec, tc.claims)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestPodWithoutClaimsIsNoWorker(t *testing.T) {
	if got := workload.PodCost(&objects.Pod("p").Spec, nil); got != (workload.Cost{}) {
		t.Errorf("it costs %+v", got)
	}
}

func TestPodCostDoesNotWrap(t *testing.T) {
	huge := workload.GPURequest{Containers: []string{"main"}, Count: 4, Price: workload.Price{Requests: gpu.Amounts{1 << 62, 1 << 60}}}
	got := workload.PodCost(&objects.Pod("p").Spec, []workload.GPURequest{huge, huge}).Total.Requests
	if want := (gpu.Amounts{gpu.Overflow, gpu.Overflow}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPodCostAgreesWithKubernetes(t *testing.T) {
	names := [...]corev1.ResourceName{"test/tflops-request", "test/vram-request", "test/tflops-limit", "test/vram-limit", "test/gpus"}
	rapid.Check(t, func(t *rapid.T) {
		pod := objects.Pod("p")
		for i := range rapid.IntRange(0, 7).Draw(t, "containers") {
			add := []func(string, ...string) objects.PodOption{objects.InitContainer, objects.Sidecar, objects.Container}
			add[rapid.IntRange(0, 2).Draw(t, "kind")](fmt.Sprint("c", i))(pod)
		}
		var gpuRequests []workload.GPURequest
		for _, c := range workload.Containers(&pod.Spec) {
			count := rapid.IntRange(0, 4).Draw(t, "count")
			if count == 0 {
				continue
			}
			p := rapid.SliceOfN(rapid.Int64Range(0, 100), 4, 4).Draw(t, "price")
			gpuRequests = append(gpuRequests, workload.GPURequest{
				Containers: []string{c.Name}, Count: count, Price: workload.Price{Requests: gpu.Amounts{p[0], p[1]}, Limits: gpu.Amounts{p[2], p[3]}},
			})
			c.Resources.Requests = corev1.ResourceList{}
			for i, perGPU := range append(p, 1) {
				c.Resources.Requests[names[i]] = *resource.NewQuantity(perGPU*int64(count), resource.DecimalSI)
			}
		}
		totals := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		var want [len(names)]int64
		for i, name := range names {
			want[i] = totals.Name(name, resource.DecimalSI).Value()
		}
		cost := workload.PodCost(&pod.Spec, gpuRequests)
		requests, limits := cost.Total.Requests, cost.Total.Limits
		if got := [...]int64{requests[0], requests[1], limits[0], limits[1], cost.GPUs}; got != want {
			t.Fatalf("got %v, and Kubernetes %v", got, want)
		}
	})
}

func TestOnlySucceededAndFailedPodsAreFinished(t *testing.T) {
	for phase, want := range map[corev1.PodPhase]bool{
		"": false, corev1.PodPending: false, corev1.PodRunning: false, corev1.PodUnknown: false, corev1.PodSucceeded: true, corev1.PodFailed: true,
	} {
		if got := workload.Finished(&corev1.Pod{Status: corev1.PodStatus{Phase: phase}}); got != want {
			t.Errorf("phase %q: got %v, want %v", phase, got, want)
		}
	}
}
