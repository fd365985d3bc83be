package plan

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

// maxOptions bounds the choices of models that are tried for one gang.
const maxOptions = 32

// verdict is what keeps an option from being released. A later one is nearer to that.
type verdict int

const (
	exceedsEmptyQuota verdict = iota
	noSuitableNode
	hoursSpent
	heldUp
	exceedsQuota
	noFreeNode
	nodeKept
	startable
)

// option is one way to release an entry. A gang has one for each choice of models.
type option struct {
	parts []part
	// cost is that of all members, and balance what it is added to.
	cost    workload.Cost
	balance budget.Balance

	verdict  verdict
	exceeded budget.ExceededErrors
	behind   *Wait
	// nodes has each member's node, in the order of the parts, and placed is the cluster with them. Both are nil if none was planned.
	nodes  []string
	placed *occupancy.Cluster
	// scalesUp is true if the option is released for an autoscaler to see, and needsNewNodes if it could not start without one.
	scalesUp, needsNewNodes bool
	// guaranteed is true if its own team's guarantee holds it.
	guaranteed bool
}

// part is the members of one template, at their price.
type part struct {
	members []*Waiting
	// cost is that of one member, and models is set if they are kept to fewer than they accept.
	cost   workload.Cost
	models []string
	// needs is nil for a pod that waits for its ResourceClaims. opaque is true if it does not tell whether the pod would get its GPUs.
	needs  *occupancy.Needs
	opaque bool
	// pricedOn is as in workload.RequestSet.
	pricedOn []string
}

func (p *part) total(each workload.Cost) (sum workload.Cost) {
	for range p.members {
		sum = sum.WithClaim(each)
	}
	return sum
}

func (o *option) opaque() bool {
	return slices.ContainsFunc(o.parts, func(p part) bool { return p.opaque })
}

// lacksNeeds reports whether nothing is known of what some member asks of a node.
func (o *option) lacksNeeds() bool {
	return slices.ContainsFunc(o.parts, func(p part) bool { return p.needs == nil })
}

// pods returns the members, as they would be on nodes.
func (o *option) pods() (pods []occupancy.Pod) {
	for _, p := range o.parts {
		for _, w := range p.members {
			pods = append(pods, occupancy.Pod{UID: w.Pod.UID, Namespace: w.Pod.Namespace, Name: w.Pod.Name, Needs: p.needs, State: occupancy.Assumed})
		}
	}
	return pods
}

// optionsOf prices an entry as the webhooks would if its gates were lifted now. It returns the cheapest options first.
// With oneModel there is an option for each choice of one model for each template.
func (c *cycle) optionsOf(e *entry, oneModel bool, rate func(workload.Cost, budget.Balance) pricing.Fit) []*option {
	balance := c.balanceFor(e)
	headroom := func(cost workload.Cost) pricing.Fit { return rate(cost, balance) }
	return combine(e, balance, func(members []*Waiting) []part {
		if oneModel {
			return c.onOneModelEach(e, members, headroom)
		}
		return []part{c.onAnyModel(members, headroom)}
	})
}

// balanceFor returns the balance without what is still reserved for an entry's own members.
func (c *cycle) balanceFor(e *entry) budget.Balance {
	return budget.Balance{Used: c.balance.Used, Reserved: c.balance.Reserved.Subtract(e.reserved())}
}

// combine returns an option for each choice of one part for each of an entry's templates, the cheapest first.
func combine(e *entry, balance budget.Balance, partsOf func(members []*Waiting) []part) []*option {
	options := []*option{{balance: balance}}
	for _, members := range e.templates() {
		parts := partsOf(members)
		var longer []*option
		for _, o := range options {
			for _, p := range parts {
				longer = append(longer, &option{parts: append(slices.Clone(o.parts), p), cost: o.cost.WithClaim(p.total(p.cost)), balance: balance})
			}
		}
		slices.SortStableFunc(longer, func(a, b *option) int { return slices.Compare(a.cost.Total.Requests[:], b.cost.Total.Requests[:]) })
		options = longer[:min(len(longer), maxOptions)]
	}
	return options
}

