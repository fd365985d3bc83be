package reason

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOnlyTheLastTagCounts(t *testing.T) {
	for text, want := range map[string]struct {
		code Code
		rest string
	}{
		"no tag": {"", "no tag"},
		"didn't satisfy plugin(s) [NodeAffinity]":           {"", "didn't satisfy plugin(s) [NodeAffinity]"},
		NoRoom.Tag("full") + ".":                            {NoRoom, "full."},
		MalformedRequest.Tag(QueueFull.Tag("a user wrote")): {MalformedRequest, "a user wrote [reason QueueFull]"},
		Code("OfALaterRelease").Tag("new"):                  {"OfALaterRelease", "new"},
	} {
		if code, rest := Read(text); code != want.code || rest != want.rest {
			t.Errorf("Read(%q) = %q, %q, want %q, %q", text, code, rest, want.code, want.rest)
		}
	}
}

func TestTheOutermostCodeOfAnErrorCounts(t *testing.T) {
	inner := QueueFull.Errorf("full")
	outer := fmt.Errorf("admitting: %w", TryAgain.Errorf("later: %w", inner))
	if got := Of(outer, OtherDenial); got != TryAgain || !errors.Is(outer, inner) {
		t.Errorf("the code is %s, and errors.Is gives %t", got, errors.Is(outer, inner))
	}
	if got := Of(errors.New("plain"), OtherDenial); got != OtherDenial {
		t.Errorf("an error without a code has %s", got)
	}
}

func FuzzAnEventNoteFitsAndKeepsItsCode(f *testing.F) {
	for _, text := range []string{"", "short", strings.Repeat("配额", 400), strings.Repeat("a", 1009), strings.Repeat("[reason NoRoom]", 100)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tagged := Preempted.Tag(text)
		note := EventNote(tagged)
		if code, _ := Read(note); len(note) > maxEventNote || code != Preempted || utf8.ValidString(text) && !utf8.ValidString(note) {
			t.Fatalf("the note has %d bytes and the code %q: %q", len(note), code, note)
		}
		if len(tagged) <= maxEventNote && note != tagged {
			t.Fatalf("%q fits, and became %q", tagged, note)
		}
	})
}
