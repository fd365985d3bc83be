package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Enforcement says what happens to a pod that would exceed a quota.
// +kubebuilder:validation:Enum=Enforce;Warn;Queue
type Enforcement string

const (
	// EnforcementEnforce denies the pod.
	EnforcementEnforce Enforcement = "Enforce"
	// EnforcementWarn admits and counts the pod, with a warning.
	EnforcementWarn Enforcement = "Warn"
	// EnforcementQueue has the pod wait, uncharged, behind the scheduling gate SchedulingGateQuota.
	EnforcementQueue Enforcement = "Queue"
)

// Preemption says which pods of a quota or a team make way for the first pod in its queue.
// +kubebuilder:validation:Enum=Never;LowerPriority
type Preemption string

const (
	// PreemptionNever evicts nobody.
	PreemptionNever Preemption = "Never"
	// PreemptionLowerPriority evicts pods of the same namespace or team that have a lower priority.
	PreemptionLowerPriority Preemption = "LowerPriority"
)

// Condition types of a GPUResourceQuota.
const (
	// ConditionReady is true once usage is counted and the quota is in force.
	ConditionReady = "Ready"
	// ConditionAlertThresholdReached is true while a use above 0 is at or over the alert threshold.
	ConditionAlertThresholdReached = "AlertThresholdReached"
)

// Reasons of a GPUResourceQuota's conditions. The two of the alert are also the reasons of its events.
const (
	ReasonInForce               = "InForce"
	ReasonLedgerRecovering      = "LedgerRecovering"
	ReasonNamespaceIgnored      = "NamespaceIgnored"
	ReasonAlertThresholdReached = "AlertThresholdReached"
	ReasonBelowAlertThreshold   = "BelowAlertThreshold"
)

// GPUResourceQuota is a namespace's budget in TFlops, VRAM and GPUs. Every quota in a namespace applies.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=gpuquota;gpuquotas,categories=quotient
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.enforcement`
// +kubebuilder:printcolumn:name="TFlops",type=string,JSONPath=`.status.summary.requestsTFlops`
// +kubebuilder:printcolumn:name="VRAM",type=string,JSONPath=`.status.summary.requestsVRAM`
// +kubebuilder:printcolumn:name="TFlops-Limits",type=string,JSONPath=`.status.summary.limitsTFlops`
// +kubebuilder:printcolumn:name="VRAM-Limits",type=string,JSONPath=`.status.summary.limitsVRAM`
// +kubebuilder:printcolumn:name="Workers",type=string,JSONPath=`.status.summary.workers`
// +kubebuilder:printcolumn:name="Reserved",type=integer,JSONPath=`.status.reserved.workers`,description="Pods that were admitted but are not counted yet"
// +kubebuilder:printcolumn:name="Alert",type=string,JSONPath=`.status.conditions[?(@.type=="AlertThresholdReached")].status`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Queued",type=integer,JSONPath=`.status.queued.workers`,description="Pods that wait for room"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="GPUs",type=string,JSONPath=`.status.summary.gpus`,description="Use against each cap in GPUs"
type GPUResourceQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec holds the caps and defaults. A quota without caps only counts.
	// +optional
	// +kubebuilder:default={}
	Spec GPUResourceQuotaSpec `json:"spec,omitzero"`

	// Status reports use.
	// +optional
	Status GPUResourceQuotaStatus `json:"status,omitzero"`
}

// GPUResourceQuotaSpec holds a quota's caps. A cap that is left out does not apply, and a cap of 0 forbids.
type GPUResourceQuotaSpec struct {
	// Enforcement says what happens to a pod that would exceed a cap: `Enforce` denies it, `Warn` admits it with a warning,
	// and `Queue` has it wait for room.
	// +optional
	// +kubebuilder:default=Enforce
	Enforcement Enforcement `json:"enforcement,omitempty"`

	// Total caps the sum over the namespace's pods.
	// +optional
	// +kubebuilder:default={}
	Total TotalQuota `json:"total,omitzero"`

	// Single caps each pod, and holds the defaults.
	// +optional
	Single SingleQuota `json:"single,omitzero"`

	// Queue holds the settings of `enforcement: Queue`.
	// +optional
	Queue QueueSpec `json:"queue,omitzero"`
}

// QueueSpec holds the settings of a quota's queue.
type QueueSpec struct {
	// MaxPods is the length past which new pods are denied. It is 10,000 if left out.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=50000
	MaxPods *int32 `json:"maxPods,omitempty"`

	// Preemption, set to `LowerPriority`, evicts the namespace's pods of lower priority if that lets the first pod of the queue in.
	// It is `Never` if left out.
	// +optional
	Preemption Preemption `json:"preemption,omitempty"`
}

// QueueStatus describes the pods that wait for a namespace's quotas.
type QueueStatus struct {
	// Usage is what they ask for together, and their number.
	Usage `json:",inline"`

	// Head names the pod that is next.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	Head string `json:"head,omitempty"`

	// Priority is the head's priority. It is set only while room is being kept for the head.
	// +optional
	Priority *int32 `json:"priority,omitempty"`

	// Reason is a code for what the head waits for, such as `QuotaExceeded`, `Preempting` or `RolloutStuck`.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Reason string `json:"reason,omitempty"`

	// Message says what the head waits for.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`

	// Waits says what the first workloads wait for, in the queue's order. A workload that is not listed waits behind those that are.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Waits []QueueWait `json:"waits,omitempty"`
}

