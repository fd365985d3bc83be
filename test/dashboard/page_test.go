package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/internal/simnode"
	"quotient.dev/quotient/test/objects"
)

// newTeam makes a namespace with a quota of 20Gi, and a node of the same name with two cards.
func newTeam(t *testing.T, name string, model gpu.Model) {
	t.Helper()
	must(t, admin.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	quota := objects.VRAMQuota("budget", "20Gi")
	quota.Namespace = name
	must(t, admin.Create(t.Context(), quota))
	node := simnode.Spec{Name: name, GPUs: 2, Model: model}.Node()
	must(t, simnode.Add(t.Context(), admin, node, nil))
	t.Cleanup(func() {
		ctx := context.Background()
		must(t, admin.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(name), client.GracePeriodSeconds(0)))
		must(t, admin.Delete(ctx, quota))
		must(t, simnode.Remove(ctx, admin, name))
	})
}

// create waits out a namespace whose account or ledger is not there yet.
func create(t *testing.T, namespace string, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	pod.Namespace = namespace
	eventually(t, func() error { return admin.Create(t.Context(), pod) })
	return pod
}

func TestThePageFollowsAClusterFromEmptyToItsAlert(t *testing.T) {
	prepare(t)
	address, _ := serve(t)
	p := open(t, address)
	p.awaitText("#content", "No quota yet", "kind: GPUResourceQuota", "quotient.dev/managed=true", "No GPU pod is waiting")
	p.look("empty")

	newTeam(t, "first", objects.Card)
	p.awaitText("#quotas tbody", "first", "0 / 20Gi", "OK")
	p.awaitText("#nodes", "0 of 2 GPUs in use")
	pod := create(t, "first", objects.Pod("trainer", objects.VRAM("19Gi"), objects.Annotated(simnode.AnnotationLoad, "0")))
	p.awaitText("#quotas tbody", "19Gi / 20Gi", "95%", "Alert", "Idle")
	p.awaitText("#nodes .cards", "first", "79% · 1 pod", "free")
	p.await(`["used", "mark"].map(c => document.querySelector("#quotas .alert ." + c).style.getPropertyValue("--share"))`, "95,95")
	p.look("alert")

	p.click("button[data-node=first]")
	p.awaitText("dialog[open]", "first/trainer", "19Gi")
	must(t, admin.Delete(t.Context(), pod))
	p.awaitText("dialog[open]", "0 of 2 GPUs in use")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.await("document.activeElement.dataset.node", "first")
}

