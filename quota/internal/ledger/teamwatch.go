package ledger

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/manager"
)

// keptChanges is the least number of changes that a TeamWatch can look back over. A write is confirmed within milliseconds.
const keptChanges = 4096

// errNotDelivered says that the watch has yet to show a write.
var errNotDelivered = errors.New("the watch has not delivered the write")

// TeamWatch follows the ledgers of the namespaces that belong to teams. A watch delivers all their writes in the order in which they
// were stored, so it can tell what the others held at the moment of any one of them. An informer would not keep that order.
type TeamWatch struct {
	mu sync.Mutex
	// ledgers is by namespace, and under has the namespaces that are recorded under each team.
	ledgers map[string]*teamLedger
	under   map[string]sets.Set[string]
	// changes holds the last writes. dropped counts those before them, with one for each list, which may hide any number.
	changes []change
	dropped int
	// moved is closed and replaced at each change.
	moved chan struct{}
}

// change is one write or deletion of a ledger.
type change struct {
	namespace, version string
	before             *teamLedger
}

// teamLedger is what one namespace takes of its teams' amounts.
type teamLedger struct {
	teams []string
	// balances is by the purpose of the write that it is added to.
	balances [purposes]balances
	// unusable is nil if the ledger covers all that the namespace holds.
	unusable error
}

func readTeamLedger(ledger *v1alpha1.GPULedger) *teamLedger {
	l, all, inside := &teamLedger{teams: ledger.Spec.Teams}, addUp(ledger), addUpInside(ledger)
	for p := range purposes {
		l.balances[p] = balances{all.without(slot{purpose: p}), inside.without(slot{purpose: p})}
	}
	switch {
	case ledger.Spec.State == v1alpha1.LedgerClosed || edited(ledger):
		l.unusable = ErrClosed
	case !ByModel(ledger):
		l.unusable = ErrNotCounted
	}
	return l
}

// Covers reports whether a ledger says all that its namespace takes of these teams' amounts.
func Covers(ledger *v1alpha1.GPULedger, teams []string) bool {
	return slices.Equal(ledger.Spec.Teams, teams) && ledger.Spec.State != v1alpha1.LedgerClosed && ByModel(ledger)
}

// NewTeamWatch returns a TeamWatch that knows no ledger until it runs.
func NewTeamWatch() *TeamWatch {
	return &TeamWatch{ledgers: map[string]*teamLedger{}, under: map[string]sets.Set[string]{}, moved: make(chan struct{})}
}

// TeamSource returns what Run needs. It leaves out the ledgers of other namespaces, which therefore cost nothing.
func TeamSource(api client.WithWatch) *toolscache.ListWatch {
	inTeam := client.HasLabels{v1alpha1.LabelTeam}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list := &v1alpha1.GPULedgerList{}
			return list, api.List(ctx, list, inTeam)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return api.Watch(ctx, &v1alpha1.GPULedgerList{}, inTeam, &client.ListOptions{Raw: &options})
		},
	}
}

// Run keeps the TeamWatch current until ctx ends.
func (w *TeamWatch) Run(ctx context.Context, source *toolscache.ListWatch) {
	options := toolscache.ReflectorOptions{Name: "ledgers of teams"}
	toolscache.NewReflectorWithOptions(manager.ListThenWatch(source), &v1alpha1.GPULedger{}, reflectorStore{w}, options).RunWithContext(ctx)
}

// Balance returns what was last known to count against a team's amount. Only Reserve has the final word.
func (w *TeamWatch) Balance(amount budget.TeamAmount) (sum budget.Balance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for namespace := range w.under[amount.Team] {
		sum = sum.Add(w.ledgers[namespace].balances[forPod].against(amount))
	}
	return sum
}

// position returns the number of changes so far.
func (w *TeamWatch) position() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dropped + len(w.changes)
}

// othersNow returns what the other namespaces were last known to take of each limit.
func (w *TeamWatch) othersNow(namespace string, request Request, limits []TeamLimit) ([]budget.Balance, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.others(nil, namespace, request, limits)
}

