package podstore

import (
	"strings"
	"unique"
)

// allocationText is a pod's allocation annotation in three parts: up to its first UUID, that UUID, and the rest. A pod with one GPU
// shares each part with other pods of its workload or of that GPU. The zero value stands for no annotation.
type allocationText [3]unique.Handle[string]

func packAllocation(text string) allocationText {
	const key = `"uuid":"`
	start, end := len(text), len(text)
	if at := strings.Index(text, key); at >= 0 {
		start = at + len(key)
		end = start + max(strings.IndexByte(text[start:], '"'), 0)
	}
	return allocationText{unique.Make(text[:start]), unique.Make(text[start:end]), unique.Make(text[end:])}
}

func (t allocationText) String() string {
	if t == (allocationText{}) {
		return ""
	}
	return t[0].Value() + t[1].Value() + t[2].Value()
}
