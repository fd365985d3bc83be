package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// garbageBytes is how much garbage a small heap may accumulate between two collections.
	garbageBytes = 32 << 20
	// leastMemoryLimit is the lowest soft memory limit. Above the limit the runtime collects early and returns free pages at once.
	leastMemoryLimit = 88 << 20
)

// gcPercent returns the GOGC for a live heap of this size: 30 for a large heap, and up to 400 for a small one.
// Go's default of 100 would collect a small heap all the time, and let a large one double.
func gcPercent(live uint64) int { return int(min(max(100*garbageBytes/max(live, 1), 30), 400)) }

// memoryLimit returns a soft limit with room for a large heap's growth, and for the runtime's own memory.
// It matters when a small heap grows suddenly, while GOGC is still high.
func memoryLimit(live, stacks uint64) int64 {
	return int64(max(live*13/10+live/8+stacks+16<<20, leastMemoryLimit))
}

// paceCollector adjusts GOGC and the memory limit now and after each garbage collection.
// It does nothing if the variable GOGC is set, and leaves the limit alone if GOMEMLIMIT is.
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
	// The next collection frees this object, which calls paceCollector again.
	runtime.AddCleanup(new(*int), func(struct{}) { paceCollector() }, struct{}{})
}
