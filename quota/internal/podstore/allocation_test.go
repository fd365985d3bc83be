package podstore

import "testing"

func FuzzAnAllocationsTextIsKeptWhole(f *testing.F) {
	for _, text := range []string{"", "{", `"uuid":"`, `"uuid":"GPU-1`, `{"gpus":[{"uuid":"GPU-1","vram":"1Gi"},{"uuid":"GPU-2"}]}`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if packed := packAllocation(text); packed.String() != text || packed == (allocationText{}) {
			t.Errorf("%q comes back as %q", text, packed)
		}
	})
}
