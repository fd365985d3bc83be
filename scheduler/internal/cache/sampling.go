package cache

import "k8s.io/apimachinery/pkg/util/sets"

// minSample is the fewest nodes that kube-scheduler offers when it looks at only part of the cluster.
const minSample = 100

// filterProgress holds the nodes already rejected while kube-scheduler samples. In a large cluster each call to Filter offers only
// some of the nodes.
type filterProgress struct {
	// nominatedOnly is true if the last call offered only the pod's nominated node.
	nominatedOnly bool
	// samples counts the calls in a row that offered a sample, and offered holds their nodes.
	samples int
	offered sets.Set[string]
	// unfinished is true after a sample, until kube-scheduler has asked whether to preempt in the same cycle.
	unfinished bool
}

// recordOffer records the nodes on which a pod was refused. It returns all nodes offered so far, or partial if more may follow.
//
// kube-scheduler does not say whether it is sampling. So more are assumed to follow while a node that might take the pod has not been
// offered, for as many calls as kube-scheduler needs to offer every node.
func (c *Cache) recordOffer(e *entry, names []string) (offered []string, partial bool) {
	progress := &e.progress
	// kube-scheduler offers the nominated node alone first, and the others right after.
	progress.nominatedOnly = !progress.nominatedOnly && len(names) == 1 && names[0] == e.request.nominatedNode
	if progress.nominatedOnly {
		return nil, true
	}
	if len(names) < minSample {
		*progress = filterProgress{}
		return names, false
	}
	if progress.offered == nil {
		progress.offered = sets.New[string]()
	}
	progress.offered.Insert(names...)
	progress.samples++
	// Each sample starts where the last one ended.
	samplesToCoverAll := len(c.nodes)/len(names) + 1
	if progress.samples <= samplesToCoverAll && c.couldFitOutside(e.request, progress.offered) {
		progress.unfinished = true
		e.due = true
		return nil, true
	}
	offered = progress.offered.UnsortedList()
	*progress = filterProgress{}
	return offered, false
}

// couldFitOutside reports whether r seems to fit, now or by eviction, on a node that has not been offered.
func (c *Cache) couldFitOutside(r *Request, offered sets.Set[string]) bool {
	for name, n := range c.nodes {
		if !offered.Has(name) && (n.viewIfFits(r) != nil || n.fitsAfterEviction(r)) {
			return true
		}
	}
	return false
}
