// Package nodestore follows which GPU pods are on which node, for the queues of all namespaces. It makes their plans one at a time,
// so that no two count on the same room. It keeps nothing until a queue asks for its first plan.
package nodestore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/quota/internal/podstore"
)

// gatherChanges is how long changes gather before the Store reads them, unless a plan needs them sooner.
const gatherChanges = 50 * time.Millisecond

// Source is the cluster as the leader's watches have it.
type Source interface {
	// Namespaces lists those that have GPU pods, and In the GPU pods of one.
	Namespaces() []string
	In(namespace string) []*podstore.Pod
	// NodeNames lists all nodes. Node returns one without its pods, or nil if it has gone.
	NodeNames() []string
	Node(name string) *occupancy.Node
	// Queues reports whether a namespace's new GPU pods wait in a queue.
	Queues(namespace string) bool
	// InTeam reports whether a namespace belongs to a team. Report a change of that with PodsChanged.
	InTeam(namespace string) bool
}

// Store is safe for concurrent use.
type Store struct {
	source Source
	clock  clock.PassiveClock
	// wake asks for a cycle of a namespace's queue.
	wake func(namespace string, after time.Duration)

	changes changes

	mu sync.Mutex
	// nodes has each node without pods, and bound the cluster with the pods that are bound.
	nodes map[string]*occupancy.Node
	bound *occupancy.Cluster
	// pods is by namespace, and onNode has those of them that are bound.
	pods    map[string]map[types.UID]*pod
	onNode  map[string]map[types.UID]*occupancy.Pod
	pending map[types.UID]*pendingPod
	needs   needsCache
	// placed is bound with the pending pods. It is nil from a change until the next plan.
	placed *placedPods
	// queues is by namespace, with one more for Teams.
	queues  map[string]*queue
	healthy healthyGPUs
}

// changes is what the watches have reported since the Store last read them. Its lock is never held for long.
type changes struct {
	mu                sync.Mutex
	followed          bool
	namespaces, nodes sets.Set[string]
	signal            chan struct{}
}

// New returns a Store. wake must be quick.
func New(source Source, clock clock.PassiveClock, wake func(namespace string, after time.Duration)) *Store {
	return &Store{
		source: source, clock: clock, wake: wake,
		changes: changes{namespaces: sets.New[string](), nodes: sets.New[string](), signal: make(chan struct{}, 1)},
		nodes:   map[string]*occupancy.Node{}, bound: occupancy.NewCluster(nil), pods: map[string]map[types.UID]*pod{},
		onNode: map[string]map[types.UID]*occupancy.Pod{}, pending: map[types.UID]*pendingPod{}, queues: map[string]*queue{},
	}
}

// PodsChanged tells the Store that a namespace's GPU pods have changed.
func (s *Store) PodsChanged(namespace string) { s.changes.note(&s.changes.namespaces, namespace) }

// NodeChanged tells the Store that a node has changed in a way that placement reads.
func (s *Store) NodeChanged(name string) { s.changes.note(&s.changes.nodes, name) }

func (c *changes) note(set *sets.Set[string], name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.followed {
		return
	}
	set.Insert(name)
	c.notify()
}

// notify has Run look at the Store soon.
func (c *changes) notify() {
	select {
	case c.signal <- struct{}{}:
	default:
	}
}

// take returns the changes and forgets them. first is true the first time, when everything is yet to be read.
func (c *changes) take() (namespaces, nodes sets.Set[string], first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	namespaces, nodes, first = c.namespaces, c.nodes, !c.followed
	c.namespaces, c.nodes, c.followed = sets.New[string](), sets.New[string](), true
	return namespaces, nodes, first
}

// Run wakes the queues that wait for nodes when room may have come, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changes.signal:
		}
		time.Sleep(gatherChanges)
		s.mu.Lock()
		s.readChanges("")
		s.wakeOutdated()
		s.mu.Unlock()
	}
}

// readChanges brings the Store up to date, and marks the queues that the changes concern, but for one that is being planned.
func (s *Store) readChanges(planning string) {
	namespaces, nodes, first := s.changes.take()
	if first {
		namespaces.Insert(s.source.Namespaces()...)
		nodes.Insert(s.source.NodeNames()...)
	}
	touched, podsChanged := sets.New[string](), false
	for namespace := range namespaces {
		podsChanged = s.readPods(namespace, touched) || podsChanged
	}
	if len(nodes) > 0 {
		s.readNodes(nodes)
	}
	for name := range touched.Union(nodes) {
		s.bound.SetPods(name, slices.Collect(maps.Values(s.onNode[name])))
	}
	if podsChanged || len(nodes) > 0 {
		s.placed = nil
		s.markOthers(planning, len(nodes) > 0)
	}
}

func (s *Store) readNodes(names sets.Set[string]) {
	for name := range names {
		if s.nodes[name] = s.source.Node(name); s.nodes[name] == nil {
			delete(s.nodes, name)
		}
	}
	all := make([]*occupancy.Node, 0, len(s.nodes))
	for name, n := range s.nodes {
		if !names.Has(name) {
			n = s.bound.Node(name) // It keeps its pods.
		}
		all = append(all, n)
	}
	s.bound = occupancy.NewCluster(all)
}

// Replan returns the plan for a snapshot that has been through Plan, and changes nothing.
func (s *Store) Replan(snapshot *plan.Snapshot) plan.Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	return plan.Next(snapshot)
}
