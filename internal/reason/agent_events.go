package reason

// The reasons of the node agent's events about a pod.
const (
	EventContainerRefused    = "ContainerRefused"
	EventContainerStopped    = "ContainerStopped"
	EventNoDriverLimit       = "NoDriverLimit"
	EventNotCapped           = "NotCapped"
	EventNotPinned           = "NotPinned"
	EventNotStopped          = "NotStopped"
	EventPodFailed           = "PodFailed"
	EventStartedWithoutAgent = "StartedWithoutAgent"
	EventUnchargedGPUUse     = "UnchargedGPUUse"
	EventVRAMOverLimit       = "VRAMOverLimit"
	EventVRAMShort           = "VRAMShort"
)

// The reasons of the node agent's events about a node, and about each pod that is affected.
const (
	EventCheckpointRebuilt = "CheckpointRebuilt"
	EventGPURestored       = "GPURestored"
	EventGPUUnhealthy      = "GPUUnhealthy"
	EventMPSIncident       = "MPSIncident"
)

// PodGPUUnavailable is the status.reason of a pod that the node agent has failed.
const PodGPUUnavailable = "GPUUnavailable"
