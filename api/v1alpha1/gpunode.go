package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The conditions of a GPUNode besides ConditionReady. Each is true while all is well.
const (
	// ConditionDriverReady is about NVIDIA's driver, and the CDI spec that is made from it.
	ConditionDriverReady = "DriverReady"
	// ConditionRuntimeConnected is about the container runtime's NRI socket.
	ConditionRuntimeConnected = "RuntimeConnected"
	// ConditionKubeletConnected is about the kubelet's PodResources API.
	ConditionKubeletConnected = "KubeletConnected"
	// ConditionCheckpointSaved is about the agent's checkpoint.
	ConditionCheckpointSaved = "CheckpointSaved"
	// ConditionGPUsHealthy is false while any card takes no pods.
	ConditionGPUsHealthy = "GPUsHealthy"
	// ConditionTopologyKnown is about NUMA nodes and NICs in sysfs.
	ConditionTopologyKnown = "TopologyKnown"
	// ConditionUsageMeasured is false while use cannot be attributed to pods.
	ConditionUsageMeasured = "UsageMeasured"
	// ConditionContainersGuarded is false while a container runs that started without the agent and may see GPUs.
	ConditionContainersGuarded = "ContainersGuarded"
	// ConditionLimitsEnforced is false while shares are not held to their limits, or cannot start because MPS is down.
	ConditionLimitsEnforced = "LimitsEnforced"
	// ConditionDriverLimitsVRAM is true if the driver holds each new share to its VRAM limit. Shares run without that too.
	ConditionDriverLimitsVRAM = "DriverLimitsVRAM"
)

// ReadyReasonAgentStopped is why a GPUNode's ConditionReady is false after its agent has shut down.
const ReadyReasonAgentStopped = "AgentStopped"

// DriverReasonPaused is why an observed node's ConditionDriverReady is false while the GPU Operator changes its driver or its cards.
const DriverReasonPaused = "Paused"

// Why ConditionLimitsEnforced is false.
const (
	// LimitsReasonNoMPS is for a node with a card that has no healthy MPS server. That card takes no shares, and can still be used whole.
	LimitsReasonNoMPS = "NoMPS"
	// LimitsReasonUnsupported is for a node with cards that are too old for MPS. Their shares run uncapped.
	LimitsReasonUnsupported = "MPSUnsupported"
	// LimitsReasonWarn is for an agent that caps each process, and only reports a container above its limit.
	LimitsReasonWarn = "WarnOnly"
	// LimitsReasonOff is for an agent that neither caps nor watches.
	LimitsReasonOff = "SwitchedOff"
)

// Why ConditionDriverLimitsVRAM is false.
const (
	// DriverLimitsReasonMode is for an agent that only warns, or whose limits are off.
	DriverLimitsReasonMode = "NotEnforcing"
	// DriverLimitsReasonNoDriver is for a driver that does not answer.
	DriverLimitsReasonNoDriver = "DriverUnavailable"
	// DriverLimitsReasonOldDriver is for a driver before 615.
	DriverLimitsReasonOldDriver = "OldDriver"
	// DriverLimitsReasonNoCgroupV2 is for a node with cgroup v1.
	DriverLimitsReasonNoCgroupV2 = "NoCgroupV2"
	// DriverLimitsReasonNotPrivileged is for an agent that cannot write to the node's cgroups.
	DriverLimitsReasonNotPrivileged = "NotPrivileged"
	// DriverLimitsReasonNoController is for cgroups without the controller that the driver counts VRAM with.
	DriverLimitsReasonNoController = "NoController"
	// DriverLimitsReasonFailed is for a card on which the last attempt to set a limit failed.
	DriverLimitsReasonFailed = "LimitNotSet"
)

// Why a GPU is not healthy.
const (
	// GPUReasonXid is for a card that raised an Xid error that is not an application's fault.
	GPUReasonXid = "Xid"
	// GPUReasonECC is for a card that had an uncorrected memory error.
	GPUReasonECC = "ECC"
	// GPUReasonProbeFailed is for a card on which the driver's calls fail, or that waits for a reset.
	GPUReasonProbeFailed = "ProbeFailed"
	// GPUReasonMissing is for a card that the driver no longer lists.
	GPUReasonMissing = "Missing"
	// GPUReasonMIG is for a card in MIG mode.
	GPUReasonMIG = "MIG"
	// GPUReasonOtherOwner is for a card that the kubelet hands out.
	GPUReasonOtherOwner = "OtherOwner"
	// GPUReasonUnknownModel is for a card whose TFlops are not known.
	GPUReasonUnknownModel = "UnknownModel"
	// GPUReasonNoCDISpec is for a card that cannot be described to the container runtime.
	GPUReasonNoCDISpec = "NoCDISpec"
	// GPUReasonComputeMode is for a card whose compute mode keeps pods from using it.
	GPUReasonComputeMode = "ComputeMode"
)

