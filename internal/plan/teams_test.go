package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/test/objects"
)

// teamScene is a scene with teams. A task's team is the first letter of its name.
type teamScene struct {
	teams  []string
	nodes  []int
	quota  string
	tasks  []task
	change func(*TeamsSnapshot)
	want   string
}

type teamScenes map[string]teamScene

// run checks each scene on managed nodes and on nodes with a device plugin.
func (all teamScenes) run(t *testing.T) {
	for name, sc := range all {
		for i := range sc.tasks {
			sc.tasks[i].team = sc.tasks[i].name[:1]
		}
		for kind, managed := range map[string]bool{"managed": true, "device plugin": false} {
			if !managed && slices.ContainsFunc(sc.tasks, func(t task) bool { return t.gi > 0 }) {
				continue
			}
			t.Run(name+"/"+kind, func(t *testing.T) {
				s := scene{nodes: sc.nodes, quota: sc.quota, tasks: sc.tasks}.world(managed).teamsSnapshot(specsOf(sc.teams...), &Prices{})
				if sc.change != nil {
					sc.change(s)
				}
				for range 2 { // The first must leave the snapshot as it was, and the second has its prices.
					if got := teamsSummary(ForTeams(s)); got != sc.want {
						t.Fatalf("the plan is\n\t%s\nwant\n\t%s", got, sc.want)
					}
				}
			})
		}
	}
}

func owns(name string, gpus int) string {
	return fmt.Sprintf("name: %s, guaranteed: {gpus: {any: %d}}", name, gpus)
}

func capped(gpus int) string { return fmt.Sprintf(", max: {gpus: {any: %d}}", gpus) }

const inP, inQ, lowerPriority = ", parent: p", ", parent: q", ", preemption: LowerPriority"

// inside is a running pod without the mark, and borrows one with it that has run for some minutes.
func inside(name string, gpus int, node string) task { return task{name: name, gpus: gpus, node: node} }

func borrows(name string, gpus int, node string, minutes int) task {
	return task{name: name, gpus: gpus, node: node, borrowed: true, ranFor: time.Duration(minutes) * time.Minute}
}

func asks(name string, gpus int) task { return task{name: name, gpus: gpus} }

func (t task) with(change func(*task)) task {
	change(&t)
	return t
}

func priorityOf(priority int32) func(*task) { return func(t *task) { t.priority = priority } }
func ofModel(model string) func(*task)      { return func(t *task) { t.model = model } }
func inGang(name string, size int) func(*task) {
	return func(t *task) { t.gang = declared(name, size) }
}
func cannotBorrow(t *task) { t.staysInside = true }
func isGuarded(t *task)    { t.options = []objects.PodOption{guarded} }
func endsIn(d time.Duration) func(*task) {
	return func(t *task) { t.options = []objects.PodOption{deleted(d)} }
}

func TestOnlyABorrowerWaitsForTheVictimsOfAnotherTeam(t *testing.T) {
	teamScenes{"with room on another node": {
		teams: []string{owns("a", 3), owns("b", 1), "name: c"}, nodes: []int{3, 2},
		tasks: []task{borrows("c1", 3, "n1", 1).with(endsIn(time.Minute)), asks("a1", 3), asks("b1", 1), asks("c2", 1)},
		change: func(s *TeamsSnapshot) {
			s.Freed = []FreedRoom{{For: sets.New[types.UID]("a1"), Team: "a", Nodes: []string{"n1"}, Victims: sets.New[types.UID]("c1")}}
		},
		want: "release b1@n2; a1 waits Preempting; c2 waits NodeKept",
	}}.run(t)
}

