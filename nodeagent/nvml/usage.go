//go:build linux && cgo

package nvml

import (
	"context"
	"maps"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"quotient.dev/quotient/nodeagent/device"
)

// Usage measures a card. A process's Busy is the mean of its samples since the last call. Processes are sorted by PID.
func (d *Driver) Usage(ctx context.Context, uuid string) (device.Usage, error) {
	s, err := d.openProbed(ctx)
	if err != nil {
		return device.Usage{}, err
	}
	slot, r, err := d.find(s, uuid)
	if err != nil {
		return device.Usage{}, err
	}
	return onCard(ctx, s, slot, func() (device.Usage, error) { return r.measure(&slot.sampled) })
}

func (r *reading) measure(sampled *uint64) (device.Usage, error) {
	usage := device.Usage{VRAM: device.Unknown, Busy: device.Unknown}
	_, used, ret := r.memory()
	switch {
	case fatal(ret):
		return device.Usage{}, cardError("reading its memory", ret)
	case ret == nvml.SUCCESS:
		usage.VRAM = used
	}
	if r.session.has("nvmlDeviceGetUtilizationRates") {
		if rates, ret := r.handle.GetUtilizationRates(); ret == nvml.SUCCESS && rates.Gpu <= 100 {
			usage.Busy = int64(rates.Gpu)
		}
	}

	compute, hasCompute := r.list("nvmlDeviceGetComputeRunningProcesses", r.handle.GetComputeRunningProcesses)
	graphics, hasGraphics := r.list("nvmlDeviceGetGraphicsRunningProcesses", r.handle.GetGraphicsRunningProcesses)
	clients, hasClients := r.list("nvmlDeviceGetMPSComputeRunningProcesses", r.handle.GetMPSComputeRunningProcesses)
	busy, hasSamples := r.busyByProcess(sampled)
	usage.Listed = hasCompute && hasGraphics && hasClients
	// A process with no sample is idle, unless it is a client of MPS.
	usage.Timed = hasSamples && hasClients

	// Each list has all of a process's memory. "Not available" is all ones, and so becomes Unknown.
	vram := map[uint32]int64{}
	for _, p := range slices.Concat(compute, graphics, clients) {
		bytes := max(int64(p.UsedGpuMemory), device.Unknown)
		if other, listed := vram[p.Pid]; !listed || bytes > other {
			vram[p.Pid] = bytes
		}
	}
	for pid := range busy {
		// If the lists are complete, a process that is not on them has exited.
		if _, listed := vram[pid]; !listed && !usage.Listed {
			vram[pid] = device.Unknown
		}
	}
	for _, pid := range slices.Sorted(maps.Keys(vram)) {
		percent, seen := busy[pid]
		isClient := slices.ContainsFunc(clients, func(c nvml.ProcessInfo) bool { return c.Pid == pid })
		if isClient || (!seen && !usage.Timed) {
			percent = device.Unknown
		}
		usage.Processes = append(usage.Processes, device.Process{PID: int(pid), VRAM: vram[pid], Busy: percent})
	}
	return usage, nil
}

func (r *reading) list(function string, call func() ([]nvml.ProcessInfo, nvml.Return)) ([]nvml.ProcessInfo, bool) {
	if !r.session.has(function, "_v2", "_v3") {
		return nil, false
	}
	processes, ret := call()
	return processes, ret == nvml.SUCCESS
}

// busyByProcess returns the mean SM use of each process that has samples newer than sampled, and advances sampled.
func (r *reading) busyByProcess(sampled *uint64) (map[uint32]int64, bool) {
	samples, ret := r.samples(*sampled)
	if ret != nvml.SUCCESS {
		return nil, ret == nvml.ERROR_NOT_FOUND
	}
	busy, counts := map[uint32]int64{}, map[uint32]int64{}
	for _, sample := range samples {
		if sample.Pid != 0 {
			*sampled = max(*sampled, sample.TimeStamp)
			busy[sample.Pid] += int64(sample.SmUtil)
			counts[sample.Pid]++
		}
	}
	for pid, count := range counts {
		busy[pid] = (busy[pid] + count/2) / count
		if busy[pid] > 100 {
			busy[pid] = device.Unknown
		}
	}
	return busy, true
}

func (r *reading) samples(since uint64) (samples []nvml.ProcessUtilizationSample, ret nvml.Return) {
	if !r.session.has("nvmlDeviceGetProcessUtilization") {
		return nil, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	// go-nvml asks for the count and then for the samples, and slices past its buffer if the count grew in between.
	defer func() {
		if recover() != nil {
			samples, ret = nil, nvml.ERROR_INSUFFICIENT_SIZE
		}
	}()
	samples, ret = r.handle.GetProcessUtilization(since)
	if ret == nvml.ERROR_INSUFFICIENT_SIZE && len(samples) == 0 {
		return nil, nvml.ERROR_NOT_FOUND // go-nvml returns the other error when the count is zero.
	}
	return samples, ret
}
