package webhook

import (
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
)

// size measures a review by what it takes to decode and patch: `{},` is three bytes of JSON, and as a container over 400 in memory.
type size struct {
	bytes int64
	// entries counts the items of all lists, and fields the keys of all objects.
	entries, fields int64
}

// The largest reviews. An update has the pod twice, and that has gained a status since it was created.
var (
	largestCreate = size{bytes: 3 << 20, entries: 10_000, fields: 50_000}
	largestUpdate = size{bytes: 7 << 20, entries: 25_000, fields: 125_000}
)

// entryBytes and fieldBytes are the lengths of plain text that take as much memory to work on as an entry and a field do.
const entryBytes, fieldBytes = 100, 20

// weight returns the length of plain text that takes as much memory.
func (s size) weight() int64 { return max(s.bytes, s.entries*entryBytes+s.fields*fieldBytes) }

// measure sizes JSON in one pass, with no allocation. For what is not JSON the counts mean nothing, and the decoder refuses it.
func measure(text []byte) size {
	s := size{bytes: int64(len(text))}
	var commas, objects int64 // Those that are not empty.
	var previous byte
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch c {
		case ' ', '\t', '\n', '\r':
			continue
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case ':':
			s.fields++
		case ',':
			commas++
		}
		if previous == '[' && c != ']' {
			s.entries++
		} else if previous == '{' && c != '}' {
			objects++
		}
		previous = c
	}
	// Each entry but a list's first follows a comma, and so does each field but an object's first.
	s.entries += commas - (s.fields - objects)
	return s
}

// check returns an error that names the limit which a review is over, or nil.
func (s size) check(operation admissionv1.Operation) error {
	limit, what := largestCreate, "the object has"
	if operation == admissionv1.Update {
		limit, what = largestUpdate, "the object's old and new versions together have"
	}
	switch {
	case s.bytes > limit.bytes:
		return fmt.Errorf("%s %d bytes of JSON, and Quotient's limit is %d MiB; shorten it, or move large values to a ConfigMap", what, s.bytes, limit.bytes>>20)
	case s.entries > limit.entries:
		return fmt.Errorf("%s %d list entries, such as containers, variables, volumes, tolerations and affinity terms, and Quotient's limit is %d; shorten the lists",
			what, s.entries, limit.entries)
	case s.fields > limit.fields:
		return fmt.Errorf("%s %d fields, counting labels, annotations and managedFields, and Quotient's limit is %d; remove some", what, s.fields, limit.fields)
	}
	return nil
}
