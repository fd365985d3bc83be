package checkpoint

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(500)
	m.Run()
}

const node, policy = "gpu-1", "pin"

// tester is what testing's and rapid's T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func same[T any](t tester, what string, got, want T) {
	t.Helper()
	if reflect.DeepEqual(got, want) { // It is much the faster, and the model asks at every step.
		return
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func says(t tester, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one that says %q", err, part)
		}
	}
}

// share returns the entry of a pod with one container, on the card GPU-a.
func share(pod string, gib int64) Entry {
	return Entry{Pod: Pod{UID: types.UID(pod)}, Container: "main", ID: pod, GPUs: []GPU{{UUID: "GPU-a", Amounts: gpu.Amounts{0, gib << 30}}}}
}

func holding(entries ...Entry) Checkpoint {
	return Checkpoint{Node: node, Policy: policy, Entries: entries}
}

func oneCard(gib int64) Hardware {
	return Hardware{GPUs: map[string]gpu.Amounts{"GPU-a": {0, gib << 30}}}
}

func encoded(t tester, c Checkpoint) string {
	t.Helper()
	text, err := encode(&c)
	check(t, err)
	return string(text)
}

func write(t tester, dir, name, text string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// stored returns the checkpoint that the next agent would start from, which must be a sound one.
func stored(t tester, dir string) Checkpoint {
	t.Helper()
	file, c := Open(dir, node, policy)
	check(t, file.Problem)
	return c
}

func names(t tester, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var all []string
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return all
}
