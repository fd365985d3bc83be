package syncer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/quota/internal/ledger"
)

// maxLifts bounds the gates that one sync lifts, so that the count and other namespaces do not wait long.
const maxLifts = 128

// line is what the syncer remembers of a namespace's queue. A successor does without it, at the cost of a few writes.
type line struct {
	// lifted holds the version at which each pod's gate was lifted, until the watch shows that.
	lifted map[types.UID]string
	// setbacks holds the pods whose lift has failed, and evicted when each victim's eviction was sent.
	setbacks map[types.UID]setback
	evicted  map[types.UID]time.Time
	// told is the last head that got an event.
	told types.UID
	// stalled says why the head cannot evict its way in, which is looked into again at planAt.
	stalled   string
	stalledBy reason.Code
	planAt    time.Time
	evictions int64
}

// lines holds them by namespace. Each belongs to that namespace's sync, but for its evictions.
type lines struct {
	mu  sync.Mutex
	all map[string]*line
}

func (l *lines) of(namespace string) *line {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all[namespace] == nil {
		l.all[namespace] = &line{lifted: map[types.UID]string{}, setbacks: map[types.UID]setback{}, evicted: map[types.UID]time.Time{}}
	}
	return l.all[namespace]
}

func (l *lines) evictions(namespace string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all[namespace] == nil {
		return 0
	}
	return l.all[namespace].evictions
}

func (l *lines) forget(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.all, namespace)
}

// round is one look at a namespace's queue. The webhooks check each lift, so nothing here needs to be exact.
type round struct {
	*syncer
	*line
	quotas    budget.Quotas
	inventory *pricing.Inventory
	pods      map[types.UID]*pricedPod
	// balance is the ledger's, with the lifts that it does not show yet.
	balance  budget.Balance
	reserved func(types.UID, string) gpu.Usage
	// wait is the time until the queue must be looked at again, if anything is due.
	wait time.Duration
}

func (r *round) due(after time.Duration) { r.wait = sooner(r.wait, max(after, time.Millisecond)) }

