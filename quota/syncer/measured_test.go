package syncer

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/test/objects"
)

// measuring returns a GPUNode whose pods use VRAM, given as namespace, amount, namespace, amount.
func measuring(name string, pairs ...string) *v1alpha1.GPUNode {
	n := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for i := 0; i < len(pairs); i += 2 {
		n.Status.Pods = append(n.Status.Pods, v1alpha1.PodUse{Namespace: pairs[i], Measured: v1alpha1.Measurement{VRAM: new(resource.MustParse(pairs[i+1]))}})
	}
	return n
}

// renew renews an agent's Lease for 40 s.
func (c *fakeCluster) renew(node string) {
	lease := heartbeat.Lease("quotient-system", objects.Node(node), 10*time.Second, time.Now())
	leases := c.leases.CoordinationV1().Leases(lease.Namespace)
	if _, err := leases.Update(c.t.Context(), lease, metav1.UpdateOptions{}); err != nil {
		_, err = leases.Create(c.t.Context(), lease, metav1.CreateOptions{})
		must(c.t, err)
	}
}

func (c *fakeCluster) wantMeasuredVRAM(want string) {
	c.t.Helper()
	follow()
	got := "absent"
	if measured := c.quota("budget").Status.Measured; measured != nil {
		got = measured.VRAM.String()
	}
	wantSame(c.t, "measured VRAM", got, want)
}

func TestMeasuredUseLapsesWhileAnAgentIsSilent(t *testing.T) {
	withBudget(t, func(_ *testing.T, c *fakeCluster) {
		c.create(measuring("a", testNamespace, "2Gi"), measuring("b", testNamespace, "3Gi"))
		c.renew("a")
		pass(20 * time.Second)
		c.renew("b")
		c.wantMeasuredVRAM("5Gi")
		pass(18 * time.Second)
		c.wantMeasuredVRAM("3Gi")
		pass(18 * time.Second)
		c.wantMeasuredVRAM("absent")
		c.renew("a")
		c.wantMeasuredVRAM("2Gi")
	})
}

func TestQuotasAreKeptThoughTheLeasesAreNotListed(t *testing.T) {
	inCluster(t, func(t *testing.T, c *fakeCluster) {
		c.leases.PrependReactor("list", "leases", func(clienttesting.Action) (bool, runtime.Object, error) { <-t.Context().Done(); return false, nil, nil })
		c.create(objects.VRAMQuota("budget", "20Gi"), measuring("a", testNamespace, "2Gi"))
		c.startSyncer()
		pass(leaseWait)
		c.wantReady("True InForce")
		c.wantMeasuredVRAM("2Gi")
	})
}

// namesQueue records the namespaces that are to be synced.
type namesQueue struct {
	syncQueue
	names map[string]bool
}

func (q namesQueue) AddAfter(r reconcile.Request, _ time.Duration) { q.names[r.Name] = true }

func TestAGPUNodesUpdateSyncsOnlyTheNamespacesWhoseUseChanged(t *testing.T) {
	q := namesQueue{names: map[string]bool{}}
	(&syncer{backlog: newBacklog(clock.RealClock{})}).gpuNodeHandler().Update(t.Context(), event.UpdateEvent{
		ObjectOld: measuring("n", "steady", "1Gi", "swapped", "1Gi", "swapped", "2Gi", "grown", "1Gi", "gone", "0"),
		ObjectNew: measuring("n", "steady", "1024Mi", "swapped", "2Gi", "swapped", "1Gi", "grown", "2Gi", "new", "0"),
	}, q)
	wantSame(t, "synced namespaces", q.names, map[string]bool{"grown": true, "gone": true, "new": true})
}
