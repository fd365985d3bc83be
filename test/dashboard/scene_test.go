package dashboard

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/view"
	"quotient.dev/quotient/quota/alert"
	"quotient.dev/quotient/test/objects"
)

// serveModels serves the plugin's page with a stream that the test feeds. It needs no sandbox.
func serveModels(t *testing.T) (address string, send func(*view.Objects)) {
	requireChromium(t)
	var latest atomic.Pointer[[]byte]
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir("../../plugin/internal/dashboard/page")))
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		var sent *[]byte
		for r.Context().Err() == nil {
			if frame := latest.Load(); frame != sent {
				sent = frame
				fmt.Fprintf(w, "data: %s\n\n", *frame)
			} else {
				fmt.Fprint(w, "event: heartbeat\ndata:\n\n")
			}
			w.(http.Flusher).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/", func(in *view.Objects) {
		frame, err := json.Marshal(map[string]any{"model": view.Build(in, time.Now())})
		must(t, err)
		latest.Store(&frame)
	}
}

// scene builds the objects of a cluster as Quotient's components would have written them.
type scene struct {
	t *testing.T
	view.Objects
	used map[string]gpu.Usage
}

func newScene(t *testing.T) *scene { return &scene{t: t, used: map[string]gpu.Usage{}} }

// open shows the scene in a browser. The fragment follows the page's address.
func (s *scene) open(fragment string) *tab {
	address, send := serveModels(s.t)
	send(&s.Objects)
	return open(s.t, address+fragment)
}

func (s *scene) addNode(name string, cards int, model string) {
	node, gpuNode := objects.ManagedNode(name, cards, objects.Model(model))
	for i := range gpuNode.Status.GPUs {
		gpuNode.Status.GPUs[i].Measured = resources(gpu.Amounts{})
	}
	s.Add(node)
	s.Add(view.Trim(gpuNode))
}

func (s *scene) gpuNode(name string) *v1alpha1.GPUNode {
	return &s.GPUNodes[slices.IndexFunc(s.GPUNodes, func(n v1alpha1.GPUNode) bool { return n.Name == name })]
}

func (s *scene) breakCard(node string, index int) {
	card := &s.gpuNode(node).Status.GPUs[index]
	card.Healthy, card.Reason, card.Message, card.Measured = false, v1alpha1.GPUReasonXid, "Xid 79: it has fallen off the bus. Reset it.", nil
}

func (s *scene) silence(node string) {
	s.Add(heartbeat.Lease("", objects.Node(node), time.Second, time.Now().Add(-time.Hour)))
}

func resources(a gpu.Amounts) *v1alpha1.Measurement {
	return &v1alpha1.Measurement{TFlops: new(gpu.TFlops.Quantity(a[gpu.TFlops])), VRAM: new(gpu.VRAM.Quantity(a[gpu.VRAM]))}
}

// admit returns a pod with one request, priced on this model.
func (s *scene) admit(team, name, model string, countOnly bool, options ...objects.PodOption) (*corev1.Pod, *workload.GPURequest) {
	pod := objects.Pod(name, options...)
	pod.Namespace, pod.UID, pod.Status.Phase = team, types.UID(team+"/"+name), corev1.PodPending
	pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-10 * time.Minute))
	parsed, err := dialect.Parse(pod, dialect.Options{})
	must(s.t, err)
	request := &parsed.GPURequests[0]
	card := objects.Model(model)
	request.Price = request.On(card)
	request.CountOn(gpu.SetOf(card.Name), request.PartOn(card))
	stored, err := workload.RequestSet{CountOnly: countOnly, GPURequests: parsed.GPURequests}.Encode()
	must(s.t, err)
	objects.Annotated(v1alpha1.AnnotationClaims, stored)(pod)
	return pod, request
}

func (s *scene) charge(pod *corev1.Pod, request *workload.GPURequest) {
	s.used[pod.Namespace] = s.used[pod.Namespace].Add(workload.PodCost(&pod.Spec, []workload.GPURequest{*request}).Total)
	s.Add(pod)
}

// run adds a pod on one card that uses this percentage of its request, and returns its agent's report.
func (s *scene) run(team, name, node string, index int, busy int64, options ...objects.PodOption) *v1alpha1.PodUse {
	status := &s.gpuNode(node).Status
	card := &status.GPUs[index]
	pod, request := s.admit(team, name, card.Model, false, append(options, objects.OnNode(node))...)
	pod.Status.Phase = corev1.PodRunning
	held := request.Price.Requests
	assignment := workload.Assignment{Containers: request.Containers, GPUs: []workload.AllocatedGPU{{UUID: card.UUID, Requests: held}}}
	allocation, err := workload.Allocation{Assignments: []workload.Assignment{assignment}}.Encode()
	must(s.t, err)
	pod.Annotations[v1alpha1.AnnotationAllocation] = allocation
	s.charge(pod, request)

	measured := resources(gpu.Amounts{held[gpu.TFlops] * busy / 100, held[gpu.VRAM] * busy / 100})
	card.Measured.TFlops.Add(*measured.TFlops)
	card.Measured.VRAM.Add(*measured.VRAM)
	status.Pods = append(status.Pods, v1alpha1.PodUse{UID: pod.UID, Namespace: team, Name: name, Measured: *measured})
	return &status.Pods[len(status.Pods)-1]
}

// queue adds a pod that has waited for its quota for this many minutes.
func (s *scene) queue(team, name, vram string, priority int32, minutes int, options ...objects.PodOption) {
	pod, _ := s.admit(team, name, "H100", false, append(options, objects.VRAM(vram))...)
	pod.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Duration(minutes) * time.Minute))
	pod.Spec.Priority, pod.Spec.SchedulingGates = &priority, []corev1.PodSchedulingGate{workload.Gate}
	s.Add(pod)
}

