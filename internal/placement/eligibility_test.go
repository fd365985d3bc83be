package placement_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// verdict is the part of an Obstacle that programs read.
type verdict struct {
	Kind placement.ObstacleKind
	Code reason.Code
}

func expectObstacle(t *testing.T, name string, got *placement.Obstacle, want verdict) {
	t.Helper()
	have := verdict{Kind: got.Kind()}
	if got != nil {
		have.Code = got.Code
	}
	if have != want {
		t.Errorf("%s: got %+v, want %+v", name, got, want)
	}
}

func TestANodeIsClosedByItsFirstObstacle(t *testing.T) {
	type options = []nodeOption
	unmanaged := func(n *corev1.Node, _ *v1alpha1.GPUNode) { delete(n.Labels, v1alpha1.LabelManaged) }
	notReady := status(func(s *v1alpha1.GPUNodeStatus) { s.Conditions[0].Status = metav1.ConditionUnknown })
	noCards := status(func(s *v1alpha1.GPUNodeStatus) { s.GPUs = nil })
	noConditions := status(func(s *v1alpha1.GPUNodeStatus) { s.Conditions = nil })
	sameUUIDs := status(func(s *v1alpha1.GPUNodeStatus) { s.GPUs[1].UUID = s.GPUs[0].UUID })
	for name, tc := range map[string]struct {
		options options
		silent  bool
		want    verdict
	}{
		"a healthy node":            {},
		"a GPUNode written by hand": {options: options{noConditions}},
		"only unhealthy cards":      {options: options{unhealthy(0), unhealthy(1)}},
		"unmanaged and silent":      {options{unmanaged}, true, verdict{placement.NodeUnmanaged, reason.NodeUnmanaged}},
		"silent and not Ready":      {options{notReady}, true, verdict{placement.AgentSilent, reason.AgentSilent}},
		"not Ready and no cards":    {options{notReady, noCards}, false, verdict{placement.GPUNodeNotReady, reason.GPUNodeNotReady}},
		"no cards":                  {options{noCards}, false, verdict{placement.GPUsUnpublished, reason.GPUNodeNotReady}},
		"a card listed twice":       {options{sameUUIDs}, false, verdict{placement.GPUNodeBroken, reason.GPUNodeNotReady}},
	} {
		object, gpuNode := hardware("n", 2, tc.options...)
		n, obstacle := placement.OpenNode(object, gpuNode, tc.silent)
		expectObstacle(t, name, obstacle, tc.want)
		if (n == nil) == (obstacle == nil) {
			t.Errorf("%s: want either a node or an obstacle, got %v and %v", name, n, obstacle)
		}
		if placement.IsManaged(object) {
			expectObstacle(t, name+", without the Node", placement.CheckGPUNode(gpuNode, tc.silent), tc.want)
		}
	}
}

// boundPod returns a pod of Quotient's scheduler with all its requests on the card "0".
func boundPod(t *testing.T, options ...objects.PodOption) *corev1.Pod {
	t.Helper()
	p := objects.Pod("secret", append(options, objects.OnNode("n"), objects.Scheduler(v1alpha1.SchedulerName))...)
	set := workload.RequestSet{GPURequests: claimsOf(t, p)}
	var allocation workload.Allocation
	for i := range set.GPURequests {
		r := &set.GPURequests[i]
		r.Price = r.On(objects.Card)
		allocation.Assignments = append(allocation.Assignments,
			workload.Assignment{Containers: r.Containers, GPUs: []workload.AllocatedGPU{{UUID: "0", Requests: r.Price.Requests}}})
	}
	requestsText, err := set.Encode()
	if err != nil {
		t.Fatal(err)
	}
	allocationText, err := allocation.Encode()
	if err != nil {
		t.Fatal(err)
	}
	objects.Annotated(v1alpha1.AnnotationClaims, requestsText, v1alpha1.AnnotationAllocation, allocationText)(p)
	p.UID = "uid"
	return p
}

func TestAPodWithUnknownCardsClosesItsNodeAndIsNamedOnlyInTheDetail(t *testing.T) {
	type options = []objects.PodOption
	damaged := objects.Annotated(v1alpha1.AnnotationAllocation, "{")
	removed := func(p *corev1.Pod) { delete(p.Annotations, v1alpha1.AnnotationAllocation) }
	finished := func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }
	for name, tc := range map[string]struct {
		edits    options
		measured bool
		want     verdict
	}{
		"intact":                    {measured: true},
		"damaged":                   {options{damaged}, false, verdict{placement.AllocationUnreadable, reason.GPUNodeNotReady}},
		"damaged and finished":      {edits: options{damaged, finished}},
		"removed and in use":        {options{removed}, true, verdict{placement.AllocationLost, reason.GPUNodeNotReady}},
		"removed and not in use":    {edits: options{removed}},
		"another scheduler's":       {edits: options{removed, objects.Scheduler("other")}, measured: true},
		"served by a device plugin": {edits: options{removed, objects.Limits("nvidia.com/mig-1g.10gb", "1")}, measured: true},
	} {
		p := boundPod(t, objects.VRAM("1Gi"))
		for _, edit := range tc.edits {
			edit(p)
		}
		_, gpuNode := hardware("n", 1)
		if tc.measured {
			gpuNode.Status.Pods = []v1alpha1.PodUse{{UID: p.UID}}
		}
		obstacle := placement.CheckPods(gpuNode, []*corev1.Pod{p})
		expectObstacle(t, name, obstacle, tc.want)
		if obstacle != nil && (strings.Contains(obstacle.Text, p.Name) || !strings.Contains(obstacle.Detail, p.Name)) {
			t.Errorf("%s: want the pod's name in the detail alone, got %+v", name, obstacle)
		}
	}
}