func TestAGuaranteeGoesToItsTeamsPodsInOrder(t *testing.T) {
	teamScenes{
		"a pod is inside only if it fits wholly": {
			teams: []string{owns("a", 3)}, nodes: []int{8}, tasks: []task{asks("a1", 2), asks("a2", 2)},
			want: "release a1@n1; lend a2@n1",
		},
		"a later pod does not take what an earlier one waits for": {
			teams: []string{owns("a", 3)}, nodes: []int{8}, tasks: []task{inside("a1", 2, "n1"), borrows("a2", 2, "n1", 1), asks("a3", 1)},
			want: "lend a3@n1",
		},
		"a pod that it could never hold is in nobody's way": {
			teams: []string{owns("a", 2)}, nodes: []int{8}, tasks: []task{borrows("a1", 4, "n1", 1), asks("a2", 1)},
			want: "release a2@n1",
		},
		"nor is one that no node suits": {
			teams: []string{owns("a", 4)}, nodes: []int{2}, tasks: []task{asks("a1", 4), asks("a2", 1)},
			want: "release a2@n1; a1 waits NoSuitableNode",
		},
		"a running borrower loses its mark before a younger pod starts": {
			teams: []string{owns("a", 2)}, nodes: []int{8}, tasks: []task{borrows("a1", 2, "n1", 1), asks("a2", 2)},
			want: "promote a1; lend a2@n1",
		},
		"a pod that is inside stays so for a higher priority": {
			teams: []string{owns("a", 2)}, nodes: []int{2}, tasks: []task{inside("a1", 2, "n1"), asks("a2", 2).with(priorityOf(9))},
			want: "a2 waits NoFreeNode",
		},
		"unless the team allows preemption, which takes only as much as it needs": {
			teams: []string{owns("a", 3) + lowerPriority}, nodes: []int{3},
			tasks: []task{inside("a1", 2, "n1"), inside("a2", 1, "n1"), asks("a3", 2).with(priorityOf(9))},
			want:  "demote a1; a3 waits BeingCounted",
		},
		"but never from a pod that cannot borrow": {
			teams: []string{owns("a", 2) + lowerPriority}, nodes: []int{2}, tasks: []task{inside("a1", 2, "n1").with(cannotBorrow), asks("a2", 2).with(priorityOf(9))},
			want: "a2 waits NoFreeNode",
		},
		"a lowered guarantee marks the last pods that can borrow, and evicts none before that": {
			teams: []string{owns("a", 2), owns("b", 1)}, nodes: []int{3},
			tasks: []task{inside("a1", 1, "n1"), inside("a2", 1, "n1"), inside("a3", 1, "n1").with(cannotBorrow), asks("b1", 1)},
			want:  "demote a2; b1 waits NoFreeNode n1",
		},
		"a reservation marks nobody": {
			teams: []string{"name: a, guaranteed: {vram: 80Gi}"}, nodes: []int{2}, tasks: []task{inside("a1", 1, "n1")},
			change: func(s *TeamsSnapshot) { s.Namespaces[0].Balance.Reserved = vram(10) },
		},
		"a pod that names no model takes the first key with room": {
			teams: []string{"name: a, guaranteed: {gpus: {A10: 1, H100: 1}}"}, nodes: []int{2, -1}, tasks: []task{asks("a1", 1), asks("a2", 1), asks("a3", 1)},
			want: "release a1@n2 a2@n1; lend a3@n1",
		},
		"a pod that waits for one model holds up none that needs another": {
			teams: []string{"name: a, guaranteed: {gpus: {A10: 1, H100: 2}}"}, nodes: []int{2, -1},
			tasks: []task{inside("a1", 1, "n1"), asks("a2", 2).with(ofModel("H100")), asks("a3", 1)},
			want:  "release a3@n2; a2 waits NoFreeNode",
		},
		"a pod that cannot borrow waits for it, or is told that it never fits": {
			teams: []string{owns("a", 2)}, nodes: []int{8}, tasks: []task{inside("a1", 1, "n1"), asks("a2", 2).with(cannotBorrow), asks("a3", 3).with(cannotBorrow)},
			want: "a2 waits QuotaExceeded; a3 waits QuotaUnresolvable",
		},
		"a member that cannot borrow takes no gang into a guarantee that is too small": {
			teams: []string{owns("a", 2), owns("b", 4)}, nodes: []int{5},
			tasks: []task{borrows("a1", 4, "n1", 1).with(inGang("g", 2)), inside("a2", 1, "n1").with(inGang("g", 2)).with(cannotBorrow), asks("b1", 4)},
			want:  "b1 waits Preempting; evict a1",
		},
		"a gang that a crash has left half marked gets one mark": {
			teams: []string{owns("a", 2), owns("b", 1)}, nodes: []int{8},
			tasks: []task{
				inside("a1", 1, "n1").with(inGang("a", 2)), borrows("a2", 1, "n1", 1).with(inGang("a", 2)),
				inside("b1", 1, "n1").with(inGang("b", 2)), borrows("b2", 1, "n1", 1).with(inGang("b", 2)),
			},
			want: "demote b1; promote a2",
		},
		"a member's replacement takes the guarantee first": {
			teams: []string{owns("a", 2)}, nodes: []int{8}, tasks: []task{borrows("a0", 1, "n1", 1), inside("a1", 1, "n1").with(inGang("a", 2)), asks("a2", 1).with(inGang("a", 2))},
			want: "release a2@n1",
		},
		"it borrows if that is full, or if its gang does": {
			teams: []string{owns("a", 1), owns("b", 8)}, nodes: []int{8},
			tasks: []task{
				inside("a1", 1, "n1").with(inGang("a", 2)), asks("a2", 1).with(inGang("a", 2)),
				borrows("b1", 1, "n1", 1).with(inGang("b", 2)), asks("b2", 1).with(inGang("b", 2)),
			},
			want: "lend a2@n1 b2@n1",
		},
		"a gang that has lost a member keeps its mark": {
			teams: []string{owns("a", 1)}, nodes: []int{8}, tasks: []task{borrows("a1", 1, "n1", 1).with(inGang("a", 2))},
		},
		"a guessed gang that no max could hold goes pod by pod": {
			teams: []string{owns("a", 1) + capped(2)}, nodes: []int{8}, tasks: members(3, task{gang: guessed("a", 3)}),
			want: "release a0@n1; lend a1@n1; a2 waits QuotaExceeded",
		},
		"and its first pod stays inside": {
			teams: []string{owns("a", 1) + capped(2)}, nodes: []int{8},
			tasks: []task{{name: "a0", node: "n1", gang: guessed("a", 3)}, {name: "a1", node: "n1", borrowed: true, gang: guessed("a", 3)}, {name: "a2", gang: guessed("a", 3)}},
			want:  "a2 waits QuotaExceeded",
		},
		"the namespaces of a team share one queue": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{8}, tasks: []task{asks("b1", 1), asks("a1", 1)},
			change: func(s *TeamsSnapshot) { s.Namespaces[1].Team = "a" },
			want:   "release b1@n1; lend a1@n1",
		},
		"a namespace waits while its team is missing or has children": {
			teams: []string{owns("p", 2), owns("a", 1) + inP, "name: b", "name: c"}, nodes: []int{8}, tasks: []task{asks("a1", 1), asks("b1", 1), asks("c1", 1)},
			change: func(s *TeamsSnapshot) { s.Namespaces[1].Team, s.Namespaces[2].Team = "p", "gone" },
			want:   "a1 waits BeingCounted; b1 waits BeingCounted; c1 waits BeingCounted",
		},
		"a pod that is inside goes beside others that are, and leaves borrowers their nodes": {
			teams: []string{owns("a", 2), "name: b"}, nodes: []int{4, 4}, tasks: []task{borrows("b1", 3, "n1", 1), inside("a1", 1, "n2"), asks("a2", 1)},
			want: "release a2@n2",
		},
		"a namespace's own quota still applies, in order": {
			teams: []string{owns("a", 8)}, nodes: []int{8}, quota: gpusOf(3), tasks: []task{inside("a1", 2, "n1"), asks("a2", 2), asks("a3", 1)},
			want: "a2 waits QuotaExceeded; a3 waits Queued",
		},
		"nothing changes in a tree until all of it is counted": {
			teams: []string{owns("p", 4), owns("a", 2) + inP, owns("b", 2) + inP, owns("c", 1)}, nodes: []int{8}, tasks: []task{borrows("a1", 1, "n1", 1), asks("a2", 1), asks("c1", 1)},
			change: func(s *TeamsSnapshot) { s.Namespaces[1].Counted = false },
			want:   "release c1@n1; a2 waits BeingCounted",
		},
	}.run(t)
}

