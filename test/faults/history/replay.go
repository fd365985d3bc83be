package history

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// staleFor is how long a change, such as a cap that was lowered, may take to reach a replica, which can be frozen or have its watch held up.
const staleFor = 45 * time.Second

// Violation is a broken promise.
type Violation struct {
	// Entry is the index of the write that broke it.
	Entry int
	Text  string
}

// Counts says how much a history has put to the test.
type Counts struct {
	Admitted, Lifted, Resized, Bound, Plain int
	// BoundByModel is the part of Bound that was under caps in GPUs. The others count ResourceClaims.
	BoundByModel, Claimed, Allocated, Deallocated int
	// Gangs counts those that were released whole.
	Gangs int
	// Reclaimed counts the borrowers that were evicted, and Marked the running pods that got or lost the mark.
	Reclaimed, Marked int
}

// State is the cluster at the end of a history.
type State struct {
	Violations []Violation
	Counts     Counts

	// These are by key.
	pods    map[string]pod
	claims  map[string]claim
	quotas  map[string]*Quota
	ledgers map[string]*Ledger
	nodes   map[string]*GPUNode
	teams   map[string]*Team
	usage   map[string]*Usage
	// cards holds every card that was ever published, and caps every cap that a namespace has had.
	cards map[string]card
	caps  map[string][]reign
	// gangs holds every gang that there has been, by name.
	gangs map[string]gangPast
	// steps holds the changes of what each namespace has held, and spentSince the namespaces that have no hours left.
	steps      map[string][]step
	spentSince map[string]time.Time
	// now is the time of the latest entry, and replayed the number of entries.
	now      time.Time
	replayed int
}

type card struct {
	Size
	node string
}

// reign is a cap, and when another replaced it.
type reign struct {
	total
	until time.Time
}

// Replay goes through a history write by write.
func Replay(entries []Entry) *State {
	s := &State{
		pods: map[string]pod{}, claims: map[string]claim{}, quotas: map[string]*Quota{}, ledgers: map[string]*Ledger{}, nodes: map[string]*GPUNode{},
		cards: map[string]card{}, caps: map[string][]reign{}, gangs: map[string]gangPast{}, teams: map[string]*Team{},
		usage: map[string]*Usage{}, steps: map[string][]step{}, spentSince: map[string]time.Time{},
	}
	s.CatchUp(entries)
	return s
}

// CatchUp goes on with the writes that the history has gained since it was last given.
func (s *State) CatchUp(entries []Entry) {
	for ; s.replayed < len(entries); s.replayed++ {
		for _, text := range s.applyAndMeter(entries[s.replayed]) {
			s.Violations = append(s.Violations, Violation{s.replayed, text})
		}
	}
}

func (s *State) apply(e Entry) (violations []string) {
	if e.At.After(s.now) {
		s.now = e.At
	}
	s.noteGang(s.pods[e.Key])
	switch {
	case e.Restart:
		clear(s.pods)
		clear(s.claims)
		clear(s.quotas)
		clear(s.ledgers)
		clear(s.nodes)
		clear(s.usage)
	case e.Pod != nil:
		p, err := readPod(e.Pod)
		if err != nil {
			return []string{fmt.Sprintf("pod %s cannot be read: %v", p.name(), err)}
		}
		before, known := s.pods[e.Key]
		p.wasOverdue = known && before.UID == p.UID && before.overdue(s.now)
		s.pods[e.Key] = p
		if s.noteGang(p); e.Found {
			return nil
		}
		if !known {
			before = pod{Pod: &corev1.Pod{}}
		}
		s.count(before, p)
		return slices.Concat(s.checkQuota(before, p, e.At), s.checkCards(before, p), s.checkRelease(before, p), s.checkHours(before, p), checkPlain(p))
	case e.Claim != nil:
		return s.applyClaim(e)
	case e.Usage != nil:
		return s.applyUsage(e)
	case e.Quota != nil:
		s.quotas[e.Key] = e.Quota
		s.noteHours(e.Quota)
		reigns := s.caps[e.Quota.Metadata.Namespace]
		if len(reigns) > 0 {
			reigns[len(reigns)-1].until = e.At
		}
		s.caps[e.Quota.Metadata.Namespace] = append(reigns, reign{total: e.Quota.cap()})
	case e.Team != nil:
		s.teams[e.Key] = e.Team
	case e.Ledger != nil:
		s.ledgers[e.Key] = e.Ledger
	case e.Node != nil:
		s.nodes[e.Key] = e.Node
		for _, g := range e.Node.Status.GPUs {
			if g.size() != (Size{}) {
				s.cards[g.UUID] = card{g.size(), e.Node.Metadata.Name}
			}
		}
	default:
		delete(s.pods, e.Key)
		delete(s.claims, e.Key)
		delete(s.quotas, e.Key)
		delete(s.ledgers, e.Key)
		delete(s.nodes, e.Key)
		delete(s.usage, e.Key)
	}
	return nil
}

