package scheduler

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// setTeams takes namespaces as NAME=TEAM. The teams red and blue are children of dept, which has this max.
func (c *cluster) setTeams(most, namespaces string) {
	specs := []team.Spec{{Name: "dept"}}
	must(c.t, yaml.Unmarshal([]byte(most), &specs[0].Max))
	for _, name := range list("red", "blue") {
		specs = append(specs, team.Spec{Name: name, Parent: "dept", Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"team": name}}})
	}
	var all []corev1.Namespace
	for pair := range strings.FieldsSeq(namespaces) {
		name, of, _ := strings.Cut(pair, "=")
		all = append(all, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": of}}})
	}
	c.members = team.NewMembers(team.NewTree(specs), all, home)
}

func elsewhere(pod *corev1.Pod) { pod.Namespace = "other" }

// runElsewhere has a new pod of the namespace `other` run on a node.
func (c *cluster) runElsewhere(name, vram, node string, options ...objects.PodOption) {
	c.t.Helper()
	c.create(name, vram, options...)
	c.api.update(name, elsewhere)
	equal(c.t, "the error of binding "+name, "", c.bindTo(name, node))
	c.sync()
}

func (c *cluster) waitElsewhere(name, vram string, options ...objects.PodOption) {
	c.t.Helper()
	c.create(name, vram, options...)
	c.api.update(name, elsewhere)
	equal(c.t, "the nodes for "+name, nil, c.fits(name))
}

const twoTeams, oneTeam = "ml=red other=blue", "ml=red other=red"

func TestPriorityCountsOnlyInsideATeam(t *testing.T) {
	for namespaces, want := range map[string][]string{
		oneTeam: list("low"), "ml= other=": list("low"), twoTeams: nil, "ml=red other=": nil, "ml= other=red": nil, "ml=": nil,
	} {
		t.Run(namespaces, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.runElsewhere("low", "24Gi", "n1")
			c.setTeams("", namespaces)
			c.wait("high", "24Gi", priority(10))
			c.wantEvicted(want...)
			_, note := c.events.about("FilteringFailed")
			equal(t, "whether the refusal names teams", want == nil, strings.Contains(note, otherTeamsStay))
		})
	}
}

func TestARefusalBlamesTeamsOnlyWhereTheyAreTheCause(t *testing.T) {
	c := newCluster(t, "n1")
	c.setTeams("", twoTeams)
	c.runElsewhere("low", "12Gi", "n1")
	c.run("peer", "12Gi", "n1", priority(10))
	c.wait("high", "24Gi", priority(10))
	_, note := c.events.about("FilteringFailed")
	equal(t, "whether the refusal names teams", false, strings.Contains(note, otherTeamsStay))
}

func TestAHigherPodOfTheTeamGoesBeforeALowerOneOfAnother(t *testing.T) {
	c := newCluster(t, "n1")
	c.setTeams("", twoTeams)
	c.runElsewhere("theirs", "12Gi", "n1")
	c.run("ours", "12Gi", "n1", priority(5))
	c.wait("high", "12Gi", priority(10))
	c.wantEvicted("ours")
}

func TestFreedRoomIsHeldAgainstAnyPodOfAnotherTeam(t *testing.T) {
	c := newCluster(t, "n1")
	c.setTeams("", twoTeams)
	c.run("low", "24Gi", "n1")
	c.wait("high", "24Gi", priority(10))
	c.delete("low")
	c.waitElsewhere("highest", "24Gi", priority(20))
	equal(t, "the woken pods", list("high"), c.woken(0))
	equal(t, "the node", "n1", c.schedule("high"))
}

func TestAGrowingPodLeavesAnotherTeamItsFreedRoom(t *testing.T) {
	for namespaces, want := range map[string]string{oneTeam: "16Gi", twoTeams: "8Gi"} {
		c := newCluster(t, "n1")
		c.setTeams("", namespaces)
		c.run("grows", "8Gi", "n1", priority(20))
		c.runElsewhere("low", "16Gi", "n1")
		c.waitElsewhere("high", "16Gi", priority(10))
		c.delete("low")
		c.resize("grows", 16)
		c.sync()
		c.followed(0)
		c.wantHolding("grows", want)
	}
}

func TestAChangeOfTeamsWakesThePodsThatMayEvictNow(t *testing.T) {
	for _, after := range list(oneTeam, "ml=blue other=blue") {
		c := newCluster(t, "n1")
		c.setTeams("", twoTeams)
		c.runElsewhere("low", "24Gi", "n1")
		c.wait("high", "24Gi", priority(10))
		c.setTeams("", twoTeams+" new=red")
		equal(t, "the pods woken by another namespace", nil, c.woken(0))
		c.setTeams("", after)
		equal(t, "the woken pods", list("high"), c.woken(0))
		c.fits("high")
		c.wantEvicted("low")
	}
}

func TestABacklogIsNotWokenToEvictAnotherTeam(t *testing.T) {
	c := newCluster(t, "n1")
	c.setTeams("", twoTeams)
	c.runElsewhere("theirs", "20Gi", "n1", priority(-1))
	c.run("ours", "1Gi", "n1", priority(-1))
	c.addBacklog()
	equal(t, "some pods are parked", true, c.parkedPods() > 0)
	c.cache.ReconsiderPreemptors()
	equal(t, "the woken pods", nil, c.woken(0))
	c.takeOver(true)
	equal(t, "the pods that a new leader wakes", nil, c.woken(0))
	c.setTeams("", oneTeam)
	equal(t, "some pods are woken once the victim joins their team", true, len(c.woken(0)) > 0)
}

