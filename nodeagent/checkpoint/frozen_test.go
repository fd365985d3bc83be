package checkpoint

import (
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"quotient.dev/quotient/internal/gpu"
)

var frozen = Checkpoint{
	Node: node, Policy: policy,
	Entries: []Entry{{
		Pod: Pod{UID: "0b1e", Namespace: "ml", Name: "serve"}, Container: "main", ID: "c1", Sandbox: "s1",
		GPUs: []GPU{{UUID: "GPU-a", Amounts: gpu.Amounts{0, 4 << 30}}},
	}, {
		Pod: Pod{UID: "7f3a", Namespace: "ml", Name: "train"}, Container: "worker", ID: "c2", Sandbox: "s2", Request: 1,
		GPUs:     []GPU{{"GPU-a", gpu.Amounts{69_797, 6e9}, new(int32(0))}, {"GPU-b", gpu.Amounts{21_793, 6e9}, new(int32(1))}},
		NICs:     []NIC{{"mlx5_0", 70_000, new(int32(1))}},
		Affinity: []int32{0, 1},
		Blocks:   []Block{{0, "cpu", 1500}, {0, "memory", 8 << 30}, {1, "hugepages-1Gi", 2 << 30}},
	}},
	Cards: []Card{{UUID: "GPU-a", Model: "NVIDIA H100 80GB HBM3", Capacity: gpu.Amounts{989_000, 81079 << 20}}, {
		UUID: "GPU-b", Model: "NVIDIA A100-SXM4-80GB", Capacity: gpu.Amounts{312_000, 80 << 30}, PCIAddress: "0000:3b:00.0",
		Fault: Fault{"Missing", "The driver does not list the card."}, Owner: "nvidia.com/gpu", MissingSince: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	}},
	Ignored: []string{"kube-system", "quotient-system"},
}

// awaitingReset is the sample with a card that waits for a reset.
func awaitingReset() Checkpoint {
	c := frozen
	c.Cards = slices.Clone(c.Cards)
	c.Cards[1].FaultSince = time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC)
	c.Cards[1].AwaitsReset = &AwaitedReset{BootID: "6f1d0c52-7a43-4b0e-9d58-2c1e8a7b3f90", Energy: 5000}
	return c
}

// paused is that sample with paused containers.
func paused() Checkpoint {
	c := awaitingReset()
	c.Pauses = []Pause{{ID: "c1"}, {ID: "c2", OverVRAM: "Quotient stopped container worker, which used 8Gi of VRAM on GPU GPU-a against a limit of 6G."}}
	return c
}

func frozenText(t tester) string {
	t.Helper()
	text, err := os.ReadFile("testdata/v1/checkpoint.json")
	check(t, err)
	return string(text)
}

func TestVersion1StaysReadable(t *testing.T) {
	same(t, "the checkpoint", stored(t, "testdata/v1"), frozen)
	same(t, "the checkpoint with a card that waits for a reset", stored(t, "testdata/v1/awaits-reset"), awaitingReset())
	same(t, "the checkpoint with paused containers", stored(t, "testdata/v1/paused"), paused())
}

// After a rollback, the older release reads what the newer one wrote.
func TestCheckpointIsWrittenAsVersion1(t *testing.T) {
	same(t, "the text", encoded(t, frozen), frozenText(t))
}

func TestTheFrozenSampleSetsEveryField(t *testing.T) {
	var walk func(path string, v reflect.Value)
	walk = func(path string, v reflect.Value) {
		switch {
		case v.IsZero():
			t.Errorf("%s is not set; add a sample that has it", path)
		case v.Kind() == reflect.Slice:
			walk(path, v.Index(v.Len()-1))
		case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
			for field, value := range v.Fields() {
				walk(path+"."+field.Name, value)
			}
		}
	}
	walk("Checkpoint", reflect.ValueOf(paused()))
}
