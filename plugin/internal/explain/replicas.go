package explain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/workload"
)

// maxPlaced bounds the replicas that are tried on the nodes.
const maxPlaced = 1000

// replicaRun admits a document's pods one after the other, and places each by the scheduler's policy.
type replicaRun struct {
	trial *trial
	state *quotaState
	// retried is true for a workload under caps in GPUs. A pod counts against every model that it may get only until it is bound,
	// and the controller tries the denied ones again, so what fits in the end depends on the models that its pods really get.
	// It is true for any pod of a team with such caps, since the queue releases each for one model.
	retried bool

	// policy is nil if the pods cannot be placed here.
	policy    *placement.Policy
	views     []*placement.Node
	inventory *pricing.Inventory
	// tried counts the pods that were offered the nodes, and nodes holds the node of each that got one.
	tried int64
	nodes []string
	// waiting holds the priced requests of the first pod that got none.
	waiting []workload.GPURequest
}

// useNodes has the run place its pods on a fleet, which keeps them for the documents after it.
func (run *replicaRun) useNodes(f *fleet, inventory *pricing.Inventory) {
	run.views, _ = f.offer(run.trial.pod)
	run.policy, run.inventory = placement.NewPolicy(), inventory
	run.policy.Observe(shapeUnder(run.state.terms(), run.trial.pod, run.trial.set.GPURequests), slices.Values(run.views))
}

// charge is quotaState.charge for the run's pods.
func (run *replicaRun) charge(price pricer, wanted int64) int64 {
	state := run.state
	var admitted int64
	for ; run.policy != nil && admitted < min(wanted, maxPlaced); admitted++ {
		headroom := state.terms().Headroom
		cost := price(headroom)
		if state.exceeded(cost) != nil {
			return admitted
		}
		requests := run.trial.requestsUnder(headroom)
		if choice, fits := run.place(requests); fits && run.retried {
			cost.Total = run.usageOnceBound(requests, choice)
		} else if state.inTeam() {
			cost = run.trial.costOnOneModel(headroom)
		}
		state.add(cost.Total)
		state.charged = true
	}
	if run.retried {
		price = run.trial.costOnOneModel
	}
	return admitted + state.charge(price, wanted-admitted)
}

// place adds one pod at these prices to the best node.
func (run *replicaRun) place(requests []workload.GPURequest) (placement.Choice, bool) {
	run.tried++
	shape := shapeUnder(run.state.terms(), run.trial.pod, requests)
	choice, fits := run.policy.Best(shape, run.views)
	if fits {
		choice.Node.Add(shape, choice.Allocation)
		run.nodes = append(run.nodes, choice.Node.Name())
	} else if run.waiting == nil {
		run.waiting = requests
	}
	return choice, fits
}

// usageOnceBound returns what the syncer would count for a pod that the scheduler has bound.
func (run *replicaRun) usageOnceBound(requests []workload.GPURequest, choice placement.Choice) gpu.Usage {
	pod := &corev1.Pod{Spec: run.trial.pod.Spec}
	pod.Spec.NodeName, pod.Spec.SchedulingGates = choice.Node.Name(), nil
	// Both were made by the code that writes them on real pods, so they encode.
	_ = workload.RequestSet{GPURequests: requests}.StoreOn(pod)
	pod.Annotations[v1alpha1.AnnotationAllocation], _ = choice.Allocation.Encode()
	return run.inventory.Charge(pod, dialect.Options{}).Current.Total
}

// costOnOneModel is a pricer for pods whose nodes are not known. It takes each to get the most expensive model that it is admitted for.
func (t *trial) costOnOneModel(headroom pricing.Headroom) workload.Cost {
	admitted := t.cost(headroom)
	names := admitted.Total.Cards.Models().Names()
	var costs []workload.Cost
	for _, m := range t.models {
		if slices.Contains(names, m.Name) {
			costs = append(costs, t.costOn(m))
		}
	}
	if len(costs) == 0 {
		return admitted
	}
	return slices.MaxFunc(costs, func(a, b workload.Cost) int { return slices.Compare(a.Total.Requests[:], b.Total.Requests[:]) })
}
