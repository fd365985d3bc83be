package chart

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/test/internal/expect"
)

func gpuResources(names ...string) string {
	return "--set-json=controller.gpuResources=" + expect.JSON(names)
}

func TestTheControllerIsToldOfPeerSharesAndFurtherResources(t *testing.T) {
	for _, c := range []struct{ args, want []string }{
		{nil, []string{"--gpu-resources=", "--peer-shares=count"}},
		{[]string{"controller.peerShares=manage", gpuResources("nvidia.com/A100", "example.com/gpu")}, []string{"--gpu-resources=nvidia.com/A100,example.com/gpu", "--peer-shares=manage"}},
	} {
		args := as[appsv1.Deployment](t, render(t, c.args...), "Deployment/quotient-controller").Spec.Template.Spec.Containers[0].Args
		equal(t, "the flags", c.want, slices.DeleteFunc(args, func(arg string) bool {
			return !strings.HasPrefix(arg, "--gpu-resources") && !strings.HasPrefix(arg, "--peer-shares")
		}))
	}
}

// A pod that names only such a resource would otherwise never reach the webhooks, and so never be charged.
func TestTheWebhooksMatchFurtherResources(t *testing.T) {
	further := []string{"nvidia.com/A100", "quotient-system.example.com/gpu"}
	plain, extended := render(t, "--namespace=gpu"), render(t, "--namespace=gpu", gpuResources(further...))
	for _, key := range []string{"MutatingWebhookConfiguration/quotient", "ValidatingWebhookConfiguration/quotient"} {
		before := expect.JSON(plain[key])
		want := strings.ReplaceAll(before, "['nvidia.com/pgpu']", "['nvidia.com/pgpu', 'nvidia.com/A100', 'quotient-system.example.com/gpu']")
		if want == before {
			t.Errorf("%s has no list of whole-GPU resources", key)
		}
		equal(t, key, want, expect.JSON(extended[key]))
	}
}

// A name that the chart lets through and the controller does not would leave the webhooks with no replica.
func TestTheChartTakesTheResourcesThatTheControllerDoes(t *testing.T) {
	var many []string
	for i := range 33 {
		many = append(many, fmt.Sprint("example.com/gpu", i))
	}
	lists := [][]string{many, many[:32]}
	for _, name := range []string{
		"nvidia.com/A100_80.GB", "nvidia.com/gpu", "nvidia.com/pgpu", "gpu", "NVIDIA.com/a", "a..b/c", "a.b/c'", "a.b/c,d.e/f",
		"nvidia.com/gpumem", "aliyun.com/gpu-mem", "a.b/" + strings.Repeat("c", 64), strings.Repeat("a.", 127) + "b/c",
	} {
		lists = append(lists, []string{name})
	}
	for _, names := range lists {
		_, chartErr := template(t, gpuResources(names...))
		_, err := dialect.ParseWholeGPUResources(names)
		equal(t, fmt.Sprint("whether the chart takes ", names), err == nil, chartErr == nil)
		if chartErr != nil && !strings.Contains(chartErr.Error(), "controller.gpuResources") {
			t.Errorf("the error for %v names no value: %v", names, chartErr)
		}
	}
}
