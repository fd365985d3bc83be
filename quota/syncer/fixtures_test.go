package syncer

import (
	"errors"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

func amounts(tflops, gi int64) gpu.Amounts { return gpu.Amounts{tflops * gpu.TFlop, gi * gpu.GiB} }

// vram is a pod with this many GiB of one GPU, and no TFlops.
func vram(gi int64) workload.Cost {
	a := amounts(0, gi)
	return workload.Cost{Total: gpu.Usage{Requests: a, Limits: a, Workers: 1}, PerGPU: workload.Price{Requests: a, Limits: a}, GPUs: 1}
}

func exceeded(err error) *budget.ExceededError {
	e, _ := errors.AsType[*budget.ExceededError](err)
	return e
}
