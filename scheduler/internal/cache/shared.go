package cache

import (
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/labels"

	"quotient.dev/quotient/internal/intern"
	"quotient.dev/quotient/internal/placement"
)

// labelText is a pod's labels as "a=b,c=d", which is a fraction of the size of their map. No label has either sign in it.
type labelText struct{ unique.Handle[string] }

func labelTextOf(set labels.Set) labelText { return labelText{unique.Make(set.String())} }

func (t labelText) decode() map[string]string {
	set := map[string]string{}
	for label := range strings.SplitSeq(t.Value(), ",") {
		if key, value, ok := strings.Cut(label, "="); ok {
			set[key] = value
		}
	}
	return set
}

// boundNeeds has one value for all bound pods that ask the same of a node. Its containers may have other names than theirs,
// which matter only until a pod has its allocation.
var boundNeeds intern.Table[placement.PodKey, placement.Pod]
