package cmdutil

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
)

func TestEachPartOfATallyHasItsOwnCode(t *testing.T) {
	const preemption = " preemption: 0/6 nodes are available: 6 Preemption is not helpful for scheduling."
	for name, tc := range map[string]struct {
		message string
		want    []Refusal
	}{
		"tags among kube-scheduler's reasons": {
			"0/6 nodes are available: 1 Insufficient cpu, 2 needs one GPU of model T4, 0 installed [reason Model], 3 needs 8Gi [reason NoRoom]." + preemption,
			[]Refusal{{1, "Insufficient cpu", ""}, {2, "needs one GPU of model T4, 0 installed", reason.Model}, {3, "needs 8Gi", reason.NoRoom}},
		},
		"a parked pod": {
			"0/6 nodes are available: 6 needs 8Gi [parked vram 3f9c01d27a6e] [reason NoRoom]." + preemption,
			[]Refusal{{6, "needs 8Gi", reason.NoRoom}},
		},
		"a pod that a release without tags parked": {
			"0/6 nodes are available: 6 needs one GPU to itself, 0 empty [parked whole_gpu 3f9c01d27a6e]." + preemption,
			[]Refusal{{6, "needs one GPU to itself, 0 empty", ""}},
		},
		"a plugin's name in brackets": {
			"0/6 nodes are available: 6 node(s) didn't satisfy plugin(s) [NodeAffinity].",
			[]Refusal{{6, "node(s) didn't satisfy plugin(s) [NodeAffinity]", ""}},
		},
		"a reason that is not counted": {
			`0/6 nodes are available: persistentvolumeclaim "data" not found.` + preemption,
			[]Refusal{{0, `persistentvolumeclaim "data" not found`, ""}},
		},
	} {
		if diff := cmp.Diff(tc.want, Refusals(tc.message)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// A refusal may quote what a pod's author wrote, such as the name of a model.
func FuzzNoRefusalOfTheExtenderIsMistakenForTwo(f *testing.F) {
	for _, text := range []string{
		"needs one GPU, 0 installed", "of model a, 5 b", "7 GPUs, 1 , 2 ", "a [reason Price], 3 b", "a. preemption: b", "two\nlines", "a, 5",
		"a, [parked vram 3f9c01d27a6e] 5 b",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tagged := placement.Refusal{Code: reason.Model, Text: text}.Tagged("")
		got := Refusals("0/9 nodes are available: 1 Insufficient cpu, 3 " + tagged + ", 5 Too many pods. preemption: 0/9 nodes are available: 9 No.")
		var groups []string
		for _, r := range got {
			groups = append(groups, fmt.Sprint(r.Nodes, ":", r.Code))
		}
		if strings.Join(groups, " ") != "1: 3:Model 5:" || got[2].Reason != "Too many pods" {
			t.Errorf("%q is read as %q", tagged, got)
		}
	})
}
