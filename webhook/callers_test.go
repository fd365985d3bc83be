package webhook

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"quotient.dev/quotient/api/v1alpha1"
)

// network is the pods that have addresses, and a guarded handler at 10.0.0.1. No request leaves the process.
type network struct {
	t           *testing.T
	listed      []*corev1.Pod
	changes     *watch.RaceFreeFakeWatcher
	callerCheck *callerCheck
}

func newNetwork(t *testing.T, pods ...*corev1.Pod) *network {
	return &network{t: t, listed: pods, callerCheck: newCallerCheck(func(_ context.Context, name string) (*corev1.Namespace, error) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if name == "tunnels" {
			namespace.Labels = map[string]string{v1alpha1.LabelIgnore: "true"}
		}
		return namespace, nil
	}, "quotient-system")}
}

func (n *network) start() *network {
	go n.callerCheck.addresses.follow(n.t.Context(), n)
	synctest.Wait()
	return n
}

func (n *network) List(_ context.Context, _, _ string, visit func(*corev1.Pod)) (string, error) {
	for _, pod := range n.listed {
		visit(pod)
	}
	return "1", nil
}

func (n *network) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	n.changes = watch.NewRaceFreeFake()
	return n.changes, nil
}

func podAt(namespace string, addresses ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: types.UID(namespace + addresses[0]), ResourceVersion: "2"}}
	for _, address := range addresses {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: address})
	}
	return pod
}

// want checks the status of a request from an address, and how long it took on the fake clock.
func (n *network) want(from string, status int, wait time.Duration) {
	n.t.Helper()
	synctest.Wait()
	ctx := context.WithValue(n.t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP("10.0.0.1"), Port: 9443})
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
	request.RemoteAddr = netip.AddrPortFrom(netip.MustParseAddr(from), 40000).String()
	answer, began, served := httptest.NewRecorder(), time.Now(), false
	withDeadline(n.callerCheck.guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true }), func(int) {})).ServeHTTP(answer, request)
	if answer.Code != status || served != (status == http.StatusOK) || time.Since(began) != wait {
		n.t.Errorf("from %s: got %d after %s (served: %t), want %d after %s", from, answer.Code, time.Since(began), served, status, wait)
	}
}

func TestOnlyAddressesOfTenantsPodsAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t, podAt("team", "10.0.0.2", "fd00::2"), podAt("team", "10.0.0.1"), podAt("team", "fe80::9"), podAt("kube-system", "10.0.0.3"),
			podAt("quotient-system", "10.0.0.4"), podAt("tunnels", "10.0.0.5"), podAt("team", "10.0.0.6"), podAt("kube-system", "10.0.0.6")).start()
		for _, tenant := range []string{"10.0.0.2", "::ffff:10.0.0.2", "fd00::2", "fe80::9%eth0"} {
			n.want(tenant, http.StatusForbidden, 0)
		}
		for _, other := range []string{"10.0.0.1", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.6"} {
			n.want(other, http.StatusOK, 0)
		}
	})
}

func TestAnUnknownAddressWaitsOnceForAPodToBeReportedWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t).start()
		n.want("192.168.0.1", http.StatusOK, newAddressDelay)
		n.want("192.168.0.1", http.StatusOK, 0)

		starting := podAt("team", "10.0.0.2")
		time.AfterFunc(time.Second, func() { n.changes.Add(starting) })
		n.want("10.0.0.2", http.StatusForbidden, newAddressDelay)
		n.changes.Delete(starting)
		n.want("10.0.0.2", http.StatusOK, newAddressDelay)
	})
}

func TestTheAddressesFollowAPodThatMovesAndAWatchThatBreaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := podAt("team", "10.0.0.2")
		n := newNetwork(t, pod).start()
		moved := pod.DeepCopy()
		moved.Status.PodIPs[0].IP = "10.0.0.3"
		n.changes.Modify(moved)
		n.want("10.0.0.3", http.StatusForbidden, 0)
		n.want("10.0.0.2", http.StatusOK, newAddressDelay)

		n.listed = []*corev1.Pod{podAt("team", "10.0.0.2")}
		n.changes.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
		<-time.After(time.Minute)
		n.want("10.0.0.2", http.StatusForbidden, 0)
		n.want("10.0.0.3", http.StatusOK, newAddressDelay)
	})
}

func TestAReplicaThatKnowsNoAddressesYetIsUnreadyAndServesOnlyItsOwnMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		n.want("10.0.0.2", http.StatusServiceUnavailable, answerWithin)
		n.want("10.0.0.1", http.StatusOK, 0)
		if before, after := n.callerCheck.addresses.ready(nil), n.start().callerCheck.addresses.ready(nil); before == nil || after != nil {
			t.Errorf("readiness is %v before the first list, and %v after it", before, after)
		}
	})
}
