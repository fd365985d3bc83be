package webhook

import (
	"context"
	"errors"
	"hash/maphash"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch

// podsWithAddresses leaves out pods with their node's address, which an API server may have too, and finished ones, whose address is reused.
const podsWithAddresses = "spec.hostNetwork=false,status.podIP!=,status.phase!=Succeeded,status.phase!=Failed"

var errAddressesUnknown = errors.New("the addresses of the cluster's pods have not been read yet")

// podSource is the part of podstream.Client that podAddresses uses.
type podSource interface {
	List(ctx context.Context, namespace, fieldSelector string, visit func(*corev1.Pod)) (string, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// podAddresses follows which namespaces' pods have each address, and keeps nothing else of a pod.
//
// Asking the API server about an address would not do: its selector status.podIP reads every pod for each call, and knows only
// the first address of a pod that has two.
type podAddresses struct {
	// onSeen is called for each address that a pod is seen with.
	onSeen func(netip.Addr)
	filled chan struct{}
	fill   sync.Once

	mu    sync.Mutex
	table *addressTable
}

func newPodAddresses(onSeen func(netip.Addr)) *podAddresses {
	return &podAddresses{onSeen: onSeen, filled: make(chan struct{}), table: newAddressTable()}
}

// namespacesOf returns the namespaces of the pods that have an address. It waits for the first list.
func (a *podAddresses) namespacesOf(ctx context.Context, address netip.Addr) ([]string, error) {
	select {
	case <-a.filled:
	case <-ctx.Done():
		return nil, errAddressesUnknown
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var names []string
	for _, pod := range a.table.byAddress[address.As16()] {
		names = append(names, a.table.pods[pod].namespace.Value())
	}
	return names, nil
}

// ready is a readiness check.
func (a *podAddresses) ready(*http.Request) error {
	select {
	case <-a.filled:
		return nil
	default:
		return errAddressesUnknown
	}
}

// follow keeps the table current until ctx ends.
func (a *podAddresses) follow(ctx context.Context, source podSource) {
	// A list fills a new table as it is read, so the reflector gets only its version.
	list := func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		table := newAddressTable()
		version, err := source.List(ctx, metav1.NamespaceAll, podsWithAddresses, func(pod *corev1.Pod) { table.put(pod, a.onSeen) })
		if err != nil {
			return nil, err
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.table = table
		a.fill.Do(func() { close(a.filled) })
		return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: version}}, nil
	}
	changes := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		options.FieldSelector = podsWithAddresses
		return source.Watch(ctx, options)
	}
	pods := listFirst{&toolscache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: changes}}
	toolscache.NewReflectorWithOptions(pods, &corev1.Pod{}, addressFeed{a}, toolscache.ReflectorOptions{Name: "pods' addresses"}).RunWithContext(ctx)
}

// listFirst has a reflector call List. It would otherwise stream the first state, and hold every pod whole meanwhile.
type listFirst struct{ *toolscache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

// addressFeed is podAddresses as a reflector writes to it.
type addressFeed struct{ *podAddresses }

func (addressFeed) Replace([]any, string) error { return nil }
func (addressFeed) Resync() error               { return nil }
func (f addressFeed) Add(object any) error      { return f.Update(object) }

func (f addressFeed) Update(object any) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.table.put(object.(*corev1.Pod), f.onSeen)
	return nil
}

func (f addressFeed) Delete(object any) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.table.remove(f.table.keyOf(object.(*corev1.Pod)))
	return nil
}

// addressTable knows each pod by a hash of its UID.
type addressTable struct {
	seed      maphash.Seed
	pods      map[uint64]addressedPod
	byAddress map[[16]byte][]uint64
}

type addressedPod struct {
	namespace unique.Handle[string]
	addresses [][16]byte
}

func newAddressTable() *addressTable {
	return &addressTable{maphash.MakeSeed(), map[uint64]addressedPod{}, map[[16]byte][]uint64{}}
}

func (t *addressTable) keyOf(pod *corev1.Pod) uint64 { return maphash.String(t.seed, string(pod.UID)) }

func (t *addressTable) put(pod *corev1.Pod, onSeen func(netip.Addr)) {
	key, entry := t.keyOf(pod), addressedPod{namespace: unique.Make(pod.Namespace)}
	t.remove(key)
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			onSeen(canonical(address))
			entry.addresses = append(entry.addresses, address.As16())
			t.byAddress[address.As16()] = append(t.byAddress[address.As16()], key)
		}
	}
	t.pods[key] = entry
}

func (t *addressTable) remove(key uint64) {
	for _, address := range t.pods[key].addresses {
		t.byAddress[address] = slices.DeleteFunc(t.byAddress[address], func(other uint64) bool { return other == key })
		if len(t.byAddress[address]) == 0 {
			delete(t.byAddress, address)
		}
	}
	delete(t.pods, key)
}