// rate is the headroom of the walk, in which a cap that an earlier entry waits for has no room.
func (c *cycle) rate(cost workload.Cost, balance budget.Balance) pricing.Fit {
	fit := c.snapshot.Quotas.Exceeded(cost, balance).Fit()
	if c.blockerOf(cost) != nil {
		return max(fit, pricing.FitsLater)
	}
	return fit
}

// onAnyModel prices a pod, and the others of its template. If it passes one that waits for a cap in GPUs, it is kept to the models that let it pass,
// since the webhooks would also offer it what is left under that cap.
func (c *cycle) onAnyModel(pod []*Waiting, headroom pricing.Headroom) part {
	if claims := pod[0].Claims; claims != nil {
		return part{members: pod, cost: *claims, opaque: true}
	}
	p := c.price(pod, nil, headroom)
	if len(c.blocked) > 0 && !p.opaque && c.snapshot.Quotas.CapsGPUs() {
		p.models, _ = c.modelsOf(p)
	}
	return p
}

// onOneModelEach prices the members of one template on each model that they could have.
func (c *cycle) onOneModelEach(e *entry, members []*Waiting, headroom pricing.Headroom) []part {
	onAny := c.price(members, nil, func(workload.Cost) pricing.Fit { return pricing.FitsNow })
	models, unknown := c.modelsOf(onAny)
	if running := modelsOfRunning(e); slices.ContainsFunc(models, running.Has) {
		models, unknown = slices.DeleteFunc(models, func(name string) bool { return !running.Has(name) }), false
	}
	var parts []part
	for _, model := range models {
		parts = append(parts, c.price(members, []string{model}, headroom))
	}
	if len(parts) == 0 || unknown {
		parts = append(parts, c.price(members, nil, headroom))
	}
	return parts
}

func modelsOfRunning(e *entry) sets.Set[string] {
	models := sets.New[string]()
	if e.rejoins() {
		for _, h := range e.gang.running {
			models.Insert(h.Models...)
		}
	}
	return models
}

// modelsOf returns the models of the nodes that suit a part at its price, and reports whether some have an unknown one.
func (c *cycle) modelsOf(p part) (names []string, unknown bool) {
	if p.opaque {
		return nil, false
	}
	if p.needs.Managed() {
		offered := sets.New[string]()
		for n := range c.cluster.Suitable(p.needs) {
			offered.Insert(n.Models()...)
		}
		return sets.List(offered.Intersection(sets.New(p.pricedOn...))), false
	}
	models := sets.New[string]()
	for n := range c.cluster.Suitable(p.needs) {
		models.Insert(c.snapshot.Inventory.ModelOf(n.Name()))
	}
	unknown = models.Has("")
	return sets.List(models.Delete("")), unknown
}

type needsKey struct {
	template any
	models   string
	cost     workload.Cost
}

// price prices the members of one template together, on these models if there are any.
func (c *cycle) price(members []*Waiting, models []string, headroom pricing.Headroom) part {
	s, w := c.snapshot, members[0]
	p := part{members: members, models: models, opaque: true}
	ungated := *w.Pod // With the gate it would be priced as if it tolerated every taint.
	ungated.Spec.SchedulingGates = workload.OtherGates(w.Pod)
	parsed := workload.Parse(w.Pod)
	if !parsed.Admitted { // The pod is charged from its spec already, so its release costs nothing.
		return p
	}
	var forAll pricing.Headroom
	if c.enforced {
		forAll = func(cost workload.Cost) pricing.Fit { return headroom(p.total(cost)) }
	}
	quote, err := s.Inventory.Price(&ungated, s.Inventory.OnlyOn(parsed.RequestSet, models), forAll, c.keys...)
	if err != nil { // The pod can no longer be priced. The webhooks say why when they deny its release.
		p.cost = workload.PodCost(&w.Pod.Spec, parsed.GPURequests)
		return p
	}
	p.cost, p.pricedOn = workload.PodCost(&w.Pod.Spec, quote.Set.GPURequests), quote.Set.PricedOn
	p.opaque = w.Needs == nil || c.cannotTell(w.Pod, quote.Set)

	key := needsKey{w.Template, strings.Join(models, ","), p.cost}
	if c.needs[key] == nil {
		if quote.Pin != nil {
			ungated.Spec.Affinity = ungated.Spec.Affinity.DeepCopy()
			_ = quote.Pin.ApplyOnLift(&ungated.Spec) // If that fails, the webhooks deny the release and say why.
		}
		if p.opaque {
			c.needs[key] = occupancy.WithoutGPUs(&ungated)
		} else {
			c.needs[key] = occupancy.NeedsOf(&ungated, quote.Set, forAll != nil, c.keys...)
		}
	}
	p.needs = c.needs[key]
	return p
}

