package checkpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"quotient.dev/quotient/internal/gpu"
)

// sealed returns data in an envelope with the right checksum.
func sealed(data string) string {
	return fmt.Sprintf(`{"version":1,"checksum":%q,"data":%s}`, checksum([]byte(data)), data)
}

func frozenEnvelope(t tester) (e envelope) {
	check(t, json.Unmarshal([]byte(frozenText(t)), &e))
	return e
}

func TestWhatAnEditorOrALaterReleaseAddsIsRead(t *testing.T) {
	var indented bytes.Buffer
	check(t, json.Indent(&indented, []byte(frozenText(t)), "", "\t"))
	e := frozenEnvelope(t)
	for name, text := range map[string]string{
		"a byte-order mark":  "\ufeff" + frozenText(t),
		"indentation":        indented.String(),
		"Windows' line ends": strings.ReplaceAll(indented.String(), "\n", "\r\n"),
		"the version last":   fmt.Sprintf(`{"checksum":%q,"data":%s,"version":1}`, e.Checksum, e.Data),
		"unknown fields":     sealed(strings.ReplaceAll(string(e.Data), `"uuid"`, `"later":{"version":7},"uuid"`)),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := decode([]byte(text))
			check(t, err)
			same(t, "the checkpoint", got, frozen)
		})
	}
}

func TestARightChecksumDoesNotExcuseImpossibleContents(t *testing.T) {
	for name, tc := range map[string]struct{ old, new, want string }{
		"entries out of order":  {`"0b1e"`, `"ffff"`, "entry 1 is out of order"},
		"one container twice":   {`"7f3a","namespace":"ml","name":"train"},"container":"worker"`, `"0b1e"},"container":"main"`, "entry 1 is out of order"},
		"negative VRAM":         {`"4Gi"`, `"-4Gi"`, "is negative"},
		"a negative NIC share":  {`70000`, `-1`, "entry 1 holds a negative amount"},
		"a negative block":      {`1500`, `-1`, "entry 1 holds a negative amount"},
		"one card twice":        {`"GPU-b","model"`, `"GPU-a","model"`, "card 1 has no UUID of its own"},
		"a card without a UUID": {`"GPU-a","model"`, `"","model"`, "card 0 has no UUID of its own"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := decode([]byte(sealed(strings.Replace(string(frozenEnvelope(t).Data), tc.old, tc.new, 1))))
			says(t, err, tc.want)
		})
	}
}

func TestNoFlippedBitOrLostEndGivesOtherContents(t *testing.T) {
	text := []byte(frozenText(t))
	for i := range text {
		damaged := [][]byte{text[:i]}
		for bit := range 8 {
			damaged = append(damaged, slices.Concat(text[:i], []byte{text[i] ^ 1<<bit}, text[i+1:]))
		}
		for _, each := range damaged {
			if got, err := decode(each); err == nil {
				same(t, string(each), got, frozen)
			}
		}
	}
}

func TestTheCheckpointOfAVeryFullNodeIsWellWithinTheLimit(t *testing.T) {
	c := holding()
	for i := range 1000 {
		e := frozen.Entries[1]
		e.Pod, e.ID, e.Sandbox = Pod{Namespace: strings.Repeat("n", 63), Name: strings.Repeat("p", 63)}, strings.Repeat("0", 64), strings.Repeat("0", 64)
		e.Container = fmt.Sprintf("%036d", i)
		e.GPUs = slices.Repeat([]GPU{{"GPU-5ca1ab1e-0000-4000-8000-000000000000", gpu.Amounts{69_797, 6e9 + 1}, new(int32(0))}}, 8)
		c.Entries = append(c.Entries, e)
	}
	if size := len(encoded(t, c)); size > maxSize/4 {
		t.Errorf("it has %d bytes, and the limit is %d", size, maxSize)
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{frozenText(f), string(frozenEnvelope(f).Data), `{"version":2`, `null`, ``} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// No mutation would get past the checksum by itself.
		for _, text := range []string{text, sealed(text)} {
			if first, err := decode([]byte(text)); err == nil {
				second, err := decode([]byte(encoded(t, first)))
				check(t, err)
				same(t, "the checkpoint after a round trip", second, first)
			}
		}
	})
}