// sooner takes 0 for never.
func sooner(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// release lifts the gates of the pods at the head of the queue that fit, and describes the rest. None passes one that does not fit yet.
func (s *syncer) release(ctx context.Context, namespace string, quotas budget.Quotas, settled *v1alpha1.GPULedger, pods map[types.UID]*pricedPod) (v1alpha1.QueueStatus, time.Duration, error) {
	r := &round{syncer: s, line: s.lines.of(namespace), quotas: quotas, pods: pods, balance: ledger.BalanceOf(settled), reserved: ledger.Updates(settled)}
	var err error
	if r.inventory, err = s.options.Inventory.Inventory(ctx); err != nil {
		return v1alpha1.QueueStatus{}, 0, err
	}
	waiting := r.waiting()
	var status v1alpha1.QueueStatus
	if settled.Spec.State == v1alpha1.LedgerOpen {
		status = r.advance(ctx, waiting)
	} else if len(waiting) > 0 {
		status.Head, status.Reason, status.Message = waiting[0].Name, string(reason.BeingCounted), "The namespace's use is being counted."
	}
	var asked gpu.Usage
	for _, pod := range waiting {
		if _, gone := r.lifted[pod.UID]; !gone {
			asked = asked.Add(pods[pod.UID].asked)
		}
	}
	status.Usage, status.Message = asked.API(), fmt.Sprintf("%.1000s", status.Message)
	return status, r.wait, nil
}

// waiting returns the queue in its order, and forgets what no longer matters.
func (r *round) waiting() (waiting []*corev1.Pod) {
	maps.DeleteFunc(r.lifted, func(uid types.UID, version string) bool { return r.pods[uid] == nil || r.pods[uid].Version != version })
	maps.DeleteFunc(r.setbacks, func(uid types.UID, _ setback) bool { return r.pods[uid] == nil || r.pods[uid].queued == nil })
	maps.DeleteFunc(r.evicted, func(uid types.UID, _ time.Time) bool { return r.pods[uid] == nil })
	for uid, p := range r.pods {
		if _, lifted := r.lifted[uid]; lifted {
			if r.reserved(uid, p.Version) == (gpu.Usage{}) { // No webhook has reserved for it while enforcement is suspended.
				r.balance.Reserved = r.balance.Reserved.Add(p.asked)
			}
		} else if p.queued != nil && workload.Queued(p.queued) {
			waiting = append(waiting, p.queued)
		}
	}
	slices.SortFunc(waiting, workload.CompareQueued)
	return waiting
}

// advance lifts what fits, and returns the pod that is next with what it waits for.
func (r *round) advance(ctx context.Context, waiting []*corev1.Pod) (next v1alpha1.QueueStatus) {
	var sending []*corev1.Pod
	defer func() { r.lift(ctx, sending) }()
	overtaken := func(pod *corev1.Pod, code reason.Code, why string) {
		if next.Head == "" {
			next.Head, next.Reason, next.Message = pod.Name, string(code), why+". The pods behind it go ahead."
		}
	}
	for _, pod := range waiting {
		last := r.setbacks[pod.UID]
		pausing := time.Now().Before(last.until)
		if pausing {
			r.due(time.Until(last.until))
		}
		if pausing && last.refused {
			overtaken(pod, last.code(), last.String())
			continue
		}
		if len(sending) == maxLifts {
			r.due(0)
			return cmp.Or(next, v1alpha1.QueueStatus{Head: pod.Name, Reason: string(reason.BeingReleased), Message: "The pods before it are being released."})
		}
		// A lift that was cut short has left a reservation, which the next takes over.
		balance := budget.Balance{Used: r.balance.Used, Reserved: r.balance.Reserved.Subtract(r.reserved(pod.UID, pod.ResourceVersion))}
		cost, homeless := r.quote(pod, balance)
		exceeded := r.quotas.Exceeded(cost, balance)
		switch {
		case exceeded == nil:
			r.balance.Reserved = balance.Reserved.Add(cost.Total)
			if !pausing {
				sending = append(sending, pod)
			}
			if last.failures >= failuresTold {
				overtaken(pod, last.code(), last.String())
			}
		case exceeded.Unresolvable(): // A cap has been lowered, and the pod must not hold up the others.
			overtaken(pod, reason.QuotaUnresolvable, exceeded.Error())
		default:
			code, message := reason.QuotaExceeded, "It waits for room in "+exceeded.Describe()+"."
			if len(sending) == 0 && r.mayPreempt(pod, exceeded) {
				var outlook string
				code, outlook = r.preempt(ctx, pod, cost, homeless)
				message = strings.TrimSpace(message + " " + outlook)
			}
			if r.told != pod.UID {
				r.told = pod.UID
				r.recorder.Eventf(pod, nil, corev1.EventTypeNormal, reason.EventQueued, "Queue", "The pod is next in the queue. %.900s", message)
			}
			return v1alpha1.QueueStatus{Head: pod.Name, Priority: new(schedulinghelpers.PodPriority(pod)), Reason: string(code), Message: message}
		}
	}
	return next
}

// quote returns what the webhooks would charge for lifting a pod's gate on top of a balance, and whether it would have no node to go to.
func (r *round) quote(pod *corev1.Pod, balance budget.Balance) (cost workload.Cost, homeless bool) {
	set, err := workload.Decode(pod.Annotations[v1alpha1.AnnotationClaims], &pod.Spec)
	if err != nil {
		return workload.Cost{}, false // It is charged from its spec already.
	}
	lifted := *pod // A pod with a gate is priced as if it tolerated every taint.
	lifted.Spec.SchedulingGates = workload.OtherGates(pod)
	quote, err := r.inventory.Price(&lifted, set, func(cost workload.Cost) pricing.Fit { return r.quotas.Exceeded(cost, balance).Fit() })
	if err != nil { // The webhooks give the reason why it has no price any more.
		return workload.PodCost(&pod.Spec, set.GPURequests), true
	}
	return workload.PodCost(&pod.Spec, quote.Set.GPURequests), quote.NoFeasibleNode
}

// releaseAll lets through what still waits in a namespace in which no quota is in force.
func (s *syncer) releaseAll(ctx context.Context, namespace string) (time.Duration, error) {
	waiting := map[types.UID]*pricedPod{}
	for _, p := range s.pods.store.In(namespace) {
		if p.Gated {
			waiting[p.UID] = &pricedPod{Pod: p, queued: p.Unpack()}
		}
	}
	if len(waiting) == 0 {
		s.lines.forget(namespace)
		return 0, nil
	}
	_, wait, err := s.release(ctx, namespace, nil, &v1alpha1.GPULedger{Spec: v1alpha1.GPULedgerSpec{State: v1alpha1.LedgerOpen}}, waiting)
	return wait, err
}
