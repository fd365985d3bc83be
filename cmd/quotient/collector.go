package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// garbageBytes is the garbage that a small heap may gather between two collections.
	garbageBytes = 32 << 20
	// leastMemoryLimit is the memory above which the runtime collects early and returns free pages at once, unless more is in use.
	leastMemoryLimit = 88 << 20
)

// gcPercent lets a large heap grow by half. Go's own 100 would collect a small one all the time, and double a large one.
func gcPercent(live uint64) int { return int(min(max(100*garbageBytes/max(live, 1), 50), 400)) }

// memoryLimit leaves room for what gcPercent allows a large heap, and for the runtime's own memory. It matters when a small heap
// grows at once, while the percentage is still that of the small one.
func memoryLimit(live, stacks uint64) int64 {
	return int64(max(live*3/2+live/8+stacks+16<<20, leastMemoryLimit))
}

// paceCollector sets the garbage collector's pace anew after each cycle, unless GOGC is set. GOMEMLIMIT replaces its memory limit.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	live, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	debug.SetGCPercent(gcPercent(live))
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit(live, stacks))
	}
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{})
}
