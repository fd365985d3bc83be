package explain

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
)

// quotaState is a namespace's quotas and what is taken of them. The documents of a file change it one after the other.
type quotaState struct {
	quotas  budget.Quotas
	balance budget.Balance
	team    teamState
	// queued counts the pods that earlier documents would add to the queue.
	queued int64
	// counted is true if the balance includes the pods that exist.
	counted bool
	// hidden is true if the quotas could not be read.
	hidden bool
	// stored is true if the cluster has an enforcing quota, which the server's prices go by.
	stored bool
	// edited is true once a document has changed a quota or replaced pods, so that the server's view no longer applies.
	edited bool
	// charged is true once a document has been added to the balance.
	charged bool
}

// unlikeServer reports whether the documents have changed what a dry run goes by.
func (s *quotaState) unlikeServer() bool { return len(s.quotas) > 0 && (s.edited || s.charged) }

// inTeam reports whether the namespace has a team, even if nothing has been reported of that yet.
func (s *quotaState) inTeam() bool { return s.quotas.TeamQuota() != nil }

// terms returns those of the quotas and the team together.
func (s *quotaState) terms() budget.Terms {
	terms := s.quotas.Terms(func() budget.Balance { return s.balance })
	if s.team.own == nil {
		return terms
	}
	now := func(cost workload.Cost) pricing.Fit {
		_, exceeded := s.team.room(cost)
		return exceeded.Fit()
	}
	return terms.Within(now, func(cost workload.Cost) pricing.Fit { return s.team.exceededAlone(cost).Fit() }, s.team.keys())
}

func together(cost workload.Cost, pods int) workload.Cost {
	cost.Total = cost.Total.Times(int64(pods))
	return cost
}

// room returns how many pods of a cost the quotas and the team can take. If that is none, it also returns what lacks the room.
func (s *quotaState) room(cost workload.Cost) (int64, budget.ExceededErrors) {
	inQuotas, ofQuotas := s.quotas.Room(cost, s.balance)
	inTeam, ofTeam := s.team.room(cost)
	return min(inQuotas, inTeam), append(ofQuotas, ofTeam...)
}

func (s *quotaState) exceeded(cost workload.Cost) budget.ExceededErrors {
	_, exceeded := s.room(cost)
	return exceeded
}

func (s *quotaState) exceededAlone(cost workload.Cost) budget.ExceededErrors {
	return append(s.quotas.ExceededAlone(cost), s.team.exceededAlone(cost)...)
}

func (s *quotaState) exceededWhileQueued(cost workload.Cost) budget.ExceededErrors {
	return append(s.quotas.ExceededWhileQueued(cost, s.balance), s.team.exceededAlone(cost)...)
}

// add puts new pods or claims on the balance.
func (s *quotaState) add(usage gpu.Usage) {
	s.balance.Used = s.balance.Used.Add(usage)
	s.team.add(usage)
}

// release takes pods off the balance. Where their nodes cannot be seen, each frees a GPU of one of the models that it was admitted for.
func (s *quotaState) release(usage gpu.Usage) {
	cards := s.balance.Used.Cards.Above(usage.Cards)
	s.balance.Used = s.balance.Used.Subtract(usage)
	s.balance.Used.Cards = cards
	s.team.remove(team.Use{Used: usage})
}

// whenEmpty is the headroom of the quotas without any pod.
func (s *quotaState) whenEmpty(cost workload.Cost) pricing.Fit {
	return s.exceededAlone(cost).Fit()
}

// pricer returns what a pod costs under this headroom, since admission falls back on cheaper models as a quota fills.
type pricer func(pricing.Headroom) workload.Cost

// outcome is what would become of some new pods.
type outcome struct {
	// admitted counts those that the quotas have room for, and queued those that would wait for room.
	admitted, queued int64
	// borrowing counts those of the admitted that their team's guarantee has no room for, and teamLacks is what it lacks for the queued.
	borrowing int64
	teamLacks budget.ExceededErrors
	// causes says why the rest would be denied.
	causes []cause
}

// admit charges up to wanted copies of a pod, and queues those that do not fit if a quota has a queue.
func (s *quotaState) admit(pod *corev1.Pod, price pricer, wanted int64) outcome {
	return s.admitBy(s.charge, pod, price, wanted)
}

