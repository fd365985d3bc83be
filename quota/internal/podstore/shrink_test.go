package podstore

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestALargePodIsKeptSmallAndCostsTheSame(t *testing.T) {
	const n = 5000
	inventory := pricing.NewInventory(pricing.Config{Reference: objects.Card}, nil, nil)
	for name, bloat := range map[string]objects.PodOption{
		"labels": func(pod *corev1.Pod) {
			for i := range n {
				objects.Labelled(fmt.Sprint(i), "")(pod)
			}
		},
		"limits": func(pod *corev1.Pod) {
			for i := range n {
				pod.Spec.Containers[0].Resources.Limits[corev1.ResourceName(fmt.Sprint("a/", i))] = pod.Spec.Containers[0].Resources.Limits[workload.ResourceGPU]
			}
		},
		"an annotation": objects.Annotated("gpu-fraction", strings.Repeat("0", 200_000)),
		"containers": func(pod *corev1.Pod) {
			pod.Spec.Containers = append(pod.Spec.Containers, make([]corev1.Container, 200)...)
		},
		"tolerations": func(pod *corev1.Pod) { pod.Spec.Tolerations = make([]corev1.Toleration, n) },
		"gates": func(pod *corev1.Pod) {
			pod.Spec.SchedulingGates = append(slices.Repeat([]corev1.PodSchedulingGate{{Name: "other"}}, n), workload.Gate)
		},
		"claims": func(pod *corev1.Pod) {
			set := workload.ParseAnnotations(pod.Annotations).RequestSet
			set.GPURequests[0].ExcludedModels = slices.Repeat([]string{"A100-SXM4"}, n)
			pod.Annotations[v1alpha1.AnnotationClaims], _ = set.Encode()
		},
		"empty terms": func(pod *corev1.Pod) {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, n)},
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			pod := newPod("p", 1, objects.Limits("nvidia.com/gpu", "1"), objects.Sidecar("side", "nvidia.com/gpu", "1"), objects.InitContainer("idle"), objects.InitContainer("init", "nvidia.com/gpu", "3"))
			gpuRequests, _ := dialect.Existing(pod, dialect.Options{}, false)
			for i := range gpuRequests {
				gpuRequests[i].Price = gpuRequests[i].On(objects.Card)
			}
			text, err := workload.RequestSet{GPURequests: gpuRequests}.Encode()
			if err != nil {
				t.Fatal(err)
			}
			objects.Annotated(v1alpha1.AnnotationClaims, text)(pod)
			bloat(pod)
			kept := pack(pod, Keys{}).Unpack()
			if size := kept.Size(); size > len(text)+500 || workload.Gated(kept) != workload.Gated(pod) || workload.Queued(kept) != workload.Queued(pod) {
				t.Errorf("%d bytes are kept, with %d gates", size, len(kept.Spec.SchedulingGates))
			}
			want := inventory.Charge(pod, dialect.Options{}).Asked
			charge := inventory.Charge(kept, dialect.Options{})
			if got, err := charge.Asked, charge.Problem; got != want || err != nil || want.GPUs != 4 {
				t.Errorf("it costs %v (%v), want %v on 4 GPUs", got, err, want)
			}
		})
	}
}

func TestALargePodThatAdmissionNeverSawIsKeptOnlyIfItAsksForAGPU(t *testing.T) {
	for gpus, want := range map[string]bool{"0": false, "1": true} {
		for _, resource := range []string{"nvidia.com/gpu", "example.com/gpu"} {
			pod := newPod("p", 1, objects.Limits(resource, gpus), objects.Annotated("note", strings.Repeat("x", 200_000)))
			if kept := pack(pod, Keys{WholeGPUResources: []string{"example.com/gpu"}}) != nil; kept != want {
				t.Errorf("with %s: %s it is kept: %t", resource, gpus, kept)
			}
		}
	}
}
