package placement

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unique"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
)

// Reason is why a pod does not fit on a node.
type Reason int

// The reasons from ReasonModel to ReasonTFlops are about one card, and are checked in this order.
const (
	none              Reason = iota
	ReasonFewGPUs            // the node has fewer cards than a request needs
	ReasonNoNIC              // it has no RDMA NIC
	ReasonModel              // the request does not allow the model
	ReasonTooLarge           // an empty card is too small
	ReasonAboveLimit         // on this model the request is above the limit
	ReasonPrice              // the card costs more than was paid
	ReasonUUID               // the request does not allow the card
	ReasonNUMAUnknown        // the request is strict, and the card's NUMA node is unknown
	ReasonUnusable           // the card is unhealthy or excluded
	ReasonNoMPS              // the request is a share, and the card has no MPS server to cap it
	ReasonNotEmpty           // the request needs the card to itself
	ReasonClients            // the card has as many shares as MPS takes clients
	ReasonVRAM               // too little VRAM is free
	ReasonTFlops             // too few TFlops are free
	ReasonCardSets           // a share of several cards finds too few with room in one set of cards, and too few in none
	ReasonResources          // too little CPU, memory, hugepages or pod slots are free
	ReasonNUMA               // a strict request has no room on the NUMA nodes that it may have
	ReasonTogether           // each request fits, but not all of them at once
)

// Code returns the reason code that users see. Several Reasons share one.
func (r Reason) Code() reason.Code {
	return [...]reason.Code{
		ReasonFewGPUs: reason.TooFewGPUs, ReasonNoNIC: reason.NoRDMA, ReasonModel: reason.Model, ReasonTooLarge: reason.TooLarge,
		ReasonAboveLimit: reason.AboveLimit, ReasonPrice: reason.Price, ReasonUUID: reason.UUID, ReasonNUMAUnknown: reason.StrictNUMA,
		ReasonUnusable: reason.UnhealthyGPUs, ReasonNoMPS: reason.NoMPS, ReasonNotEmpty: reason.NoRoom, ReasonClients: reason.MPSClientLimit,
		ReasonVRAM: reason.NoRoom, ReasonTFlops: reason.NoRoom, ReasonResources: reason.NodeResources, ReasonNUMA: reason.StrictNUMA,
		ReasonTogether: reason.ClaimsTogether, ReasonCardSets: reason.MPSCardSets,
	}[r]
}

// Refusal is a group of nodes that do not take a pod for the same reason.
type Refusal struct {
	Nodes []string
	// Reason is 0 where an Obstacle, or a fault of the pod, is the cause.
	Reason Reason
	Code   reason.Code
	// Text is like "needs 10Gi VRAM on one GPU, at most 5Gi free".
	Text string
}

// commaBeforeCount matches what starts a group of nodes in kube-scheduler's tally, as in "1 this, 2 that".
var commaBeforeCount = regexp.MustCompile(`,( [1-9])`)

// Tagged returns the refusal as kube-scheduler should quote it: the text, the pod's parking mark if it gets one, and the code's tag.
// The text may quote the pod, so anything in it that looks like the start of another group or like a mark is changed.
func (r Refusal) Tagged(parkingMark string) string {
	text := strings.ReplaceAll(" "+r.Text, reason.ParkingMarkPrefix, " (parked ")[1:]
	return r.Code.Tag(commaBeforeCount.ReplaceAllString(text, ";$1") + parkingMark)
}

// misfit is why a pod does not fit on one node.
type misfit struct {
	why Reason
	// need says what the pod needs. Nodes with the same need are grouped, and the text describes the one with the largest have.
	need string
	have int64
	// describe says what the node has. It is called for only one node of a group.
	describe func() string
	// code overrides why.Code(), if set.
	code reason.Code
}