func TestOnlyAGuaranteeEvictsAndOnlyBorrowers(t *testing.T) {
	teamScenes{
		"the victims lose the least work, in cards times time": {
			teams: []string{owns("a", 2), "name: b"}, nodes: []int{2, 2},
			tasks: []task{borrows("b1", 2, "n1", 10), borrows("b2", 1, "n2", 4), borrows("b3", 1, "n2", 15), asks("a1", 2)},
			want:  "a1 waits Preempting; evict b2 b3",
		},
		"a gang costs all of its work, and goes whole": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{1, 1, 1},
			tasks: []task{borrows("b1", 1, "n1", 4).with(inGang("g", 2)), borrows("b2", 1, "n2", 4).with(inGang("g", 2)), borrows("b3", 1, "n3", 9), asks("a1", 1)},
			want:  "a1 waits Preempting; evict b1 b2",
		},
		"inside one team the lowest priority goes first": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{2},
			tasks: []task{borrows("b1", 1, "n1", 60), borrows("b2", 1, "n1", 1).with(priorityOf(9)), asks("a1", 1)},
			want:  "a1 waits Preempting; evict b1",
		},
		"a priority moves no loss to another team": {
			teams: []string{owns("a", 1), "name: b", "name: c"}, nodes: []int{2},
			tasks: []task{borrows("c1", 1, "n1", 60), borrows("b1", 1, "n1", 1).with(priorityOf(9)), asks("a1", 1)},
			want:  "a1 waits Preempting; evict b1",
		},
		"a priority gets no node from another team": {
			teams: []string{owns("a", 1), owns("b", 1)}, nodes: []int{1}, tasks: []task{inside("b1", 1, "n1"), asks("a1", 1).with(priorityOf(9))},
			want: "a1 waits NoFreeNode n1",
		},
		"a borrower evicts nobody, however much less the other is guaranteed": {
			teams: []string{owns("a", 3), owns("b", 3), "name: c"}, nodes: []int{6},
			tasks: []task{inside("a1", 3, "n1"), borrows("a2", 2, "n1", 1), borrows("c1", 1, "n1", 1), asks("a3", 1)},
			want:  "a3 waits NoFreeNode",
		},
		"a huge guarantee reclaims the smallest share": {
			teams: []string{"name: a, guaranteed: {vram: 7Ei}", "name: b"}, nodes: []int{1},
			tasks: []task{{name: "b1", gi: 1, node: "n1", borrowed: true}, asks("a1", 1)},
			want:  "a1 waits Preempting; evict b1",
		},
		"a team that borrows one model gets its own of another": {
			teams: []string{"name: a, guaranteed: {gpus: {H100: 1}}", "name: b"}, nodes: []int{1, -4},
			tasks: []task{borrows("a1", 4, "n2", 1), asks("b1", 1), asks("a2", 1).with(ofModel("H100"))},
			want:  "release a2@n1; b1 waits NoFreeNode n2",
		},
		"nobody is evicted unless the pod then has a node": {
			teams: []string{owns("a", 2), owns("b", 2)}, nodes: []int{2, 2},
			tasks: []task{inside("b1", 1, "n1"), inside("b2", 1, "n2"), borrows("b3", 1, "n1", 1), borrows("b4", 1, "n2", 1), asks("a1", 2)},
			want:  "a1 waits NoFreeNode n1",
		},
		"a pod that waits so does not keep its node from borrowers": {
			teams: []string{owns("a", 2), owns("b", 2), "name: c"}, nodes: []int{2}, tasks: []task{inside("b1", 1, "n1"), asks("a1", 2), asks("c1", 1)},
			want: "lend c1@n1; a1 waits NoFreeNode n1",
		},
		"a later guarantee leaves it that node if it can have another": {
			teams: []string{owns("a", 2), owns("b", 2), "name: c"}, nodes: []int{2, 1}, tasks: []task{inside("b1", 1, "n1"), borrows("c1", 1, "n2", 1), asks("a1", 2), asks("b2", 1)},
			want: "a1 waits NoFreeNode n1; b2 waits Preempting; evict c1",
		},
		"and else takes it before a borrower does": {
			teams: []string{owns("a", 2), owns("b", 2), "name: c"}, nodes: []int{2}, tasks: []task{inside("b1", 1, "n1"), asks("a1", 2), asks("b2", 1), asks("c1", 1)},
			want: "release b2@n1; a1 waits NoFreeNode n1; c1 waits NoFreeNode n1",
		},
		"of several victims of one team, as many as can be are of its lowest priority": {
			teams: []string{owns("a", 2), "name: b"}, nodes: []int{3},
			tasks: []task{borrows("b1", 1, "n1", 60), borrows("b2", 1, "n1", 1).with(priorityOf(9)), borrows("b3", 1, "n1", 1).with(priorityOf(8)), asks("a1", 2)},
			want:  "a1 waits Preempting; evict b1 b3",
		},
		"a disruption budget that allows too few is made up from another team": {
			teams: []string{owns("a", 2), "name: b", "name: c"}, nodes: []int{3},
			tasks:  []task{borrows("c1", 1, "n1", 60), borrows("b1", 1, "n1", 1).with(isGuarded), borrows("b2", 1, "n1", 2).with(isGuarded), asks("a1", 2)},
			change: func(s *TeamsSnapshot) { budgetAllows(1)(&s.Namespaces[1].Snapshot) },
			want:   "a1 waits Preempting; evict b1 c1",
		},
		"nobody is evicted from a barred node, or if it is spared": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{1, 2}, tasks: []task{borrows("b1", 1, "n1", 1), borrows("b2", 1, "n2", 2), borrows("b3", 1, "n2", 3), asks("a1", 1)},
			change: func(s *TeamsSnapshot) {
				s.Namespaces[0].Barred, s.Namespaces[1].Spared = map[types.UID]sets.Set[string]{"a1": sets.New("n1")}, sets.New[types.UID]("b2")
			},
			want: "a1 waits Preempting; evict b3",
		},
		"nor for a pod that is backing off": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{1}, tasks: []task{borrows("b1", 1, "n1", 1), asks("a1", 1)},
			change: func(s *TeamsSnapshot) { failed(1, time.Minute)(&s.Namespaces[0].Snapshot) },
			want:   "a1 waits NoFreeNode n1",
		},
		"a borrower that has just been released is waited for, and no older one goes in its place": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{2}, tasks: []task{borrows("b1", 1, "n1", 0), borrows("b2", 1, "n1", 60), asks("a1", 1)},
			change: func(s *TeamsSnapshot) { s.Namespaces[1].Holders[0].Uncounted = true },
			want:   "a1 waits BeingCounted",
		},
		"victims of its own team and of another are checked as a whole": {
			teams: []string{owns("a", 2) + capped(3), "name: b"}, nodes: []int{2, 3},
			tasks: []task{borrows("b1", 2, "n1", 1), borrows("a1", 3, "n2", 60), asks("a2", 2)},
			want:  "a2 waits Preempting; evict a1",
		},
		"room under a parent's max comes from a sibling, although nodes are free": {
			teams: []string{owns("p", 2) + capped(2), owns("a", 1) + inP, "name: b" + inP, "name: c"}, nodes: []int{8},
			tasks: []task{borrows("c1", 1, "n1", 1), borrows("b1", 1, "n1", 9), borrows("b2", 1, "n1", 5), asks("a1", 1)},
			want:  "a1 waits Preempting; evict b2",
		},
		"the room is kept while the victims stop one by one": {
			teams: []string{owns("a", 2), "name: b"}, nodes: []int{2},
			tasks: []task{borrows("b2", 1, "n1", 1).with(endsIn(time.Minute)), asks("b1", 1), asks("a1", 2)},
			want:  "a1 waits Preempting; b1 waits NoFreeNode n1",
		},
		"a victim that is stuck stays charged, and another is chosen": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{2},
			tasks: []task{borrows("b1", 1, "n1", 1).with(endsIn(-time.Hour)), borrows("b2", 1, "n1", 60), asks("a1", 1)},
			want:  "a1 waits Preempting; evict b2",
		},
		"a protected team does not hide a victim in another": {
			teams: []string{owns("a", 1), "name: b", "name: c"}, nodes: []int{2},
			tasks:  []task{borrows("b1", 1, "n1", 1).with(isGuarded), borrows("c1", 1, "n1", 60).with(isGuarded), asks("a1", 1)},
			change: func(s *TeamsSnapshot) { budgetAllows(0)(&s.Namespaces[1].Snapshot) },
			want:   "a1 waits Preempting; evict c1",
		},
		"a disruption budget that forbids all is named": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{1}, tasks: []task{borrows("b1", 1, "n1", 1).with(isGuarded), asks("a1", 1)},
			change: func(s *TeamsSnapshot) { budgetAllows(0)(&s.Namespaces[1].Snapshot) },
			want:   "a1 waits DisruptionBudget n1",
		},
		"an owner reclaims before it asks an autoscaler": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{1}, tasks: []task{borrows("b1", 1, "n1", 1), asks("a1", 1)},
			change: func(s *TeamsSnapshot) { s.Namespaces[0].ScaleUpPods = 8 },
			want:   "a1 waits Preempting; evict b1",
		},
		"the pod that was evicted for gets the guarantee before its victim's replacement": {
			teams: []string{owns("a", 1)}, nodes: []int{1}, tasks: []task{asks("a1", 1), asks("a2", 1)},
			change: func(s *TeamsSnapshot) { s.Freed = []FreedRoom{{For: sets.New[types.UID]("a2"), Team: "a"}} },
			want:   "release a2@n1; a1 waits NoFreeNode",
		},
		"specs that contradict each other evict nobody": {
			teams: []string{owns("p", 1), owns("a", 2) + inP, "name: b"}, nodes: []int{1}, tasks: []task{borrows("b1", 1, "n1", 1), asks("a1", 1)},
			want: "a1 waits NoFreeNode n1",
		},
	}.run(t)
}

