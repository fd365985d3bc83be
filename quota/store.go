// Package quota holds the cluster's GPUResourceQuotas in a Store, and admits pods and ResourceClaims against them.
package quota

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/teamwatch"
	"quotient.dev/quotient/quota/internal/borrowers"
	"quotient.dev/quotient/quota/internal/ledger"
	"quotient.dev/quotient/quota/internal/podstore"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuresourcequotas;gputeams,verbs=list;watch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpuledgers,verbs=get;list;watch;update

// ErrUnavailable says that a pod could not be checked against its quotas just now. Nothing is wrong with the pod.
var ErrUnavailable = errors.New("try again")

// Store holds the cluster's quotas, as informers deliver them, and admits pods against them. Every replica has one.
type Store struct {
	quotas client.Reader
	// live reads pods from the API server.
	live     client.Reader
	reserver *ledger.Reserver
	retries  *ledger.Retries
	clock    clock.Clock
	denials  *denials
	writes   *prometheus.HistogramVec

	teams       *teamwatch.Watcher
	teamLedgers *ledger.TeamWatch
	borrowers   *borrowers.Reader
	// pods is set while this replica leads.
	pods atomic.Pointer[podstore.Cache]
}

// NewStore returns a Store on a cluster whose cache has not been started. It admits nothing in a team unless FollowTeamLedgers runs.
func NewStore(ctx context.Context, c cluster.Cluster, teams *teamwatch.Watcher) (*Store, error) {
	for _, kind := range []client.Object{&v1alpha1.GPUResourceQuota{}, &v1alpha1.GPULedger{}, &policyv1.PodDisruptionBudget{}} {
		if _, err := c.GetCache().GetInformer(ctx, kind); err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
	}
	s := newStore(c.GetCache(), ledger.NewAPI(c), clock.RealClock{})
	s.live = c.GetAPIReader()
	s.teams, s.teamLedgers, s.borrowers = teams, ledger.NewTeamWatch(), borrowers.New(s.live, c.GetCache())
	s.retries = ledger.NewRetries(s.reserver, func(ctx context.Context, namespace, name string) (bool, error) {
		pod := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
		err := c.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod)
		return err == nil, client.IgnoreNotFound(err)
	})
	return s, nil
}

func newStore(quotas client.Reader, ledgers ledger.API, clock clock.Clock) *Store {
	timed := timeWrites(ledgers)
	s := &Store{quotas: quotas, clock: clock, denials: &denials{quotas: quotas, counts: map[types.UID]map[budget.Cap]int64{}}, writes: timed.writes}
	s.reserver = ledger.NewReserver(ledger.Tidying(timed, func(namespace, name string, uid types.UID) string {
		if pods := s.pods.Load(); pods != nil {
			return pods.VersionOf(namespace, name, uid)
		}
		return ""
	}), clock)
	return s
}

// TrimQuota is a cache's transform for quotas. It drops the metadata that has no bound and that the controller does not read.
// The controller writes only their status, which leaves metadata alone.
func TrimQuota(object any) (any, error) {
	if q, ok := object.(*v1alpha1.GPUResourceQuota); ok {
		q.Labels, q.Annotations, q.Finalizers, q.OwnerReferences, q.ManagedFields = nil, nil, nil, nil, nil
	}
	return object, nil
}

// List returns the quotas of a namespace. They are shared with the cache, and must not be changed.
func List(ctx context.Context, reader client.Reader, namespace string) (budget.Quotas, error) {
	var list v1alpha1.GPUResourceQuotaList
	if err := reader.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing quotas: %w", err)
	}
	return budget.Sorted(list.Items), nil
}

// Terms returns the terms of a pod in a namespace. pod is nil for a ResourceClaim. They rate a cost without a call to the API server,
// but for a read of the Job of a pod that its team's guarantee could not hold.
func (s *Store) Terms(ctx context.Context, namespace string, pod *corev1.Pod) (budget.Terms, error) {
	b, err := s.budgetOf(ctx, namespace)
	if err != nil {
		return budget.Terms{}, err
	}
	terms := b.quotas.Terms(sync.OnceValue(func() budget.Balance { return s.lastBalance(ctx, namespace) }))
	if b.team == nil {
		return terms, nil
	}
	return s.withTeam(ctx, terms, b, pod), nil
}

// RetryName returns the name that a new pod with this generateName should take, or "" to let the API server generate one.
// It is the name of an earlier pod that was admitted and then refused by something else, whose reservation the new pod then shares.
// It may wait for up to 3 s to learn what became of that pod.
func (s *Store) RetryName(ctx context.Context, namespace, generateName string) string {
	quotas, err := List(ctx, s.quotas, namespace)
	if err != nil || len(quotas) == 0 || quotas.AnyQueues() { // A pod that is queued reserves nothing when it is created.
		return ""
	}
	return s.retries.Name(ctx, namespace, generateName)
}

func (s *Store) lastBalance(ctx context.Context, namespace string) budget.Balance {
	if latest := s.reserver.Latest(ctx, namespace); latest != nil {
		return ledger.BalanceOf(latest)
	}
	return budget.Balance{}
}

// FollowPods lets the Store keep its ledgers short with what the syncer sees of pods, until the syncer's term as leader ends.
func (s *Store) FollowPods(term context.Context, pods *podstore.Cache) {
	s.pods.Store(pods)
	context.AfterFunc(term, func() { s.pods.CompareAndSwap(pods, nil) })
}
