package history

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// clockSlack allows for the history and the leader learning of one write at different times.
const clockSlack = time.Second

// Usage is a GPUUsage.
type Usage struct {
	Spec struct {
		Namespace, Month string
		CountedUntil     time.Time
		Series           []struct{ Days string }
	}
}

// hoursStatus is that of a budget in hours. The suite's budgets have the one key `any`.
type hoursStatus struct {
	CountedAt time.Time
	GPUs      []struct{ Allowed, Used resource.Quantity }
}

func (h hoursStatus) spent() bool {
	return len(h.GPUs) > 0 && h.GPUs[0].Used.Cmp(h.GPUs[0].Allowed) >= 0
}

// measures has thousandths of a GPU, milli-TFlops and MiB, or those times seconds, in the order of a record's numbers.
type measures [3]float64

var measureNames = [3]string{"thousandths of a GPU", "milli-TFlops", "MiB"}

// sum adds up what the record says was held.
func (u *Usage) sum() (sum measures, err error) {
	for _, series := range u.Spec.Series {
		for day := range strings.SplitSeq(series.Days, ";") {
			numbers := strings.Fields(day) // The first is the day of the month.
			for i := 1; i < len(numbers) && i <= len(sum); i++ {
				amount, err := strconv.ParseInt(numbers[i], 10, 64)
				if err != nil {
					return sum, err
				}
				sum[i-1] += float64(amount)
			}
		}
	}
	return sum, nil
}

// step is a write that changed what a namespace holds.
type step struct {
	revision int64
	// What it adds counts from at. What it gives up counts until known, since the leader cannot date that while its watches are held up.
	at, known time.Time
	by        measures
}

// holding returns what the pod or claim with this key has been given.
func (s *State) holding(key string) (namespace string, held measures) {
	if c := s.claims[key]; c.allocated() {
		for _, model := range c.holds {
			held = measures{held[0] + wholeGPU, held[1] + float64(models[model][0]), held[2] + float64(models[model][1])}
		}
		return c.Namespace, held
	}
	p := s.pods[key]
	if p.want == nil || len(p.holds) == 0 {
		return "", held
	}
	for uuid, share := range p.holds {
		card := s.cards[uuid].Size
		held = measures{held[0] + float64(partOf(share, card)), held[1] + float64(share[0]), held[2] + float64(share[1])}
	}
	return p.Namespace, held
}

// afterRestore returns the steps that count once etcd has been restored. What the snapshot has counts as held all along,
// and what was added since counts until the restore, since the leader has seen it run.
func afterRestore(steps []step, restore Entry) (kept []step) {
	for _, each := range steps {
		if each.revision <= restore.Revision {
			kept = append(kept, each)
			continue
		}
		var added, undone measures
		for i, by := range each.by {
			added[i], undone[i] = max(by, 0), -max(by, 0)
		}
		kept = append(kept, step{at: each.at, by: added}, step{known: restore.At, by: undone})
	}
	return kept
}

// applyAndMeter is apply, and also keeps the steps.
func (s *State) applyAndMeter(e Entry) []string {
	if e.Restart {
		for namespace, steps := range s.steps {
			s.steps[namespace] = afterRestore(steps, e)
		}
	}
	namespace, before := s.holding(e.Key)
	violations := s.apply(e)
	if holder, after := s.holding(e.Key); after != before && !e.Found {
		if holder != "" {
			namespace = holder
		}
		by := measures{after[0] - before[0], after[1] - before[1], after[2] - before[2]}
		s.steps[namespace] = append(s.steps[namespace], step{e.Revision, e.At, e.At.Add(e.HeldUp), by})
	}
	return violations
}

// heldUntil returns the most that a namespace can be counted for up to a time.
func (s *State) heldUntil(namespace string, until time.Time) (sum measures) {
	for i := range sum {
		var held, peak float64
		for _, each := range s.steps[namespace] {
			since := each.at
			if each.by[i] < 0 {
				since = each.known
			}
			sum[i] += each.by[i] * max(until.Sub(since), 0).Seconds()
			held += each.by[i]
			peak = max(peak, held)
		}
		sum[i] += peak * clockSlack.Seconds()
	}
	return sum
}

// account is what a namespace's records have together.
type account struct {
	sum measures
	// thisMonth is the part of the GPUs that a budget counts.
	thisMonth float64
	until     time.Time
}