func TestADepartmentsGuaranteeServesItsOwnTeamsFirst(t *testing.T) {
	departments := []string{owns("p", 2), owns("a", 1) + inP, owns("b", 1) + inP, owns("q", 1), owns("c", 1) + inQ}
	teamScenes{
		"a borrower takes back its sibling's idle GPU from another department": {
			teams: departments, nodes: []int{3}, tasks: []task{inside("a1", 1, "n1"), inside("c1", 1, "n1"), borrows("c2", 1, "n1", 1), asks("a2", 1)},
			want: "a2 waits Preempting; evict c2",
		},
		"it starts with the mark, before the other department's older pod": {
			teams: departments, nodes: []int{3}, tasks: []task{inside("a1", 1, "n1"), inside("c1", 1, "n1"), asks("c2", 1), asks("a2", 1)},
			want: "lend a2@n1; c2 waits NoFreeNode",
		},
		"once it has evicted, it does not pass those that wait for its own team's guarantee": {
			teams: []string{owns("p", 4), owns("a", 2) + inP}, nodes: []int{2}, tasks: []task{inside("a1", 1, "n1"), asks("a2", 2), asks("a3", 1)},
			change: func(s *TeamsSnapshot) { s.Freed = []FreedRoom{{For: sets.New[types.UID]("a3"), Team: "p"}} },
			want:   "lend a3@n1; a2 waits NoFreeNode n1",
		},
		"a borrower that has just been released has taken its room": {
			teams: []string{owns("p", 1), "name: a" + inP, "name: c"}, nodes: []int{2}, tasks: []task{borrows("a1", 1, "n1", 0), borrows("c1", 1, "n1", 1), asks("a2", 1)},
			change: func(s *TeamsSnapshot) { s.Namespaces[0].Holders[0].Uncounted = true },
			want:   "a2 waits NoFreeNode n1",
		},
		"a child evicts in another department only on a model that its parent is guaranteed": {
			teams: []string{"name: p, guaranteed: {gpus: {H100: 2}}", owns("a", 2) + inP, "name: c"}, nodes: []int{-1}, tasks: []task{borrows("c1", 1, "n1", 1), asks("a1", 1)},
			want: "a1 waits NoFreeNode n1",
		},
		"the other department cannot evict it": {
			teams: departments, nodes: []int{2}, tasks: []task{inside("a1", 1, "n1"), borrows("a2", 1, "n1", 1), asks("c1", 1)},
			want: "c1 waits NoFreeNode n1",
		},
		"the sibling can": {
			teams: departments, nodes: []int{2}, tasks: []task{inside("a1", 1, "n1"), borrows("a2", 1, "n1", 1), asks("b1", 1)},
			want: "b1 waits Preempting; evict a2",
		},
		"a pod that cannot borrow does not use it": {
			teams: departments, nodes: []int{3}, tasks: []task{inside("a1", 1, "n1"), asks("a2", 1).with(cannotBorrow)},
			want: "a2 waits QuotaExceeded",
		},
	}.run(t)
}

