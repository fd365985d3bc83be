package workload_test

import (
	"fmt"
	"testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestParseSaysWhatOfAPodsAnnotationsCanBeUsed(t *testing.T) {
	const (
		request    = `{"containers":["main"],"dialect":"quotient","count":1,"requests":{"tflops":"1","vram":"1Gi"},"limits":{"tflops":"1","vram":"1Gi"},"numa":"prefer","placement":"pack","price":{"requests":{"tflops":"1","vram":"1Gi"},"limits":{"tflops":"1","vram":"1Gi"}}}`
		managed    = `{"version":1,"claims":[` + request + `]}`
		resized    = `{"version":1,"revision":1,"claims":[` + request + `]}`
		countOnly  = `{"version":1,"countOnly":true,"claims":[` + request + `]}`
		allocation = `{"version":1,"claims":[{"containers":["main"],"gpus":[{"uuid":"GPU-1","tflops":"1","vram":"1Gi"}]}]}`
	)
	for name, tc := range map[string]struct{ claims, allocation, node, want string }{
		"no GPU":                         {node: "n", want: "[]"},
		"waiting":                        {claims: managed, want: "[admitted]"},
		"bound":                          {claims: managed, allocation: allocation, node: "n", want: "[admitted allocated]"},
		"resizing":                       {claims: resized, allocation: allocation, node: "n", want: "[admitted allocated resizing]"},
		"a copy that has no node":        {claims: managed, allocation: allocation, want: "[admitted]"},
		"damaged requests":               {claims: "{", allocation: allocation, node: "n", want: "[requestsErr allocationErr]"},
		"a damaged allocation":           {claims: managed, allocation: "{", node: "n", want: "[admitted allocationErr]"},
		"an allocation alone":            {allocation: allocation, node: "n", want: "[allocationErr]"},
		"count-only, with an allocation": {claims: countOnly, allocation: allocation, node: "n", want: "[admitted allocationErr]"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := objects.Pod("p", objects.OnNode(tc.node))
			for key, text := range map[string]string{v1alpha1.AnnotationClaims: tc.claims, v1alpha1.AnnotationAllocation: tc.allocation} {
				if text != "" {
					objects.Annotated(key, text)(pod)
				}
			}
			p := workload.Parse(pod)
			var got []string
			for i, holds := range []bool{p.Admitted, p.Allocated, p.Resizing(), p.RequestsErr != nil, p.AllocationErr != nil} {
				if holds {
					got = append(got, []string{"admitted", "allocated", "resizing", "requestsErr", "allocationErr"}[i])
				}
			}
			if fmt.Sprint(got) != tc.want || p.Admitted != (len(p.GPURequests) > 0) || p.Allocated != (len(p.Allocation.Assignments) > 0) {
				t.Errorf("got %v in %+v, want %s", got, p, tc.want)
			}
		})
	}
}
