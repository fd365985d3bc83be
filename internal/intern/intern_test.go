package intern

import (
	"context"
	"runtime"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

func TestAValueIsSharedWhileItIsHeldAndThenForgotten(t *testing.T) {
	var table Table[int, []string]
	first := table.Share(1, new([]string))
	runtime.GC()
	if table.Share(1, new([]string)) != first || table.Share(2, new([]string)) == first {
		t.Error("equal keys must share a value, and others must not")
	}
	if wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		runtime.GC()
		_, kept := table.values.Load(1)
		return !kept, nil
	}) != nil {
		t.Error("a value that nothing holds stays in the table")
	}
}