func TestIdleGPUsAreLent(t *testing.T) {
	teamScenes{
		"to the team that has borrowed the least for its weight": {
			teams: []string{"name: a, weight: 3", "name: b"}, nodes: []int{4},
			tasks: []task{asks("b1", 1), asks("b2", 1), asks("a1", 1), asks("a2", 1), asks("a3", 1), asks("a4", 1)},
			want:  "lend a1@n1 a2@n1 a3@n1 b1@n1; a4 waits NoFreeNode n1; b2 waits NoFreeNode n1",
		},
		"level by level": {
			teams: []string{"name: p", "name: a" + inP, "name: b" + inP, "name: c"}, nodes: []int{3},
			tasks: []task{borrows("a1", 1, "n1", 1), borrows("c1", 1, "n1", 1), asks("c2", 1), asks("b1", 1)},
			want:  "lend c2@n1; b1 waits NoFreeNode n1",
		},
		"although the owner's first pod waits for more than is idle": {
			teams: []string{owns("a", 4), "name: b"}, nodes: []int{4}, tasks: []task{inside("a1", 2, "n1"), asks("a2", 4), asks("b1", 2)},
			want: "lend b1@n1; a2 waits NoFreeNode",
		},
		"past a pod of the same team that does not fit": {
			teams: []string{owns("a", 4)}, nodes: []int{4}, tasks: []task{inside("a1", 2, "n1"), asks("a2", 4), asks("a3", 1)},
			want: "lend a3@n1; a2 waits NoFreeNode",
		},
		"but not past one that is larger than its whole guarantee": {
			teams: []string{owns("a", 2)}, nodes: []int{4}, tasks: []task{inside("a1", 2, "n1"), asks("a2", 4), asks("a3", 1)},
			want: "a2 waits NoFreeNode n1; a3 waits NoFreeNode",
		},
		"which keeps room under the max too": {
			teams: []string{owns("a", 2) + capped(4)}, nodes: []int{8}, tasks: []task{inside("a1", 2, "n1"), asks("a2", 4), asks("a3", 1)},
			want: "a2 waits QuotaExceeded; a3 waits Queued",
		},
		"never above a parent's max": {
			teams: []string{"name: p" + capped(2), "name: a" + inP, "name: b" + inP}, nodes: []int{8}, tasks: []task{asks("a1", 1), asks("a2", 1), asks("b1", 1)},
			want: "lend a1@n1 b1@n1; a2 waits QuotaExceeded",
		},
		"a max on one model binds a pod that names none": {
			teams: []string{"name: a, max: {gpus: {H100: 1}}"}, nodes: []int{2, -2}, tasks: []task{borrows("a1", 2, "n2", 1), asks("a2", 2)},
			want: "a2 waits NoFreeNode n2",
		},
		"to others while a webhook refuses one pod's release": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{1}, tasks: []task{asks("a1", 1), asks("b1", 1)},
			change: func(s *TeamsSnapshot) { refused(time.Minute)(&s.Namespaces[0].Snapshot) },
			want:   "lend b1@n1; a1 waits ReleaseRefused",
		},
		"to others while one pod's lift keeps failing": {
			teams: []string{owns("a", 1), "name: b"}, nodes: []int{2}, tasks: []task{asks("a1", 1), asks("b1", 1)},
			change: func(s *TeamsSnapshot) { s.MaxReleases = 1; failed(1, time.Minute)(&s.Namespaces[0].Snapshot) },
			want:   "lend b1@n1",
		},
		"on its team's caps alone to a pod whose nodes the plan cannot follow": {
			teams: []string{owns("a", 1) + capped(2)}, nodes: []int{1}, tasks: []task{asks("a1", 1), asks("a2", 1), asks("a3", 1)},
			change: func(s *TeamsSnapshot) {
				for i := range s.Namespaces[0].Waiting {
					s.Namespaces[0].Waiting[i].Needs = nil
				}
			},
			want: "release a1; lend a2; a3 waits QuotaExceeded",
		},
		"not where a pod outside all teams has claimed them, which stops no guarantee": {
			teams: []string{owns("a", 1)}, nodes: []int{3}, tasks: []task{asks("a1", 1), asks("a2", 1), asks("a3", 2)},
			change: func(s *TeamsSnapshot) {
				n := &s.Namespaces[0]
				s.OtherClaims, n.Waiting = []NodeClaim{{Pods: []occupancy.Pod{{UID: "other", Needs: n.Waiting[2].Needs}}}}, n.Waiting[:2]
			},
			want: "release a1@n1; a2 waits NoFreeNode",
		},
		"not to a team whose parent is missing": {
			teams: []string{owns("a", 1) + inP}, nodes: []int{8}, tasks: []task{asks("a1", 1), asks("a2", 1)},
			want: "release a1@n1; a2 waits QuotaExceeded",
		},
		"to as many pods as one plan may release": {
			teams: []string{"name: a"}, nodes: []int{8}, tasks: []task{asks("a1", 1), asks("a2", 1)},
			change: func(s *TeamsSnapshot) { s.MaxReleases = 1 },
			want:   "lend a1@n1; a2 waits BeingReleased",
		},
	}.run(t)
}