// Resources that appear only in a GPUNode's NUMA nodes. A part of a card or a NIC is a fraction.
const (
	ResourceGPUs = KeyPrefix + "gpus"
	ResourceNICs = KeyPrefix + "nics"
)

// GPUNode describes the GPUs of one node. It is named after, and owned by, that Node.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,categories=quotient
// +kubebuilder:printcolumn:name="Model",type=string,JSONPath=`.status.gpus[0].model`
// +kubebuilder:printcolumn:name="TFlops",type=string,JSONPath=`.status.gpus[0].tflops`
// +kubebuilder:printcolumn:name="VRAM",type=string,JSONPath=`.status.gpus[0].vram`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Observed",type=boolean,JSONPath=`.status.observed`,priority=1
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type GPUNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is written by admins.
	// +optional
	Spec GPUNodeSpec `json:"spec,omitzero"`

	// Status is written only by the node itself.
	// +optional
	Status GPUNodeStatus `json:"status,omitzero"`
}

// GPUNodeSpec holds an admin's settings for one node.
type GPUNodeSpec struct {
	// ExcludedGPUs holds the UUIDs of cards to keep out of the pool.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=96
	// +kubebuilder:validation:items:XValidation:rule="self.startsWith('GPU-')",message="must be a GPU's UUID as in status.gpus, such as GPU-8f6c1d2e-5b0a-4c3d-9e7f-0a1b2c3d4e5f"
	ExcludedGPUs []string `json:"excludedGPUs,omitempty"`
}