func TestCheckCardAgreesWithWhatFits(t *testing.T) {
	type options = []nodeOption
	excluded := func(_ *corev1.Node, g *v1alpha1.GPUNode) { g.Spec.ExcludedGPUs = []string{"0"} }
	noMPS := status(func(s *v1alpha1.GPUNodeStatus) { s.GPUs[0].MaxShares = new(int32(0)) })
	for name, tc := range map[string]struct {
		options      options
		want         verdict
		share, whole bool
	}{
		"healthy":                {share: true, whole: true},
		"without MPS":            {options{noMPS}, verdict{placement.CardWithoutMPS, reason.NoMPS}, false, true},
		"unhealthy, without MPS": {options{unhealthy(0), noMPS}, verdict{placement.CardUnhealthy, reason.UnhealthyGPUs}, false, false},
		"excluded and unhealthy": {options{excluded, unhealthy(0)}, verdict{placement.CardExcluded, reason.UnhealthyGPUs}, false, false},
	} {
		_, gpuNode := hardware("n", 1, tc.options...)
		expectObstacle(t, name, placement.CheckCard(gpuNode, &gpuNode.Status.GPUs[0]), tc.want)
		n := node(t, "n", 1, tc.options...)
		share, whole := n.Fits(pod(t, objects.VRAM("1Gi"))), n.Fits(pod(t, objects.VRAM("100%")))
		if share != tc.share || whole != tc.whole {
			t.Errorf("%s: a share fits: %t, a whole GPU fits: %t", name, share, whole)
		}
	}
}

func TestConstraintsKeepAPodOffANode(t *testing.T) {
	tainted := func(key string, effect corev1.TaintEffect) corev1.NodeSpec {
		return corev1.NodeSpec{Taints: []corev1.Taint{{Key: key, Effect: effect}}}
	}
	cordoned := corev1.NodeSpec{Unschedulable: true}
	tolerant := corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}
	for name, tc := range map[string]struct {
		pod  corev1.PodSpec
		node corev1.NodeSpec
		want verdict
	}{
		"no constraint":      {},
		"a selector":         {pod: corev1.PodSpec{NodeSelector: map[string]string{"pool": "a"}}, want: verdict{placement.NodeNotSelected, reason.NodeNotSelected}},
		"another node":       {pod: corev1.PodSpec{NodeName: "other"}, want: verdict{placement.NodeNotSelected, reason.NodeNotSelected}},
		"a cordon":           {node: cordoned, want: verdict{placement.NodeCordoned, reason.NodeNotReady}},
		"a tolerated cordon": {pod: tolerant, node: cordoned},
		"unreachable":        {node: tainted(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute), want: verdict{placement.NodeNotReady, reason.NodeNotReady}},
		"a taint":            {node: tainted("team", corev1.TaintEffectNoSchedule), want: verdict{placement.NodeTainted, reason.NodeNotSelected}},
		"a soft taint":       {node: tainted("team", corev1.TaintEffectPreferNoSchedule)},
	} {
		object := objects.Node("n")
		object.Spec = tc.node
		expectObstacle(t, name, placement.NewConstraints(&corev1.Pod{Spec: tc.pod}).CheckNode(object), tc.want)
	}
}

func TestAListedResourceKeepsAwayOnlyThePodsThatNameIt(t *testing.T) {
	object, _ := hardware("n", 1, allocatable(workload.ResourceGPU, "0"))
	listed := verdict{placement.ResourceListed, reason.DevicePluginOnNode}
	for name, tc := range map[string]struct {
		pod  objects.PodOption
		want verdict
	}{
		"named":                      {objects.Limits(workload.ResourceGPU, "1"), listed},
		"named by an init container": {objects.InitContainer("init", workload.ResourceGPU, "1"), listed},
		"named as 0":                 {pod: objects.Limits(workload.ResourceGPU, "0")},
		"another resource":           {pod: objects.Limits("nvidia.com/gpumem", "1024")},
	} {
		expectObstacle(t, name, placement.NewConstraints(objects.Pod("p", tc.pod)).CheckListed(placement.ListedResources(object)), tc.want)
	}
}

func TestAPodHoldsItsPeakOverInitAndAppPhases(t *testing.T) {
	const vram = "nvidia.com/gpumem"
	p := boundPod(t, objects.Sidecar("sidecar", vram, "1024"), objects.InitContainer("init", vram, "8192"), objects.Limits(vram, "4096"))
	parsed := workload.Parse(p)
	got := map[string]int64{}
	for uuid, held := range placement.HeldByCard(p, &parsed) {
		got[uuid] = held[gpu.VRAM]
	}
	if diff := cmp.Diff(map[string]int64{"0": 9 * gpu.GiB}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
