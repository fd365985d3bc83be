package cache

import (
	"runtime"
	"strings"
	"sync"
	"unique"
	"weak"

	"k8s.io/apimachinery/pkg/labels"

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

// needsByKey holds a weak.Pointer[placement.Pod] for each placement.PodKey that a bound pod has.
var needsByKey sync.Map

// sharedNeeds returns the one value that stands for all bound pods which ask the same of a node. Its containers may have other names,
// which matter only until a pod has its allocation.
func sharedNeeds(needs *placement.Pod) *placement.Pod {
	key := needs.Key()
	if known, ok := needsByKey.Load(key); ok {
		if shared := known.(weak.Pointer[placement.Pod]).Value(); shared != nil {
			return shared
		}
	}
	pointer := weak.Make(needs)
	needsByKey.Store(key, pointer)
	runtime.AddCleanup(needs, func(key placement.PodKey) { needsByKey.CompareAndDelete(key, pointer) }, key)
	return needs
}
