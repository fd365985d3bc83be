package quota

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/quota/internal/ledger"
)

// reasonUnreadable is the reason of the event on a pod whose GPU request cannot be read.
const reasonUnreadable = "UnreadableGPUClaims"

// podCounter tells the Settler what pods cost.
type podCounter struct {
	// store is the pod informer's. Its own version is in step with its content, which the informer's is not.
	store     toolscache.Indexer
	live      client.Reader
	inventory func(context.Context) (*pricing.Inventory, error)
	dialects  dialect.Options
	recorder  events.EventRecorder
	clock     clock.PassiveClock

	mu sync.Mutex
	// priced holds, by namespace, the last cost of each pod, since working it out again on every count would dominate.
	priced map[string]map[types.UID]pricedPod
	// deleted holds when each recently deleted pod went.
	deleted map[types.UID]time.Time
	pruned  time.Time
}

type pricedPod struct {
	version   string
	inventory *pricing.Inventory
	usage     Usage
	// problem is what has been reported about the pod.
	problem string
}

func (c *podCounter) Version() string { return c.store.LastStoreSyncResourceVersion() }

func (c *podCounter) Cached(ctx context.Context, namespace string) (map[types.UID]Usage, error) {
	objects, err := c.store.ByIndex(toolscache.NamespaceIndex, namespace)
	if err != nil {
		return nil, err
	}
	pods := make([]*corev1.Pod, 0, len(objects))
	for _, object := range objects {
		if pod, ok := object.(*corev1.Pod); ok {
			pods = append(pods, pod)
		}
	}
	return c.count(ctx, namespace, pods)
}

func (c *podCounter) Live(ctx context.Context, namespace string) (map[types.UID]Usage, string, error) {
	var list corev1.PodList
	if err := c.live.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, "", err
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	usage, err := c.count(ctx, namespace, pods)
	return usage, list.ResourceVersion, err
}

// count prices the pods, and reports each unreadable one once.
func (c *podCounter) count(ctx context.Context, namespace string, pods []*corev1.Pod) (map[types.UID]Usage, error) {
	inventory, err := c.inventory(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	before := c.priced[namespace]
	c.mu.Unlock()

	priced := make(map[types.UID]pricedPod, len(before))
	usage := make(map[types.UID]Usage, len(before))
	for _, pod := range pods {
		p, known := before[pod.UID]
		if !known && !dialect.MayAsk(pod) {
			continue
		}
		if p.version != pod.ResourceVersion || p.inventory != inventory {
			cost, problem := inventory.Current(pod, c.dialects)
			reported := p.problem
			p = pricedPod{version: pod.ResourceVersion, inventory: inventory, usage: cost.Total}
			if problem != nil {
				if p.problem = fmt.Sprintf("%.900s", problem); p.problem != reported {
					c.recorder.Eventf(pod, nil, corev1.EventTypeWarning, reasonUnreadable, "Count", "%s", p.problem)
				}
			}
		}
		priced[pod.UID], usage[pod.UID] = p, p.usage
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.priced[namespace] = priced
	return usage, nil
}

// unreadable gives the number of pods in the last count that were charged from their spec or for whole GPUs.
func (c *podCounter) unreadable(namespace string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := 0
	for _, p := range c.priced[namespace] {
		if p.problem != "" {
			n++
		}
	}
	return n
}

func (c *podCounter) forget(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.priced, namespace)
}

// noteDeleted remembers a pod that went, so that one which came and went between two counts frees its reservation at once.
// After the commit window the reservation would go anyway.
func (c *podCounter) noteDeleted(uid types.UID) {
	now := c.clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deleted[uid] = now
	if now.Sub(c.pruned) > ledger.CommitWindow {
		maps.DeleteFunc(c.deleted, func(_ types.UID, at time.Time) bool { return now.Sub(at) > ledger.CommitWindow })
		c.pruned = now
	}
}

func (c *podCounter) Deleted(uid types.UID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.deleted[uid]
	return ok
}
