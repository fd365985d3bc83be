package main

import (
	"context"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	await := func(what string, holds func(percent uint64) bool) {
		t.Helper()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		if wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			runtime.GC()
			metrics.Read(percent)
			return holds(percent[0].Value.Uint64()), nil
		}) != nil {
			t.Fatalf("with %s, GOGC stays at %d", what, percent[0].Value.Uint64())
		}
	}
	paceCollector()
	large := make([]byte, 4*garbageBytes)
	await("a large heap", func(percent uint64) bool { return percent == 30 })
	runtime.KeepAlive(large)
	await("a small heap", func(percent uint64) bool { return percent > 100 })
}