func (s *State) count(before, p pod) {
	switch {
	case p.want == nil && before.UID == "" && len(p.Spec.ResourceClaims) == 0:
		s.Counts.Plain++
	case p.want == nil:
	case before.want == nil:
		s.Counts.Admitted++
	case before.gated() && !p.gated():
		s.Counts.Lifted++
	case *before.want != *p.want:
		s.Counts.Resized++
	case !before.bound() && p.bound():
		s.Counts.Bound++
		if s.quotaOf(p.Namespace).Spec.Total.GPUs != nil {
			s.Counts.BoundByModel++
		}
	}
}

// cost returns what a pod costs on its cards, or on cards of this size while it has none.
func (s *State) cost(p pod, unbound Size) total {
	if p.want == nil || p.ended() || p.gated() || p.overdue(s.now) {
		return total{}
	}
	each := p.want.on(unbound)
	if len(p.holds) > 0 {
		each = Size{}
		for uuid, held := range p.holds {
			each = each.max(held).max(p.want.on(s.cards[uuid].Size))
		}
	}
	return total{Size{}.plus(each, p.want.Count), 1}
}

func (s *State) used(namespace string, unbound Size) (sum total) {
	for _, p := range s.pods {
		if p.Namespace == namespace {
			sum = sum.plus(s.cost(p, unbound))
		}
	}
	return sum
}

// checkQuota holds a write to the caps on all that it raises. A pod that has no card yet counts at its cheapest.
func (s *State) checkQuota(before, p pod, now time.Time) []string {
	if inTeam(p.Namespace) {
		return s.checkTeam(before, p)
	}
	// The room for a bind was found earlier, and only allocated claims have been checked against it since.
	modelsOf := claim.paidModels
	if p.bound() && !before.bound() {
		modelsOf = claim.heldModels
	}
	var allowed total
	for _, r := range s.caps[p.Namespace] {
		// A pod that is bound to a big card has paid for that under any earlier cap.
		if r.until.IsZero() || now.Sub(r.until) < staleFor || p.bound() && !before.bound() {
			allowed = allowed.max(r.total)
		}
	}
	claimed, _ := s.claimsCost(p.Namespace, modelsOf)
	was, is, used := s.cost(before, Small), s.cost(p, Small), s.used(p.Namespace, Small).plus(claimed)
	for i := range is.each() {
		if is.each()[i] > was.each()[i] && used.each()[i] > allowed.each()[i] {
			return []string{fmt.Sprintf("quota exceeded: pod %s takes its namespace to %s, and it is allowed %s", p.name(), used, allowed)}
		}
	}
	if s.quotaOf(p.Namespace).Spec.Total.GPUs == nil {
		return nil
	}
	return s.checkModels("pod "+p.name(), p.Namespace, s.gpusOf(before), s.gpusOf(p), s.gpusIn(p.Namespace, modelsOf))
}

func (s *State) taken(uuid string) (sum Size, holders []string) {
	for _, p := range s.pods {
		if held, on := p.holds[uuid]; on {
			sum, holders = sum.plus(held, 1), append(holders, p.name())
		}
	}
	slices.Sort(holders)
	return sum, holders
}

func (s *State) checkCards(before, p pod) (violations []string) {
	binds := p.want != nil && p.bound() && !before.bound()
	if binds && int64(len(p.holds)) != p.want.Count {
		violations = append(violations, fmt.Sprintf("pod %s is bound with %d cards, and asked for %d", p.name(), len(p.holds), p.want.Count))
	}
	if maps.Equal(before.holds, p.holds) {
		return violations
	}
	for uuid, held := range p.holds {
		c := s.cards[uuid]
		switch sum, holders := s.taken(uuid); {
		case c.node != p.Spec.NodeName:
			violations = append(violations, fmt.Sprintf("pod %s on node %q has card %s of node %q", p.name(), p.Spec.NodeName, uuid, c.node))
		case !c.holds(sum):
			violations = append(violations, fmt.Sprintf("card promised twice: %s has %s, and %v hold %s", uuid, c.Size, holders, sum))
		case binds && held != p.want.on(c.Size):
			violations = append(violations, fmt.Sprintf("pod %s is given %s, and asked for %s", p.name(), held, p.want.on(c.Size)))
		}
	}
	return violations
}

func checkPlain(p pod) []string {
	_, claimed := p.Annotations["quotient.dev/claims"]
	if p.want == nil && (claimed || p.evicted() || p.gated() || p.Spec.SchedulerName != corev1.DefaultSchedulerName) {
		return []string{fmt.Sprintf("pod %s wants no GPU, and was rewritten, gated or evicted", p.name())}
	}
	return nil
}
