package budget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

// Terms is what a namespace's enforcing quotas say about a pod before it is priced. It is empty if there are none.
type Terms struct {
	// DefaultRequests and DefaultLimits are those of the first of them by name.
	DefaultRequests, DefaultLimits v1alpha1.Resources
	// Headroom rates a cost against what was last known of the namespace's use. Only the ledger has the final word.
	Headroom pricing.Headroom
	// Queue is Headroom for a pod that joins the queue. It is nil unless new pods get the quota's gate.
	Queue pricing.Headroom
	// Gang is Headroom for each of this many alike pods of a declared gang.
	Gang func(pods int) pricing.Headroom
	// Keys are those of their caps in GPUs and hours.
	Keys []gpu.Key
}

// Terms returns the quotas' terms. They call balance only when they rate a cost.
func (qs Quotas) Terms(balance func() Balance) Terms {
	first := qs.FirstEnforcing()
	if first == nil {
		return Terms{}
	}
	terms := Terms{
		DefaultRequests: first.Spec.Single.DefaultRequests, DefaultLimits: first.Spec.Single.DefaultLimits, Keys: qs.Keys(),
		Headroom: func(pod workload.Cost) pricing.Fit { return qs.Exceeded(pod, balance()).Fit() },
		Gang: func(pods int) pricing.Headroom {
			return func(pod workload.Cost) pricing.Fit { return qs.ExceededByGang(pod, pods).Fit() }
		},
	}
	if qs.AnyQueues() {
		terms.Queue = func(pod workload.Cost) pricing.Fit { return qs.ExceededWhileQueued(pod, balance()).Fit() }
	}
	return terms
}

// Within returns the terms with those of a team, which has a say in each headroom. now is the team's for a pod that is charged at once,
// and alone for one that waits. The quotas must queue.
func (t Terms) Within(now, alone pricing.Headroom, keys []gpu.Key) Terms {
	both := func(a, b pricing.Headroom) pricing.Headroom {
		return func(pod workload.Cost) pricing.Fit { return max(a(pod), b(pod)) }
	}
	within := t
	within.Headroom, within.Queue, within.Keys = both(t.Headroom, now), both(t.Queue, alone), slices.Concat(t.Keys, keys)
	within.Gang = func(pods int) pricing.Headroom {
		return both(t.Gang(pods), func(pod workload.Cost) pricing.Fit {
			pod.Total = pod.Total.Times(int64(pods))
			return alone(pod)
		})
	}
	return within
}

// HeadroomFor returns the Headroom of a new pod whose gate has been set. It is nil if no quota enforces.
func (t Terms) HeadroomFor(pod *corev1.Pod) pricing.Headroom {
	switch {
	case !workload.Gated(pod):
		return t.Headroom
	case t.Gang != nil && gang.Of(pod).Declared():
		return t.Gang(gang.AlikePods(pod))
	}
	return t.Queue
}

// Enforced reports whether any quota denies or queues pods.
func (t Terms) Enforced() bool { return t.Headroom != nil }

// WithDefaults returns the options for reading a pod under these terms.
func (t Terms) WithDefaults(options dialect.Options) dialect.Options {
	options.DefaultRequests, options.DefaultLimits = t.DefaultRequests, t.DefaultLimits
	return options
}
