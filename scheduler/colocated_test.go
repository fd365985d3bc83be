package scheduler

import (
	"errors"
	"net/http"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

func TestAnExtenderLeadsOnlyBesideTheKubeSchedulerThatDoes(t *testing.T) {
	type outcome struct{ Written, Resigned bool }
	missing := apierrors.NewNotFound(coordinationv1.Resource("leases"), "kube")
	for name, c := range map[string]struct {
		holder       string
		err          error
		take, renews outcome
	}{
		"its own":                    {holder: "pod-1_uuid", take: outcome{Written: true}, renews: outcome{Written: true}},
		"another pod's":              {holder: "pod-2_uuid", renews: outcome{Resigned: true}},
		"one whose name is longer":   {holder: "pod-12_uuid", renews: outcome{Resigned: true}},
		"none, as its own restarts":  {renews: outcome{Written: true}},
		"none, and there's no Lease": {err: missing, renews: outcome{Written: true}},
		"one that cannot be read":    {err: errNoAnswer, renews: outcome{Written: true}},
	} {
		try := func(leading bool) (got outcome) {
			api := fake.NewSimpleClientset()
			api.PrependReactor("get", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "kube"}, Spec: coordinationv1.LeaseSpec{HolderIdentity: &c.holder}}, c.err
			})
			l := &lease{Interface: &slowLock{}, resign: func(error) { got.Resigned = true }}
			if leading {
				must(t, l.Create(t.Context(), record{HolderIdentity: "me"}))
			}
			l.colocated = &colocatedScheduler{leases: api.CoordinationV1().Leases(home), lease: "kube", host: "pod-1"}
			err := l.Update(t.Context(), record{HolderIdentity: "me"})
			equal(t, "whether the elector would take its own Lease for missing", false, apierrors.IsNotFound(err))
			got.Written = err == nil
			// A leader that resigns must still be able to hand its lease over.
			must(t, l.Update(t.Context(), record{}))
			return got
		}
		equal(t, "taking the lease while the kube-scheduler that leads is "+name, c.take, try(false))
		equal(t, "renewing it while that is "+name, c.renews, try(true))
	}
}

func TestAStandbyIsReadyWhileItCouldTakeOver(t *testing.T) {
	c := newCluster(t, "n1")
	var lag error
	c.followsCluster = func() error { return lag }
	statuses := func() []int {
		return []int{serve(c.probes(), http.MethodGet, "/readyz/standby", nil).Code, serve(c.probes(), http.MethodGet, "/readyz", nil).Code}
	}
	equal(t, "a leader", []int{200, 200}, statuses())
	c.current.Store(false)
	equal(t, "one that is taking over", []int{503, 503}, statuses())
	c.depose()
	equal(t, "a standby", []int{200, 503}, statuses())
	lag = errors.New("the caches are not filled yet")
	equal(t, "a standby that lags", []int{503, 503}, statuses())
}
