package cache

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelpers "k8s.io/component-helpers/resource"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/placement"
	"quotient.dev/quotient/internal/team"
)

// teamID is equal for the namespaces between whose pods priority counts. It is empty for all that have no team.
type teamID string

// teams says which team each namespace has. The cache and its nodes share one.
type teams struct {
	// members is nil while the cluster has no team.
	members *team.Members
}

// of returns the team of a namespace. One that the watch has not delivered yet may have any team, so it is a team of its own.
func (t teams) of(namespace string) teamID {
	if t.members == nil {
		return ""
	}
	if found := t.members.Of(namespace); found != nil {
		return teamID(found.Name)
	}
	if t.members.Knows(namespace) {
		return ""
	}
	return teamID("/" + namespace) // No team has a slash in its name.
}

func (t teams) keysOf(namespace string) []gpu.Key {
	if t.members == nil || t.members.Of(namespace) == nil {
		return nil
	}
	return t.members.Of(namespace).Keys
}

func (t teams) same(a, b *Pod) bool { return t.of(a.Namespace) == t.of(b.Namespace) }

// outranks reports whether a may evict b, or take the room that is held for it. Priority counts only inside a team.
func (t teams) outranks(a, b *Pod) bool { return a.Priority > b.Priority && t.same(a, b) }

// SetMembers tells the cache which team each namespace has. The refused pods of a namespace whose team or keys have changed are woken,
// and the others are checked against the nodes that its pods are on.
func (c *Cache) SetMembers(members *team.Members) {
	if len(members.All) == 0 {
		members = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	before, now := *c.teams, teams{members}
	if before == now {
		return
	}
	*c.teams = now
	type change struct{ team, keys bool }
	changes := map[string]change{}
	for _, e := range c.pods {
		namespace := e.pod.Namespace
		changed, known := changes[namespace]
		if !known {
			changed.team = before.of(namespace) != now.of(namespace)
			changed.keys = !slices.EqualFunc(before.keysOf(namespace), now.keysOf(namespace), func(a, b gpu.Key) bool { return a.Name == b.Name })
			changes[namespace] = changed
		}
		if e.attempts != nil && e.refused && (changed.team || changed.keys) {
			e.due = true
		}
		if changed.team && e.node != nil {
			e.node.invalidate()
			c.markFreed(e.node)
		}
	}
}

// OutsideTeam reports whether any of these victims is not of r's team, or may not be.
func (c *Cache) OutsideTeam(r *Request, proposed []types.UID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.teams.members != nil && slices.ContainsFunc(proposed, func(uid types.UID) bool {
		return c.pods[uid] == nil || !c.teams.same(r.Pod, c.pods[uid].pod)
	})
}

// Refuse records that a pod without GPUs got none of kube-scheduler's victims, so that it is woken when its team changes.
func (c *Cache) Refuse(r *Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, err := c.entryFor(r); err == nil {
		c.markRefused(e)
	}
}

// FitsWithoutOtherTeams reports whether r would seem to fit on one of these nodes if priority counted between teams, and does not as it is.
func (c *Cache) FitsWithoutOtherTeams(r *Request, names []string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.teams.members == nil || !r.preempts {
		return false
	}
	own := c.teams.of(r.Namespace)
	return slices.ContainsFunc(names, func(name string) bool {
		n := c.nodes[name]
		return n != nil && n.refuses(r) == nil &&
			slices.ContainsFunc(n.current().lowestByTeam, func(l lowest) bool { return l.team != own && l.withGPU < r.Priority }) &&
			n.without(r, evictionScope{below: r.Priority, team: own, everyTeam: true}).Fits(r.needs) && !n.fitsAfterEviction(r)
	})
}

// repels reports whether a pod keeps others off its node, whatever room there is.
func repels(pod *corev1.Pod) bool {
	affinity := pod.Spec.Affinity
	return affinity != nil && affinity.PodAntiAffinity != nil && len(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// needsOnlyRoom reports whether other namespaces' pods can be in a pod's way only by amounts that the cache counts. One victim is
// then as good as another that frees as much.
func needsOnlyRoom(pod *corev1.Pod) bool {
	for name := range resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}) {
		if !placement.Counts(name) && !slices.Contains(dialect.ManagedResources(), string(name)) {
			return false
		}
	}
	hasHostPort := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
	}
	spec := &pod.Spec
	return !repels(pod) && len(spec.ResourceClaims) == 0 && !slices.ContainsFunc(spec.Containers, hasHostPort) && !slices.ContainsFunc(spec.InitContainers, hasHostPort) &&
		!slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule })
}