func TestQueuedPodsAreShownInTheirOrder(t *testing.T) {
	prepare(t)
	newTeam(t, "busy", objects.Card)
	quota := objects.VRAMQuota("budget", "20Gi")
	quota.Namespace = "busy"
	must(t, admin.Patch(t.Context(), quota, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"enforcement":"Queue"}}`))))
	address, _ := serve(t)
	p := open(t, address)
	running := create(t, "busy", objects.Pod("running", objects.VRAM("16Gi")))
	p.awaitText("#quotas tbody", "16Gi / 20Gi")
	create(t, "busy", objects.Pod("older", objects.VRAM("12Gi")))
	create(t, "busy", objects.Pod("newer", objects.VRAM("10Gi")))
	p.awaitText("#quotas tbody", "2 queued", "Next: older. It waits for room")
	p.awaitText("#waiting li:first-child", "older", "Number 1 in its team's queue")
	p.awaitText("#waiting li:last-child", "newer", "Number 2 in its team's queue")
	p.look("queue")

	must(t, admin.Delete(t.Context(), running))
	p.awaitText("#quotas tbody", "12Gi / 20Gi", "1 queued", "Next: newer")
	p.awaitText("#waiting", "newer", "Number 1 in its team's queue")
}

func TestMarkupFromTheClusterStaysText(t *testing.T) {
	prepare(t)
	const description, reason = `<img src="x" onerror="document.title='run'">`, `<script>document.title='run'</script>`
	node, gpuNode := objects.ManagedNode("marked", 1, gpu.Model{Name: "<mark>card</mark>", Capacity: objects.Card.Capacity})
	gpuNode.Status.GPUs[0].Healthy, gpuNode.Status.GPUs[0].Reason, gpuNode.Status.GPUs[0].Message = false, "<mark>broken</mark>", reason
	must(t, simnode.Add(t.Context(), admin, node, gpuNode))
	t.Cleanup(func() { must(t, simnode.Remove(context.Background(), admin, node.Name)) })
	address, _ := serve(t)
	p := open(t, address)

	// No scheduler of that name runs, so the test can give the reason in its stead.
	pod := create(t, metav1.NamespaceDefault, objects.Pod("picky", objects.Limits("nvidia.com/gpu", "1"), objects.Scheduler("other"),
		objects.Annotated("kubernetes.io/description", description+"\u202e")))
	t.Cleanup(func() { must(t, admin.Delete(context.Background(), pod)) })
	p.awaitText("#waiting", "picky", description+`\u202e`, "The scheduler other has not answered")
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: reason}}
	must(t, admin.Status().Update(t.Context(), pod))
	p.awaitText("#waiting .reason", reason)
	p.awaitText("#nodes", "<mark>card</mark>", "<mark>broken</mark>")
	p.look("markup")
	p.click("button[data-node=marked]")
	p.awaitText("dialog[open]", reason)
	if got := p.eval(`[document.title, document.querySelectorAll("body :is(script, mark, img[onerror])").length]`); got != "Quotient,0" {
		t.Errorf("the title and the number of planted elements are %s", got)
	}
}

// letTenantView gives the user "tenant" the role view in a namespace.
func letTenantView(t *testing.T, namespace string) {
	t.Helper()
	must(t, admin.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "tenant"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "tenant"}},
	}))
	config := cluster.Config()
	config.Impersonate.UserName = "tenant"
	tenant, err := client.New(config, client.Options{Scheme: admin.Scheme()})
	must(t, err)
	eventually(t, func() error {
		return tenant.List(t.Context(), &v1alpha1.GPUResourceQuotaList{}, client.InNamespace(namespace))
	})
}

func TestATenantSeesTheirOwnAndIsToldWhatIsMissing(t *testing.T) {
	prepare(t)
	newTeam(t, "mine", objects.Card)
	newTeam(t, "theirs", objects.Model("T4"))
	for team, model := range map[string]string{"mine": objects.Card.Name, "theirs": "T4"} {
		create(t, team, objects.Pod("trainer", objects.VRAM("6Gi"), objects.Annotated(v1alpha1.AnnotationGPUModel, model)))
	}
	letTenantView(t, "mine")

	address, _ := serve(t, "--as=tenant", "-n", "mine")
	p := open(t, address)
	p.awaitText("body", "only the pods and quotas of mine", "quotient-node-viewer", "6Gi / 20Gi", "at least 1 of its GPUs in use")
	if text := p.text("body"); strings.Contains(text, "theirs") || strings.Contains(text, "free") {
		t.Errorf("the page shows another team, or calls a card free: %s", text)
	}
	p.look("tenant")
}

func TestThePageOutlivesTheAPIServerAndThePlugin(t *testing.T) {
	prepare(t)
	newTeam(t, "patient", objects.Card)
	address, stop := serve(t)
	p := open(t, address)
	p.awaitText("#quotas tbody", "0 / 20Gi")

	resume := cluster.Suspend("kube-apiserver")
	p.awaitText("#problem", "Out of date since", "cannot be reached")
	p.awaitText("#quotas tbody", "0 / 20Gi")
	p.look("outage")
	must(t, resume(t.Context()))
	create(t, "patient", objects.Pod("trainer", objects.VRAM("3Gi")))
	p.awaitText("#quotas tbody", "3Gi / 20Gi")
	p.awaitText("#status", "Live")

	stop()
	p.awaitText("#problem", "lost the plugin")
	parsed, err := url.Parse(address)
	must(t, err)
	_, stop = serve(t, "--port", parsed.Port())
	p.awaitText("#status", "Live")
	p.do(chromedp.Navigate("about:blank")) // Away from the stream, before the plugin stops again.
	stop()
	if others := slices.DeleteFunc(p.takeComplaints(), func(text string) bool { return strings.Contains(text, "net::ERR_") }); len(others) > 0 {
		t.Errorf("the page complains of more than the lost connection: %q", others)
	}
}

func TestThePageIsNotLiveWhileThePluginIsSuspended(t *testing.T) {
	prepare(t)
	address, plugin, _ := serveProcess(t)
	p := open(t, address)
	// Nothing changes in this cluster, so only heartbeats can keep the page live beyond its eight seconds of patience.
	p.eval(`window.lapses = 0, new MutationObserver(() => lapses++).observe(document.querySelector("#problem"), {childList: true})`)
	time.Sleep(10 * time.Second)
	p.expect("lapses", "0")

	must(t, plugin.Signal(syscall.SIGSTOP))
	resume := sync.OnceFunc(func() { must(t, plugin.Signal(syscall.SIGCONT)) })
	t.Cleanup(resume)
	p.awaitText("#status", "Out of date")
	p.awaitText("#problem", "Out of date since", "suspended")
	p.look("suspended")
	resume()
	p.awaitText("#status", "Live")
	p.expectAll("#problem .banner")
}

func TestTheThemeIsTheSystemsUntilOneIsChosen(t *testing.T) {
	prepare(t)
	address, _ := serve(t)
	p := open(t, address)
	const isDark = `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`
	p.prefer("light")
	p.await(isDark, "false")
	p.prefer("dark")
	p.await(isDark, "true")
	p.do(chromedp.SendKeys(chromedp.CSS("#theme"), "L"))
	p.await(isDark, "false")
	p.do(chromedp.Reload())
	p.awaitText("#status", "Live")
	p.await(isDark, "false")
}

func TestAWrongHostIsRefused(t *testing.T) {
	prepare(t)
	address, _ := serve(t)
	for host, want := range map[string]int{"localhost": http.StatusOK, "rebound.example": http.StatusForbidden} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"events", nil)
		must(t, err)
		request.Host = fmt.Sprintf("%s:%s", host, request.URL.Port())
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("Host %s: got %s, want %d", host, response.Status, want)
		}
	}
}
