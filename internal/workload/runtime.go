package workload

// These names are how a pod reaches the container runtime and the node agent.

// VisibleDevices is the variable by which NVIDIA's runtime hands out GPUs. CUDA images set it to "all", and NoDevices gives none.
const (
	VisibleDevices = "NVIDIA_VISIBLE_DEVICES"
	NoDevices      = "void"
)

// NoDeviceValues lists the values of VisibleDevices that give a container no GPU.
func NoDeviceValues() []string { return []string{"", NoDevices, "none"} }

// AnnotationRequiredPlugins lists the NRI plugins without which a pod's containers must not start.
const AnnotationRequiredPlugins = "required-plugins.noderesource.dev"

// NRIPlugin is the name of the node agent's NRI plugin.
const NRIPlugin = "quotient"

// TakesUnchargedGPUs is the denial's text after the container's name. The policy and the webhook share it.
const TakesUnchargedGPUs = " sets " + VisibleDevices + ", which gives it GPUs that the quota of the namespace is not charged for; " +
	"remove the variable and ask for GPUs in the resources of that container, for example with " + ResourceGPU + ": 1, " +
	"or set it to " + NoDevices + " if the container needs none"