// Explain groups the nodes that p does not fit on by reason, the largest group first.
func Explain(p *Pod, nodes []*Node) []Refusal {
	var refusals []Refusal
	var nearest []misfit
	byState := map[unique.Handle[state]]misfit{}
	for _, n := range nodes {
		m, known := byState[n.state]
		if !known || p.namesUUIDs() {
			m = whyNot(p, n)
			byState[n.state] = m
		}
		if m.why == none {
			continue
		}
		i := slices.IndexFunc(nearest, func(g misfit) bool { return g.why == m.why && g.need == m.need })
		if i < 0 {
			i = len(nearest)
			refusals = append(refusals, Refusal{Reason: m.why, Code: cmp.Or(m.code, m.why.Code())})
			nearest = append(nearest, m)
		}
		refusals[i].Nodes = append(refusals[i].Nodes, n.name)
		if m.have > nearest[i].have {
			nearest[i] = m
		}
	}
	for i, m := range nearest {
		refusals[i].Text = m.need
		if m.describe != nil {
			refusals[i].Text += ", " + m.describe()
		}
	}
	slices.SortStableFunc(refusals, func(a, b Refusal) int { return cmp.Compare(len(b.Nodes), len(a.Nodes)) })
	return refusals
}

func whyNot(p *Pod, n *Node) misfit {
	np := newNodePlacement(p, n)
	if m := np.firstMisfit(np.whyNoCards); m.why != none {
		return m
	}
	if r, short := n.free().lacks(p.nodeResources); short {
		return shortOf(ReasonResources, r, p.nodeResources[r], n.free()[r], "")
	}
	if m := np.firstMisfit(np.whyNoZones); m.why != none {
		return m
	}
	s := newSearch(p, n)
	if s.run() {
		return misfit{}
	}
	if i, j, found := s.conflictingRequests(); found {
		return misfit{why: ReasonTogether, code: reason.StrictNUMA, need: fmt.Sprintf(
			"containers %s and %s run together, and for numa: strict need sets of NUMA nodes that overlap but differ; size them alike, or use numa: prefer",
			p.gpuRequests[i].Containers[0], p.gpuRequests[j].Containers[0])}
	}
	if s.gaveUp() {
		return misfit{why: ReasonTogether, need: fmt.Sprintf("its %d claims fit one by one, and %d tries found no way to fit them together", len(p.gpuRequests), maxSteps)}
	}
	return misfit{why: ReasonTogether, need: fmt.Sprintf("its %d claims fit one by one, but not together", len(p.gpuRequests))}
}

func (np *nodePlacement) firstMisfit(check func(i int) misfit) misfit {
	for i := range np.pod.gpuRequests {
		if m := check(i); m.why != none {
			if len(np.pod.gpuRequests) > 1 {
				m.need = "container " + np.pod.gpuRequests[i].Containers[0] + " " + m.need
			}
			return m
		}
	}
	return misfit{}
}

// whyNoCards drops cards reason by reason, and reports the reason that leaves too few for request i.
func (np *nodePlacement) whyNoCards(i int) misfit {
	req, n := &np.pod.gpuRequests[i], np.node
	switch {
	case len(n.cards) == 0:
		return misfit{why: ReasonFewGPUs, code: reason.NodeUnmanaged, need: "needs " + gpus(req.Count) + ", and Quotient manages none there"}
	case len(n.cards) < req.Count:
		return tooFew(ReasonFewGPUs, "needs "+gpus(req.Count), len(n.cards), "installed")
	case req.RDMA && len(n.nics) == 0:
		return misfit{why: ReasonNoNIC, need: "needs an RDMA NIC, 0 installed"}
	}
	// A card without a size must not pass for one that would be large enough.
	left := slices.DeleteFunc(indices(len(n.cards)), func(c int) bool { return sizeless(n.models[n.cards[c].model]) })
	if len(left) < req.Count {
		left = slices.DeleteFunc(left, func(c int) bool { return !n.usable(c) })
		return np.describeMisfit(i, ReasonUnusable, nil, 0, len(left))
	}
	for why := ReasonModel; why <= ReasonTFlops; why++ {
		stopped := func(c int) bool { return np.onCard(i, c).why == why }
		if first := slices.IndexFunc(left, stopped); first >= 0 {
			before := slices.Clone(left)
			left = slices.DeleteFunc(left, stopped)
			if len(left) < req.Count {
				return np.describeMisfit(i, why, before, before[first], len(left))
			}
		}
	}
	if most := np.mostTogether(i, left); most < req.Count {
		return tooFewTogether(req, "", most)
	}
	return misfit{}
}

func tooFewTogether(req *gpuRequest, where string, have int) misfit {
	return tooFew(ReasonCardSets, "needs "+gpus(req.Count)+where+" that are all under one MPS server or all under none", have, "with room")
}

