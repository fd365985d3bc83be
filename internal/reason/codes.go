// Package reason names why a pod is denied, waits or failed.
//
// The component that decides returns a Code. Where only text reaches the reader, as in an event or a condition, the code stands in
// the text as a tag. Programs read the code and never the sentence, so sentences may change from one release to the next.
package reason

// Code names one cause. `kubectl quotient explain -o json` prints it, so a code keeps its name.
type Code string

// Why a pod is denied.
const (
	QuotaExceeded        Code = "QuotaExceeded"
	QuotaUnresolvable    Code = "QuotaUnresolvable"
	QueueFull            Code = "QueueFull"
	RoomKeptForQueue     Code = "RoomKeptForQueue"
	MalformedRequest     Code = "MalformedRequest"
	ForeignScheduler     Code = "ForeignScheduler"
	TryAgain             Code = "TryAgain"
	AlteredAfterMutation Code = "AlteredAfterMutation"
	ImmutableField       Code = "ImmutableField"
	GateIsTeams          Code = "GateIsTeams"
	PodStillRunning      Code = "PodStillRunning"
	WebhookDown          Code = "WebhookDown"
	ResourceQuota        Code = "ResourceQuota"
	InvalidObject        Code = "InvalidObject"
	NamespaceMissing     Code = "NamespaceMissing"
	NameTaken            Code = "NameTaken"
	OtherDenial          Code = "OtherDenial"
)

// Why a pod waits for its quota.
const (
	Queued          Code = "Queued"
	SchedulingGated Code = "SchedulingGated"
)

// What a queued pod waits for, as a quota's status.queued has it. That can also be QuotaExceeded (room in the quota),
// QuotaUnresolvable (a cap was lowered below the pod), Preempting (victims are leaving) or PreemptionBlocked (an eviction failed).
const (
	BeingCounted     Code = "BeingCounted"
	BeingReleased    Code = "BeingReleased"
	ReleaseRefused   Code = "ReleaseRefused"
	ReleaseFailing   Code = "ReleaseFailing"
	DisruptionBudget Code = "DisruptionBudget"
	RolloutStuck     Code = "RolloutStuck"
	NoFreeNode       Code = "NoFreeNode"
	NoSuitableNode   Code = "NoSuitableNode"
	NodeKept         Code = "NodeKept"
	TakenBack        Code = "TakenBack"
	GangIncomplete   Code = "GangIncomplete"
	GangSizeConflict Code = "GangSizeConflict"
)

// Why a pod waits for a node.
const (
	NoRoom             Code = "NoRoom"
	TooLarge           Code = "TooLarge"
	TooFewGPUs         Code = "TooFewGPUs"
	Model              Code = "Model"
	UUID               Code = "UUID"
	AboveLimit         Code = "AboveLimit"
	Price              Code = "Price"
	UnhealthyGPUs      Code = "UnhealthyGPUs"
	NoMPS              Code = "NoMPS"
	MPSClientLimit     Code = "MPSClientLimit"
	MPSCardSets        Code = "MPSCardSets"
	StrictNUMA         Code = "StrictNUMA"
	NoRDMA             Code = "NoRDMA"
	ClaimsTogether     Code = "ClaimsTogether"
	NodeUnmanaged      Code = "NodeUnmanaged"
	AgentSilent        Code = "AgentSilent"
	GPUNodeNotReady    Code = "GPUNodeNotReady"
	DevicePluginOnNode Code = "DevicePluginOnNode"
	NoFreeDevice       Code = "NoFreeDevice"
	ClaimMissing       Code = "ClaimMissing"
	NoDeviceForClaim   Code = "NoDeviceForClaim"
	NotAdmitted        Code = "NotAdmitted"
	NodeNotReady       Code = "NodeNotReady"
	NodeNotSelected    Code = "NodeNotSelected"
	NodeResources      Code = "NodeResources"
	NoNodes            Code = "NoNodes"
	OtherWait          Code = "OtherWait"
	SchedulerDown      Code = "SchedulerDown"
	NotTriedYet        Code = "NotTriedYet"
	Preempting         Code = "Preempting"
	PreemptionBlocked  Code = "PreemptionBlocked"
)

// Why a pod that has a node does not run.
const (
	ContainerRefused     Code = "ContainerRefused"
	AgentAway            Code = "AgentAway"
	FailedByAgent        Code = "FailedByAgent"
	RejectedByKubelet    Code = "RejectedByKubelet"
	Preempted            Code = "Preempted"
	EvictedFromFailedGPU Code = "EvictedFromFailedGPU"
	StoppedOverVRAM      Code = "StoppedOverVRAM"
	OutlivedPod          Code = "OutlivedPod"
	ContainerProblem     Code = "ContainerProblem"
	Starting             Code = "Starting"
	Failed               Code = "Failed"
	Abandoned            Code = "Abandoned"
)

// Why a workload has fewer pods than it wants.
const (
	Suspended     Code = "Suspended"
	NotCreatedYet Code = "NotCreatedYet"
)