// What one team could free on a node is cached, and must not answer for another team of the same priority.
func TestEachTeamIsWokenForItsOwnVictims(t *testing.T) {
	c := newCluster(t, "n1")
	c.setTeams("", twoTeams)
	c.run("large", "20Gi", "n1", objects.Labelled("app", "large"))
	c.runElsewhere("small", "4Gi", "n1")
	c.addBudget("large", "large", 0)
	c.waitElsewhere("theirs", "12Gi", priority(10))
	c.wait("ours", "12Gi", priority(10))
	c.cache.ReconsiderPreemptors()
	equal(t, "the woken pods", list("ours"), c.woken(0))
}

func TestKubeSchedulersVictimOfAnotherTeamIsReplacedOnlyIfThatHelps(t *testing.T) {
	none := func(*corev1.Pod) {}
	repelling := func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: "zone"}}}}
	}
	for name, tc := range map[string]struct {
		high, theirs objects.PodOption
		want         []string
	}{
		"CPUs":                     {none, none, list("ours")},
		"more than the team frees": {cpus("7"), none, nil},
		"no shortage that is seen": {cpus("0"), none, nil},
		"a host port":              {func(pod *corev1.Pod) { pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} }, none, nil},
		"another resource":         {objects.Requests("cpu", "4", "example.com/nic", "1"), none, nil},
		"its anti-affinity":        {repelling, none, nil},
		"the victim's":             {none, repelling, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "n1")
			c.republish("n1", func(node *corev1.Node, _ *v1alpha1.GPUNode) { node.Status.Allocatable["cpu"] = resource.MustParse("8") })
			c.setTeams("", twoTeams)
			c.runElsewhere("theirs", "1Gi", "n1", cpus("4"), tc.theirs)
			c.run("ours", "", "n1", cpus("4"), priority(5))
			c.create("high", "1Gi", cpus("4"), priority(10), tc.high)
			equal(t, "the nodes left to kube-scheduler", nil, c.propose("high", "theirs"))
			c.wantEvicted(tc.want...)
			told, _ := c.events.about(reasonNotPreempting)
			equal(t, "whether the pod is told why", tc.want == nil, len(told) == 1)
		})
	}
}

func TestKubeSchedulerEvictsForAPlainPodOnlyInsideItsTeam(t *testing.T) {
	c := newCluster(t, "n1", "n2")
	c.setTeams("", twoTeams)
	c.runElsewhere("theirs", "", "n1")
	c.run("ours", "", "n2")
	c.create("high", "", priority(10))
	equal(t, "the nodes", list("n2"), c.propose("high", "theirs", "ours"))
	c.wantEvents(reasonNotPreempting, nil)
	equal(t, "the nodes", nil, c.propose("high", "theirs"))
	c.wantEvents(reasonNotPreempting, list("high"), otherTeamsStay)
	c.woken(0)
	c.propose("high", "theirs")
	equal(t, "the woken pods", nil, c.woken(0))
	c.setTeams("", "ml=blue other=blue")
	equal(t, "the pods woken by a move", list("high"), c.woken(0))
	equal(t, "the nodes after it", list("n1"), c.propose("high", "theirs"))

	c.cache.RemovePod(c.api.pod("theirs").UID)
	equal(t, "the nodes with a victim that the watch has not shown", nil, c.propose("high", "theirs"))
}

func TestATeamsPodKeepsToTheCardsThatItHasPaidFor(t *testing.T) {
	for name, tc := range map[string]struct{ model, most, namespaces, refusal string }{
		"no team":           {"Big=200/48Gi", "", "ml=", ""},
		"a costlier card":   {"Big=200/48Gi", "", "ml=red", "charged"},
		"a cheaper card":    {"Cheap=10/8Gi", "gpus: {any: 1}", "ml=red", ""},
		"an ancestor's key": {"Cheap=10/8Gi", "gpus: {Cheap: 1}", "ml=red", "against the cap on"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			c.publish(objects.ManagedNode("n1", 1, objects.Model(tc.model)))
			c.setTeams(tc.most, tc.namespaces)
			pod := unadmitted("a", objects.VRAM("50%"))
			asked, err := dialect.Parse(pod, dialect.Options{})
			must(t, err)
			must(t, workload.RequestSet{GPURequests: pricing.PriceOn(&pod.Spec, asked.GPURequests, []gpu.Model{objects.Card}, nil)}.StoreOn(pod))
			c.api.create(pod)
			equal(t, "whether it fits", tc.refusal == "", len(c.fits("a")) > 0)
			contains(t, c.reason("a", "n1"), tc.refusal)
			if tc.most != "" && tc.refusal != "" {
				c.setTeams("", tc.namespaces)
				equal(t, "the pods woken when the key is removed", list("a"), c.woken(0))
				equal(t, "the node", "n1", c.schedule("a"))
			}
		})
	}
}

func TestAPodOfANamespaceThatIsNotKnownYetIsTriedAgain(t *testing.T) {
	c := newCluster(t, "n1")
	c.setTeams("", "other=red")
	c.create("a", "1Gi")
	contains(t, c.offer(c.api.pod("a")).Error, errTeamUnknown.Error())
	contains(t, c.bindTo("a", "n1"), errTeamUnknown.Error())
	c.setTeams("", twoTeams)
	equal(t, "the node", "n1", c.schedule("a"))
}
