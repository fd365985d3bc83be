// Package watchdog holds containers to their VRAM limits, which MPS cannot: it caps each process, and only one that keeps
// its variables. A Meter reads a card, a Watchdog judges the reading, and Stop ends a container. None of them needs a cluster.
package watchdog

import (
	"cmp"
	"slices"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/meter"
)

const (
	// slack is how far a share may pass its limit or its request, since MPS and the driver's figures need not count a context alike.
	slack = 64 * gpu.MiB
	// A card is short when its shares leave less than one part in shortBelow free, or less than its failing shares lack.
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
	// Awaited is the sum of the requests of shares whose containers are between two starts.
	Awaited int64
	// Failing holds the shares whose containers keep exiting, with those that run now. The memory that each exit frees would hide their need.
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

// Watchdog remembers since when each finding has held. It is for one goroutine.
type Watchdog struct {
	// Grace is how long a finding must hold, in every sample, to be due. None is due in its first.
	Grace time.Duration
	since map[episode]time.Time
}

// episode names a share by its first container, so that its grace goes on whichever of them uses the most.
type episode struct {
	cause      Cause
	gpu, share string
}

func (f *Finding) episode() episode { return episode{f.Cause, f.GPU, slices.Min(f.Share.Containers)} }

// Judge takes in a sample of all cards. On a card that is short, only the share that is furthest above its request can be due.
func (w *Watchdog) Judge(now time.Time, cards []Card) []Finding {
	var all []Finding
	since := map[episode]time.Time{}
	for i := range cards {
		var furthest *Finding
		for _, f := range cards[i].findings() {
			began, known := w.since[f.episode()]
			if !known {
				began = now
			}
			f.New, f.Due = !known, known && now.Sub(began) >= w.Grace
			switch {
			case f.Cause != Short:
			case furthest == nil:
				furthest = &f
			case furthest.Due: // Its memory may be enough, so the grace of the others starts afresh.
				f.Due, began = false, now
			default:
				f.Due = false
			}
			all, since[f.episode()] = append(all, f), began
		}
	}
	w.since = since
	return all
}

// findings returns those over their limits, and then those above their requests, the furthest first. Only memory that is known to be
// a share's counts, so that nobody pays for a process of the host's, or for one that cannot be seen.
func (c *Card) findings() []Finding {
	var over, above []Finding
	free, owed := c.VRAM, c.Awaited
	for _, share := range c.Shares {
		f := c.use(share)
		switch {
		case f.Used-slack > share.Limit:
			// What it has beyond its request returns when it is stopped, and is no reason to stop another.
			over, free = append(over, f), free-share.Request
			continue
		case f.Used-slack > share.Request:
			f.Cause = Short
			above = append(above, f)
		}
		free, owed = free-f.Used, owed+max(share.Request-f.Used, 0)
	}
	var needed int64
	for _, share := range c.Failing {
		needed += max(share.Request-c.use(share).Used, 0)
	}
	if !c.Reading.Listed || owed == 0 || free >= max(needed, min(owed, c.VRAM/shortBelow)) {
		return over
	}
	slices.SortFunc(above, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(y.Used-y.Share.Request, x.Used-x.Share.Request), cmp.Compare(x.Container, y.Container))
	})
	return append(over, above...)
}

func (c *Card) use(share Share) Finding {
	f, most := Finding{GPU: c.UUID, Share: share}, int64(-1)
	for _, id := range slices.Sorted(slices.Values(share.Containers)) {
		var used int64
		for _, p := range c.Reading.Processes {
			if p.VRAM > 0 && slices.Contains(c.Reading.In(p.PID), id) {
				used = gpu.Sum(used, p.VRAM)
			}
		}
		if f.Used = gpu.Sum(f.Used, used); used > most {
			f.Container, most = id, used
		}
	}
	return f
}
