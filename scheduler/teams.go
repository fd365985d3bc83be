package scheduler

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/scheduler/internal/cache"
)

// reasonNotPreempting is the event on a pod for which kube-scheduler would have evicted pods outside its team.
const reasonNotPreempting = "NotPreempting"

const otherTeamsStay = "Pods of lower priority are in its way, and are not evicted: priority counts only inside a team, and among namespaces that have none."

// errTeamUnknown passes by itself, so it is no reason to refuse a pod.
var errTeamUnknown = errors.New("the team of the pod's namespace is not known yet; try again")

// teamSource says which team each namespace has.
type teamSource struct {
	read func(context.Context) (*team.Members, error)
	// mu keeps an older answer from reaching the cache after a newer one.
	mu sync.Mutex
}

// followTeams returns the current members, and makes sure that the cache has them.
func (e *extender) followTeams(ctx context.Context) (*team.Members, error) {
	e.teams.mu.Lock()
	defer e.teams.mu.Unlock()
	members, err := e.teams.read(ctx)
	if err == nil {
		e.cache.SetMembers(members)
	}
	return members, err
}

// teamOf returns the team of a namespace, or nil.
func (e *extender) teamOf(ctx context.Context, namespace string) (*team.Team, error) {
	members, err := e.followTeams(ctx)
	if err != nil || len(members.All) > 0 && !members.Knows(namespace) {
		return nil, errors.Join(errTeamUnknown, err)
	}
	return members.Of(namespace), nil
}

// preemptWithinTeam returns those of kube-scheduler's proposals that it may carry out for a pod without GPUs. A GPU pod gets none, and
// the extender evicts for it.
func (e *extender) preemptWithinTeam(ctx context.Context, r *cache.Request, args *extenderv1.ExtenderPreemptionArgs, candidates victimsByNode) map[string]*extenderv1.MetaVictims {
	allowed := map[string]*extenderv1.MetaVictims{}
	for name, proposed := range candidates {
		if !e.cache.OutsideTeam(r, proposed) {
			allowed[name] = args.NodeNameToMetaVictims[name]
		}
	}
	someOutside := len(allowed) < len(candidates)
	var helped bool
	if r.WantsGPU {
		helped, allowed = e.preempt(ctx, r, candidates) != "", nil
	} else if helped = len(allowed) > 0; someOutside && !helped {
		e.cache.Refuse(r)
	}
	if someOutside && !helped {
		e.event(args.Pod, corev1.EventTypeWarning, reasonNotPreempting, "%s", otherTeamsStay)
	}
	return allowed
}
