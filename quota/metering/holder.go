package metering

import (
	"time"
	"unique"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/quota/internal/podstore"
)

// maxAmount bounds each amount of one holder far above any real one, so that no sum overflows.
const maxAmount = 1 << 31

// holder is a bound pod or an allocated ResourceClaim.
type holder struct {
	uid     types.UID
	account *account
	// held is shared with the holders that have the same.
	held  unique.Handle[holding]
	since time.Time

	measurement measurement
	measuredAt  time.Time
	// reported is true only while measurements are read, once its own has been.
	reported bool

	// Either pod or claim is set.
	pod   *podstore.Pod
	claim *heldClaim
	// nodeModel is the model that the pod's node had when it was priced.
	nodeModel unique.Handle[string]
}

type heldClaim struct {
	// consumer names the pod that the claim was made for.
	consumer string
	// guessed is set if it is priced on an unknown card.
	guessed *resourcev1.ResourceClaim
}

func (h *holder) holding() holding { return h.held.Value() }

// holding is what a holder is charged for.
type holding struct {
	cards    gpu.Cards
	requests gpu.Amounts
	user     string
}

func holdingOf(cost gpu.Usage, user string) holding { return holding{cost.Cards, cost.Requests, user} }

func (h holding) amounts() usage.Amounts {
	return usage.Amounts{usage.GPUs: h.cards.Total(), usage.TFlops: h.requests[gpu.TFlops], usage.VRAM: h.requests[gpu.VRAM] / gpu.MiB}
}

// count adds amounts from a time on, or ends them if sign is -1. It divides them among the holder's models as its GPUs are.
func (h *holder) count(amounts usage.Amounts, sign int64, since time.Time) {
	if amounts == (usage.Amounts{}) {
		return
	}
	held := h.holding()
	total := held.cards.Total()
	for set, cards := range held.cards.All() {
		var part usage.Amounts
		for measure, amount := range amounts {
			part[measure] = sign * min(gpu.Scale(amount, cards, total), maxAmount)
		}
		h.account.Hold(usage.Holding{Model: set, User: held.user}, part, since)
	}
}

// begin starts to count a holder. A version, unless it is empty, is stored for the next leader.
func (m *Meter) begin(h *holder, version string) {
	m.holders[h.uid] = h
	h.count(h.holding().amounts(), 1, h.since)
	if m.writeIn(h.account, firstInterval); version != "" {
		h.account.versions[h.uid] = version
		m.writeSoon(h.account)
	}
}

// end stops counting a holder. Its time may not outlast it in the API server, so that is written soon.
func (m *Meter) end(h *holder, at time.Time) {
	h.setMeasurement(measurement{}, usage.Latest(at, h.measuredAt))
	h.count(h.holding().amounts(), -1, usage.Latest(at, h.since))
	delete(m.holders, h.uid)
	delete(h.account.versions, h.uid)
	m.writeSoon(h.account)
}

// change has a holder hold something else. For the time in which it may have held either, it counts the smaller, or nothing if neither is.
func (m *Meter) change(h *holder, to holding, version string, when interval) {
	from := h.holding()
	if to == from && version == h.account.versions[h.uid] {
		return
	}
	larger := to.requests.Max(from.requests)
	shrinks, grows := larger != to.requests, larger != from.requests
	end, start := when.seen, when.seen
	if shrinks || when.listed {
		end = usage.Latest(when.from, h.since)
	}
	if !grows && !when.listed {
		start = end
	}
	m.end(h, end)
	h.held, h.since = unique.Make(to), start
	m.begin(h, version)
}

// resumes reports whether a holder with this version has had its size since the account's start.
func (a *account) resumes(uid types.UID, version string) bool {
	return version == "" || a.recalled[string(uid)] == version
}
