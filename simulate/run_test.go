package simulate

import (
	"context"
	"encoding/xml"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/gpu"
)

func cluster(t *testing.T, nodes ...Node) *Cluster {
	t.Helper()
	c, err := NewCluster(nodes)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func run(t *testing.T, nodes []Node, pods []Pod, defaultScores bool) *Result {
	t.Helper()
	c := cluster(t, nodes...)
	c.DefaultScores = defaultScores
	result, err := Run(t.Context(), c, pods, func(int) {})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func share(name string, gpus int, milli int64, models ...string) Pod {
	return Pod{Name: name, GPUs: gpus, Share: gpu.Amounts{milli, milli}, Models: models}
}

func expectPlacements(t *testing.T, r *Result, rows ...string) {
	t.Helper()
	var got strings.Builder
	err := r.WritePlacements(&got)
	if diff := cmp.Diff("pod,node,gpus\n"+strings.Join(rows, "\n")+"\n", got.String()); err != nil || diff != "" {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
}

func TestThousandthsAreExactOnAnyModel(t *testing.T) {
	for _, model := range []string{"G2", "P100", ""} {
		pods := []Pod{share("a", 1, 333), share("b", 1, 666), share("c", 1, 2), share("d", 1, 1), share("e", 1, 1)}
		expectPlacements(t, run(t, []Node{{Name: "n", GPUs: 1, Model: model}}, pods, false), "a,n,0", "b,n,0", "c,,", "d,n,0", "e,,")
	}
}

func TestPlacementsListEveryPodAndHoldNoFormula(t *testing.T) {
	nodes := []Node{{Name: "g2", GPUs: 2, Model: "G2"}, {Name: "@g3", CPUMilli: 1000, GPUs: 2, Model: "G3"}}
	pods := []Pod{share("=1+1", 2, 1000, "G3"), {Name: `a,"b"`, CPUMilli: 1000}, {Name: "late", CPUMilli: 1}}
	expectPlacements(t, run(t, nodes, pods, false), "'=1+1,'@g3,0|1", `"a,""b""",'@g3,`, "late,,")
}

func TestDefaultScoresSpreadThePodsThatQuotientWouldPack(t *testing.T) {
	nodes := []Node{{Name: "cpu", CPUMilli: 8000, MemoryMiB: 8000}, {Name: "gpu", CPUMilli: 8000, MemoryMiB: 8000, GPUs: 1}}
	pods := []Pod{{Name: "a", CPUMilli: 2000, MemoryMiB: 2000}, {Name: "b", CPUMilli: 2000, MemoryMiB: 2000}, {Name: "c", CPUMilli: 7000}}
	expectPlacements(t, run(t, nodes, pods, false), "a,cpu,", "b,cpu,", "c,gpu,")
	expectPlacements(t, run(t, nodes, pods, true), "a,cpu,", "b,gpu,", "c,,")
}

func TestDefaultScoresFavourTheNodeWhoseBalanceImproves(t *testing.T) {
	nodes := []Node{{Name: "x", CPUMilli: 1000, MemoryMiB: 1000}, {Name: "y", CPUMilli: 1000, MemoryMiB: 1000}}
	// y is a little emptier when c comes, but it is x that has CPU to spare.
	pods := []Pod{{Name: "a", CPUMilli: 10, MemoryMiB: 440}, {Name: "b", CPUMilli: 390, MemoryMiB: 10}, {Name: "c", CPUMilli: 400, MemoryMiB: 10}}
	expectPlacements(t, run(t, nodes, pods, true), "a,x,", "b,y,", "c,x,")
}

func TestRemoveFreesOnlyThatPodsRoom(t *testing.T) {
	c := cluster(t, Node{Name: "n", GPUs: 1})
	a, b, large, small := share("a", 1, 600), share("b", 1, 400), share("large", 1, 601), share("small", 1, 600)
	c.Place(&b)
	c.Remove(&a, c.Place(&a).Node)
	if diff := cmp.Diff([]Placement{{Node: Nowhere}, {0, []int{0}}}, []Placement{c.Place(&large), c.Place(&small)}); diff != "" {
		t.Error(diff)
	}
}

func TestReport(t *testing.T) {
	nodes := []Node{{Name: "n", GPUs: 1, Model: "G2"}, {Name: "m", GPUs: 1, Model: "G3"}}
	pods := []Pod{share("a", 1, 700, "G2"), share("b", 1, 700, "G2"), share("c", 1, 100, "G2"), share("d", 1, 700, "G2")}
	// The free 0.2 of G2 is of use to one pod in four, and G3 to none.
	want := `Cluster        2 nodes, 2 GPUs
Pods           2 placed, 2 refused; those without a GPU are placed by Quotient
Demand         2.20 GPUs, 110.00% of the cluster
Allocation     0.80 GPUs, 40.00% of the cluster
Free           1.20 GPUs: 1 empty, and 0.20 in pieces on shared cards
Fragmentation  1.15 GPUs, 57.50% of the cluster, are free but of no use to the average GPU pod

First refused: b (70% of 1 GPU of model G2), with 1.40 GPUs asked for so far
    1 node: needs 70% VRAM on one GPU, at most 30% free
    1 node: needs one GPU of model G2, 0 installed

All refused pods, and why the first of each kind does not fit at the end:
  2 pods asking for 70% of 1 GPU of model G2, such as b
    1 node: needs 70% VRAM on one GPU, at most 20% free
    1 node: needs one GPU of model G2, 0 installed
`
	if diff := cmp.Diff(want, run(t, nodes, pods, false).Report()); diff != "" {
		t.Error(diff)
	}
}

func TestTheCurveFollowsTheAllocation(t *testing.T) {
	for want, pods := range map[string][]Pod{
		"70.0,380.0 225.0,215.0 535.0,215.0 690.0,50.0": {share("<script>", 1, 500), share("b", 1, 1000), share("c", 1, 500)},
		"70.0,380.0": nil,
	} {
		var text strings.Builder
		if err := run(t, []Node{{Name: "n", GPUs: 1}}, pods, false).WriteCurve(&text); err != nil {
			t.Fatal(err)
		}
		var svg struct {
			Curve struct {
				Points string `xml:"points,attr"`
			} `xml:"polyline"`
		}
		if err := xml.Unmarshal([]byte(text.String()), &svg); err != nil || svg.Curve.Points != want {
			t.Errorf("got the points %q and the error %v, want %q", svg.Curve.Points, err, want)
		}
	}
}

func TestRunStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := Run(ctx, cluster(t, Node{Name: "n"}), make([]Pod, 2), func(int) { cancel() })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got the error %v", err)
	}
}
