package doctor

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

type (
	policy  = *admissionv1.ValidatingAdmissionPolicy
	binding = *admissionv1.ValidatingAdmissionPolicyBinding
)

const untrustedCause = `Post "https://quotient-webhook.gpu-system.svc:443/mutate-pod": tls: failed to verify certificate: x509: certificate signed by unknown authority`

var (
	errNoSuchPod = apierrors.NewNotFound(corev1.Resource("pods"), "x")
	filterDown   = corev1.PodCondition{Type: corev1.PodScheduled, Reason: corev1.PodReasonSchedulerError, Message: `Post "http://127.0.0.1:9444/filter": connection refused`}
)

func offer(c *cluster, name, amount string) {
	c.node().Status.Allocatable = objects.ResourceList(name, amount)
}

func unready(c *cluster, reason, message string) {
	c.quota().Status.Conditions[0] = metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: reason, Message: message}
}

func falseCondition(kind, reason string, age time.Duration) metav1.Condition {
	return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: "It says " + reason + ".", LastTransitionTime: ago(age)}
}

// causes holds, for each problem, ways to bring it about, with all else that would follow on a real cluster. Each is keyed
// by a part of the line that it must give.
var causes = [problemCount]map[string]func(*cluster){
	kubernetesTooOld: {
		"v1.31.9": func(c *cluster) { c.facts.kubernetes = "v1.31.9" },
		"v1.29.0": func(c *cluster) {
			c.facts.kubernetes, c.answers[guards[3]] = "v1.29.0", errNoSuchPod
			remove[policy](c, "")
		},
	},
	crdMissing: {
		"CRDs. gpunodes.quotient.dev": func(c *cluster) {
			remove[*unstructured.Unstructured](c, "gpunodes.quotient.dev")
			remove[*v1alpha1.GPUNode](c, "")
			c.lapse("quotient-controller")
		},
		"gpuledgers.quotient.dev, gpunodes.quotient.dev, gpuresourcequotas.quotient.dev": func(c *cluster) { c.objects, c.answers = nil, nil },
		"gpuledgers.quotient.dev": func(c *cluster) {
			remove[*unstructured.Unstructured](c, "gpuledgers.quotient.dev")
			c.refusal = asTenant
		},
	},
	crdNotEstablished: {
		"names conflict": func(c *cluster) { c.crd().Object["status"] = established("False", "names conflict") },
		"no condition":   func(c *cluster) { delete(c.crd().Object, "status") },
		"being deleted": func(c *cluster) {
			c.crd().SetFinalizers([]string{"cleanup"})
			c.crd().SetDeletionTimestamp(new(ago(time.Minute)))
		},
	},
	crdOutdated: {
		"lacks .spec.single (1 in all)":       func(c *cluster) { delete(c.specFields(), "single") },
		"the value Warn of .spec.enforcement": func(c *cluster) { c.specFields()["enforcement"] = map[string]any{"enum": []any{"Enforce"}} },
		"the version v1alpha1":                func(c *cluster) { unstructured.RemoveNestedField(c.crd().Object, "spec", "versions") },
	},
	wrongNamespace: {"gpu-system: the flag says other": func(c *cluster) { c.facts.named = "other" }},
	webhookMissing: {
		"without it. validate-claim.quotient.dev": (*cluster).removeClaimWebhook,
		"validate-pod.quotient.dev, validate-quota.quotient.dev": func(c *cluster) {
			remove[*admissionv1.ValidatingWebhookConfiguration](c, "")
			c.answers[guards[1]], c.answers[guards[2]] = nil, nil
		},
		"and 5 more": func(c *cluster) {
			remove[*admissionv1.ValidatingWebhookConfiguration](c, "")
			remove[*admissionv1.MutatingWebhookConfiguration](c, "")
			c.facts.named, c.answers[guards[0]], c.answers[guards[1]], c.answers[guards[2]] = own, nil, nil, nil
		},
	},
	enforcementSuspended: {"validate-pod": func(c *cluster) {
		c.validator().MatchConditions, c.answers[guards[1]] = []admissionv1.MatchCondition{{Name: "suspended", Expression: "false"}}, nil
	}},
	webhookFailsOpen: {"validate-pod": func(c *cluster) { c.validator().FailurePolicy = new(admissionv1.Ignore) }},
	webhookBypassed: {
		"do not cover [CREATE] of [pods]": func(c *cluster) { c.validator().Rules, c.answers[guards[1]] = nil, nil },
		"objectSelector a=b": func(c *cluster) {
			c.validator().ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}
		},
		`called at "/other"`: func(c *cluster) { c.validator().ClientConfig.Service.Path = new("/other") },
	},
	webhookDiffers: {
		"in matchConditions": func(c *cluster) {
			c.validator().MatchConditions = append(c.validator().MatchConditions, admissionv1.MatchCondition{Name: "more", Expression: "true"})
		},
		"in namespaceSelector, timeoutSeconds": func(c *cluster) { c.validator().NamespaceSelector, c.validator().TimeoutSeconds = nil, new(int32(1)) },
	},
	webhookNarrowed: {"gpus=yes": func(c *cluster) { c.validator().NamespaceSelector.MatchLabels = map[string]string{"gpus": "yes"} }},
	policyMissing: {
		"quotient-claims": func(c *cluster) { remove[policy](c, "quotient-claims") },
		"quotient-bindings: it has no binding": func(c *cluster) {
			remove[binding](c, "quotient-bindings")
			c.answers[guards[3]] = errNoSuchPod
		},
	},
	policyNotEnforced: {
		"are [Warn]": func(c *cluster) {
			find[binding](c, "quotient-agents").Spec.ValidationActions = []admissionv1.ValidationAction{admissionv1.Warn}
		},
		"is Ignore": func(c *cluster) { find[policy](c, "quotient-claims").Spec.FailurePolicy = new(admissionv1.Ignore) },
	},
	policyDiffers: {"in validations": func(c *cluster) { find[policy](c, "quotient-claims").Spec.Validations[0].Expression = "true" }},
	controllerDown: {
		"last renewed 5m ago": func(c *cluster) {
			c.lapse("quotient-controller")
			c.failCalls("no endpoints available")
			remove[*discoveryv1.EndpointSlice](c, "")
			c.quota().Status.Conditions = nil
		},
		"nobody holds it": func(c *cluster) { find[*coordinationv1.Lease](c, "quotient-controller").Spec.HolderIdentity = new("") },
		"does not exist":  func(c *cluster) { remove[*coordinationv1.Lease](c, "quotient-controller") },
	},
	serviceMissing: {"gpu-system/quotient-webhook": func(c *cluster) {
		remove[*corev1.Service](c, "")
		c.failCalls("service not found")
	}},
	serviceWithoutEndpoints: {"gpu-system/quotient-webhook": func(c *cluster) {
		find[*discoveryv1.EndpointSlice](c, "").Endpoints[0].Conditions.Ready = new(false)
		c.failCalls("no endpoints available")
	}},
	caBundleMissing: {"and 5 more": func(c *cluster) { c.setBundle(); c.failCalls(untrustedCause) }},
	caBundleInvalid: {"does not contain any valid": func(c *cluster) { c.setBundle([]byte("\n")); c.failCalls("could not get REST client") }},
	caExpired: {
		"until 2026-02-28T12:00:00Z": func(c *cluster) { c.setBundle(c.authority(-9*day, -day)); c.failCalls(untrustedCause) },
		"from 2026-03-02T12:00:00Z":  func(c *cluster) { c.setBundle(c.authority(day, 9*day)) },
	},
	caExpiring:          {"ends at 2026-03-30T12:00:00Z": func(c *cluster) { c.setBundle(c.authority(-365*day, 29*day)) }},
	certificateRejected: {"signed by unknown authority": func(c *cluster) { c.failCalls(untrustedCause) }},
	webhookUnreachable: {
		"mutate-pod.quotient.dev, validate-quota.quotient.dev, validate-team.quotient.dev: context deadline exceeded": func(c *cluster) { c.failCalls("context deadline exceeded") },
	},
	notEnforced: {
		"validate-team.quotient.dev: an invalid team passed it in the cluster":               func(c *cluster) { c.answers[teamWebhook] = nil },
		"validate-pod.quotient.dev: a pod that is over the quota budget passed it in team-a": func(c *cluster) { c.answers[guards[1]] = nil },
		"mutate-pod.quotient.dev: a pod with a malformed":                                    func(c *cluster) { c.answers[guards[0]] = c.answers[guards[1]] },
		"an invalid quota": func(c *cluster) { c.answers[guards[2]] = nil },
		"a Binding":        func(c *cluster) { c.answers[guards[3]] = errNoSuchPod },
	},
	schedulerDown: {"gpu-system/quotient-scheduler": func(c *cluster) {
		c.lapse("quotient-scheduler")
		c.addPod("tried", time.Hour, filterDown)
		c.addPod("untried", time.Hour)
	}},
	podsNotPickedUp:     {"team-a/p: it has waited 31s": func(c *cluster) { c.addPod("p", 31*time.Second) }},
	extenderUnreachable: {"team-a/p: Post": func(c *cluster) { c.addPod("p", time.Hour, filterDown) }},
	quotaNotCounted:     {"team-a/budget: it was created 60m ago": func(c *cluster) { c.quota().Status.Conditions = nil }},
	quotaIgnored:        {"team-a/budget": func(c *cluster) { unready(c, v1alpha1.ReasonNamespaceIgnored, "") }},
	quotaNotReady:       {"team-a/budget: lost": func(c *cluster) { unready(c, v1alpha1.ReasonLedgerRecovering, "lost") }},
	optionalCRDMissing: {"gputeams.quotient.dev, gpuusages.quotient.dev": func(c *cluster) {
		remove[*unstructured.Unstructured](c, teamCRD)
		remove[*unstructured.Unstructured](c, usageCRD)
		c.refusal = func(kind, _ string) error { return map[string]error{"GPUTeam": &meta.NoKindMatchError{}}[kind] }
		c.answers[teamWebhook] = nil
		hooks := &find[*admissionv1.ValidatingWebhookConfiguration](c, "quotient").Webhooks
		*hooks = slices.DeleteFunc(*hooks, func(h admissionv1.ValidatingWebhook) bool { return h.Name == teamWebhook })
	}},
	teamNotCounted: {
		"vision: it was created 60m ago": func(c *cluster) { c.addTeam("vision").Status.Conditions = nil },
		"vision: it has not been Ready for 3m": func(c *cluster) {
			c.addTeam("vision", falseCondition(v1alpha1.ConditionReady, v1alpha1.ReasonBeingCounted, 3*time.Minute))
		},
	},
	teamNotReady: {
		"borrow. research: It says ParentMissing.": func(c *cluster) {
			c.addTeam("research", falseCondition(v1alpha1.ConditionReady, v1alpha1.ReasonParentMissing, time.Hour))
			c.addTeam("vision", falseCondition(v1alpha1.ConditionReady, v1alpha1.ReasonAncestorNotReady, time.Hour))
		},
		"borrow. research: the reason is Cycle": func(c *cluster) {
			c.addTeamQuota("team-a", v1alpha1.TeamReport{Name: "vision", NotReady: v1alpha1.ReasonAncestorNotReady}, v1alpha1.TeamReport{Name: "research", NotReady: v1alpha1.ReasonCycle})
			c.refusal = asTenant
		},
	},
	teamNotBacked: {
		"vision: It says TooFewGPUs.": func(c *cluster) {
			c.addTeam("vision", falseCondition(v1alpha1.ConditionGuaranteeBacked, v1alpha1.ReasonTooFewGPUs, time.Hour))
		},
		"may wait. speech": func(c *cluster) {
			c.addTeamQuota("team-a", v1alpha1.TeamReport{Name: "speech", NotBacked: true})
			c.refusal = asTenant
		},
	},
	teamsOverlap: {"vision: Both select a.": func(c *cluster) {
		c.addTeam("vision", metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonSelectorsOverlap, Message: "Both select a."})
	}},
	noBudget: {
		"its pods. lab: it has 2 GPU pods": func(c *cluster) {
			c.addGPUPod("lab", "a")
			c.addGPUPod("lab", "b")
			c.addGPUPod("lab", "ended").Status.Phase = corev1.PodSucceeded
			c.addGPUPod("team-a", "a")
		},
		"lab: it has 1 ResourceClaim": func(c *cluster) { c.addClaim("lab", objects.Exactly(objects.GPUClass, 1)) },
		"its pods. team-a: it has 1 GPU pod": func(c *cluster) {
			remove[*v1alpha1.GPUResourceQuota](c, "")
			c.addGPUPod("team-a", "a")
			c.addGPUPod("lab", "a")
			c.refusal = asTenant
		},
	},
	priceGuessed: {
		"bare: no label names its card": func(c *cluster) {
			node := objects.DevicePluginNode("bare", 8, objects.Card)
			node.Labels = nil
			c.add(node)
		},
		`odd: "TestGPU" is not in the catalogue`:     func(c *cluster) { c.add(objects.DevicePluginNode("odd", 8, objects.Card)) },
		"team-a/budget: it is charged so for 2 pods": func(c *cluster) { c.quota().Status.GuessedPods, c.refusal = 2, asTenant },
	},
	modelUnknown: {
		`its key "H1OO" is nearest to NVIDIA H100`: func(c *cluster) { c.capGPUs("H1OO: 2, T4: 1") },
		`team vision: its key "T44"`:               func(c *cluster) { c.addTeam("vision").Spec.Max.GPUs = map[string]v1alpha1.GPUCap{"T44": {}} },
	},
	modelAbsent:    {`team-a/budget: its key "H100"`: func(c *cluster) { c.capGPUs("H100: 2, other: 0") }},
	claimAPITooOld: {"resource.k8s.io/v1beta1": func(c *cluster) { c.refusal, c.betaClaims = withoutDRA, true }},
	classNotCharged: {
		"all: it selects GPUs such as Tesla T4": func(c *cluster) { c.addDriver(); c.add(objects.DeviceClass("all", "true")) },
		"gpu.nvidia.com: it selects":            func(c *cluster) { c.addDriver(); c.replaceInConditions("in ['gpu.nvidia.com', ", "in [") },
	},
	resourceNotCharged: {"is example.com/gpu": func(c *cluster) {
		c.addDriver()
		find[*resourcev1.DeviceClass](c, objects.GPUClass).Spec.ExtendedResourceName = new("example.com/gpu")
	}},
	deviceGuessed: {`productName "TestGPU"`: func(c *cluster) {
		c.addDriver()
		c.add(objects.GPUSlice("odd", 1, objects.Card))
		c.addClaim("team-a", objects.Exactly(objects.GPUClass, 1))
	}},
	claimGuessed:  {"team-a/c: request r0 is charged for an unknown card": func(c *cluster) { c.addClaim("team-a", objects.Exactly(objects.GPUClass, 1)) }},
	noManagedNode: {"budgets apply": func(c *cluster) { delete(c.node().Labels, v1alpha1.LabelManaged); c.lapse("agent.n1") }},
	nodeNotReady: {"n1: Kubelet stopped": func(c *cluster) {
		c.node().Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, Message: "Kubelet stopped"}
		c.lapse("agent.n1")
	}},
	runtimeTooOld: {"n1: containerd 2.0.5 ignores": func(c *cluster) {
		c.node().Status.NodeInfo.ContainerRuntimeVersion = "containerd://2.0.5"
		c.fail(v1alpha1.ConditionRuntimeConnected, "NoNRI", true)
	}, "n1: cri-o 1.33.2 ignores": func(c *cluster) { c.node().Status.NodeInfo.ContainerRuntimeVersion = "cri-o://1.33.2" }},
	noValidator: {"n1: containerd 2.1.4 lacks": func(c *cluster) { c.node().Status.NodeInfo.ContainerRuntimeVersion = "containerd://2.1.4" }},
	devicePlugin: {
		"n1: nvidia.com/gpu: 2":        func(c *cluster) { offer(c, "nvidia.com/gpu", "2"); c.withdraw(v1alpha1.GPUReasonOtherOwner) },
		"n1: nvidia.com/gpu.shared: 8": func(c *cluster) { offer(c, "nvidia.com/gpu.shared", "8") },
	},
	leftoverResource: {"n1: volcano.sh/vgpu-number": func(c *cluster) { offer(c, "volcano.sh/vgpu-number", "0") }},
	autoscalerSeesUnready: {
		"kubernetes.azure.com/accelerator (3 of 5 nodes)": func(c *cluster) { c.addCloudNodes(3, 0); c.addAutoscaler("Healthy", 0) },
		"(9 of 20 nodes)": func(c *cluster) { c.addCloudNodes(9, 9); c.addAutoscaler("Healthy", 0) },
		"(8 of 10 nodes)": func(c *cluster) { c.addCloudNodes(8, 0); c.addAutoscaler("Healthy", 8) },
	},
	autoscalerStopped: {
		"(4 of 8 nodes)": func(c *cluster) { c.addCloudNodes(4, 2); c.addAutoscaler("Unhealthy", 4) },
		// It has not counted the newest nodes yet.
		"(5 of 7 nodes)": func(c *cluster) { c.addCloudNodes(5, 0); c.addAutoscaler("Healthy", 3) },
	},
	agentMissing: {
		"GPUNode. n1": func(c *cluster) { remove[*v1alpha1.GPUNode](c, ""); offer(c, "nvidia.com/gpu", "0") },
		"n1":          func(c *cluster) { c.gpuNode().Status = v1alpha1.GPUNodeStatus{} },
	},
	agentSilent:  {"n1: it was last heard 5m ago": func(c *cluster) { c.lapse("agent.n1"); c.withdraw(v1alpha1.GPUReasonXid) }},
	agentStopped: {"n1: it stopped 60s ago": func(c *cluster) { c.fail(v1alpha1.ConditionReady, "AgentStopped", true); c.lapse("agent.n1") }},
	driverNotReady: {"says NoDriver": func(c *cluster) {
		c.fail(v1alpha1.ConditionDriverReady, "NoDriver", true)
		c.fail(v1alpha1.ConditionLimitsEnforced, v1alpha1.LimitsReasonNoMPS, false)
		c.withdraw(v1alpha1.GPUReasonMissing)
	}},
	runtimeNotConnected: {"says NoNRI": func(c *cluster) { c.fail(v1alpha1.ConditionRuntimeConnected, "NoNRI", true) }},
	kubeletNotConnected: {"says NoKubelet": func(c *cluster) { c.fail(v1alpha1.ConditionKubeletConnected, "NoKubelet", true) }},
	checkpointNotSaved:  {"says Full": func(c *cluster) { c.fail(v1alpha1.ConditionCheckpointSaved, "Full", true) }},
	containersUnguarded: {"says Bare": func(c *cluster) { c.fail(v1alpha1.ConditionContainersGuarded, "Bare", false) }},
	topologyUnknown:     {"says NoSysfs": func(c *cluster) { c.fail(v1alpha1.ConditionTopologyKnown, "NoSysfs", false) }},
	usageUnknown:        {"says NoPID": func(c *cluster) { c.fail(v1alpha1.ConditionUsageMeasured, "NoPID", false) }},
	mpsDown:             {"says NoMPS": func(c *cluster) { c.fail(v1alpha1.ConditionLimitsEnforced, v1alpha1.LimitsReasonNoMPS, false) }},
	limitsNotEnforced:   {"says WarnOnly": func(c *cluster) { c.fail(v1alpha1.ConditionLimitsEnforced, v1alpha1.LimitsReasonWarn, false) }},
	noDriverLimits: {"says NoCgroupV2": func(c *cluster) {
		c.fail(v1alpha1.ConditionDriverLimitsVRAM, v1alpha1.DriverLimitsReasonNoCgroupV2, false)
	}},
	conditionFalse:  {"n1: FansTurn: The agent": func(c *cluster) { c.fail("FansTurn", "Stuck", false) }},
	gpuNodeNotReady: {"says Draining": func(c *cluster) { c.fail(v1alpha1.ConditionReady, "Draining", true) }},
	gpuNodeBroken: {
		"NUMA node 0 is listed twice": func(c *cluster) { c.gpuNode().Status.Sockets[1].NUMANodes[0].ID = 0 },
		"lists no GPU":                func(c *cluster) { c.gpuNode().Status.GPUs = nil },
	},
	allocationUnknown: {
		"n1: pod team-a/damaged has an unreadable GPU allocation": func(c *cluster) {
			pod := c.addPod("damaged", time.Hour)
			pod.Spec.NodeName, pod.Annotations = "n1", map[string]string{v1alpha1.AnnotationAllocation: "{"}
		},
		"n1: pod team-a/bare uses a GPU and has lost its annotation": func(c *cluster) {
			pod := c.addPod("bare", time.Hour)
			pod.Spec.NodeName, pod.UID = "n1", "bare"
			c.gpuNode().Status.Pods = []v1alpha1.PodUse{{UID: pod.UID}}
		},
	},
	gpuFailed: {
		"n1/" + objects.UUID("n1", 1) + ": The card says Xid": func(c *cluster) {
			c.withdraw(v1alpha1.GPUReasonXid)
			c.fail(v1alpha1.ConditionUsageMeasured, "UsageUnknown", false)
		},
		"n1: The agent says NoUUID": func(c *cluster) { c.fail(v1alpha1.ConditionGPUsHealthy, "NoUUID", false) },
	},
	notMeasured: {"unmanaged: no library": func(c *cluster) {
		ready := &c.observe().Conditions[0]
		ready.Status, ready.Message = metav1.ConditionFalse, "no library"
	}},
	observedGPUFault: {objects.UUID("unmanaged", 1) + ": ECC": func(c *cluster) {
		card := &c.observe().GPUs[1]
		card.Healthy, card.Reason = false, v1alpha1.GPUReasonECC
	}},
	unchargedUse: {"ml/free: container main uses GPU-1 on unmanaged": func(c *cluster) {
		c.observe().Uncharged = []v1alpha1.UnchargedUse{{Namespace: "ml", Name: "free", Container: "main", GPUs: []string{"GPU-1"}}}
	}},
	gpuOtherOwner: {"says OtherOwner": func(c *cluster) { c.withdraw(v1alpha1.GPUReasonOtherOwner) }},
	gpuUnusable: {
		"says UnknownModel": func(c *cluster) { c.withdraw(v1alpha1.GPUReasonUnknownModel) },
		"says NoCDISpec":    func(c *cluster) { c.withdraw(v1alpha1.GPUReasonNoCDISpec) },
	},
	gpuComputeMode: {"says ComputeMode": func(c *cluster) { c.withdraw(v1alpha1.GPUReasonComputeMode) }},
	gpuInMIGMode:   {"says MIG": func(c *cluster) { c.withdraw(v1alpha1.GPUReasonMIG); offer(c, "nvidia.com/mig-1g.10gb", "7") }},
}