// admitBy is admit with another function in place of charge.
func (s *quotaState) admitBy(charge func(pricer, int64) int64, pod *corev1.Pod, price pricer, wanted int64) outcome {
	// Every new pod passes through the queue, even one that has room.
	queueRoom, err := s.quotas.QueueRoom(pod, s.queued)
	if err != nil {
		return outcome{causes: []cause{because(reason.QueueFull, err.Error())}}
	}
	if workload.Held(pod) && !workload.Queued(pod) { // It costs nothing until another controller lifts its gate.
		if exceeded := s.exceededAlone(price(s.whenEmpty)); exceeded != nil {
			return outcome{causes: quotaCauses(exceeded.Causes(), change{pods: 1})}
		}
		return outcome{admitted: wanted}
	}
	var result outcome
	behindHead := !s.edited && s.quotas.AnyQueues() && s.quotas.QueueHead() != nil && !s.quotas.OutranksQueue(pod)
	if gang.Of(pod).Declared() {
		return s.admitGang(charge, pod, price, wanted, queueRoom, behindHead)
	}
	if !behindHead {
		result = s.start(charge, price, wanted, 0)
	}
	left := wanted - result.admitted
	if left == 0 {
		return result
	}
	terms := s.terms()
	headroom := terms.Headroom
	if terms.Queue != nil {
		headroom = terms.Queue
	}
	if exceeded := s.exceededWhileQueued(price(headroom)); exceeded != nil {
		result.causes = quotaCauses(exceeded.Causes(), change{pods: left})
		return result
	}
	s.enqueue(&result, pod, left, queueRoom)
	return result
}

// admitGang is admitBy for the pods of a declared gang. Under any quota they wait for room for all, and are not denied for lack of it.
func (s *quotaState) admitGang(charge func(pricer, int64) int64, pod *corev1.Pod, price pricer, wanted, queueRoom int64, behindHead bool) outcome {
	if err := s.quotas.CheckGang(pod, price(s.terms().HeadroomFor(pod))); err != nil {
		if exceeded, overCap := errors.AsType[budget.ExceededErrors](err); overCap {
			return outcome{causes: forWholeGang(quotaCauses(exceeded.Causes(), change{pods: 1}), pod)}
		}
		return outcome{causes: []cause{because(reason.Of(err, reason.QueueFull), err.Error())}}
	}
	if exceeded := s.team.exceededAlone(together(price(s.terms().HeadroomFor(pod)), gang.AlikePods(pod))); exceeded != nil {
		return outcome{causes: forWholeGang(quotaCauses(exceeded.Causes(), change{pods: 1}), pod)}
	}
	var result outcome
	if !behindHead {
		result = s.start(charge, price, wanted, min(int64(gang.AlikePods(pod)), wanted))
	}
	s.enqueue(&result, pod, wanted-result.admitted, queueRoom)
	return result
}

// start charges the pods that could leave the queue now: in a team first those inside its guarantee, and then those that would borrow.
// The first members of them start on the same side or not at all.
func (s *quotaState) start(charge func(pricer, int64) int64, price pricer, wanted, members int64) (result outcome) {
	scopes := []teamScope{s.team.scope}
	if s.team.own != nil {
		if scopes = []teamScope{inGuaranteeAfterQueue}; s.team.scope == belowMax && s.team.lends() {
			scopes = append(scopes, belowMax)
		}
	}
	defer s.team.within(s.team.scope)()
	for i, scope := range scopes {
		s.team.scope = scope
		if spare := *s; result.admitted > 0 || spare.charge(price, members) == members {
			n := charge(price, wanted-result.admitted)
			result.admitted, result.borrowing = result.admitted+n, int64(i)*n
		}
	}
	if result.admitted < wanted && s.team.own != nil {
		_, result.teamLacks = s.team.room(together(price(s.terms().Headroom), int(max(members-result.admitted, 1))))
	}
	return result
}

// enqueue adds as many of the pods that are left to the queue as it has room for.
func (s *quotaState) enqueue(result *outcome, pod *corev1.Pod, left, queueRoom int64) {
	result.queued = min(left, queueRoom)
	s.queued += result.queued
	if result.queued < left {
		_, err := s.quotas.QueueRoom(pod, s.queued)
		result.causes = []cause{because(reason.QueueFull, err.Error())}
	}
}