// cannotTell reports whether something other than Quotient or the default scheduler with a device plugin finds the pod its GPUs.
func (c *cycle) cannotTell(pod *corev1.Pod, set workload.RequestSet) bool {
	if !set.CountOnly {
		return false
	}
	if scheduler := cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName); scheduler != corev1.DefaultSchedulerName && scheduler != v1alpha1.SchedulerName {
		return true // It may reclaim or divide GPUs by rules of its own.
	}
	return slices.ContainsFunc(set.GPURequests, func(r workload.GPURequest) bool {
		return r.Resource == "" || c.snapshot.Inventory.ServedByDRA(r.Resource)
	})
}

// judge sets an option's verdict, and plans its nodes if it is startable.
func (c *cycle) judge(e *entry, o *option) {
	if c.judgeQuotas(e, o) {
		c.judgeRoom(e, o, (*occupancy.Cluster).PlaceOrPreempt)
	}
}

// judgeQuotas finds the quotas that an option exceeds. It reports false if that, or the queue's order, has settled its verdict.
func (c *cycle) judgeQuotas(e *entry, o *option) bool {
	quotas := c.snapshot.Quotas
	o.exceeded = quotas.Exceeded(o.cost, o.balance)
	if e.rejoins() {
		if whole := quotas.ExceededAlone(o.cost.WithClaim(workload.Cost{Total: e.gang.runningUsage()})); whole != nil {
			o.exceeded = whole
		}
	}
	if o.exceeded.Unresolvable() {
		o.verdict = exceedsEmptyQuota
		return false
	}
	if spent := o.exceeded.Spent(); spent != nil {
		o.verdict, o.exceeded = hoursSpent, spent
		return false
	}
	if o.behind = c.blockerOf(o.cost); o.behind != nil {
		o.verdict = heldUp
	}
	return o.behind == nil
}

// placer adds a pod to a node of a cluster, and returns that node's name, or "".
type placer = func(*occupancy.Cluster, occupancy.Pod) string

// judgeRoom sets the verdict of an option whose exceeded caps are known.
func (c *cycle) judgeRoom(e *entry, o *option, place placer) {
	if o.opaque() {
		o.verdict = o.onQuotaAlone()
	} else {
		c.judgeNodes(e, o, place)
	}
	if o.verdict == startable && c.couldTakeFreedRoom(e, o) {
		o.verdict = nodeKept
	}
}

func (c *cycle) judgeNodes(e *entry, o *option, place placer) {
	pods := o.pods()
	if o.exceeded == nil {
		o.placed, o.nodes = c.cluster.PlaceAll(pods, place)
	}
	switch {
	case o.placed != nil:
		o.verdict = startable
	case !c.fitsEmptyNodes(e, pods):
		o.verdict = noSuitableNode
	case o.exceeded != nil || e.finishesRelease() || slices.ContainsFunc(o.parts, func(p part) bool { return c.cluster.Contested(p.needs) }):
		o.verdict = o.onQuotaAlone()
	default:
		o.verdict = noFreeNode
	}
	if (o.verdict == noSuitableNode || o.verdict == noFreeNode) && c.mayScaleUp(e) {
		o.verdict, o.scalesUp, o.needsNewNodes = o.onQuotaAlone(), true, o.verdict == noSuitableNode
	}
}

