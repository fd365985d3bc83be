package webhook

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/quota/podstream"
)

const (
	// newAddressDelay is how long the first requests from an unknown address wait. A kubelet reports a pod's address only after the pod has started.
	newAddressDelay = 2 * time.Second
	// maxUnknownCallers bounds the unknown addresses that are remembered, each for a day.
	maxUnknownCallers = 4096
)

var errTenantCaller = errors.New("only the API server may call Quotient's webhooks, and this address is that of a pod; if that pod is the API server's tunnel, " +
	"label its namespace " + v1alpha1.LabelIgnore + "=true")

// callerCheck keeps tenants' pods from calling the webhooks, where a forged review could reserve another team's quota or read its figures.
//
// The API server shows a webhook no credential, so the caller's address has to do. Neither an API server nor its tunnel is a pod
// of a namespace that Quotient acts in.
type callerCheck struct {
	addresses    *podAddresses
	namespace    func(ctx context.Context, name string) (*corev1.Namespace, error)
	ownNamespace string
	// firstSeen holds the time of the first request from each address that belongs to no pod.
	firstSeen *cache.LRUExpireCache
}

func newCallerCheck(namespace func(context.Context, string) (*corev1.Namespace, error), ownNamespace string) *callerCheck {
	c := &callerCheck{namespace: namespace, ownNamespace: ownNamespace, firstSeen: cache.NewLRUExpireCache(maxUnknownCallers)}
	// The next pod to get such an address must wait like any new one.
	c.addresses = newPodAddresses(func(address netip.Addr) { c.firstSeen.Remove(address) })
	return c
}

// addTo has every replica follow the pods' addresses, and be ready only once it knows them.
func (c *callerCheck) addTo(mgr ctrlmanager.Manager) error {
	pods, err := podstream.New(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	follow := manager.OnEveryReplica(func(ctx context.Context) { c.addresses.follow(ctx, pods) })
	return errors.Join(mgr.Add(follow), mgr.AddReadyzCheck("addresses", c.addresses.ready))
}

// guard checks each request, and not each connection, since an address may become a pod's while a connection is open.
// It calls refused with the status of each that it turns away.
func (c *callerCheck) guard(next http.Handler, refused func(status int)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := c.check(r)
		if err == nil {
			next.ServeHTTP(w, r)
			return
		}
		status := http.StatusServiceUnavailable
		if errors.Is(err, errTenantCaller) {
			status = http.StatusForbidden
		}
		refused(status)
		w.Header().Set("Connection", "close")
		http.Error(w, err.Error(), status)
	})
}

func (c *callerCheck) check(r *http.Request) error {
	ctx := r.Context()
	remote, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return fmt.Errorf("reading the caller's address: %w", err)
	}
	caller := canonical(remote.Addr())
	// A caller with the controller's own address shares its network, as the API server of a sandbox or of a single machine does.
	if local, ok := ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && canonical(local.AddrPort().Addr()) == caller {
		return nil
	}
	namespaces, err := c.addresses.namespacesOf(ctx, caller)
	if err == nil && len(namespaces) == 0 {
		c.waitIfNew(ctx, caller)
		namespaces, err = c.addresses.namespacesOf(ctx, caller)
	}
	if err != nil || len(namespaces) == 0 {
		return err
	}
	// Two pods have one address if one of them was on a node that died. If either may call, the call is allowed, since otherwise
	// a dead pod could lock out the API server's tunnel.
	for _, name := range namespaces {
		namespace, err := c.namespace(ctx, name)
		if err != nil {
			return fmt.Errorf("reading the namespace of the caller's pod: %w", err)
		}
		if routing.Ignored(namespace, c.ownNamespace) {
			return nil
		}
	}
	return errTenantCaller
}

func (c *callerCheck) waitIfNew(ctx context.Context, caller netip.Addr) {
	first, seen := c.firstSeen.Get(caller)
	if !seen {
		first = time.Now()
	}
	c.firstSeen.Add(caller, first, 24*time.Hour)
	if left := newAddressDelay - time.Since(first.(time.Time)); left > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(left):
		}
	}
}

// canonical returns the form of an address in which a socket's and a pod's can be compared.
func canonical(address netip.Addr) netip.Addr { return address.Unmap().WithZone("") }