func findings(r *report) (codes []string, lines string) {
	for _, c := range r.Checks {
		for _, f := range c.Findings {
			codes, lines = append(codes, f.Code), lines+f.line()+"\n"
		}
	}
	return codes, lines
}

func TestEachCauseGivesItsOwnProblemAndNoOther(t *testing.T) {
	for p, about := range problems {
		if len(causes[p]) == 0 {
			t.Errorf("problem %d (%s) has no case in causes", p, about.code)
		}
		for want, cause := range causes[p] {
			t.Run(about.code+" "+want, func(t *testing.T) {
				c := newCluster(t)
				cause(c)
				codes, lines := findings(c.examine())
				if diff := cmp.Diff([]string{about.code}, codes); diff != "" || !strings.Contains(lines, want) {
					t.Errorf("want one finding with %q (-want +got):\n%s\n%s", want, diff, lines)
				}
			})
		}
	}
}

func TestEachProblemHasARemedyAndIsInTheDocs(t *testing.T) {
	docs, err := os.ReadFile("../../../docs/tasks/plugin-doctor.md")
	if err != nil {
		t.Fatal(err)
	}
	var codes []string
	for p, about := range problems {
		if about.code == "" || about.message == "" || about.remedy == "" || slices.Contains(codes, about.code) {
			t.Errorf("problem %d needs a code of its own, a message and a remedy: %+v", p, about)
		}
		codes = append(codes, about.code)
		if row := "| `" + about.code + "` | " + string(about.severity) + " |"; !strings.Contains(string(docs), row) {
			t.Errorf("the docs lack the row %s", row)
		}
	}
}