// QueueWait says what a workload waits for. A workload is a gang, the other pods of one controller, or a pod that has neither.
type QueueWait struct {
	// Pod names the workload's first pod in the queue.
	// +kubebuilder:validation:MaxLength=253
	Pod string `json:"pod"`

	// Reason is a code, such as `QuotaExceeded`, `NoFreeNode` or `GangIncomplete`.
	// +kubebuilder:validation:MaxLength=64
	Reason string `json:"reason"`

	// Message says the same in words.
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message"`

	// GangSize is set if the pod waits as a member of a gang.
	// +optional
	// +kubebuilder:validation:Minimum=0
	GangSize int32 `json:"gangSize,omitempty"`

	// Guarantor names the team whose guarantee has room for the workload. If that is above its own team, it starts as a borrower.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Guarantor string `json:"guarantor,omitempty"`
	// Holders names the pods of this namespace that hold the most of the room that it needs. A ResourceClaim's name starts with `resourceclaim/`.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=267
	Holders []string `json:"holders,omitempty"`

	// OtherHolders is the number of further pods and claims that hold it, in this namespace or another.
	// +optional
	// +kubebuilder:validation:Minimum=0
	OtherHolders int32 `json:"otherHolders,omitempty"`
}

// KeptPlace is the place in the queue that a pod had before Quotient evicted it. The next pod of its controller gets that place.
type KeptPlace struct {
	// Owner is the UID of the pod's controller.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	Owner types.UID `json:"owner"`

	// QueuedAt is when the pod joined the queue.
	QueuedAt metav1.MicroTime `json:"queuedAt"`

	// EvictedAt is when it was evicted.
	EvictedAt metav1.Time `json:"evictedAt"`

	// Pods is the number of such places. A gang's members share one.
	// +kubebuilder:validation:Minimum=1
	Pods int32 `json:"pods"`
}

// TotalQuota caps the sum over a namespace's pods. A pod counts with its amount on each GPU times its number of GPUs.
type TotalQuota struct {
	// Requests caps what the pods reserve.
	// +optional
	Requests Resources `json:"requests,omitzero"`

	// Limits caps the sum of the pods' limits. Unless 0, it must not be below `requests`.
	// +optional
	Limits Resources `json:"limits,omitzero"`

	// GPUs caps the number of GPUs by model, as in `{H100: 2, T4: "15.5", other: 0}`. A key matches the models whose names have all
	// of its words. `any` is all models together, and `other` is the models that no key but `any` matches. Every key that matches applies.
	// A share counts as the larger of its requested parts of a card's TFlops and VRAM.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	GPUs map[string]GPUCap `json:"gpus,omitempty"`

	// Hours caps the GPU-hours of a week or a month.
	// +optional
	Hours *HoursBudget `json:"hours,omitempty"`
	// MaxWorkers caps the number of GPU pods. A ResourceClaim for GPUs counts as one, in place of the pods that use it.
	// +optional
	// +kubebuilder:validation:Minimum=0
	MaxWorkers *int32 `json:"maxWorkers,omitempty"`

	// AlertThresholdPercent turns the alert on while any use is at or over this share of its cap. It blocks nothing.
	// +optional
	// +kubebuilder:default=95
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	AlertThresholdPercent *int32 `json:"alertThresholdPercent,omitempty"`
}

// SingleQuota caps each pod. Its amounts are per GPU.
type SingleQuota struct {
	// MaxRequests caps what a pod reserves on each GPU.
	// +optional
	MaxRequests Resources `json:"maxRequests,omitzero"`

	// MaxLimits caps a pod's limit on each GPU.
	// +optional
	MaxLimits Resources `json:"maxLimits,omitzero"`

	// DefaultRequests fills in a request where a pod gives neither it nor its limit. It must not be above
	// `maxRequests`, `defaultLimits` or `maxLimits`.
	// +optional
	DefaultRequests Resources `json:"defaultRequests,omitzero"`

	// DefaultLimits fills in a limit that a pod leaves out, but never below the pod's request. It must not be above `maxLimits`.
	// +optional
	DefaultLimits Resources `json:"defaultLimits,omitzero"`

	// MaxGPUCount caps the number of GPUs that one pod holds at a time.
	// +optional
	// +kubebuilder:validation:Minimum=0
	MaxGPUCount *int32 `json:"maxGPUCount,omitempty"`
}

