// Package watchdog holds containers to their VRAM limits. MPS alone cannot: it caps each process separately, and only if the
// process keeps its variables. A Watchdog compares a card's reading with its shares, and Pause and Kill end a container.
package watchdog

import (
	"cmp"
	"slices"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/meter"
)

const (
	// slack is how far a share may pass its limit or its request, because MPS and the driver may count a context differently.
	slack = 64 * gpu.MiB
	// A card is short when its shares leave less than 1/shortBelow of it free, or less than its failing shares lack.
	shortBelow = 20
)

// Share is what some containers hold together of one card's VRAM, in bytes.
type Share struct {
	Containers     []string
	Request, Limit int64
}

// Card is a GPU with its shares, and its last reading.
type Card struct {
	UUID   string
	VRAM   int64
	Shares []Share
	// Restarting is the sum of the requests of shares whose containers are between two starts.
	Restarting int64
	// Failing holds the shares whose containers keep exiting, whether they run now or not. Each exit frees memory, which would
	// otherwise hide that they lack some.
	Failing []Share
	Reading meter.Reading
}

// Cause is what is wrong with a share's use.
type Cause int

// The causes.
const (
	// OverLimit is use above the limit.
	OverLimit Cause = iota
	// Short is use above the request, on a card that has too little left for the requests of others.
	Short
)

// Finding is a share that uses too much of a card.
type Finding struct {
	Cause Cause
	GPU   string
	Share Share
	// Used is the whole share's, and Container is the one of its containers that uses the most.
	Used      int64
	Container string
	// New is true in the first sample that finds it, and Due once its container is to be stopped.
	New, Due bool
}

// Excess returns how far the use is above the limit or, on a card that is short, above the request.
func (f *Finding) Excess() int64 {
	if f.Cause == Short {
		return f.Used - f.Share.Request
	}
	return f.Used - f.Share.Limit
}

// Watchdog remembers since when each finding has held. It is not safe for concurrent use.
type Watchdog struct {
	// Grace is how long a finding must hold, in every sample, to be due. No finding is due in its first sample.
	Grace time.Duration
	since map[findingKey]time.Time
}

// findingKey names a share by its first container, so that its grace period continues when another container uses the most.
type findingKey struct {
	cause      Cause
	gpu, share string
}

func (f *Finding) key() findingKey { return findingKey{f.Cause, f.GPU, slices.Min(f.Share.Containers)} }

// Judge returns the findings in a sample of all cards. On a card that is short, only the share that is furthest above its request can be due.
func (w *Watchdog) Judge(now time.Time, cards []Card) []Finding {
	var all []Finding
	since := map[findingKey]time.Time{}
	for i := range cards {
		var furthest *Finding
		for _, f := range cards[i].findings() {
			began, known := w.since[f.key()]
			if !known {
				began = now
			}
			f.New = !known
			f.Due = known && now.Sub(began) >= w.Grace
			switch {
			case f.Cause != Short: // Every share over its limit can be due.
			case furthest == nil:
				furthest = &f
			case furthest.Due: // Stopping that one may free enough, so the grace period of the others starts again.
				f.Due = false
				began = now
			default:
				f.Due = false
			}
			all = append(all, f)
			since[f.key()] = began
		}
	}
	w.since = since
	return all
}

// findings returns the shares over their limits, and then those above their requests, the furthest first. It counts only
// memory that is known to belong to a share, so that no container is stopped for a process of the host or a hidden one.
func (c *Card) findings() []Finding {
	var over, above []Finding
	free := c.VRAM
	// owed is what the shares have requested and do not use yet.
	owed := c.Restarting
	for _, share := range c.Shares {
		f := c.use(share)
		switch {
		case f.Used-slack > share.Limit:
			// What it has beyond its request is freed when it is stopped, so that is no reason to stop another.
			over = append(over, f)
			free -= share.Request
			continue
		case f.Used-slack > share.Request:
			f.Cause = Short
			above = append(above, f)
		}
		free -= f.Used
		owed += max(share.Request-f.Used, 0)
	}
	var needed int64
	for _, share := range c.Failing {
		needed += max(share.Request-c.use(share).Used, 0)
	}
	if !c.Reading.Listed || owed == 0 || free >= max(needed, min(owed, c.VRAM/shortBelow)) {
		return over
	}
	slices.SortFunc(above, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(y.Excess(), x.Excess()), cmp.Compare(x.Container, y.Container))
	})
	return append(over, above...)
}

func (c *Card) use(share Share) Finding {
	f := Finding{GPU: c.UUID, Share: share}
	most := int64(-1)
	for _, id := range slices.Sorted(slices.Values(share.Containers)) {
		var used int64
		for _, p := range c.Reading.Processes {
			if p.VRAM > 0 && slices.Contains(c.Reading.ContainersOf(p.PID), id) {
				used = gpu.Sum(used, p.VRAM)
			}
		}
		f.Used = gpu.Sum(f.Used, used)
		if used > most {
			f.Container = id
			most = used
		}
	}
	return f
}
