package webhook

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/pricing/affinity"
	"quotient.dev/quotient/test/objects"
)

const (
	instanceType = corev1.LabelInstanceTypeStable
	product      = "nvidia.com/gpu.product"
	gkeCard      = "cloud.google.com/gke-accelerator"
	gkeClass     = "cloud.google.com/compute-class"
)

// nodeWith returns a node whose device plugin offers this many GPUs.
func nodeWith(name, gpus string, labels ...string) corev1.Node {
	n := objects.Node(name)
	n.Labels, n.Status.Capacity = map[string]string{}, objects.ResourceList("nvidia.com/gpu", gpus)
	for i := 0; i < len(labels); i += 2 {
		n.Labels[labels[i]] = labels[i+1]
	}
	return *n
}

func tainted(n corev1.Node) corev1.Node {
	n.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	return n
}

func selecting(labels ...string) objects.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector = nodeWith("", "0", labels...).Labels }
}

func TestAnAffinityLeavesAPodTheNodesThatItCanUse(t *testing.T) {
	type nodes = []corev1.Node
	oneT4, eightA100s := nodeWith("t4", "1", instanceType, "g4dn.xlarge"), nodeWith("a100", "8", instanceType, "p4d.24xlarge")
	h100s, uncatalogued := nodeWith("h100", "8", product, "NVIDIA-H100-80GB-HBM3"), nodeWith("z9", "1", product, "NVIDIA-Z9")
	quarter := nodeWith("gk3-g4", "1", "cloud.google.com/gke-nodepool", "a", gkeCard, "nvidia-rtx-pro-6000", instanceType, "g4-standard-12", gkeClass, "c")
	forHAMi := func(model string) objects.PodOption {
		return all(hamiShare, objects.Scheduler("hami-scheduler"), objects.Annotated("nvidia.com/use-gputype", model))
	}
	for name, tc := range map[string]struct {
		now, later nodes
		pod        objects.PodOption
		quota      string
		want       string
	}{
		"a model beside a card that is not in the catalogue": {now: nodes{h100s, uncatalogued}, pod: all(oneGPU, own("gpu-model", "H100")), want: "h100"},
		"any but that card":                  {now: nodes{h100s, uncatalogued}, pod: all(oneGPU, own("gpu-model-exclude", "Z9")), want: "h100"},
		"HAMi matches part of a word":        {now: nodes{nodeWith("a10g", "10", instanceType, "g5.xlarge"), h100s}, pod: forHAMi("A10"), want: "a10g"},
		"more GPUs than any node has":        {now: nodes{oneT4}, later: nodes{eightA100s}, pod: objects.Limits("nvidia.com/gpu", "8"), want: "t4 a100"},
		"and a quota that allows only those": {now: nodes{oneT4}, later: nodes{eightA100s}, pod: objects.Limits("nvidia.com/gpu", "8"), quota: "120Gi", want: "t4"},
		"the only node is another team's":    {now: nodes{tainted(oneT4)}, later: nodes{eightA100s}, pod: oneGPU, want: "t4 a100"},
		"part of a card in a ComputeClass":   {now: nodes{quarter}, pod: all(oneGPU, selecting(gkeClass, "c")), want: "gk3-g4"},
		"and a quota for that part":          {now: nodes{quarter}, pod: all(oneGPU, selecting(instanceType, "g4-standard-12")), quota: "24Gi", want: "gk3-g4"},
		"the guess pays for other spellings": {
			later: nodes{nodeWith("sliced", "4", product, "Tesla-T4-SHARED"), nodeWith("named", "1", "quotient.dev/gpu-model", "Tesla-T4")}, pod: oneGPU, want: "sliced named",
		},
		"a client of TensorFusion's remote GPUs": {now: nodes{oneT4, nodeWith("cpu", "0")}, pod: fusion("vram-request", "1Gi", "is-local-gpu", "false"), want: "t4 cpu"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPeerCluster(t)
			if c.nodes, c.quota = tc.now, objects.VRAMQuota("team", "10Ti"); tc.quota != "" {
				c.quota = objects.VRAMQuota("team", tc.quota)
			}
			pod, _ := c.admitted(tc.pod)
			if c.nodes = append(c.nodes, tc.later...); c.reachable(pod) != tc.want {
				t.Errorf("it can go to %q, want %q", c.reachable(pod), tc.want)
			}
		})
	}
}

func TestAPodThatALaterWebhookSendsToAnotherPoolIsPricedOnThat(t *testing.T) {
	c := newPeerCluster(t)
	c.quota = objects.VRAMQuota("team", "10Ti")
	c.nodes = []corev1.Node{nodeWith("t4", "1", instanceType, "g4dn.xlarge"), tainted(nodeWith("a100", "8", instanceType, "p4d.24xlarge", "pool", "large"))}
	pod, _ := c.mutate(podWith(oneGPU))
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	terms := affinity.Required(&pod.Spec)
	for i := range terms {
		terms[i].MatchExpressions = append(terms[i].MatchExpressions, affinity.In("pool", "large"))
	}

	pod, response := c.create(pod)
	wantAllowed(t, response)
	if c.wantVRAM("40Gi"); c.reachable(pod) != "a100" {
		t.Errorf("it can go to %q, want a100", c.reachable(pod))
	}
}

func TestAPodThatHAMisWebhookChangesIsNotWarnedOfQuotientsOwnAnnotations(t *testing.T) {
	c := newPeerCluster(t)
	pod, _ := c.mutate(podWith(oneGPU))
	all(objects.Scheduler("hami-scheduler"), objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpucores", "100"))(pod)
	if _, response := c.create(pod); !response.Allowed || len(response.Warnings) > 0 {
		t.Errorf("allowed: %v, with the warnings %q; want true and none", response.Allowed, response.Warnings)
	}
}