// GPUResourceQuotaStatus reports a namespace's use.
// ---
// It is atomic to keep its managed fields short, since the API server converts the whole quota for each request that a policy checks against it.
// +structType=atomic
type GPUResourceQuotaStatus struct {
	// Used is what the namespace's pods cost, until they are Succeeded, Failed or gone, and what its ResourceClaims cost.
	// +optional
	Used *Usage `json:"used,omitempty"`

	// Reserved is what was admitted but has not been seen as pods or claims yet.
	// +optional
	Reserved *Usage `json:"reserved,omitempty"`

	// Queued is what waits, uncharged, behind the scheduling gate or for a refused ResourceClaim. It is left out unless the quota queues or pods wait.
	// +optional
	Queued *QueueStatus `json:"queued,omitempty"`

	// KeptPlaces holds the places in the queue that are kept for the replacements of evicted pods.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	KeptPlaces []KeptPlace `json:"keptPlaces,omitempty"`

	// Teams is set on the quota `team.quotient.dev`. It has the namespace's team, and then those above it.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=4
	Teams []TeamReport `json:"teams,omitempty"`
	// GuessedPods is the number of pods in `used` whose price is a guess, because a node's labels name no card that is known.
	// +optional
	// +kubebuilder:validation:Minimum=0
	GuessedPods int32 `json:"guessedPods,omitempty"`

	// Measured is what the pods' processes really use. It is left out where no node reports it.
	// +optional
	Measured *Measurement `json:"measured,omitempty"`

	// Hours is the state of `total.hours`.
	// +optional
	Hours *HoursStatus `json:"hours,omitempty"`
	// AvailablePercent is the share of each total cap that is not used.
	// +optional
	AvailablePercent *AvailablePercent `json:"availablePercent,omitempty"`

	// Summary is use against cap as `kubectl get` shows it. It is rounded, and meant for people.
	// +optional
	Summary *QuotaSummary `json:"summary,omitempty"`

	// Conditions are `Ready` and `AlertThresholdReached`.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=8
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// AvailablePercent holds percentages with two decimals, from "0.00" to "100.00".
// It is "100.00" for an absent cap, and "0.00" for a cap of 0.
type AvailablePercent struct {
	// RequestsTFlops is what is left of `total.requests.tflops`.
	// +kubebuilder:validation:MaxLength=6
	RequestsTFlops string `json:"requests.tflops"`

	// RequestsVRAM is what is left of `total.requests.vram`.
	// +kubebuilder:validation:MaxLength=6
	RequestsVRAM string `json:"requests.vram"`

	// LimitsTFlops is what is left of `total.limits.tflops`.
	// +kubebuilder:validation:MaxLength=6
	LimitsTFlops string `json:"limits.tflops"`

	// LimitsVRAM is what is left of `total.limits.vram`.
	// +kubebuilder:validation:MaxLength=6
	LimitsVRAM string `json:"limits.vram"`

	// Workers is what is left of `total.maxWorkers`.
	// +kubebuilder:validation:MaxLength=6
	Workers string `json:"workers"`

	// GPUs is what is left of each key of `total.gpus`.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	GPUs map[string]string `json:"gpus,omitempty"`
}

// QuotaSummary holds texts such as "20Gi/160Gi". An absent cap shows as "-".
type QuotaSummary struct {
	// RequestsTFlops is use against `total.requests.tflops`.
	// +kubebuilder:validation:MaxLength=64
	RequestsTFlops string `json:"requestsTFlops"`

	// RequestsVRAM is use against `total.requests.vram`.
	// +kubebuilder:validation:MaxLength=64
	RequestsVRAM string `json:"requestsVRAM"`

	// LimitsTFlops is use against `total.limits.tflops`.
	// +kubebuilder:validation:MaxLength=64
	LimitsTFlops string `json:"limitsTFlops"`

	// LimitsVRAM is use against `total.limits.vram`.
	// +kubebuilder:validation:MaxLength=64
	LimitsVRAM string `json:"limitsVRAM"`

	// Workers is use against `total.maxWorkers`.
	// +kubebuilder:validation:MaxLength=64
	Workers string `json:"workers"`

	// GPUs is use against each key of `total.gpus`, as in "H100=1/2,T4=0.25/4". Without any it is the use of all models.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	GPUs string `json:"gpus,omitempty"`
}

// GPUResourceQuotaList is a list of GPUResourceQuotas.
//
// +kubebuilder:object:root=true
type GPUResourceQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPUResourceQuota `json:"items"`
}
