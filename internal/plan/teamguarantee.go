package plan

import (
	"cmp"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// assignGuarantees sets the guarantor of the running and waiting pods below a team. It returns the running ones that its guarantee
// does not hold.
//
// A parent's guarantee holds first the pods inside its children's, then their running borrowers, and then waiting pods.
// So what a department does not use serves its own teams first.
func (c *teamsCycle) assignGuarantees(t *teamState) (outside []*unit) {
	if len(t.children) == 0 {
		return c.assignOwnGuarantee(t)
	}
	for _, child := range t.children {
		outside = append(outside, c.assignGuarantees(child)...)
	}
	slices.SortFunc(outside, func(a, b *unit) int {
		first, second := a.holders[0], b.holders[0]
		return cmp.Or(first.QueuedAt.Compare(second.QueuedAt), cmp.Compare(first.UID, second.UID))
	})
	for _, u := range outside {
		if t.GuaranteeCaps.Exceeded(workload.Cost{Total: u.usage}, t.inside) == nil {
			u.setGuarantor(t)
		}
	}
	if !t.Guaranteed.IsZero() {
		never := func() bool { return false }
		if len(c.snapshot.Freed) > 0 {
			t.offer(c.snapshot.Capacity, never, func(e *teamEntry) bool { return e.reclaimedBy == t.Name && t.holdBorrower(e) })
		}
		t.offer(c.snapshot.Capacity, never, t.holdBorrower)
	}
	return slices.DeleteFunc(outside, func(u *unit) bool { return u.guarantor == t })
}

// holdBorrower gives a waiting entry room in the guarantee of one of its team's ancestors, and reports whether it did.
// The entry can then evict only outside that ancestor, so it must fit each max up to there as it is.
func (t *teamState) holdBorrower(e *teamEntry) bool {
	if e.guarantor != nil || !e.canBorrow {
		return false
	}
	promised := func(above *teamState) gpu.Usage {
		if above.depth < t.depth {
			return gpu.Usage{}
		}
		return above.taken().Add(above.promised).Subtract(e.reserved())
	}
	var inside []*option
	for _, o := range t.byKey(e.couldStart()) {
		if t.GuaranteeCaps.Exceeded(o.cost, t.inside) == nil && e.namespace.team.exceededMax(o.cost, promised) == nil {
			inside = append(inside, o)
		}
	}
	return t.hold(e, inside)
}

// hold makes the team the guarantor of an entry, unless none of its options is inside. It reports whether it did.
func (t *teamState) hold(e *teamEntry, inside []*option) bool {
	if len(inside) == 0 {
		return false
	}
	e.guarantor, e.inside = t, inside
	e.namespace.team.count(t, inside[0].cost.Total)
	for above := range e.namespace.team.withMax() {
		above.promised = above.promised.Add(inside[0].cost.Total)
	}
	return true
}

// byKey orders options by the first key of the team's guarantee that names their model. The cheapest stay first among equals.
func (t *teamState) byKey(options []*option) []*option {
	if len(options) < 2 {
		return options
	}
	keys := t.Guaranteed.Keys()
	firstKey := func(o *option) int {
		if i := slices.IndexFunc(keys, func(key gpu.Key) bool { return key.IsPattern() && key.Count(o.cost.Total.Cards) > 0 }); i >= 0 {
			return i
		}
		return len(keys)
	}
	return slices.SortedStableFunc(slices.Values(options), func(a, b *option) int { return cmp.Compare(firstKey(a), firstKey(b)) })
}

// assignOwnGuarantee is assignGuarantees for a team without children. Pods that are inside stay so. What is left goes in the queue's order
// to the running borrowers, and to the waiting pods that could start, up to the first that does not fit the cap that they need.
func (c *teamsCycle) assignOwnGuarantee(t *teamState) []*unit {
	t.settleMixedGangs(c.root)
	t.demoteExcess(c.root)
	borrowers, queue := t.outsideOwnGuarantee(), t.queue
	for len(borrowers)+len(queue) > 0 && !t.Guaranteed.IsZero() && !slices.ContainsFunc(t.blocked, blockedCap.holdsUpAll) {
		known := len(t.units)
		if len(queue) == 0 || len(borrowers) > 0 && borrowers[0].place().Compare(queue[0].order) < 0 {
			t.promote(c.root, borrowers[0])
			borrowers = borrowers[1:]
		} else {
			t.holdOwn(c.root, queue[0])
			queue = queue[1:]
		}
		if demoted := t.units[known:]; len(demoted) > 0 { // They get back what their successor does not need.
			borrowers = append(borrowers, demoted...)
			slices.SortFunc(borrowers, byPlace)
		}
	}
	t.outside = t.outsideOwnGuarantee()
	t.demoting = slices.ContainsFunc(t.outside, func(u *unit) bool { return !u.isMarked() })
	return t.outside
}

// holdsUpAll reports whether the cap counts the GPUs of every model.
func (b blockedCap) holdsUpAll() bool {
	key, byModel := b.cap.Key()
	return !byModel || gpu.Key{Name: key}.IsAny()
}

func (u *unit) place() workload.Place {
	place := u.holders[0].place()
	place.Priority = u.priority
	return place
}

func byPlace(a, b *unit) int {
	return cmp.Or(a.place().Compare(b.place()), cmp.Compare(a.holders[0].UID, b.holders[0].UID))
}

func (u *unit) isMarked() bool { return u.all(func(h *Holder) bool { return h.Borrowed }) }

func (t *teamState) outsideOwnGuarantee() []*unit {
	outside := slices.DeleteFunc(slices.Clone(t.units), func(u *unit) bool { return u.guarantor == t })
	slices.SortFunc(outside, byPlace)
	return outside
}

// promote takes a running borrower into the guarantee if that has room. A gang that lacks members stays outside, since they might not fit.
func (t *teamState) promote(root *teamState, u *unit) {
	if u.partial {
		return
	}
	if inside, _ := t.roomFor(root, u.place(), []*option{{cost: workload.Cost{Total: u.usage}}}); len(inside) > 0 {
		u.setGuarantor(t)
	}
}

func (t *teamState) holdOwn(root *teamState, e *teamEntry) {
	if options := e.couldStart(); len(options) > 0 && !e.mustBorrow {
		inside, exceeded := t.roomFor(root, e.place, t.byKey(options))
		if !t.hold(e, inside) && exceeded != nil && !e.canBorrow {
			e.wait = e.newWait(reason.QuotaExceeded)
			e.wait.Exceeded = budget.ExceededErrors{exceeded}
		}
	}
}

// roomFor returns the options that the team's guarantee has room for, if need be once pods of lower priority have left it. If there are none,
// the first that could ever fit holds up the pods that need the same caps. It then returns those too.
func (t *teamState) roomFor(root *teamState, place workload.Place, options []*option) (inside []*option, _ *budget.ExceededError) {
	var later []*option
	for _, o := range options {
		if holdsUp(t.blocked, o.cost) != nil {
			continue
		}
		if exceeded := t.GuaranteeCaps.Exceeded(o.cost, t.inside); exceeded == nil {
			inside = append(inside, o)
		} else if !exceeded.Unresolvable() {
			later = append(later, o)
		}
	}
	if len(inside) > 0 || len(later) == 0 {
		return inside, nil
	}
	if t.Preemption == v1alpha1.PreemptionLowerPriority {
		for _, o := range later {
			short := func(inside gpu.Usage) []budget.Cap { return capsOf(t.GuaranteeCaps.Exceeded(o.cost, inside)) }
			if lower, enough := t.lastInside(t.inside, short, func(u *unit) bool { return u.priority < place.Priority }); enough {
				t.demote(root, lower)
				return []*option{o}, nil
			}
		}
	}
	exceeded := t.GuaranteeCaps.Exceeded(later[0].cost, t.inside)
	for _, limit := range capsOf(exceeded) {
		t.blocked = append(t.blocked, blockedCap{quota: t.GuaranteeCaps, cap: limit})
	}
	if t.head.Behind == "" {
		t.head = Wait{Behind: place.Name, Exceeded: budget.ExceededErrors{exceeded}}
	}
	return nil, exceeded
}

func capsOf(exceeded *budget.ExceededError) (caps []budget.Cap) {
	if exceeded != nil {
		for _, breach := range exceeded.Breaches {
			caps = append(caps, breach.Cap)
		}
	}
	return caps
}

// settleMixedGangs gives one guarantor to each gang of which only some members are marked, as after a crash between two writes,
// or after a replacement had to borrow. One that can neither borrow nor fit the guarantee whole stays as it is marked.
func (t *teamState) settleMixedGangs(root *teamState) {
	for i, u := range t.units {
		if u.isMarked() {
			continue
		}
		marked := newUnit(u.namespace, u.gang, slices.DeleteFunc(slices.Clone(u.holders), func(h *Holder) bool { return !h.Borrowed })...)
		fits := t.GuaranteeCaps.Exceeded(workload.Cost{Total: marked.usage}, t.inside) == nil
		if !fits && !u.all(func(h *Holder) bool { return h.CanBorrow }) {
			marked.team, marked.guarantor, marked.work = t, root, u.work
			t.units[i] = marked
			continue
		}
		for _, h := range u.holders {
			if !h.Borrowed {
				t.uncount(t, h.Usage)
				t.count(root, h.Usage)
			}
		}
		if fits {
			u.setGuarantor(t)
		}
	}
}

// demoteExcess turns pods into borrowers for as long as a guarantee holds more than it may, as it does after it was lowered.
func (t *teamState) demoteExcess(root *teamState) {
	over := t.GuaranteeCaps.CapsOver
	if len(over(t.inside)) == 0 {
		return
	}
	// A reservation may come to nothing, and a pod that is leaving makes room by itself.
	staying := t.stayingUsage(func(h *Holder) bool { return !h.Borrowed })
	excess, _ := t.lastInside(staying, over, func(*unit) bool { return true })
	t.demote(root, excess)
}

// lastInside returns the last pods in the queue's order that can borrow, and without which short returns no cap. It reports whether
// they are enough for that.
func (t *teamState) lastInside(inside gpu.Usage, short func(gpu.Usage) []budget.Cap, may func(*unit) bool) (chosen []*unit, enough bool) {
	if t.demotable == nil {
		t.demotable = []*unit{}
		canLeave := func(h *Holder) bool { return !h.Borrowed && h.CanBorrow && !h.Uncounted }
		for _, n := range t.namespaces {
			t.demotable = append(t.demotable, slices.DeleteFunc(n.unitsOf(t, canLeave), func(u *unit) bool { return !u.all(canLeave) })...)
		}
		slices.SortFunc(t.demotable, byPlace)
	}
	caps := short(inside)
	for _, u := range slices.Backward(t.demotable) {
		if may(u) && slices.ContainsFunc(caps, func(limit budget.Cap) bool { return t.GuaranteeCaps.Used(limit, u.usage) > 0 }) {
			chosen, inside = append(chosen, u), inside.Subtract(u.usage)
			caps = short(inside)
		}
	}
	if len(caps) > 0 {
		return chosen, false
	}
	for i, u := range slices.Backward(chosen) { // A larger one that was chosen later may do alone.
		if with := inside.Add(u.usage); len(short(with)) == 0 {
			chosen, inside = slices.Delete(chosen, i, i+1), with
		}
	}
	return chosen, true
}

func (t *teamState) demote(root *teamState, units []*unit) {
	for _, u := range units {
		u.setGuarantor(root)
	}
	t.units = append(t.units, units...)
	t.demotable = slices.DeleteFunc(t.demotable, func(u *unit) bool { return u.guarantor == root })
}

// stayingUsage returns what the ResourceClaims below a team use, and the wanted pods that are not leaving.
func (t *teamState) stayingUsage(wanted func(*Holder) bool) (sum gpu.Usage) {
	for _, child := range t.children {
		sum = sum.Add(child.stayingUsage(wanted))
	}
	for _, n := range t.namespaces {
		for _, holders := range [][]Holder{n.snapshot.Holders, n.snapshot.Claims} {
			for i := range holders {
				if h := &holders[i]; wanted(h) && !n.isLeaving(h) {
					sum = sum.Add(h.Usage)
				}
			}
		}
	}
	return sum
}

// appendMarks adds the pods whose mark does not say whether the team's own guarantee holds them.
func (t *teamState) appendMarks(marks []Mark) []Mark {
	for _, u := range t.units {
		for _, h := range u.holders {
			if borrowed := u.guarantor != t; h.Borrowed != borrowed {
				at := slices.IndexFunc(t.namespaces, func(n *teamNamespace) bool { return n.snapshot == u.namespace })
				marks = append(marks, Mark{t.namespaces[at].index, h, borrowed})
			}
		}
	}
	return marks
}
