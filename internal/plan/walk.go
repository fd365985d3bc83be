package plan

import (
	"slices"
	"time"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

const (
	// maxNodeClaims bounds the entries of one namespace that claim nodes. The others move up as those start.
	maxNodeClaims = 16
	// maxSharedClaims bounds the claims of several namespaces that one plan keeps.
	maxSharedClaims = 64
	// maxJudged is how many entries that stay are priced. After that, only those are that have a chance.
	maxJudged = 64
	// servicePatience is how long an entry keeps nodes that it could have only if a service ended. That may never happen.
	servicePatience = 15 * time.Minute
)

// blockedCap is a cap that an entry waits for.
type blockedCap struct {
	quota budget.Calculator
	cap   budget.Cap
	by    *Wait
}

// holdsUp returns the first of these caps that a cost counts against, or nil.
func holdsUp(blocked []blockedCap, cost workload.Cost) *blockedCap {
	for i := range blocked {
		if b := &blocked[i]; b.quota.Used(b.cap, cost.Total) > 0 {
			return b
		}
	}
	return nil
}

// blockerOf returns the earlier entry that waits for a cap which this cost counts against, or nil.
func (c *cycle) blockerOf(cost workload.Cost) *Wait {
	if b := holdsUp(c.blocked, cost); b != nil {
		return b.by
	}
	return nil
}

// alikeKey is equal for entries that wait for the same reason. Room only shrinks during a walk.
type alikeKey struct {
	template any
	members  int
	source   gang.Source
}

// keyOf reports false for an entry that is like no other.
func keyOf(e *entry) (alikeKey, bool) {
	first := e.first()
	key := alikeKey{template: first.Template, members: len(e.members)}
	if e.gang != nil {
		key.source = e.gang.id.Source
	}
	return key, first.Claims == nil && !e.rejoins() && !slices.ContainsFunc(e.members, func(w *Waiting) bool { return w.Template != first.Template })
}

// consider releases an entry, or records why it stays and keeps room for it.
func (c *cycle) consider(e *entry) {
	if w := c.standsAside(e); w != nil {
		c.addWait(w)
		return
	}
	key, hasKey := keyOf(e)
	if alike := c.alike[key]; hasKey && alike != nil {
		if own := e.newWaitLike(alike); !c.listed[own.Workload()] && len(c.plan.Waits) < maxJudged {
			c.addWait(own)
		}
		return
	}
	c.addEarlierClaims(e)
	if c.judged >= maxJudged && !c.hasChance(e) {
		c.plan.WatchesNodes = true
		return
	}

	o := c.choose(e)
	switch {
	case o.verdict == startable:
		c.release(e, o)
	case c.goesPodByPod(e, o):
		for _, alone := range e.split() {
			c.consider(alone)
		}
	case e.first().Claims != nil && !c.snapshot.Quotas.AnyQueues(): // Without a queue, no room is kept for it.
	default:
		c.judged++
		var forAll bool
		if e.wait, forAll = c.keepWaiting(e, o); forAll && hasKey {
			c.alike[key] = e.wait
		}
		c.addWait(e.wait)
	}
}

// standsAside returns why an entry is passed over whatever room there is, or nil.
func (c *cycle) standsAside(e *entry) *Wait {
	if w := e.incomplete(); w != nil {
		return w
	}
	for _, member := range e.members {
		if !c.reached(member.TakenBackUntil) {
			return e.newWait(reason.TakenBack)
		}
		if b := member.Backoff; b != nil && !c.reached(b.Until) && b.Refused {
			return e.backoffWait(b)
		}
	}
	return nil
}

func (e *entry) backoffWait(b *UngateBackoff) *Wait {
	w := e.newWait(b.Code())
	w.Err = b.Err
	return w
}

// hasChance is a quick test for an entry far back in the queue. It is false only if the entry cannot be released.
func (c *cycle) hasChance(e *entry) bool {
	onEveryModel := func(b blockedCap) bool { _, byModel := b.cap.Key(); return !byModel }
	if slices.ContainsFunc(c.blocked, onEveryModel) {
		return false
	}
	first := e.first()
	if first.Needs == nil || c.mayScaleUp(e) || c.cluster.MayStart(first.Needs) {
		return true
	}
	if e.gang != nil && !e.gang.id.Declared() && slices.ContainsFunc(e.members, func(w *Waiting) bool { return w.Template != first.Template }) {
		return true // It may go pod by pod.
	}
	return !first.Needs.Managed() && c.cannotTell(first.Pod, workload.Parse(first.Pod).RequestSet)
}

// keepWaiting returns why an entry stays, and keeps the cap or the nodes that it waits for. It reports whether the later entries
// that ask for the same would wait for the same reason, with nothing more to keep.
func (c *cycle) keepWaiting(e *entry, o *option) (w *Wait, forAll bool) {
	c.plan.WatchesNodes = c.plan.WatchesNodes || o.verdict > exceedsQuota || c.snapshot.ScaleUpPods > 0 && o.verdict == noSuitableNode
	switch o.verdict {
	case exceedsEmptyQuota: // It is a gang, or a cap has been lowered since the pod was admitted.
		w = e.newWait(reason.QuotaUnresolvable)
		w.Exceeded = o.exceeded
	case noSuitableNode:
		w = e.newWait(reason.NoSuitableNode)
		w.SuitableNodes = c.fewestSuitable(o)
	case hoursSpent: // No room is kept for it, and nobody is evicted.
		w = e.newWait(reason.QuotaExceeded)
		w.Exceeded = o.exceeded
	case heldUp:
		w = e.newWait(reason.Queued)
		w.Behind, w.Exceeded = o.behind.Pod.Name, o.behind.Exceeded
	case exceedsQuota:
		return c.waitForCaps(e, o), false
	case nodeKept:
		return e.newWait(reason.NodeKept), false
	default:
		w = e.newWait(reason.NoFreeNode)
		w.SuitableNodes = c.fewestSuitable(o)
		if w.Nodes = c.claimNodes(e, o); w.Nodes != nil {
			w.Holders = c.holdersOfNodes(e.first().Pod.Namespace, w.Nodes)
			c.short = append(c.short, e)
		}
	}
	return w, w.Nodes == nil
}

func (c *cycle) fewestSuitable(o *option) int {
	fewest := c.cluster.CountSuitable(o.parts[0].needs)
	for _, p := range o.parts {
		fewest = min(fewest, c.cluster.CountSuitable(p.needs))
	}
	return fewest
}

// waitForCaps has an entry hold up those behind it that need the same caps, unless waiting cannot get it the room.
func (c *cycle) waitForCaps(e *entry, o *option) *Wait {
	quotas := c.snapshot.Quotas
	w := e.newWait(reason.QuotaExceeded)
	w.Exceeded = o.exceeded
	if quotas.Exceeded(o.cost, budget.Balance{Used: c.owned}) != nil {
		w.BehindOwnedClaims = true
		return w
	}
	if code, stuck := c.waitsForOldPods(e, o); stuck {
		w.Code, w.Deployment = code, e.first().Revision.Deployment
		return w
	}
	w.BlocksQueue, w.Holders = true, c.holdersOfCap(o.exceeded)
	for _, exceeded := range o.exceeded {
		for _, breach := range exceeded.Breaches {
			c.blocked = append(c.blocked, blockedCap{quotas.Calculator(exceeded.Quota), breach.Cap, w})
		}
	}
	c.short = append(c.short, e)
	return w
}

// claimNodes keeps the nodes that are nearest to free for an entry, and returns them. Only as many entries claim as the quotas could
// hold together, so that a long queue under a small quota does not claim the cluster.
func (c *cycle) claimNodes(e *entry, o *option) []string {
	balance := o.balance
	balance.Reserved = balance.Reserved.Add(c.claimed)
	if len(c.plan.NodeClaims) >= maxNodeClaims || c.snapshot.Quotas.Exceeded(o.cost, balance) != nil {
		return nil
	}
	claim, impatient := NodeClaim{e.rank, o.pods()}, c.reached(e.place.QueuedAt.Add(servicePatience))
	for i := range claim.Pods {
		claim.Pods[i].Impatient = impatient
	}
	nodes := c.addClaim(claim)
	if nodes != nil {
		c.claimed = c.claimed.Add(o.cost.Total)
		c.plan.NodeClaims = append(c.plan.NodeClaims, claim)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func (c *cycle) addClaim(claim NodeClaim) []string {
	claimed, nodes := c.cluster.PlaceAll(claim.Pods, (*occupancy.Cluster).Claim)
	if claimed != nil {
		*c.cluster, c.steers = *claimed, true
	}
	return nodes
}

// addEarlierClaims keeps nodes for the pods of other namespaces that come before an entry.
func (c *cycle) addEarlierClaims(e *entry) {
	for len(c.otherClaims) > 0 && c.otherClaims[0].Place.Compare(e.rank) < 0 {
		c.addClaim(c.otherClaims[0])
		c.otherClaims = c.otherClaims[1:]
	}
}

// release sets room aside for an entry that fits, and releases it unless a member is backing off.
func (c *cycle) release(e *entry, o *option) {
	c.balance.Reserved = o.balance.Reserved.Add(o.cost.Total)
	if o.placed != nil {
		*c.cluster = *o.placed
	}
	if o.scalesUp {
		c.unplaced += len(e.members)
	}
	backingOff := false
	for _, w := range e.members {
		c.owned = c.owned.Subtract(w.Owned)
		if w.Backoff != nil && w.Backoff.Failures >= ReportAfterFailures {
			c.addWait(e.backoffWait(w.Backoff))
		}
		backingOff = backingOff || w.Backoff.active(c.snapshot.Now)
	}
	if backingOff {
		return
	}
	nodes := o.nodes
	for _, p := range o.parts {
		for _, w := range p.members {
			c.released = append(c.released, Holder{Name: w.Pod.Name, UID: w.Pod.UID, Priority: e.place.Priority, Usage: p.cost.Total, Uncounted: true, Revision: w.Revision})
			if w.Claims != nil {
				c.plan.Wake = append(c.plan.Wake, w.Pod)
				continue
			}
			r := Release{Pod: w.Pod, Models: p.models, Needs: p.needs}
			if len(e.members) > 1 {
				r.Gang = e.gang.id
			}
			if nodes != nil {
				r.Node, nodes = nodes[0], nodes[1:]
				r.Prefer = c.needsPointing(w, p.needs)
			}
			c.plan.Release = append(c.plan.Release, r)
		}
	}
}

// needsPointing reports whether a pod's scheduler would otherwise undo the plan. The default one spreads pods, which breaks up the nodes
// that large pods need, and Quotient's own packs as the plan does, but knows of no claims. A pod's own preferences are left to decide.
func (c *cycle) needsPointing(w *Waiting, needs *occupancy.Needs) bool {
	return (!needs.Managed() || c.steers) && c.cluster.CountSuitable(needs) > 1 && !placement.HasPreferences(&w.Pod.Spec)
}

func (c *cycle) addWait(w *Wait) {
	c.listed[w.Workload()] = true
	c.plan.Waits = append(c.plan.Waits, w)
}
