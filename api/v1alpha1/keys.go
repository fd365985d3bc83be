package v1alpha1

// KeyPrefix starts every annotation, label and resource name of Quotient's.
const KeyPrefix = "quotient.dev/"

// Pod annotations that ask for a GPU. Amounts are per GPU: a quantity, or a share of the card such as "25%".
const (
	AnnotationTFlopsRequest   = KeyPrefix + "tflops-request"
	AnnotationTFlopsLimit     = KeyPrefix + "tflops-limit"
	AnnotationVRAMRequest     = KeyPrefix + "vram-request"
	AnnotationVRAMLimit       = KeyPrefix + "vram-limit"
	AnnotationGPUCount        = KeyPrefix + "gpu-count"
	AnnotationGPUModel        = KeyPrefix + "gpu-model"
	AnnotationGPUModelExclude = KeyPrefix + "gpu-model-exclude"
	AnnotationContainers      = KeyPrefix + "containers"
	AnnotationNUMA            = KeyPrefix + "numa"
	AnnotationRDMA            = KeyPrefix + "rdma"
	AnnotationPlacement       = KeyPrefix + "placement"
)

// Pod annotations that only Quotient writes. Both hold versioned JSON.
const (
	// AnnotationClaims holds every claim of the pod with its price.
	AnnotationClaims = KeyPrefix + "claims"
	// AnnotationAllocation holds the GPUs that a bound pod was given.
	AnnotationAllocation = KeyPrefix + "allocation"
)

// Pod annotations that make a gang, whose pods are released together or not at all.
const (
	// AnnotationGangSize is the number of pods in the gang.
	AnnotationGangSize = KeyPrefix + "gang-size"
	// AnnotationGang names the gang. Without it, the gang is the pods of one controller.
	AnnotationGang = KeyPrefix + "gang"
)

// Pod annotations that the queue keeps. Only Quotient writes them.
const (
	// AnnotationQueuedAt is the time, in RFC 3339, that gives a pod its place in the queue. The replacement of a victim gets the victim's.
	AnnotationQueuedAt = KeyPrefix + "queued-at"
	// AnnotationReleasedFor lists the GPU models that a pod was released for, if those are fewer than it would accept.
	AnnotationReleasedFor = KeyPrefix + "released-for"
)

// Pod annotations for teams.
const (
	// AnnotationBorrow, set to "true" or "false" when the pod is created, says whether it may run outside its team's guarantee.
	// Without it, the pod's controller decides.
	AnnotationBorrow = KeyPrefix + "borrow"
	// AnnotationBorrowed is "true" on a pod that runs outside its team's guarantee, and may be evicted. Only Quotient writes it.
	AnnotationBorrowed = KeyPrefix + "borrowed"
)

// AnnotationUser names the user that a pod's GPU-hours are reported under. It can also be a label.
const AnnotationUser = KeyPrefix + "user"

// Labels on a GPUUsage.
const (
	LabelNamespace = KeyPrefix + "namespace"
	// LabelMonth has a value such as "2026-11".
	LabelMonth = KeyPrefix + "month"
	// LabelDamaged is "true" on the copy that is kept of a record which could not be read. No report counts it.
	LabelDamaged = KeyPrefix + "damaged"
)

// LabelTeam names the team of a GPULedger's namespace.
const LabelTeam = KeyPrefix + "team"

// AnnotationRetry is written on a pod to have kube-scheduler, the kubelet or the claim controller look at it again. Its value means nothing.
const AnnotationRetry = KeyPrefix + "retry"

// Container resources that ask for a GPU. Each is both the request and the limit on each GPU.
const (
	ResourceTFlops = KeyPrefix + "tflops"
	ResourceVRAM   = KeyPrefix + "vram"
)

// Labels on namespaces and nodes.
const (
	// LabelIgnore, set to "true" on a namespace, keeps Quotient away from its pods.
	LabelIgnore = KeyPrefix + "ignore"
	// LabelWholeGPUs, on a namespace, says who places pods that ask for whole GPUs: "count" or "manage".
	LabelWholeGPUs = KeyPrefix + "whole-gpus"
	// LabelPeerShares, on a namespace, says who places pods that ask for a share in another system's keys: "count" or "manage".
	LabelPeerShares = KeyPrefix + "peer-shares"
	// LabelGPUModel, on a node, names the model of its cards.
	LabelGPUModel = KeyPrefix + "gpu-model"
	// LabelManaged, set to "true" on a node, hands its GPUs to Quotient.
	LabelManaged = KeyPrefix + "managed"
)

// LabelEvicting is on a Job's pod from which Quotient has taken the Job's tracking finalizer, in order to evict it. Its value is the
// pod's UID, so a copy on another pod means nothing. If the pod stays, the finalizer comes back and the label goes.
const LabelEvicting = KeyPrefix + "evicting"

// SchedulingGateQuota holds a pod, uncharged, until its quotas have room.
const SchedulingGateQuota = KeyPrefix + "quota"

// PodConditionResizePending is true while a bound pod waits for its cards to have room for a larger request.
const PodConditionResizePending = KeyPrefix + "ResizePending"

// SchedulerName is the scheduler of every pod that Quotient places.
const SchedulerName = "quotient"

// DefaultNamespace is where Quotient is installed unless the admin says otherwise.
const DefaultNamespace = "quotient-system"

// The Leases in that namespace that elect each component's leader.
const (
	ControllerLease = "quotient-controller"
	SchedulerLease  = "quotient-scheduler"
)