// describeMisfit describes the reason that ruled out card c. cards had passed the earlier checks, and left of them pass this one.
func (np *nodePlacement) describeMisfit(i int, why Reason, cards []int, c, left int) misfit {
	req, n := &np.pod.gpuRequests[i], np.node
	model, needs := n.models[n.cards[c].model], "needs "+gpus(req.Count)
	switch why {
	case ReasonModel:
		return tooFew(why, needs+describeLists("model", req.Models, req.ExcludedModels), left, "installed")
	case ReasonUUID:
		return tooFew(why, needs+describeLists("UUID", req.UUIDs, req.ExcludedUUIDs), left, "installed")
	case ReasonNUMAUnknown:
		return tooFew(why, needs+" with a known NUMA node for numa: strict", left, "known")
	case ReasonUnusable:
		return tooFew(why, needs, left, "healthy and not excluded")
	case ReasonNotEmpty:
		return tooFew(why, needs+" to itself", left, "empty")
	case ReasonNoMPS:
		return tooFew(why, needs+" under a healthy MPS server to cap its share", left, "served")
	case ReasonClients:
		need := fmt.Sprintf("%s with room for %s under MPS's limit of %d", needs, english.Plural(len(req.Containers), "more container", ""), n.cards[c].maxClients)
		return tooFew(why, need, left, "below it")
	case ReasonAboveLimit:
		dim, _ := req.AboveLimitOn(model)
		return misfit{why: why, need: fmt.Sprintf("its request of %s on %s is above its limit of %s",
			amount(dim, np.onCard(i, c).request[dim]), model.Name, dim.Describe(req.Limits.On(model, req.Requests)[dim]))}
	case ReasonPrice:
		return misfit{why: why, need: describeUnderpayment(req, model)}
	case ReasonTooLarge:
		dim := gpu.VRAM
		if np.onCard(i, c).request[dim] <= model.Capacity[dim] {
			dim = gpu.TFlops
		}
		return np.tooLittle(i, why, dim, cards, n.capacity, " on a card")
	case ReasonVRAM:
		return np.tooLittle(i, why, gpu.VRAM, cards, n.freeOn, " free")
	default:
		return np.tooLittle(i, why, gpu.TFlops, cards, n.freeOn, " free on those with enough VRAM")
	}
}

func tooFew(why Reason, need string, have int, what string) misfit {
	return misfit{why: why, need: need, have: int64(have), describe: func() string { return fmt.Sprintf("%s%d %s", atMost(int64(have)), have, what) }}
}

// tooLittle describes a shortage by the Count-th roomiest card. A request for a share is described as a share, as its author wrote it.
func (np *nodePlacement) tooLittle(i int, why Reason, dim gpu.Dimension, cards []int, room func(int) gpu.Amounts, what string) misfit {
	req := &np.pod.gpuRequests[i]
	// The cards that have enough go first, since a share is a different amount on each model.
	spare := func(c int) int64 { return room(c)[dim] - np.onCard(i, c).need()[dim] }
	slices.SortStableFunc(cards, func(a, b int) int { return cmp.Compare(spare(b), spare(a)) })
	c := cards[req.Count-1]
	need := np.onCard(i, c).request[dim]
	have := room(c)[dim]
	format := dim.Describe
	where := " on one GPU"
	if req.Count > 1 {
		where = " on each of " + gpus(req.Count)
	}
	if need == 0 {
		return misfit{why: why, need: fmt.Sprintf("needs some unreserved %s%s, 0 free", dimensionNames[dim], where)}
	}
	if req.Requests[dim].Kind == gpu.Share {
		need, have = req.Requests[dim].Value, gpu.Scale(have, gpu.WholeShare, np.node.capacity(c)[dim])
		format = func(v int64) string { return dim.FormatSize(gpu.Size{Kind: gpu.Share, Value: v}) }
	}
	return misfit{
		why: why, need: "needs " + format(need) + " " + dimensionNames[dim] + where,
		have: have, describe: func() string { return atMost(have) + format(have) + what },
	}
}

