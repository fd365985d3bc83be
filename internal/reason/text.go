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

// EventNote shortens a text to what an event can hold. It keeps whole characters, and a tag at the end.
func EventNote(text string) string {
	if len(text) <= maxEventNote {
		return text
	}
	end := "..."
	if code, rest := Read(text); code.Tag(rest) == text && len(code) < maxEventNote/2 {
		end = code.Tag(end)
	}
	return strings.ToValidUTF8(text[:maxEventNote-len(end)], "") + end
}
