package dashboard

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/view"
	"quotient.dev/quotient/test/objects"
)

// largeCluster has 1,000 nodes of 8 cards, 200 quotas, and 6,000 pods of which every 20th waits.
func largeCluster(t *testing.T) *view.Objects {
	in, model, random := &view.Objects{}, objects.Model("H100"), rand.New(rand.NewPCG(1, 2))
	for i := range 1000 {
		node, gpuNode := objects.ManagedNode(fmt.Sprintf("h100-%d", i), 8, model)
		in.Add(node)
		in.Add(gpuNode)
	}
	used, cards := map[string]gpu.Usage{}, random.Perm(8000)
	for i := range 6000 {
		pod := objects.Pod(fmt.Sprintf("job-%d", i), objects.VRAM(fmt.Sprintf("%d%%", 10+10*random.IntN(10))))
		pod.Namespace, pod.CreationTimestamp = fmt.Sprintf("team-%d", random.IntN(200)), metav1.Now()
		parsed, err := dialect.Parse(pod, dialect.Options{})
		must(t, err)
		c := &parsed.GPURequests[0]
		c.Price = c.On(model)
		pod.Annotations[v1alpha1.AnnotationClaims], err = workload.RequestSet{GPURequests: parsed.GPURequests}.Encode()
		must(t, err)
		if i%20 != 0 {
			pod.Spec.NodeName, pod.Status.Phase = fmt.Sprintf("h100-%d", cards[i]/8), "Running"
			given := []workload.AllocatedGPU{{UUID: objects.UUID(pod.Spec.NodeName, cards[i]%8), Requests: c.Price.Requests}}
			pod.Annotations[v1alpha1.AnnotationAllocation], err = workload.Allocation{Assignments: []workload.Assignment{{Containers: c.Containers, GPUs: given}}}.Encode()
			must(t, err)
		}
		used[pod.Namespace] = used[pod.Namespace].Add(workload.PodCost(&pod.Spec, parsed.GPURequests).Total)
		in.Add(pod)
	}
	for team, usage := range used {
		quota := objects.Quota("budget", `total: {requests: {tflops: "30000", vram: 2Ti}, maxWorkers: 50}`)
		quota.Namespace, quota.Status.Used = team, new(usage.API())
		quota.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
		in.Add(quota)
	}
	return in
}

func TestALargeClusterStaysUsable(t *testing.T) {
	address, send := serveModels(t)
	in := largeCluster(t)
	breakCard := func(node int) {
		card := &in.GPUNodes[node].Status.GPUs[3]
		card.Healthy, card.Reason = false, v1alpha1.GPUReasonXid
	}
	breakCard(777)
	send(in)
	p := open(t, address)
	p.awaitText("#content", "8 of 200 shown", "96 of 1,000 shown", "5 of 300 shown", "1 unhealthy")
	p.await(`document.querySelector(".tiles button").dataset.node`, "h100-777")
	p.look("large")

	// The node with the focus comes to be among the worst, and so moves.
	p.do(chromedp.Focus(chromedp.CSS(".tiles button")), chromedp.KeyEvent(kb.ArrowDown+kb.ArrowRight))
	const place = `[document.activeElement.dataset.node, scrollY]`
	p.eval("scrollTo(0, 200)")
	before, focused := p.eval(place), p.eval("document.activeElement.dataset.node")
	var index int
	if _, err := fmt.Sscanf(focused, "h100-%d", &index); err != nil || index == 777 {
		t.Fatalf("the arrow keys led to %q", focused)
	}
	breakCard(index)
	send(in)
	p.await(`document.querySelector(".tiles button").dataset.node`, focused)
	if after := p.eval(place); after != before {
		t.Errorf("the focus and the scroll position went from %s to %s", before, after)
	}

	p.click("[data-more=nodes]")
	p.await(`document.querySelectorAll(".tiles button").length`, "192")
	pod := &in.Pods[4321]
	p.do(chromedp.KeyEvent("/JOB-4321"))
	p.awaitText("#nodes", "1 of 1,000", pod.Spec.NodeName, pod.Namespace)
	p.awaitText("#quotas", "Nothing here matches")
	p.click("button[data-node]")
	p.awaitText("dialog[open]", pod.Namespace+"/job-4321")
}
