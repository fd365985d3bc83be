package plan

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/internal/gpu"
)

func released(name string, gpus int, ago time.Duration) task {
	return task{name: name, gpus: gpus, unbound: ago}
}

func TestBorrowersAreEvictedForAReleasedPodThatHasNoNode(t *testing.T) {
	teams, full := []string{owns("a", 2), owns("b", 0)}, []task{borrows("b1", 1, "n1", 9), borrows("b2", 1, "n1", 1)}
	with := func(tasks ...task) []task { return append(tasks, full...) }
	teamScenes{
		"once its scheduler has had time": {teams: teams, nodes: []int{2}, tasks: with(released("a1", 1, time.Minute)), want: "evict b2"},
		"and not before":                  {teams: teams, nodes: []int{2}, tasks: with(released("a1", 1, time.Second))},
		"for all members of a gang at once": {
			teams: teams, nodes: []int{2}, tasks: with(members(2, released("a", 1, time.Minute).with(inGang("ag", 2)))...), want: "evict b1 b2",
		},
		"not for a borrower": {
			teams: []string{owns("a", 0), owns("b", 0)}, nodes: []int{2}, tasks: with(released("a1", 1, time.Minute).with(func(t *task) { t.borrowed = true })),
		},
		"nor for a pod beyond a lowered guarantee": {
			teams: []string{owns("a", 1), owns("b", 0)}, nodes: []int{2}, tasks: with(released("a1", 2, time.Minute).with(cannotBorrow)),
		},
	}.run(t)
}

func TestANamespacesQuotaEvictsOnlyIfItsTeamThenHasRoom(t *testing.T) {
	const quota = "queue: {preemption: LowerPriority}, total: {gpus: {any: 2}}"
	urgent := asks("a2", 2).with(priorityOf(9))
	teamScenes{
		"it does": {
			teams: []string{owns("a", 2)}, nodes: []int{8}, quota: quota, tasks: []task{inside("a1", 1, "n1"), urgent.with(cannotBorrow)},
			want: "a2 waits Preempting; evict a1",
		},
		"another team holds the parent's max": {
			teams: []string{owns("p", 2) + capped(2), owns("a", 1) + inP, owns("b", 1) + inP}, nodes: []int{8}, quota: quota,
			tasks: []task{inside("a1", 1, "n1"), inside("b1", 1, "n1"), urgent}, want: "a2 waits QuotaExceeded",
		},
	}.run(t)
}

func TestAStalledEvictionHoldsUpNoOtherTeam(t *testing.T) {
	teamScenes{"the next owner has its turn": {
		teams: []string{owns("a", 1), owns("b", 1), owns("c", 0)}, nodes: []int{1, 1},
		tasks: []task{borrows("c1", 1, "n1", 1), borrows("c2", 1, "n2", 2), asks("a1", 1), asks("b1", 1)},
		change: func(s *TeamsSnapshot) {
			s.Namespaces[0].Stalled = map[types.UID]time.Time{s.Namespaces[0].Waiting[0].Pod.UID: now.Add(time.Second)}
		},
		want: "a1 waits NoFreeNode n1; b1 waits Preempting; evict c2",
	}}.run(t)
}

func TestWhatAChildBorrowsInsideItsParentsGuaranteeIsNotBorrowedByTheParent(t *testing.T) {
	tasks := []task{inside("a1", 1, "n1"), borrows("a2", 2, "n1", 1), borrows("a3", 3, "n1", 1), inside("c1", 2, "n1"), asks("b1", 1).with(func(t *task) { t.on = "n2" }), inside("c2", 1, "n2")}
	for i := range tasks {
		tasks[i].team = tasks[i].name[:1]
	}
	s := scene{nodes: []int{8, 1}, tasks: tasks}.world(true).teamsSnapshot(specsOf(owns("p", 4), owns("a", 1)+inP, owns("b", 1)+inP, owns("c", 3)), &Prices{})
	p := ForTeams(s)
	for name, want := range map[string]string{"a": "5 0", "b": "0 1", "c": "0 0", "p": "3 1"} {
		use := p.Uses()[s.Tree.Team(name)]
		if got := fmt.Sprint(use.Borrowed.Cards.Total()/gpu.WholeCard, len(use.Guaranteed)); got != want {
			t.Errorf("team %s borrows and is owed %s, want %s", name, got, want)
		}
	}
}
