package syncer

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/events"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/podstore"
)

// podCounter tells the Settler what pods cost.
type podCounter struct {
	// store is set by a source, and so before any worker runs.
	store     *podstore.Store
	live      podstore.Lister
	inventory func(context.Context) (*pricing.Inventory, error)
	dialects  dialect.Options
	recorder  events.EventRecorder

	mu sync.Mutex
	// newest holds each namespace's newest view, since pricing every pod again on every count would dominate.
	newest map[string]podView
}

// podView is a namespace's GPU pods at one resource version.
type podView struct {
	version string
	pods    map[types.UID]*pricedPod
}

// pricedPod is never changed, so views share it.
type pricedPod struct {
	*podstore.Pod
	// queued is the pod, unpacked, for as long as it has the gate.
	queued    *corev1.Pod
	inventory *pricing.Inventory
	// usage is what it costs, and asked what it would if it were not queued.
	usage, asked gpu.Usage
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
	// After a live list the watch may be behind. Going by both in turn would report a pod again and again, and flap the status.
	version := c.Version()
	order, err := resourceversion.CompareResourceVersion(version, c.view(namespace).version)
	stale := err == nil && order < 0
	return c.count(ctx, namespace, c.store.In(namespace), version, stale)
}

func (c *podCounter) Live(ctx context.Context, namespace string) (map[types.UID]ledger.Seen, string, error) {
	pods, version, err := podstore.Live(ctx, c.live, namespace, c.dialects.WholeGPUResources...)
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
	now := time.Now()
	for _, packed := range pods {
		p := before[packed.UID]
		if until := packed.ChargedUntil(); !until.IsZero() && !now.Before(until) {
			p = &pricedPod{Pod: packed, abandoned: true}
		} else if p == nil || p.Version != packed.Version || p.inventory != inventory {
			p = c.price(packed, inventory, p, stale)
		}
		priced[p.UID], usage[p.UID] = p, ledger.Seen{Usage: p.usage, Version: p.Version}
	}

	if !stale {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.newest[namespace] = podView{version, priced}
	}
	return usage, nil
}

func (c *podCounter) price(packed *podstore.Pod, inventory *pricing.Inventory, before *pricedPod, quiet bool) *pricedPod {
	pod := packed.Unpack()
	charge := inventory.Charge(pod, c.dialects)
	p := &pricedPod{Pod: packed, inventory: inventory, usage: charge.Current.Total, asked: charge.Asked.Total, guessed: charge.Guessed}
	if packed.Gated {
		p.queued = pod
	}
	if problem := charge.Problem; problem != nil && !quiet {
		if p.problem = fmt.Sprintf("%.900s", problem); before == nil || p.problem != before.problem {
			c.recorder.Eventf(pod, nil, corev1.EventTypeWarning, reason.EventUnreadableGPUClaims, "Count", "%s", p.problem)
		}
	}
	return p
}

// nextEnd returns the time until the next charge in the newest view ends by itself, or 0 if none will. No event announces that.
func (c *podCounter) nextEnd(namespace string) (wait time.Duration) {
	for _, p := range c.view(namespace).pods {
		if until := p.ChargedUntil(); !until.IsZero() && !p.abandoned {
			wait = sooner(wait, max(time.Until(until), time.Second)) // While the watch is behind, the view may be overdue for long.
		}
	}
	return wait
}

// doubts counts the pods whose charge may be above what they hold.
type doubts struct {
	// unreadable pods are charged from their spec or for whole GPUs, and guessed ones for a card that is not known.
	unreadable, guessed int32
}

func (c *podCounter) doubts(namespace string) (d doubts) {
	for _, p := range c.view(namespace).pods {
		if p.problem != "" {
			d.unreadable++
		}
		if p.guessed {
			d.guessed++
		}
	}
	return d
}

func (c *podCounter) forget(namespace string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.newest, namespace)
}
