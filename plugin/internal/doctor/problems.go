package doctor

import (
	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
)

// problem is something that doctor can find. The tests require a case and a row in the docs for each.
type problem int

const (
	kubernetesTooOld problem = iota
	crdMissing
	crdNotEstablished
	crdOutdated
	optionalCRDMissing
	wrongNamespace
	webhookMissing
	enforcementSuspended
	webhookFailsOpen
	webhookBypassed
	webhookDiffers
	webhookNarrowed
	policyMissing
	policyNotEnforced
	policyDiffers
	controllerDown
	serviceMissing
	serviceWithoutEndpoints
	caBundleMissing
	caBundleInvalid
	caExpired
	caExpiring
	certificateRejected
	webhookUnreachable
	notEnforced
	schedulerDown
	podsNotPickedUp
	extenderUnreachable
	quotaNotCounted
	quotaIgnored
	quotaNotReady
	modelUnknown
	modelAbsent
	teamNotCounted
	teamNotReady
	teamNotBacked
	teamsOverlap
	noBudget
	priceGuessed
	claimAPITooOld
	classNotCharged
	resourceNotCharged
	deviceGuessed
	claimGuessed
	noManagedNode
	nodeNotReady
	runtimeTooOld
	noValidator
	devicePlugin
	leftoverResource
	autoscalerSeesUnready
	autoscalerStopped
	agentMissing
	agentSilent
	agentStopped
	driverNotReady
	runtimeNotConnected
	kubeletNotConnected
	checkpointNotSaved
	containersUnguarded
	topologyUnknown
	usageUnknown
	mpsDown
	limitsNotEnforced
	noDriverLimits
	conditionFalse
	gpuNodeNotReady
	gpuNodeBroken
	allocationUnknown
	gpuFailed
	gpuOtherOwner
	gpuUnusable
	gpuComputeMode
	gpuInMIGMode
	notMeasured
	observedGPUFault
	unchargedUse
	problemCount
)

// Remedies that several problems share. NAMESPACE stands for Quotient's own.
const (
	reinstall  = "Apply Quotient's manifests again, or upgrade its Helm release."
	sameAgain  = "Use the plugin of the installed release. If it is that one, apply Quotient's manifests again."
	seePods    = "see `kubectl -n NAMESPACE get pods`, and the pods' events and logs."
	setBundle  = "Set caBundle to the PEM of the CA that signed the webhooks' certificate. If cert-manager injects it, check its Certificate and cainjector."
	seeGPUNode = "`kubectl describe gpunode NAME` has each node's own message."
	allowNodes = "Take that label off the managed nodes and their pool's template. If the cloud sets it, raise the autoscaler's ok-total-unready-count by the most managed nodes that you will have " +
		"(on AKS with `az aks update --cluster-autoscaler-profile`). On GKE, keep managed nodes to 3, or to 45% of the cluster at its smallest."
)