// charge adds as many pods to the balance as fit, up to wanted, and returns their number.
func (s *quotaState) charge(price pricer, wanted int64) int64 {
	var admitted int64
	for admitted < wanted {
		cost := price(s.terms().Headroom)
		room, _ := s.room(cost)
		if room == 0 {
			break
		}
		n := min(room, wanted-admitted)
		admitted += n
		s.charged = s.charged || cost.Total.Workers > 0
		s.add(cost.Total.Times(n))
	}
	return admitted
}

func (s *quotaState) queuedNotice(pods int64, cost workload.Cost) string {
	waits := english.Plural(int(pods), "pod", "") + " would wait in the queue, uncharged, until "
	if spent := s.exceeded(cost).Spent(); spent != nil {
		return waits + "there are hours left in " + spent.Describe()
	}
	where := "the quota"
	if s.inTeam() {
		where = "the team, any quota"
	}
	return waits + where + " and the nodes have room"
}

// change is what a quota was asked to admit: some new pods, or else a resize.
type change struct {
	pods   int64
	resize bool
	// claims is true if it is the pods' ResourceClaims that were asked for.
	claims bool
}

// quotaCauses words the caps that a change breaks.
func quotaCauses(breaches []reason.Cause, asked change) []cause {
	causes := make([]cause, len(breaches))
	for i, c := range breaches {
		b := budget.Breach{Cap: budget.Cap(c.Cap), Asked: c.Asked, Used: c.Used, Reserved: c.Reserved, Allowed: c.Allowed, Unresolvable: c.Code == reason.QuotaUnresolvable}
		if key, inHours := b.Cap.HoursKey(); inHours {
			causes[i] = hoursCause(c, key)
			continue
		}
		if c.Team != "" {
			causes[i] = teamCause(c, b, asked)
			continue
		}
		causes[i] = cause{Reason: c.Code, Quota: c.Quota, Cap: c.Cap, Message: "quota " + c.Quota + ", " + b.String(), Remedy: quotaRemedy(b, asked)}
	}
	return causes
}

// quotaRemedy says how much would fit, and how far the cap would have to be raised.
func quotaRemedy(b budget.Breach, asked change) string {
	return remedyFor(b, asked, "other GPU pods", "spec."+b.Cap.Field())
}

// remedyFor is quotaRemedy for a cap in this field, whose room these others hold.
func remedyFor(b budget.Breach, asked change, others, field string) string {
	needed, verb, where := b.Asked, "ask for", " on each GPU"
	if b.Cap.Total() {
		needed, where = gpu.Sum(b.Taken(), gpu.Scale(b.Asked, max(asked.pods, 1), 1)), " in all"
		if asked.resize {
			verb = "add"
		}
	}
	key, inGPUs := b.Cap.Key()
	switch dimension, isAmount := b.Cap.Dimension(); {
	case inGPUs:
		where = " GPUs" + where
	case !isAmount:
		where = ""
	case dimension == gpu.TFlops && asked.claims:
		where = " TFlops" + where
	case dimension == gpu.TFlops:
		where = " TFlops" + where + " (unless a pod names its TFlops, they follow its VRAM)"
	}

	remedy := fmt.Sprintf("have an admin raise %s to %s.", field, b.Cap.Describe(roundUp(b.Cap, needed)))
	left := roundDown(b.Cap, b.Left())
	offersModel := inGPUs && !gpu.Key{Name: key}.IsAny()
	if offersModel && asked.claims {
		remedy = "select only a model that has room, or " + remedy
	} else if offersModel {
		remedy = "allow a model that has room, or " + remedy
	}
	if left > 0 {
		remedy = fmt.Sprintf("%s at most %s%s, or %s", verb, b.Cap.Describe(left), where, remedy)
	}
	switch {
	case b.Unresolvable:
		remedy = "Waiting cannot help: " + remedy
	case left == 0 && !offersModel:
		remedy = "Wait for " + others + " to end, or " + remedy
	default:
		remedy = "Wait for " + others + " to end, " + remedy
	}
	if b.Reserved > 0 {
		remedy += " What is reserved for pods that something else then refused is freed within 90 s."
	}
	return remedy
}

// roundDown rounds VRAM to whole MiB, which a message shows exactly. Other amounts are always shown exactly.
func roundDown(limit budget.Cap, amount int64) int64 {
	if d, ok := limit.Dimension(); ok && d == gpu.VRAM {
		return amount - amount%gpu.MiB
	}
	return amount
}

func roundUp(limit budget.Cap, amount int64) int64 {
	if down := roundDown(limit, amount); down < amount {
		return gpu.Sum(down, gpu.MiB)
	}
	return amount
}
