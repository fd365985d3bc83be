package workload

import (
	"slices"

	"k8s.io/utils/lru"
)

// maxRecentText and the size of recentSets bound their memory. An ordinary pod's text is a fifth of that.
const maxRecentText = 2 << 10

// recentSets holds the RequestSet of the last claims annotations that were decoded. The pods of a workload have the same text,
// and each is read several times.
var recentSets = lru.New(256)

// DecodeAlone is Decode for a reader that does not have the pod's spec.
func DecodeAlone(text string) (RequestSet, error) {
	if known, ok := recentSets.Get(text); ok {
		return known.(RequestSet).clone(), nil
	}
	set, err := decodeSet(text)
	if err == nil && len(text) <= maxRecentText {
		recentSets.Add(text, set.clone())
	}
	return set, err
}

func (s RequestSet) clone() RequestSet {
	s.GPURequests, s.PricedOn = slices.Clone(s.GPURequests), slices.Clone(s.PricedOn)
	for i := range s.GPURequests {
		s.GPURequests[i] = s.GPURequests[i].Clone()
	}
	return s
}
