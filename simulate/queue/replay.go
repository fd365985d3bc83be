package queue

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/team"
)

// replay is the state of one run. No time passes between a plan and its effects: pods are bound and victims end at once.
type replay struct {
	cluster    *cluster
	tree       *team.Tree
	namespaces []*namespace
	policy     policy
	// showsAll has the planner see every waiting job, which gives the same result more slowly.
	showsAll bool

	now int64
	// jobOf is by the UID of a pod.
	jobOf  map[types.UID]*job
	ends   endings
	result *Result
	// done counts the jobs that have ended or were refused.
	done int
}

// policy makes the plans of a replay, and carries them out.
type policy interface {
	// refusal says why a job's team could never have room for it, if that is so.
	refusal(n *namespace, j *Job) Refusal
	// changed says that a namespace's jobs have changed.
	changed(n *namespace)
	// settle plans until no more jobs can start.
	settle(ctx context.Context) error
}

// Replay runs a trace to its end. After each moment it calls progress with the number of jobs that are done.
func Replay(ctx context.Context, trace Trace, p Policy, progress func(done int)) (*Result, error) {
	return newReplay(trace, p).run(ctx, progress)
}

func newReplay(trace Trace, p Policy) *replay {
	r := &replay{cluster: newCluster(trace.Nodes), tree: treeOf(trace.Teams), jobOf: map[types.UID]*job{}}
	r.result = &Result{Policy: p, Trace: trace, Outcomes: make([]Outcome, len(trace.Jobs))}
	gpus := map[string]int64{}
	for _, t := range trace.Teams {
		gpus[t.Name] = t.GPUs
	}
	for _, t := range trace.Teams {
		n := &namespace{team: r.tree.Team(t.Name), guaranteed: t.GPUs, queues: map[shape][]*job{}, holderOf: map[types.UID]int{}}
		for above := range n.team.AndAncestors() {
			n.topGuaranteed = gpus[above.Name]
		}
		if n.snapshot = (plan.Snapshot{Counted: true, Inventory: r.cluster.inventory, MaxReleases: math.MaxInt}); len(n.team.Children) == 0 {
			r.namespaces = append(r.namespaces, n)
		}
	}
	if p == Static {
		r.policy = newStaticQuotas(r)
	} else {
		r.policy = &lendingTeams{replay: r}
	}
	return r
}

func (r *replay) run(ctx context.Context, progress func(done int)) (*Result, error) {
	arrivals, err := r.admit()
	if err != nil {
		return nil, err
	}
	for len(arrivals)+len(r.ends) > 0 {
		r.now = math.MaxInt64
		if len(r.ends) > 0 {
			r.now = r.ends[0].at
		}
		if len(arrivals) > 0 {
			r.now = min(r.now, arrivals[0].Submit)
		}
		before := r.done
		for len(r.ends) > 0 && r.ends[0].at == r.now {
			r.finish(heap.Pop(&r.ends).(ending))
		}
		arrived := len(arrivals) > 0 && arrivals[0].Submit == r.now
		for ; len(arrivals) > 0 && arrivals[0].Submit == r.now; arrivals = arrivals[1:] {
			arrivals[0].namespace.enqueue(arrivals[0])
			r.policy.changed(arrivals[0].namespace)
		}
		if arrived || r.done > before {
			if err := r.policy.settle(ctx); err != nil {
				return nil, err
			}
			progress(r.done)
		}
	}
	if r.done < len(r.result.Outcomes) {
		return nil, errors.New("jobs are left waiting on an empty cluster, which is a fault in Quotient")
	}
	return r.result, nil
}

// admit returns the jobs in the order of their arrival, without those that could never start.
func (r *replay) admit() (jobs []*job, err error) {
	byName := map[string]*namespace{}
	for _, n := range r.namespaces {
		byName[n.team.Name] = n
	}
	for row := range r.result.Trace.Jobs {
		j := &job{Job: &r.result.Trace.Jobs[row], row: row}
		j.namespace = byName[j.Team]
		if refusal := cmp.Or(r.cluster.refusal(j.Job), r.policy.refusal(j.namespace, j.Job)); refusal != "" {
			r.result.Outcomes[row].Refusal = refusal
			r.done++
			continue
		}
		if j.template, err = r.cluster.templateOf(j.GPUs); err != nil {
			return nil, err
		}
		jobs = append(jobs, j)
	}
	slices.SortFunc(jobs, byAge)
	return jobs, nil
}

func (r *replay) time() time.Time { return time.Unix(r.now, 0) }

// release binds the pods to the nodes that the plan has found.
func (r *replay) release(releases []plan.Release) error {
	for _, released := range releases {
		j := r.jobOf[released.Pod.UID]
		if err := r.cluster.bind(released.Pod, j.template, released.Node); err != nil {
			return err
		}
		if j.nodes == nil {
			j.namespace.dequeue(j)
			j.nodes, j.end = map[types.UID]string{}, r.now+j.Duration
			r.result.Outcomes[j.row].Start = r.now
			heap.Push(&r.ends, ending{j.end, j})
		}
		j.nodes[released.Pod.UID] = released.Node
		j.namespace.addHolder(j, released.Pod, r.time())
		j.namespace.setBorrowed(released.Pod.UID, released.Borrowed)
	}
	return nil
}

// evict puts the victims back in their queues. They start again from nothing.
func (r *replay) evict(victims []plan.Victim) {
	for _, victim := range victims {
		if j := r.jobOf[victim.Pod.UID]; j.nodes != nil {
			outcome := &r.result.Outcomes[j.row]
			outcome.Evictions++
			outcome.Lost += (r.now - outcome.Start) * j.totalGPUs()
			r.stop(j)
			j.namespace.enqueue(j)
		}
	}
}

func (r *replay) finish(e ending) {
	j := e.job
	if j.nodes == nil || j.end != e.at { // That run was evicted.
		return
	}
	r.stop(j)
	for _, pod := range j.pods {
		delete(r.jobOf, pod.UID)
	}
	j.pods = nil
	r.policy.changed(j.namespace)
	r.done++
}

func (r *replay) stop(j *job) {
	for uid, node := range j.nodes {
		r.cluster.unbind(uid, j.template, node)
		j.namespace.removeHolder(uid)
	}
	j.nodes = nil
}

// ending is the time at which a run of a job ends.
type ending struct {
	at  int64
	job *job
}

// endings is a heap with the earliest first.
type endings []ending

func (h endings) Len() int { return len(h) }
func (h endings) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].at, h[j].at), cmp.Compare(h[i].job.row, h[j].job.row)) < 0
}
func (h endings) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *endings) Push(e any)   { *h = append(*h, e.(ending)) }
func (h *endings) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