// addQuota adds a quota whose status counts the pods that the team has by now.
func (s *scene) addQuota(team, description, spec string) *v1alpha1.GPUResourceQuota {
	quota := objects.Quota("budget", spec)
	quota.Namespace, quota.Annotations = team, map[string]string{"kubernetes.io/description": description}
	quota.Status.Used = new(s.used[team].API())
	quota.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}, alert.Condition(budget.NewCalculator(quota), s.used[team], nil)}
	s.Add(quota)
	return &s.Quotas[len(s.Quotas)-1]
}

func exactly(tflops, vram string) objects.PodOption {
	return objects.Annotated(v1alpha1.AnnotationTFlopsRequest, tflops, v1alpha1.AnnotationVRAMRequest, vram)
}

// everydayCluster has teams that share cards, a quota on alert, an idle team, a queue and a pod that no node takes.
func everydayCluster(t *testing.T) *scene {
	s := newScene(t)
	s.addNode("h100-0", 8, "H100")
	s.addNode("h100-1", 8, "H100")
	s.addNode("t4-0", 4, "T4")
	for i := range 7 {
		s.run("research", fmt.Sprintf("pretrain-%d", i), "h100-0", i, 88, objects.VRAM("100%"), objects.MadeByJob("pretrain"))
	}
	s.run("research", "evaluate", "h100-1", 0, 70, objects.VRAM("70%"))
	s.run("notebooks", "ada", "h100-1", 0, 0, objects.VRAM("25%"))
	s.run("notebooks", "grace", "h100-1", 3, 1, objects.VRAM("50%"))
	s.run("serving", "chat-0", "h100-1", 1, 60, objects.VRAM("60%"))
	s.run("vision", "detect", "h100-1", 1, 65, objects.VRAM("30%"))
	s.run("serving", "chat-1", "h100-1", 2, 55, objects.VRAM("60%"))
	s.run("vision", "segment", "t4-0", 0, 70, objects.VRAM("100%"))
	s.run("serving", "embed", "t4-0", 1, 40, objects.VRAM("50%"))

	for i := range 4 {
		s.queue("research", fmt.Sprintf("ablation-%d", i), "79Gi", 0, 25, objects.MadeByJob("ablation"), objects.Annotated(v1alpha1.AnnotationGangSize, "4"))
	}
	s.queue("research", "hotfix", "60Gi", 100, 2)
	refused, request := s.admit("serving", "rerank", "A100", false, objects.VRAM("20Gi"), objects.Annotated(v1alpha1.AnnotationGPUModel, "A100"))
	refused.Status.Conditions = []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
		Message: "0/3 nodes are available: 3 " + reason.Model.Tag("needs one GPU of model A100, none installed") + ".",
	}}
	s.charge(refused, request)

	research := s.addQuota("research", "LLM pre-training", `{enforcement: Queue, total: {requests: {tflops: "8000", vram: 720Gi}, gpus: {H100: 10, other: 0}, maxWorkers: 12, alertThresholdPercent: 90}}`)
	research.Status.Queued = &v1alpha1.QueueStatus{
		Usage: gpu.Usage{Workers: 5}.API(), Head: "hotfix", Reason: string(reason.QuotaExceeded), Message: reason.QuotaExceeded.Tag("It waits for room."),
		Waits: []v1alpha1.QueueWait{
			{Pod: "hotfix", Reason: string(reason.QuotaExceeded), Message: reason.QuotaExceeded.Tag("It waits for room."), Holders: []string{"pretrain-0", "pretrain-1", "pretrain-2"}, OtherHolders: 5},
			{Pod: "ablation-0", Reason: string(reason.Queued), Message: "It waits behind hotfix.", GangSize: 4},
		},
	}
	s.addQuota("notebooks", "Interactive work, mostly for vision", `total: {requests: {tflops: "2500", vram: 240Gi}, gpus: {any: 3}, maxWorkers: 15}`)
	s.addQuota("vision", "Detection models", `total: {requests: {tflops: "1000", vram: 80Gi}, gpus: {H100: 1, T4: 2}, maxWorkers: 10}`)
	s.addQuota("serving", "Production inference", `total: {requests: {tflops: "3000", vram: 320Gi}, maxWorkers: 20}`)
	return s
}

// troubledCluster adds a failed card, a silent node, a device plugin, quotas that are full and over, and a share too small to measure.
func troubledCluster(t *testing.T) *scene {
	s := everydayCluster(t)
	s.breakCard("h100-1", 2)
	s.silence("t4-0")
	s.run("ads", "rank", "h100-1", 4, 80, exactly("300900m", "20Gi"))
	s.addQuota("ads", "", `{enforcement: Warn, total: {requests: {tflops: "300"}}}`)
	s.run("vision-2", "scratch", "h100-1", 5, 0, exactly("200", "20Gi"))
	s.addQuota("vision-2", "", `total: {requests: {vram: 20Gi}}`)
	report := s.run("speech", "tiny", "h100-0", 7, 0, exactly("8", "16Gi"))
	report.Measured = v1alpha1.Measurement{VRAM: new(resource.MustParse("512Mi"))}
	s.addQuota("speech", "", `total: {requests: {tflops: "100", vram: 40Gi}}`)

	s.Add(objects.DevicePluginNode("legacy-0", 4, objects.Model("T4")))
	whole, request := s.admit("batch", "encode", "T4", true, objects.Limits("nvidia.com/gpu", "2"), objects.OnNode("legacy-0"))
	whole.Status.Phase = corev1.PodRunning
	s.charge(whole, request)
	return s
}