func (s *State) accounts() map[string]account {
	all := map[string]account{}
	for _, u := range s.usage {
		a := all[u.Spec.Namespace]
		sum, _ := u.sum() // applyUsage reports it.
		for i := range sum {
			a.sum[i] += sum[i]
		}
		if u.Spec.Month == s.now.UTC().Format("2006-01") {
			a.thisMonth = sum[0]
		}
		if u.Spec.CountedUntil.After(a.until) {
			a.until = u.Spec.CountedUntil
		}
		all[u.Spec.Namespace] = a
	}
	return all
}

// GPUSeconds returns those that all records have, and the most that they could have.
func (s *State) GPUSeconds() (recorded, held float64) {
	for namespace, a := range s.accounts() {
		recorded += a.sum[0] / wholeGPU
		held += s.heldUntil(namespace, a.until)[0] / wholeGPU
	}
	return recorded, held
}

// applyUsage wants a record's time to move only forward, or an hour could count twice.
func (s *State) applyUsage(e Entry) []string {
	before, spec := s.usage[e.Key], e.Usage.Spec
	s.usage[e.Key] = e.Usage
	if _, err := e.Usage.sum(); err != nil {
		return []string{fmt.Sprintf("the usage of %s cannot be read: %v", spec.Namespace, err)}
	}
	if before != nil && spec.CountedUntil.Before(before.Spec.CountedUntil) {
		return []string{fmt.Sprintf("the usage of %s goes back from %s to %s", spec.Namespace, before.Spec.CountedUntil, spec.CountedUntil)}
	}
	return nil
}

// noteHours records since when a quota's status has said that its hours are spent.
func (s *State) noteHours(q *Quota) {
	if namespace := q.Metadata.Namespace; !q.Status.Hours.spent() {
		delete(s.spentSince, namespace)
	} else if s.spentSince[namespace].IsZero() {
		s.spentSince[namespace] = s.now
	}
}

// checkHours finds a pod that starts to cost although every replica must know that its hours are spent.
func (s *State) checkHours(before, p pod) []string {
	since, spent := s.spentSince[p.Namespace]
	if spent && s.now.Sub(since) >= staleFor && s.cost(before, Small).workers < s.cost(p, Small).workers {
		return []string{fmt.Sprintf("hours exceeded: pod %s is admitted %s after they were spent", p.name(), s.now.Sub(since).Round(time.Second))}
	}
	return nil
}

// checkUsage compares the records with the history, each up to the time that it is counted to. That waits for the cluster's rest,
// since a leader that learns of an end late corrects the record with its next write.
// A failover may lose hours, so the only lower bound is that a namespace which holds GPUs has some.
func (s *State) checkUsage() (problems []string) {
	accounts := s.accounts()
	for namespace, a := range accounts {
		for i, most := range s.heldUntil(namespace, a.until) {
			if a.sum[i] > most {
				problems = append(problems, fmt.Sprintf("usage exceeded: the records of %s have %.0f %s times seconds, and it held at most %.0f", namespace, a.sum[i], measureNames[i], most))
			}
		}
	}
	for namespace, steps := range s.steps {
		var held float64
		for _, each := range steps {
			held += each.by[0]
		}
		if held > 0 && accounts[namespace].sum[0] <= 0 {
			problems = append(problems, fmt.Sprintf("namespace %s holds GPUs, and has no usage on record", namespace))
		}
	}
	for _, q := range s.quotas {
		if q.Spec.Total.Hours != nil {
			problems = append(problems, s.checkBudget(q, accounts[q.Metadata.Namespace])...)
		}
	}
	return problems
}

// checkBudget wants a budget to be spent once its records say so, and its status to have no more hours than were held.
func (s *State) checkBudget(q *Quota, a account) []string {
	namespace, status, hour := q.Metadata.Namespace, q.Status.Hours, time.Hour.Seconds()
	if len(status.GPUs) == 0 {
		return []string{fmt.Sprintf("the status of %s has no hours", namespace)}
	}
	// The status is rounded to a thousandth of an hour, and its time to a second.
	used, most := status.GPUs[0].Used, s.heldUntil(namespace, status.CountedAt.Add(time.Second))[0]/hour+1
	if float64(used.MilliValue()) > most {
		return []string{fmt.Sprintf("the status of %s has %s GPU-hours, and it held at most %.4f", namespace, &used, most/wholeGPU)}
	}
	if allowed := q.Spec.Total.Hours.GPUs["any"]; !status.spent() && a.thisMonth/hour >= float64(allowed.MilliValue()) {
		return []string{fmt.Sprintf("the records of %s have all of its %s GPU-hours, and its status has %s", namespace, &allowed, &used)}
	}
	return nil
}