// GPUNodeStatus is a node's hardware and its measured use.
// ---
// It has one writer. It is atomic because its managed fields would otherwise be almost as long as it is.
// +structType=atomic
type GPUNodeStatus struct {
	// Observed is true if the node's agent only measures it. A device plugin hands out its GPUs, and Quotient's scheduler never does.
	// +optional
	Observed bool `json:"observed,omitempty"`

	// GPUs holds the node's cards.
	// +optional
	// +listType=map
	// +listMapKey=uuid
	// +kubebuilder:validation:MaxItems=128
	GPUs []GPU `json:"gpus,omitempty"`

	// NICs holds the node's RDMA network cards.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=256
	NICs []NIC `json:"nics,omitempty"`

	// Sockets holds the node's CPU sockets.
	// +optional
	// +listType=map
	// +listMapKey=id
	// +kubebuilder:validation:MaxItems=32
	Sockets []Socket `json:"sockets,omitempty"`

	// Pods holds what each GPU pod on the node really uses.
	// +optional
	// +listType=map
	// +listMapKey=uid
	// +kubebuilder:validation:MaxItems=1024
	Pods []PodUse `json:"pods,omitempty"`

	// Uncharged holds the containers of an observed node that use a card which they were not given.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=128
	Uncharged []UnchargedUse `json:"uncharged,omitempty"`

	// Conditions report the node's state. `Ready` is true while its GPUs can be used, or on an observed node while they are measured.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=32
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// GPU is one card. Its `tflops` and `vram` are what pods can have of it.
type GPU struct {
	// UUID is the card's identity, as NVML reports it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=96
	UUID string `json:"uuid"`

	// Model is the card's name, as NVML reports it.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=96
	Model string `json:"model"`

	Amounts `json:",inline"`

	// Healthy is false while the card must not take new pods. On an observed node it is false only for a fault.
	Healthy bool `json:"healthy"`

	// Reason says in a word why the card is not healthy: `Xid`, `ECC`, `ProbeFailed`, `Missing`, `MIG`, `OtherOwner`,
	// `UnknownModel`, `NoCDISpec` or `ComputeMode`.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	Reason string `json:"reason,omitempty"`

	// Message says the same in full, with the remedy. A healthy card has one if its compute mode allows only one process.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`

	// FaultSince is when the card was withdrawn for a fault, by the node's clock. The scheduler compares it with the
	// `renewTime` of the agent's Lease, and evicts the card's pods once the fault has lasted long enough.
	// +optional
	FaultSince *metav1.Time `json:"faultSince,omitempty"`

	// MaxShares is how many containers can have a share of the card at once, since each is a client of MPS. It is 0 while
	// the card's MPS server is not healthy, and left out where MPS is not used, unless the compute mode allows only one process.
	// Whole GPUs do not count.
	// +optional
	// +kubebuilder:validation:Minimum=0
	MaxShares *int32 `json:"maxShares,omitempty"`

	// ApplicationXids counts the Xid errors that were an application's fault, since the agent started.
	// +optional
	// +kubebuilder:validation:Minimum=0
	ApplicationXids int64 `json:"applicationXids,omitempty"`

	// PCIAddress is the card's address, such as `0000:3b:00.0`.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	PCIAddress string `json:"pciAddress,omitempty"`

	// NUMANode is the NUMA node that the card is attached to. It is left out where unknown.
	// +optional
	// +kubebuilder:validation:Minimum=0
	NUMANode *int32 `json:"numaNode,omitempty"`

	// NVLinkPeers holds the UUIDs of the cards that this one reaches over NVLink.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=96
	NVLinkPeers []string `json:"nvlinkPeers,omitempty"`

	// Measured is what all processes on the card use.
	// +optional
	Measured *Measurement `json:"measured,omitempty"`
}

// NIC is one RDMA network card.
type NIC struct {
	// Name is the RDMA device's name, such as `mlx5_0`.
	// +kubebuilder:validation:MaxLength=64
	Name string `json:"name"`

	// NUMANode is the NUMA node that the card is attached to. It is left out where unknown.
	// +optional
	// +kubebuilder:validation:Minimum=0
	NUMANode *int32 `json:"numaNode,omitempty"`
}

// Socket is one CPU socket.
type Socket struct {
	// ID is the socket's number.
	ID int32 `json:"id"`

	// NUMANodes holds the socket's NUMA nodes.
	// +optional
	// +listType=map
	// +listMapKey=id
	// +kubebuilder:validation:MaxItems=64
	NUMANodes []NUMANode `json:"numaNodes,omitempty"`
}

// NUMANode is one NUMA node and its resources.
type NUMANode struct {
	// ID is the NUMA node's number.
	ID int32 `json:"id"`

	// Capacity is all that the NUMA node has.
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`

	// Allocatable is the part of it that Quotient's pods can have. It leaves out what is reserved for the system, and what
	// the kubelet has pinned for other pods.
	// +optional
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`

	// Allocations holds what each container has been given there.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=1024
	Allocations []NUMAAllocation `json:"allocations,omitempty"`
}

// NUMAAllocation is what one container holds on a NUMA node.
type NUMAAllocation struct {
	// Namespace is the pod's namespace.
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`

	// Pod is the pod's name.
	// +kubebuilder:validation:MaxLength=253
	Pod string `json:"pod"`

	// Container is the container's name.
	// +kubebuilder:validation:MaxLength=63
	Container string `json:"container"`

	// Resources is what it holds.
	Resources corev1.ResourceList `json:"resources"`
}

// PodUse is what one pod's processes use on all its GPUs.
type PodUse struct {
	// UID is the pod's UID.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	UID types.UID `json:"uid"`

	// Namespace is the pod's namespace.
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`

	// Name is the pod's name.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// Measured is the use.
	Measured Measurement `json:"measured"`

	// IdleSince is set while the pod is known to be idle. It is no earlier than the agent's start.
	// +optional
	IdleSince *metav1.Time `json:"idleSince,omitempty"`

	// Peak is the most that it has used of any one card.
	// +optional
	Peak *PeakUse `json:"peak,omitempty"`
}

// UnchargedUse is a container that has a process on cards for which no quota is charged.
type UnchargedUse struct {
	// UID is the pod's UID.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	UID types.UID `json:"uid"`

	// Namespace is the pod's namespace.
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`

	// Name is the pod's name.
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// Container is the container's name.
	// +kubebuilder:validation:MaxLength=63
	Container string `json:"container"`

	// GPUs holds the UUIDs of those cards.
	// +listType=set
	// +kubebuilder:validation:MaxItems=128
	// +kubebuilder:validation:items:MaxLength=96
	GPUs []string `json:"gpus"`
}

// PeakUse is the highest of all samples over some time.
type PeakUse struct {
	// Measurement leaves out an amount that any sample could not measure.
	Measurement `json:",inline"`

	// Since is the time of the first sample, which is no earlier than the agent's start.
	Since metav1.Time `json:"since"`
}

// GPUNodeList is a list of GPUNodes.
//
// +kubebuilder:object:root=true
type GPUNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPUNode `json:"items"`
}
