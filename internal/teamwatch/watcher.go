// Package teamwatch follows which namespace belongs to which team, for the controller and the scheduler alike.
// Both need the rights to list and watch namespaces and gputeams.
package teamwatch

import (
	"context"
	"fmt"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/team"
)

// Watcher keeps a team.Members in step with the cluster's GPUTeams and Namespaces.
type Watcher struct {
	reader client.Reader
	// own is Quotient's namespace.
	own string

	mu sync.Mutex
	// tree is nil from a change to a team until someone asks, and members from a change to a team or to a namespace.
	tree     *team.Tree
	members  *team.Members
	listener func()
}

// New returns a Watcher on a cache that has not been started. own is Quotient's namespace.
func New(ctx context.Context, informers cache.Cache, own string) (*Watcher, error) {
	w := &Watcher{reader: informers, own: own}
	for _, kind := range []client.Object{&v1alpha1.GPUTeam{}, &corev1.Namespace{}} {
		_, isTeam := kind.(*v1alpha1.GPUTeam)
		informer, err := informers.GetInformer(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
				AddFunc:    func(any) { w.changed(isTeam) },
				DeleteFunc: func(any) { w.changed(isTeam) },
				UpdateFunc: func(before, after any) {
					if matters(before.(client.Object), after.(client.Object)) {
						w.changed(isTeam)
					}
				},
			})
		}
		if err != nil {
			return nil, fmt.Errorf("watching %T: %w", kind, err)
		}
	}
	return w, nil
}

// matters is false for an update of a status.
func matters(before, after client.Object) bool {
	return before.GetUID() != after.GetUID() || before.GetGeneration() != after.GetGeneration() || !maps.Equal(before.GetLabels(), after.GetLabels())
}

// OnChange sets the one function that is called whenever the Members may have changed. That function must be quick, and not use the Watcher.
func (w *Watcher) OnChange(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listener = f
}

func (w *Watcher) changed(isTeam bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if isTeam {
		w.tree = nil
	}
	if w.members == nil || w.tree != nil && len(w.tree.All) == 0 {
		return // Nobody has looked since the last change, or no namespace can have a team.
	}
	w.members = nil
	if w.listener != nil {
		w.listener()
	}
}

// Members returns the current Members. It is the same pointer for as long as nothing changes. Without teams it knows no namespace.
func (w *Watcher) Members(ctx context.Context) (*team.Members, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.members != nil {
		return w.members, nil
	}
	if w.tree == nil {
		var teams v1alpha1.GPUTeamList
		if err := w.reader.List(ctx, &teams, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing teams: %w", err)
		}
		w.tree = team.TreeOf(teams.Items)
	}
	var namespaces corev1.NamespaceList
	if len(w.tree.All) > 0 {
		if err := w.reader.List(ctx, &namespaces, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing namespaces: %w", err)
		}
	}
	w.members = team.NewMembers(w.tree, namespaces.Items, w.own)
	return w.members, nil
}

// TeamOf returns the Members, and the team of a namespace or nil. It reads a namespace that the watch has not delivered yet from live.
func (w *Watcher) TeamOf(ctx context.Context, live client.Reader, name string) (*team.Members, *team.Team, error) {
	members, err := w.Members(ctx)
	if err != nil {
		return nil, nil, err
	}
	if len(members.All) == 0 || members.Knows(name) {
		return members, members.Of(name), nil
	}
	var namespace corev1.Namespace
	if err := live.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return nil, nil, fmt.Errorf("reading the namespace: %w", err)
	}
	return members, members.TeamOf(&namespace, w.own), nil
}