func describeUnderpayment(req *gpuRequest, model gpu.Model) string {
	if key, unpaid := req.unpaidKey(model); unpaid {
		return fmt.Sprintf("it would count %s against the cap on %s GPUs on %s, and its quota was charged %s",
			gpu.FormatCards(key.Count(req.CardsOn(model))), key.Name, model.Name, gpu.FormatCards(key.Count(req.Cards)))
	}
	kind, cost, paid := "request", req.On(model).Requests, req.Price.Requests
	if paid.Covers(cost) {
		kind, cost, paid = "limit", req.On(model).Limits, req.Price.Limits
	}
	dim := gpu.VRAM
	if cost[dim] <= paid[dim] {
		dim = gpu.TFlops
	}
	return fmt.Sprintf("its %s would cost %s on %s, and its quota was charged %s", kind, amount(dim, cost[dim]), model.Name, dim.Describe(paid[dim]))
}

// whyNoZones says what is short on the best zones that strict request i may have.
func (np *nodePlacement) whyNoZones(i int) misfit {
	req, choices := &np.pod.gpuRequests[i], np.zoneChoices(i)
	switch {
	case !req.strict():
		return misfit{}
	case len(np.node.zones) > maxZones:
		return misfit{why: ReasonNUMA, need: fmt.Sprintf("numa: strict works with up to %d NUMA nodes, not %d", maxZones, len(np.node.zones))}
	case len(choices) == 0:
		return misfit{why: ReasonNUMA, need: fmt.Sprintf("numa: strict needs the CPU, memory and NICs for %s on known NUMA nodes, and all of them together have too little", gpus(req.Count))}
	}
	set := "one NUMA node for numa: strict"
	if size := choices[0].size(); size > 1 {
		set = fmt.Sprintf("%d NUMA nodes for numa: strict", size)
	}
	where := " on " + set
	mostCards, mostTogether := 0, 0
	nearest := misfit{have: -1}
	clashed := false
	for _, zones := range choices {
		cards := slices.DeleteFunc(indices(len(np.requestsOn)), func(c int) bool { return np.onCard(i, c).why != none || !np.isOnZones(zones, i, c) })
		together := np.mostTogether(i, cards)
		mostCards = max(mostCards, len(cards))
		mostTogether = max(mostTogether, together)
		if together < req.Count {
			continue
		}
		_, room := np.zoneRoom(i, zones)
		r, short := room.lacks(req.local)
		switch {
		case !short && !np.conflicts(i, zones):
			return misfit{}
		case !short:
			clashed = true
		case room[r] > nearest.have:
			nearest = shortOf(ReasonNUMA, r, req.local[r], room[r], where)
		}
	}
	switch {
	case clashed:
		return misfit{why: ReasonNUMA, need: "needs " + set + ", and those with room overlap a different set that a strict pod holds; wait for it to end, or use numa: prefer"}
	case mostCards < req.Count:
		return tooFew(ReasonNUMA, "needs "+gpus(req.Count)+where, mostCards, "with room")
	case mostTogether < req.Count:
		return tooFewTogether(req, where, mostTogether)
	}
	return nearest
}

func shortOf(why Reason, r int, need, have int64, where string) misfit {
	format, name := gpu.VRAM.Describe, string(resourceNames[r])
	switch r {
	case cpu:
		format, name = func(v int64) string { return strconv.FormatFloat(float64(v)/1000, 'f', -1, 64) }, "CPU"
	case podSlots:
		name = "pod slot"
	}
	return misfit{
		why: why, need: "needs " + format(need) + " " + name + where,
		have: have, describe: func() string { return atMost(have) + format(have) + " free" },
	}
}

var dimensionNames = [...]string{gpu.TFlops: "TFlops", gpu.VRAM: "VRAM"}

func amount(dim gpu.Dimension, v int64) string { return dim.Describe(v) + " " + dimensionNames[dim] }

func atMost(v int64) string {
	if v == 0 {
		return ""
	}
	return "at most "
}

func gpus(n int) string {
	if n == 1 {
		return "one GPU"
	}
	return strconv.Itoa(n) + " GPUs"
}

// describeLists describes a request's lists of models or UUIDs, short enough for an event.
func describeLists(of string, wanted, excluded []string) string {
	var text string
	if len(wanted) > 0 {
		text = fmt.Sprintf(" of %s %.120s", of, strings.Join(wanted, " or "))
	}
	if len(excluded) > 0 {
		text += fmt.Sprintf(" not of %s %.120s", of, strings.Join(excluded, " or "))
	}
	return text
}
