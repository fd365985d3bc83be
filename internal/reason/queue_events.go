package reason

// Reasons of the events that the queue, the syncer and the evictor put on pods.
const (
	// EventQueued says what a queued pod waits for. It is on the first pod of a workload.
	EventQueued = "Queued"
	// EventNotReleased is on a pod whose turn has come, but whose scheduling gate cannot be lifted.
	EventNotReleased = "NotReleased"
	// EventPreempted is on a pod that was evicted to make room for another.
	EventPreempted = "Preempted"
	// EventReclaimed is on a borrower that was evicted for a team's guarantee.
	EventReclaimed = "Reclaimed"
	// EventPreempting is on the pod that others were evicted for.
	EventPreempting = "Preempting"
	// EventTakenBack is on a released pod that was evicted because it found no node in time, and was in another's way.
	EventTakenBack = "TakenBack"
	// EventUnreadableGPUClaims is on a pod whose stored GPU requests cannot be read.
	EventUnreadableGPUClaims = "UnreadableGPUClaims"
	// EventDamagedUsage is on a GPUUsage that could not be read whole.
	EventDamagedUsage = "DamagedUsage"
	// EventUnpricedClaim is on a ResourceClaim that is charged for an unknown card.
	EventUnpricedClaim = "UnpricedClaim"
)