// onQuotaAlone returns the verdict that leaves nodes out.
func (o *option) onQuotaAlone() verdict {
	if o.exceeded != nil {
		return exceedsQuota
	}
	return startable
}

// fitsEmptyNodes reports whether the members would have nodes if no other pods ran than those of their gang.
func (c *cycle) fitsEmptyNodes(e *entry, pods []occupancy.Pod) bool {
	if len(pods) == 1 && !e.rejoins() {
		return c.cluster.CountSuitable(pods[0].Needs) > 0
	}
	cluster := c.cluster.Emptied()
	if e.rejoins() {
		ofGang := among(&unit{holders: e.gang.running})
		cluster = c.cluster.Without(func(p *occupancy.Pod) bool { return !ofGang(p) })
	}
	placed, _ := cluster.PlaceAll(pods, (*occupancy.Cluster).Place)
	return placed != nil
}

// mayScaleUp reports whether an entry is among the first few pods, or is the first gang, to lack a node.
func (c *cycle) mayScaleUp(e *entry) bool {
	if e.gang != nil && !e.rejoins() {
		return c.snapshot.ScaleUpPods > 0 && c.unplaced == 0
	}
	return c.unplaced < c.snapshot.ScaleUpPods
}

// freedFor returns the room that evictions have freed for an entry, or nil.
func (c *cycle) freedFor(e *entry) *FreedRoom {
	for i := range c.snapshot.Freed {
		if freed := &c.snapshot.Freed[i]; freed.For.Has(e.first().Pod.UID) {
			return freed
		}
	}
	return nil
}

// couldTakeFreedRoom reports whether a scheduler could put one of the members where pods were evicted for another.
func (c *cycle) couldTakeFreedRoom(e *entry, o *option) bool {
	if c.freedFor(e) != nil {
		return false // Two that have evicted must not wait for each other.
	}
	if o.guaranteed && o.placed != nil {
		return false // It has room of its own, and no guarantee waits for another's victims. If it takes theirs, more are evicted.
	}
	for _, freed := range c.snapshot.Freed {
		if !c.inTeam && e.place.Priority > freed.Priority {
			continue
		}
		isVictim := func(p *occupancy.Pod) bool { return freed.Victims.Has(p.UID) }
		for _, p := range o.parts {
			if p.needs != nil && slices.ContainsFunc(freed.Nodes, func(node string) bool { return c.cluster.CouldLand(p.needs, node, isVictim) }) {
				return true
			}
		}
	}
	return false
}

// choose returns the option of an entry that is nearest to being released.
func (c *cycle) choose(e *entry) *option {
	o := c.best(e, c.optionsOf(e, e.gang != nil, c.rate))
	switch {
	case e.gang == nil && (o.verdict == noSuitableNode || o.verdict == hoursSpent): // Pricing has kept its cheapest model, without regard to CPUs, cordons or how long the wait is.
		if other := c.best(e, c.optionsOf(e, true, c.rate)); other.verdict > o.verdict {
			return other
		}
	case e.gang != nil && !e.gang.id.Declared() && o.needsNewNodes: // A guess must not keep it to a pool that may be unable to grow.
		return c.best(e, c.optionsOf(e, false, c.rate))
	}
	return o
}

func (c *cycle) best(e *entry, options []*option) *option {
	return bestOf(options, func(o *option) { c.judge(e, o) })
}

// bestOf judges the options up to the first that has nodes, and returns the one that is nearest to being released.
func bestOf(options []*option, judge func(*option)) *option {
	best := options[0]
	for _, o := range options {
		judge(o)
		if o.verdict == startable && o.placed != nil {
			return o
		}
		if o.verdict > best.verdict || o.verdict == best.verdict && best.needsNewNodes && !o.needsNewNodes {
			best = o
		}
	}
	return best
}
