package cache

import "k8s.io/apimachinery/pkg/util/sets"

// minSample is the fewest nodes that kube-scheduler offers when it looks at only part of the cluster.
const minSample = 100

// filterProgress is a pod's refusals in a row on what may have been only part of the cluster.
type filterProgress struct {
	// nominatedOnly is true if the last was of its nominated node by itself.
	nominatedOnly bool
	// samples counts those of a sample, and offered holds their nodes.
	samples int
	offered sets.Set[string]
	// unfinished is true after a sample, until kube-scheduler has asked whether to preempt in the same cycle.
	unfinished bool
}

// recordOffer takes in a refusal, and gives all nodes that were offered unless more may follow. That cannot be seen from one
// request, so it is assumed while a node of use is missing, for as many requests as kube-scheduler needs to offer them all.
func (c *Cache) recordOffer(e *entry, names []string) (offered []string, partial bool) {
	t := &e.progress
	// The nominated node comes alone first, and the others right after.
	if t.nominatedOnly = !t.nominatedOnly && len(names) == 1 && names[0] == e.request.nominatedNode; t.nominatedOnly {
		return nil, true
	}
	if len(names) < minSample {
		*t = filterProgress{}
		return names, false
	}
	if t.offered == nil {
		t.offered = sets.New[string]()
	}
	t.offered.Insert(names...)
	// Each sample starts where the last one ended.
	if t.samples++; t.samples <= len(c.nodes)/len(names)+1 && c.couldFitOutside(e.request, t.offered) {
		t.unfinished, e.due = true, true
		return nil, true
	}
	offered, *t = t.offered.UnsortedList(), filterProgress{}
	return offered, false
}

func (c *Cache) couldFitOutside(r *Request, offered sets.Set[string]) bool {
	for name, n := range c.nodes {
		if !offered.Has(name) && (n.viewIfFits(r) != nil || n.fitsAfterEviction(r)) {
			return true
		}
	}
	return false
}
