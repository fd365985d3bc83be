package syncer

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/podstore"
	"quotient.dev/quotient/quota/queue"
)

// podCounter tells the Settler what pods cost.
type podCounter struct {
	// store is set by a source, and so before any worker runs.
	store     *podstore.Cache
	live      podstore.Lister
	inventory func(context.Context) (*pricing.Inventory, error)
	dialects  dialect.Options
	keys      podstore.Keys
	recorder  events.EventRecorder
	clock     clock.PassiveClock

	mu sync.Mutex
	// newest holds each namespace's newest view, since pricing every pod again on every count would take most of the time.
	newest map[string]podView
}

// podView is a namespace's GPU pods at one resource version.
type podView struct {
	version string
	pods    map[types.UID]*pricedPod
}

// forQueue iterates over the view's pods.
func (v podView) forQueue(yield func(*queue.Pod) bool) {
	for _, p := range v.pods {
		if !yield(&p.pod) {
			return
		}
	}
}

// pricedPod is never changed, so views share it.
type pricedPod struct {
	pod queue.Pod
	// inventory is the one that it was priced on.
	inventory *pricing.Inventory
	// problem is what has been reported about the pod.
	problem string
	// guessed is true if it is priced on a card that is not known.
	guessed bool
	// abandoned is true if it is still Terminating after its charge has ended.
	abandoned bool
}

func (c *podCounter) Version() string { return c.store.Version() }

func (c *podCounter) Deleted(uid types.UID) bool { return c.store.Deleted(uid) }

func (c *podCounter) Cached(ctx context.Context, namespace string) (map[types.UID]ledger.Seen, error) {
	// After a live list the watch may be behind. Using the two in turn would report a pod again and again, and make the status flap.
	version := c.Version()
	order, err := resourceversion.CompareResourceVersion(version, c.view(namespace).version)
	stale := err == nil && order < 0
	return c.count(ctx, namespace, c.store.In(namespace), version, stale)
}

func (c *podCounter) Live(ctx context.Context, namespace string) (map[types.UID]ledger.Seen, string, error) {
	pods, version, err := podstore.Live(ctx, c.live, namespace, c.keys)
	if err != nil {
		return nil, "", err
	}
	usage, err := c.count(ctx, namespace, pods, version, false)
	return usage, version, err
}

func (c *podCounter) view(namespace string) podView {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.newest[namespace]
}

// count prices the pods. Unless they are stale, it keeps them as the newest view and reports each unreadable one once.
func (c *podCounter) count(ctx context.Context, namespace string, pods []*podstore.Pod, version string, stale bool) (map[types.UID]ledger.Seen, error) {
	inventory, err := c.inventory(ctx)
	if err != nil {
		return nil, err
	}
	before := c.view(namespace).pods
	priced := make(map[types.UID]*pricedPod, len(pods))
	usage := make(map[types.UID]ledger.Seen, len(pods))
	now := c.clock.Now()
	for _, packed := range pods {
		p := before[packed.UID]
		if until := packed.ChargedUntil(); !until.IsZero() && !now.Before(until) {
			p = &pricedPod{pod: queue.NewPod(packed, nil, pricing.Charge{}), abandoned: true}
		} else if p == nil || p.pod.Version != packed.Version || p.inventory != inventory {
			p = c.price(packed, inventory, p, stale)
		}
		priced[packed.UID] = p
		usage[packed.UID] = ledger.Seen{Usage: p.pod.Usage(), Version: packed.Version, Borrowed: packed.Borrowed}
	}

	if !stale {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.newest[namespace] = podView{version, priced}
	}
	return usage, nil
}

// price prices one version of a pod. Unless that is stale, it reports a problem that the version before did not have.
func (c *podCounter) price(packed *podstore.Pod, inventory *pricing.Inventory, before *pricedPod, stale bool) *pricedPod {
	pod := packed.Unpack()
	charge := inventory.Charge(pod, c.dialects)
	p := &pricedPod{pod: queue.NewPod(packed, pod, charge), inventory: inventory, guessed: charge.Guessed}
	if charge.Problem == nil || stale {
		return p
	}
	p.problem = reason.EventNote(charge.Problem.Error()) // It stays in memory, and may quote a large annotation.
	if before == nil || p.problem != before.problem {
		c.recorder.Eventf(pod, nil, corev1.EventTypeWarning, reason.EventUnreadableGPUClaims, eventAction, "%s", p.problem)
	}
	return p
}

// untilNextChargeEnds returns the time until a Terminating pod stops being charged, or 0 if none will. No watch announces that.
func (c *podCounter) untilNextChargeEnds(namespace string) (wait time.Duration) {
	now := c.clock.Now()
	for _, p := range c.view(namespace).pods {
		if until := p.pod.ChargedUntil(); !until.IsZero() && !p.abandoned {
			wait = plan.Sooner(wait, max(until.Sub(now), time.Second)) // While the watch is behind, the time may stay in the past for long.
		}
	}
	return wait
}

// cards returns the GPUs that the pods of the newest view hold.
func (c *podCounter) cards(namespace string) (cards gpu.Cards) {
	for _, p := range c.view(namespace).pods {
		cards = cards.Add(p.pod.Usage().Cards)
	}
	return cards
}

// inexactPods counts the pods whose charge may be above what they hold.
type inexactPods struct {
	// unreadable pods are charged from their spec or for whole GPUs, and guessed ones for a card that is not known.
	unreadable, guessed int32
}

func (c *podCounter) inexact(namespace string) (pods inexactPods) {
	for _, p := range c.view(namespace).pods {
		if p.problem != "" {
			pods.unreadable++
		}
		if p.guessed {
			pods.guessed++
		}
	}
	return pods
}

func (c *podCounter) forget(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.newest, namespace)
}