// problems holds each problem's code, which scripts may rely on, and what is said of it.
var problems = [problemCount]struct {
	code            string
	severity        status
	message, remedy string
}{
	kubernetesTooOld: {"KubernetesTooOld", fault, "Kubernetes is older than " + oldestKubernetes, "Upgrade the cluster."},

	crdMissing:         {"CRDMissing", fault, "the cluster lacks Quotient's CRDs", "Install Quotient, or check your --context."},
	crdNotEstablished:  {"CRDNotEstablished", fault, "the API server does not serve a CRD", "See `kubectl describe crd NAME`. Remove a CRD whose names conflict with it; apply one that was deleted again once it has gone."},
	crdOutdated:        {"CRDOutdated", fault, "a CRD is older than this plugin, and drops the fields that it lacks", "Upgrade Quotient with its CRDs, or use the plugin of the installed release."},
	optionalCRDMissing: {"SomeCRDsMissing", fault, "the cluster lacks the CRD of teams or of usage, so the install is older than this plugin or incomplete", "Upgrade Quotient with its CRDs, or use the plugin of the installed release."},

	wrongNamespace:       {"WrongNamespace", fault, "Quotient is registered for another namespace than --quotient-namespace names", "Pass --quotient-namespace NAMESPACE, or leave the flag out. The other checks looked there."},
	webhookMissing:       {"WebhookMissing", fault, "a webhook is not registered, so requests pass without it", reinstall},
	enforcementSuspended: {"EnforcementSuspended", fault, "enforcement is suspended, so GPU pods are neither rewritten nor held to their quotas", "Once the emergency is over, run `kubectl quotient resume`, and take suspended=true out of the Helm release if it is there."},
	webhookFailsOpen:     {"WebhookFailsOpen", fault, "a webhook has failurePolicy Ignore, so quotas can be exceeded while no replica answers", "Set failurePolicy back to Fail."},
	webhookBypassed:      {"WebhookBypassed", fault, "a webhook is registered so that requests miss it", reinstall},
	webhookDiffers:       {"WebhookDiffers", warning, "a webhook is not registered as this plugin's release has it", sameAgain},
	webhookNarrowed:      {"WebhookNarrowed", note, "a webhook leaves out more namespaces than Quotient does", "Check that none of those has a quota."},

	policyMissing:     {"PolicyMissing", fault, "an admission policy is not in place, so a pod's charge or a node's GPUs can be forged", reinstall},
	policyNotEnforced: {"PolicyNotEnforced", fault, "an admission policy does not deny what breaks it", reinstall},
	policyDiffers:     {"PolicyDiffers", warning, "an admission policy is not as this plugin's release has it", sameAgain},

	controllerDown: {"ControllerDown", fault, "no controller leads, so use is not counted; while none runs, GPU pods are refused", "Bring `quotient controller` back: " + seePods},

	serviceMissing:          {"ServiceMissing", fault, "the webhooks' Service does not exist, so GPU pods are refused", reinstall},
	serviceWithoutEndpoints: {"ServiceWithoutEndpoints", fault, "the webhooks' Service has no ready endpoint, so GPU pods are refused", "Check that its selector matches the controller's pods, and that they are Ready: " + seePods},

	caBundleMissing:     {"CABundleMissing", fault, "a webhook has no CA bundle, so the API server cannot trust it", setBundle},
	caBundleInvalid:     {"CABundleInvalid", fault, "a webhook's CA bundle cannot be read", setBundle},
	caExpired:           {"CAExpired", fault, "no certificate in a webhook's CA bundle is valid now", "Issue a new CA and serving certificate, and put the CA in the webhooks' caBundle."},
	caExpiring:          {"CAExpiring", warning, "a webhook's CA is near its expiry", "Add a new CA to the webhooks' caBundle, then issue the serving certificate from it."},
	certificateRejected: {"CertificateRejected", fault, "the API server rejects the webhooks' certificate, so GPU pods are refused", "Issue one for the name that the webhooks are called by, from the CA in their caBundle. The controller reloads it from --cert-dir."},

	webhookUnreachable: {"WebhookUnreachable", fault, "a webhook does not answer, so GPU pods are refused", "Have an admin check that the controller runs, and that no firewall or NetworkPolicy keeps the API server from its webhook port."},
	notEnforced:        {"NotEnforced", fault, "a dry run that must be refused was not", "Have an admin check that Quotient's webhooks and policies are registered, and that their selectors and conditions cover that namespace."},

	schedulerDown:       {"SchedulerDown", fault, "no scheduler leads, so managed pods stay Pending", "Bring `quotient scheduler` back: " + seePods},
	podsNotPickedUp:     {"PodsNotPickedUp", fault, "kube-scheduler has not tried pods that name the scheduler " + v1alpha1.SchedulerName, "Have an admin check that Quotient's kube-scheduler runs, with the settings in config/scheduler: " + seePods},
	extenderUnreachable: {"ExtenderUnreachable", fault, "kube-scheduler cannot call Quotient's extender", "Have an admin check that `quotient scheduler` runs, and that kube-scheduler's urlPrefix leads to the replica that leads."},

	quotaNotCounted: {"QuotaNotCounted", fault, "a quota has no status, so its namespace's GPU pods may be refused", "Have an admin read the log of the controller that leads, and check its rights."},
	quotaIgnored:    {"QuotaIgnored", fault, "a quota has no effect, since Quotient leaves its namespace alone", "Take the label " + v1alpha1.LabelIgnore + " off the namespace, or delete the quota. In kube-system and NAMESPACE none can apply."},
	quotaNotReady:   {"QuotaNotReady", fault, "a quota is not Ready", "A lost ledger is rebuilt in 90 s. If it lasts longer, have an admin read the log of the controller that leads."},
	modelUnknown:    {"ModelUnknown", warning, "a key of gpus matches no model of the cluster or the catalogue, so it counts no card", "Correct its spelling. A key matches the models whose names have all of its words."},
	modelAbsent:     {"ModelAbsent", note, "a key of gpus matches no card that the cluster has now", "That is in order for a node pool that is scaled to zero. Otherwise compare it with the models in `kubectl quotient top nodes`."},

	teamNotCounted: {"TeamNotCounted", fault, "a team has not been counted, so its GPU pods may stay queued", "Read the log of the controller that leads, and check its rights."},
	teamNotReady:   {"TeamNotReady", fault, "a team is not Ready, so its pods and those of the teams below it do not borrow", "Correct the team as its condition says; an admin sees that with `kubectl describe gputeam NAME`."},
	teamNotBacked: {"TeamNotBacked", warning, "the cluster's healthy GPUs are too few for all guarantees, so a team's guaranteed pods may wait",
		"Bring back or add GPUs, or lower the guarantees. That is in order for a node pool that is scaled down."},
	teamsOverlap: {"TeamsOverlap", warning, "two teams select the same namespace, which goes to the first by name", "Narrow one namespaceSelector, or change the namespace's labels."},
	noBudget: {"NoBudget", note, "a namespace uses GPUs with neither a quota nor a team, so nothing limits it and no guarantee can evict its pods",
		"Give it a GPUResourceQuota, or have a GPUTeam select it. A team with `namespaceSelector: {}` takes every namespace that no other team does, new ones too; give it a guarantee for the pods that cannot borrow."},

	priceGuessed: {"PriceGuessed", warning, "a node's labels name no known card, so the price of its GPUs is a guess: the cluster's most expensive model, or the reference model",
		"Name the card, as in `kubectl label node NAME " + v1alpha1.LabelGPUModel + "=L4`, also in its pool's template, or set the chart's observer.enabled. A model outside the catalogue must be in the controller's --pool-models, which this check cannot see."},

	claimAPITooOld:     {"ClaimAPITooOld", warning, "the cluster serves ResourceClaims only in a version before v1, in which Quotient does not charge them", "Upgrade to Kubernetes 1.34 or later. Until then, cap the GPU classes with a ResourceQuota."},
	classNotCharged:    {"ClassNotCharged", warning, "a DeviceClass selects GPUs and is not charged, so its claims pass every quota", "Add it to the chart's controller.deviceClasses, or narrow its selectors."},
	resourceNotCharged: {"ResourceNotCharged", warning, "a pod can get a charged class's GPUs by an extended resource that the webhooks do not see", "Add the resource to the chart's controller.gpuResources."},
	deviceGuessed: {"DeviceGuessed", warning, "DRA publishes GPUs of no known model, which are priced as the most expensive model and count against every key of total.gpus",
		"Add the model to the chart's controller.poolModels, as NAME=TFLOPS/VRAM. This check cannot see that setting."},
	claimGuessed: {"ClaimGuessed", warning, "a ResourceClaim cannot be priced, so its quota is charged the most that it could cost", "Create it again with a class and selectors that match published devices, or bring back the driver that published them."},

	noManagedNode:    {"NoManagedNode", note, "no node is managed, so budgets apply but no GPU is shared", "To share a node's GPUs, run `kubectl label node NAME " + v1alpha1.LabelManaged + "=true`."},
	nodeNotReady:     {"NodeNotReady", fault, "a managed node is not Ready", "Bring the node and its kubelet back, or delete the Node."},
	runtimeTooOld:    {"RuntimeTooOld", fault, "a managed node's container runtime can be given no GPU", "Upgrade the runtime, or take the label " + v1alpha1.LabelManaged + " off the node."},
	noValidator:      {"NoValidator", warning, "a managed node's container runtime starts containers without their GPUs while the agent is down", "Upgrade the runtime, and " + manifests.EnableValidator + "."},
	devicePlugin:     {"DevicePlugin", fault, "a device plugin offers a managed node's GPUs, so Quotient cannot hand them out", "Keep the plugin off the node (under the GPU Operator, label it nvidia.com/gpu.deploy.device-plugin=false), or take the label " + v1alpha1.LabelManaged + " off it."},
	leftoverResource: {"LeftoverResource", fault, "a managed node still lists a GPU resource as 0, so it takes no pod that names it", "Remove the device plugin. The agent clears the resource once the kubelet has dropped its capacity, which takes 5 minutes; if not, read the agent's log."},

	autoscalerSeesUnready: {"AutoscalerSeesUnready", warning, "the Cluster Autoscaler counts managed nodes as unready, since they have its GPU label and no allocatable GPU, and it stops above 3 such nodes and 45% of the cluster", allowNodes},
	autoscalerStopped:     {"AutoscalerStopped", fault, "more than 3 nodes and 45% of the cluster are managed nodes that the Cluster Autoscaler counts as unready, so by default it scales no pool at all", allowNodes},

	agentMissing:        {"AgentMissing", fault, "a managed node has not published its GPUs in a GPUNode", "Check that quotient-agent runs there and tolerates the node's taints: " + seePods},
	agentSilent:         {"AgentSilent", fault, "a node's agent has stopped renewing its Lease, so the node takes no GPU pod", "Check that quotient-agent runs there and reaches the API server, and that the node's clock is right."},
	agentStopped:        {"AgentStopped", fault, "a node's agent has stopped, so the node takes no GPU pod", "Unless it is being upgraded, start quotient-agent there again: " + seePods},
	driverNotReady:      {"DriverNotReady", fault, "an agent cannot use NVIDIA's driver or container toolkit", "Get nvidia-smi to list the GPUs on the node, and install what `quotient-agent inspect` finds missing there. " + seeGPUNode},
	runtimeNotConnected: {"RuntimeNotConnected", fault, "an agent is not connected to the container runtime", "Switch NRI on in the runtime, and check the agent's --nri-socket."},
	kubeletNotConnected: {"KubeletNotConnected", fault, "an agent cannot ask the kubelet which GPUs it hands out", "Check that the kubelet runs, and the agent's --pod-resources-socket."},
	checkpointNotSaved:  {"CheckpointNotSaved", fault, "an agent cannot save its checkpoint", "Free some space on the node, or point the agent's --state-dir at a writable folder."},
	containersUnguarded: {"ContainersUnguarded", fault, "containers that started without the agent may see GPUs that are not theirs", "Delete their pods, and " + manifests.EnableValidator + ". " + seeGPUNode},
	topologyUnknown:     {"TopologyUnknown", warning, "a node's NUMA nodes or NICs are not known, so strict and RDMA pods may find no room", "Check the agent's --sys-root, and the NUMA settings of the firmware or the hypervisor."},
	usageUnknown:        {"UsageUnknown", warning, "a node's GPU use cannot be told by pod", "Give the agent hostPID, and check its --proc-root. " + seeGPUNode},
	mpsDown:             {"MPSDown", fault, "a node has cards without a healthy MPS server, which can be used whole and take no shares", "Check that the driver is new enough for shares, and that `quotient-agent mps` runs there with the same --mps-dir as the agent: " + seePods},
	limitsNotEnforced:   {"LimitsNotEnforced", warning, "a node's shares are not held to their limits", "Run the agent with --limits=enforce; where MPS is not supported, keep the node for whole GPUs or trusted pods. " + seeGPUNode},
	noDriverLimits:      {"NoDriverLimits", warning, "a node's driver could limit the VRAM of shares and does not, so they see the whole card", "MPS and the watchdog still limit them. " + seeGPUNode},
	conditionFalse:      {"ConditionFalse", warning, "a GPUNode has a false condition that this plugin does not know", "Use the plugin of the installed release. " + seeGPUNode},
	gpuNodeNotReady:     {"GPUNodeNotReady", fault, "a GPUNode is not Ready, so its node takes no GPU pod", "Read the agent's log. " + seeGPUNode},
	gpuNodeBroken:       {"GPUNodeBroken", fault, "the scheduler cannot use a GPUNode", "Delete the GPUNode, so that its agent writes it again, or correct one that was written by hand."},
	allocationUnknown:   {"AllocationUnknown", fault, "a pod's annotations do not tell which GPUs it holds, which can keep every GPU pod off its node", "Delete that pod."},
	gpuFailed:           {"GPUFailed", fault, "a GPU has failed and is withdrawn", "Look in the node's kernel log, and reset or replace the card. Until then, list it in the GPUNode's spec.excludedGPUs."},
	gpuOtherOwner:       {"GPUOtherOwner", fault, "a GPU is withdrawn since the kubelet hands it out", "Take the device plugin or DRA driver off the node and let its pods finish, or list the card in the GPUNode's spec.excludedGPUs."},
	gpuUnusable:         {"GPUUnusable", fault, "a GPU is withdrawn since the agent cannot rate or describe it", "Give the agent --gpu-tflops for a model that it does not know; else read its log. " + seeGPUNode},
	gpuComputeMode:      {"GPUComputeMode", fault, "a GPU is withdrawn since its compute mode keeps pods from using it", "Run nvidia-smi --compute-mode=DEFAULT on the node, or list the card in the GPUNode's spec.excludedGPUs."},
	gpuInMIGMode:        {"GPUInMIGMode", warning, "a GPU is withdrawn since it is in MIG mode", "Switch MIG off to share the card, or list it in the GPUNode's spec.excludedGPUs."},

	notMeasured:      {"NotMeasured", warning, "an observer runs but cannot measure its node, which affects no pod", "Check the chart's observer.runtimeClassName, or set observer.privileged. " + seeGPUNode},
	observedGPUFault: {"ObservedGPUFault", warning, "a GPU of an observed node has a fault, and its device plugin may still hand it out", "Look in the node's kernel log, and reset or replace the card. To acknowledge it, list it in the GPUNode's spec.excludedGPUs."},
	unchargedUse: {"UnchargedGPUUse", warning, "a container uses a GPU that it was not given, so no quota is charged for it",
		"Have its pod ask for the GPU, or keep NVIDIA's runtime from reading NVIDIA_VISIBLE_DEVICES in unprivileged containers. Label the namespace of a system's own pods " + v1alpha1.LabelIgnore + "=true."},
}
