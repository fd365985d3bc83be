package reason

import (
	"regexp"
	"strings"
)

// Kubernetes writes the names of its plugins in brackets too, so a tag has a prefix.
const tagPrefix = " [reason "

var tag = regexp.MustCompile(regexp.QuoteMeta(tagPrefix) + `([A-Za-z]+)\]`)

// maxEventNote is the API server's limit on an event's note, in bytes.
const maxEventNote = 1024

// Tag returns the text with the code at its end, as in "needs one GPU, none installed [reason TooFewGPUs]".
func (c Code) Tag(text string) string { return text + tagPrefix + string(c) + "]" }

// Read returns the code of a text's last tag, and the text without that tag. The code is empty if there is no tag.
// An earlier tag may be part of something that a user wrote, so it does not count.
func Read(text string) (Code, string) {
	all := tag.FindAllStringSubmatchIndex(text, -1)
	if all == nil {
		return "", text
	}
	last := all[len(all)-1]
	return Code(text[last[2]:last[3]]), text[:last[0]] + text[last[1]:]
}

// Strip returns a text without any tag.
func Strip(text string) string { return tag.ReplaceAllString(text, "") }

// CutAfterTags splits a text after its last tag. If it has none, all of it is the rest.
func CutAfterTags(text string) (tagged, rest string) {
	all := tag.FindAllStringIndex(text, -1)
	if all == nil {
		return "", text
	}
	end := all[len(all)-1][1]
	return text[:end], text[end:]
}

// EventNote shortens a text to what an event can hold. It keeps whole characters, and a tag at the end.
func EventNote(text string) string { return Shorten(text, maxEventNote) }

// EventNoteEndingIn is EventNote for a text whose ending matters most. It shortens what comes before the ending first.
func EventNoteEndingIn(text, ending string) string {
	ending = Shorten(ending, maxEventNote*3/4)
	return Shorten(text, maxEventNote-len(ending)) + ending
}

// Shorten cuts a text to this many bytes. It keeps whole characters, and a tag at the end.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end := "..."
	if code, rest := Read(text); code.Tag(rest) == text && len(code) < limit/2 {
		end = code.Tag(end)
	}
	return strings.ToValidUTF8(text[:limit-len(end)], "") + end
}