// othersAt returns what the other namespaces took of each limit when a ledger was written. That write came after the given position.
// With errNotDelivered it returns a channel that is closed at the next change.
func (w *TeamWatch) othersAt(written *v1alpha1.GPULedger, after int, request Request, limits []TeamLimit) ([]budget.Balance, <-chan struct{}, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if after < w.dropped {
		return nil, nil, ErrNotCounted
	}
	since := w.changes[after-w.dropped:]
	own := slices.IndexFunc(since, func(c change) bool { return c.namespace == written.Name && c.version == written.ResourceVersion })
	if own < 0 {
		return nil, w.moved, errNotDelivered
	}
	earlier := map[string]*teamLedger{}
	for _, c := range slices.Backward(since[own+1:]) {
		earlier[c.namespace] = c.before
	}
	others, err := w.others(earlier, written.Name, request, limits)
	return others, nil, err
}

// others adds up the ledgers beside that of one namespace. Those in earlier stand in for the current ones.
func (w *TeamWatch) others(earlier map[string]*teamLedger, own string, request Request, limits []TeamLimit) ([]budget.Balance, error) {
	sums := make([]budget.Balance, len(limits))
	for i, limit := range limits {
		counted := func(namespace string) *teamLedger {
			l, replaced := earlier[namespace]
			if !replaced {
				l = w.ledgers[namespace]
			}
			if l == nil || !slices.Contains(l.teams, limit.Team) {
				return nil
			}
			return l
		}
		// A ledger that was lost says nothing of its team, so the members have to be known beside it.
		if slices.ContainsFunc(limit.Members, func(namespace string) bool { return namespace != own && counted(namespace) == nil }) {
			return nil, ErrNotCounted
		}
		recorded := w.under[limit.Team]
		namespaces := slices.Collect(maps.Keys(recorded))
		for namespace := range earlier {
			if !recorded.Has(namespace) {
				namespaces = append(namespaces, namespace)
			}
		}
		for _, namespace := range namespaces {
			l := counted(namespace)
			if l == nil || namespace == own {
				continue
			}
			if l.unusable != nil {
				return nil, l.unusable
			}
			sums[i] = sums[i].Add(l.balances[request.slot().purpose].against(limit.TeamAmount))
		}
	}
	return sums, nil
}

// put replaces a namespace's ledger. l is nil for one that has gone.
func (w *TeamWatch) put(namespace string, l *teamLedger) {
	if old := w.ledgers[namespace]; old != nil {
		for _, name := range old.teams {
			if w.under[name].Delete(namespace).Len() == 0 {
				delete(w.under, name)
			}
		}
	}
	if w.ledgers[namespace] = l; l == nil {
		delete(w.ledgers, namespace)
		return
	}
	for _, name := range l.teams {
		if w.under[name] == nil {
			w.under[name] = sets.New[string]()
		}
		w.under[name].Insert(namespace)
	}
}

func (w *TeamWatch) record(object metav1.Object, l *teamLedger) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.changes) == 2*keptChanges {
		w.changes, w.dropped = slices.Clone(w.changes[keptChanges:]), w.dropped+keptChanges
	}
	w.changes = append(w.changes, change{object.GetName(), object.GetResourceVersion(), w.ledgers[object.GetName()]})
	w.put(object.GetName(), l)
	w.announce()
}

func (w *TeamWatch) announce() {
	close(w.moved)
	w.moved = make(chan struct{})
}

// reflectorStore is the TeamWatch as a reflector writes to it. The reflector checks the objects' type.
type reflectorStore struct{ *TeamWatch }

func (reflectorStore) Resync() error          { return nil }
func (s reflectorStore) Add(object any) error { return s.Update(object) }

func (s reflectorStore) Update(object any) error {
	ledger := object.(*v1alpha1.GPULedger)
	s.record(ledger, readTeamLedger(ledger))
	return nil
}

func (s reflectorStore) Delete(object any) error {
	s.record(object.(*v1alpha1.GPULedger), nil)
	return nil
}

func (s reflectorStore) Replace(objects []any, _ string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.ledgers)
	clear(s.under)
	for _, object := range objects {
		ledger := object.(*v1alpha1.GPULedger)
		s.put(ledger.Name, readTeamLedger(ledger))
	}
	s.changes, s.dropped = nil, s.dropped+len(s.changes)+1
	s.announce()
	return nil
}
