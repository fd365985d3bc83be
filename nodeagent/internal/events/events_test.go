package events

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	clocktesting "k8s.io/utils/clock/testing"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

func TestALongNoteFitsAnEventAndKeepsItsCode(t *testing.T) {
	for name, text := range map[string]string{"three bytes to a character": strings.Repeat("显存", 400), "not UTF-8": strings.Repeat("a\xff", 400)} {
		q := NewQueue("n", clocktesting.NewFakePassiveClock(time.Now()))
		q.WarnPod(checkpoint.Pod{Name: "p"}, reason.EventContainerStopped, "%s", reason.OutlivedPod.Tag(text))
		note := q.take()[0].Note
		if code, _ := reason.Read(note); len(note) > 1024 || !utf8.ValidString(note) || code != reason.OutlivedPod {
			t.Errorf("%s: the note has %d bytes and the code %q: %q", name, len(note), code, note)
		}
	}
}
