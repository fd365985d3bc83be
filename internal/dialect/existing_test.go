package dialect_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func TestExistingPodsAreNeverFree(t *testing.T) {
	const mig = "nvidia.com/mig-1g.5gb"
	for name, tc := range map[string]struct {
		pod     pod
		opts    dialect.Options
		known   bool
		want    claims
		wantErr string
	}{
		"no GPU":                  {},
		"known to want a GPU":     {known: true, opts: defaults("defaultRequests: {vram: 1Gi}"), want: claims{ours(whole, whole)}},
		"known, and readable":     {pod: pod{hamiLimits("gpumem", "3000")}, known: true, want: claims{hamiMemory(mi(3000))}},
		"a near miss is no claim": {pod: pod{own("vram-requests", "8Gi")}},
		"what a new pod may not have": {
			pod: pod{fusionLimits("is-local-gpu", "false")}, want: claims{fusionClaim()},
		},
		"an unreadable amount": {pod: pod{own("vram-request", "6GB", "gpu-count", "2")}, want: claims{ours(whole, whole, count(2))}, wantErr: "6GB"},
		"an unreadable count":  {pod: pod{own("vram-request", "1Gi", "gpu-count", "0")}, want: claims{ours(whole, whole)}, wantErr: "gpu-count"},
		"half a GPU":           {pod: pod{limits(nvidiaGPU, "0.5")}, want: claims{wholeGPUs(1)}, wantErr: nvidiaGPU},
		"an unknown container": {pod: pod{own("vram-request", "1Gi", "containers", "x")}, want: claims{ours(whole, whole)}, wantErr: "containers"},
		"no request":           {pod: pod{fusion("gpu-count", "4")}, want: claims{fused(whole, whole, count(4))}, wantErr: "neither"},
		"a request above its limit": {
			pod: pod{own("vram-request", "8Gi", "vram-limit", "1Gi")}, want: claims{ours(whole, whole)}, wantErr: "above its limit",
		},
		"a profile hides the amounts": {
			pod: pod{fusion("workload-profile", "large", "tflops-request", "1")}, want: claims{fused(whole, whole)}, wantErr: "workload-profile",
		},
		"a profile whose amounts the pod repeats": {pod: pod{fusionLimits("workload-profile", "large")}, want: claims{fusionClaim()}},
		"of two counts the larger": {
			pod: pod{limits(nvidiaGPU, "1", "volcano.sh/vgpu-number", "4")}, want: claims{asks(dialect.Volcano, whole, whole, count(4), device(nvidiaGPU))}, wantErr: "disagrees",
		},
		"a device plugin's GPUs stay the plugin's, and its count holds": {
			pod: pod{limits(nvidiaGPU, "2"), own("vram-request", "1Gi", "gpu-count", "4")}, want: claims{wholeGPUs(2)}, wantErr: "disagrees",
		},
		"a MIG instance keeps its size": {
			pod:  pod{limits(mig, "1"), objects.VRAM("1Gi")},
			want: claims{asks(dialect.Kubernetes, gpu.Size{Kind: gpu.Slices, Value: 1}, gi(5), device(mig))}, wantErr: "disagrees",
		},
		"an unreadable container does not hide the others": {
			pod:  pod{hamiLimits("gpumem", "-1"), objects.Container("b", nvidiaGPU, "8"), objects.Container("c", nvidiaGPU, "0")},
			want: claims{asks(dialect.HAMi, whole, whole), wholeGPUs(8, in("b"))}, wantErr: "gpumem",
		},
		"an unreadable model list does not lower the price": {
			pod: pod{limits(nvidiaGPU, "1"), own("gpu-model", "T4, H100;H200")}, want: claims{wholeGPUs(1)}, wantErr: "gpu-model",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := dialect.Existing(objects.Pod("p", tc.pod...), tc.opts, tc.known)
			if tc.wantErr != "" {
				wantDenial(t, err, tc.wantErr)
			} else if err != nil {
				t.Errorf("got error %v", err)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("claims (-want +got):\n%s", diff)
			}
		})
	}
}

func TestMayAskPassesOverPlainPods(t *testing.T) {
	plain := objects.Pod("p", limits("cpu", "1"), annotated("note", "gpu"), objects.Labelled("tensor-fusion.ai/enabled", "false"))
	if dialect.MayAsk(plain) {
		t.Error("true for a pod that wants no GPU")
	}
	if !dialect.MayAsk(objects.Pod("p", own("claims", "damaged"))) {
		t.Error("false for a pod with stored claims")
	}
}