func TestHealthyInstallsAreClean(t *testing.T) {
	for name, vary := range map[string]func(*cluster){
		"as installed":      func(*cluster) {},
		"with the flag":     func(c *cluster) { c.facts.named = own },
		"without any quota": func(c *cluster) { remove[*v1alpha1.GPUResourceQuota](c, ""); c.answers[guards[1]] = nil },
		"a driver before 615": func(c *cluster) {
			c.fail(v1alpha1.ConditionDriverLimitsVRAM, v1alpha1.DriverLimitsReasonOldDriver, false)
		},
		"a quota that only warns": func(c *cluster) {
			c.quota().Spec.Enforcement, c.answers[guards[1]] = v1alpha1.EnforcementWarn, nil
		},
		"a quota that caps no amount": func(c *cluster) { c.quota().Spec.Total, c.answers[guards[1]] = v1alpha1.TotalQuota{}, nil },
		"a quota that is new":         func(c *cluster) { c.quota().CreationTimestamp, c.quota().Status.Conditions = ago(time.Second), nil },
		"registered by URL": func(c *cluster) {
			remove[*corev1.Service](c, "")
			c.editClients(func(config *admissionv1.WebhookClientConfig) {
				config.URL, config.Service = new("https://127.0.0.1:1"+*config.Service.Path), nil
			})
		},
		"an expression wrapped anew": func(c *cluster) {
			condition := &c.validator().MatchConditions[0]
			condition.Expression = strings.Join(strings.Fields(condition.Expression), " ")
		},
		"further whole-GPU resources": func(c *cluster) {
			condition := &c.validator().MatchConditions[0]
			before, after, _ := strings.Cut(condition.Expression, "['nvidia.com/pgpu']")
			condition.Expression = before + "['nvidia.com/pgpu', 'nvidia.com/A100']" + after
		},
		"a cluster without DRA or its webhook": func(c *cluster) { c.refusal = withoutDRA; c.removeClaimWebhook() },
		"keys for a managed card, a labelled one and a published one": func(c *cluster) {
			c.addDriver()
			c.add(objects.GPUSlice("large", 1, objects.Model("H100")))
			c.capGPUs("TestGPU: 1, t4: 1, H100: 1, any: 2, other: 0")
		},
		"claims that are priced, or have no quota, and a class of other devices": func(c *cluster) {
			c.addDriver()
			c.add(objects.DeviceClass("nic", "device.driver == 'nic.example.com'"))
			c.addClaim("team-a", objects.Exactly(objects.GPUClass, 1))
			c.addClaim(own, objects.Exactly(objects.MIGClass, 1))
		},
		"teams that are Ready, new or being counted": func(c *cluster) {
			c.addTeam("vision")
			c.addTeam("moved", falseCondition(v1alpha1.ConditionReady, v1alpha1.ReasonBeingCounted, time.Minute))
			fresh := c.addTeam("fresh")
			fresh.CreationTimestamp, fresh.Status.Conditions = ago(time.Second), nil
		},
		"GPU pods in a team, and where Quotient does not act": func(c *cluster) {
			c.addTeamQuota("lab", v1alpha1.TeamReport{Name: "vision"})
			c.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ignored", Labels: map[string]string{v1alpha1.LabelIgnore: "true"}}})
			for _, namespace := range []string{"lab", "ignored", own, metav1.NamespaceSystem} {
				c.addGPUPod(namespace, "p")
			}
		},
		"a default team whose quota is still to come": func(c *cluster) {
			c.addTeam("default").Spec.NamespaceSelector = &metav1.LabelSelector{}
			c.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "lab"}})
			c.addGPUPod("lab", "p")
		},
		"a further class and its resource": func(c *cluster) {
			c.addDriver()
			class := objects.DeviceClass("all", "true")
			class.Spec.ExtendedResourceName = new("example.com/gpu")
			c.add(class)
			c.replaceInConditions("in ['gpu.nvidia.com', ", "in ['all', 'gpu.nvidia.com', ")
			c.replaceInConditions("['nvidia.com/pgpu'", "['nvidia.com/pgpu', 'example.com/gpu'")
		},
		"a cloud's GPU label, and no autoscaler": func(c *cluster) { c.addCloudNodes(5, 0) },
		"an autoscaler, and its label only where a device plugin runs": func(c *cluster) {
			c.addAutoscaler("Healthy", 0)
			find[*corev1.Node](c, "unmanaged").Labels["kubernetes.azure.com/accelerator"] = "nvidia"
		},
		"an observed node without labels": func(c *cluster) { c.observe(); find[*corev1.Node](c, "unmanaged").Labels = nil },
		"an observer that has gone":       func(c *cluster) { c.observe().Conditions[0].Status = metav1.ConditionFalse; c.lapse("agent.unmanaged") },
		"an observer during a driver's upgrade": func(c *cluster) {
			ready := &c.observe().Conditions[0]
			ready.Status, ready.Reason = metav1.ConditionFalse, v1alpha1.DriverReasonPaused
		},
		"a newer CRD":               func(c *cluster) { c.specFields()["more"] = map[string]any{"type": "string"} },
		"an old CA beside the new":  func(c *cluster) { c.setBundle(c.authority(-365*day, -day), c.authority(-9*day, 365*day)) },
		"a CA with a short life":    func(c *cluster) { c.setBundle(c.authority(-4*day, 3*day)) },
		"a GPUNode without a Lease": func(c *cluster) { remove[*coordinationv1.Lease](c, "agent.n1") },
		"a failed card that is excluded": func(c *cluster) {
			c.withdraw(v1alpha1.GPUReasonECC)
			c.gpuNode().Spec.ExcludedGPUs = []string{objects.UUID("n1", 1)}
		},
		"pods that are new, gated, bound, another's or too large": func(c *cluster) {
			c.addPod("new", 29*time.Second)
			c.addPod("gated", time.Hour).Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "gate"}}
			c.addPod("bound", time.Hour).Spec.NodeName = "n1"
			c.addPod("other", time.Hour).Spec.SchedulerName = "volcano"
			c.addPod("large", time.Hour, corev1.PodCondition{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable})
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			vary(c)
			for _, check := range c.examine().Checks {
				if check.Status != ok || check.Summary == "" {
					t.Errorf("want it ok, with a summary: %v", recast[any](check))
				}
			}
		})
	}
}

var errForbidden = apierrors.NewForbidden(corev1.Resource("things"), "", fmt.Errorf("%s cannot create resource", `User "ann"`))

func asTenant(kind, namespace string) error {
	if namespace == "team-a" || kind == "Namespace" {
		return nil
	}
	return errForbidden
}
