package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"quotient.dev/quotient/internal/gpu"
)

// cohortVersions has one more than the other kinds. In v1alpha1 the field parentName is named parent.
var cohortVersions = append(slices.Clone(kueueVersions), "v1alpha1")

// cohorts holds the cohorts by name, and in the order in which the input names them.
type cohorts struct {
	byName map[string]*branch
	all    []*branch
}

// named returns a cohort. One needs no object: it exists once a queue or another cohort names it.
func (c *cohorts) named(name string) *branch {
	if c.byName[name] == nil {
		u := &queue{name: name, origin: fmt.Sprintf("the cohort %.253s, which has no object in the input", name), gpus: gpuCounts{}, isCohort: true}
		c.byName[name] = &branch{queue: u, weight: 1}
		c.all = append(c.all, c.byName[name])
	}
	return c.byName[name]
}

// cohortIn reads the name of a cohort from the first of two fields that is set.
func cohortIn(spec field, newer, older string) string {
	f := spec.at(newer)
	if f.text() == "" {
		f = spec.at(older)
	}
	if f.text() != "" && len(validation.IsDNS1123Subdomain(f.text())) > 0 {
		f.fail("is %.64q, which is not a valid name; give the cohort one of lower-case letters, digits and dashes", f.text())
	}
	return f.text()
}

// cohortTrees returns the top cohorts, with these ClusterQueues below them.
func (r *result) cohortTrees(in *queueInput, queues []*queue) []*branch {
	c := &cohorts{byName: map[string]*branch{}}
	for _, o := range in.objects[cohortKind] {
		spec := o.spec(cohortVersions, "parentName", "parent", "resourceGroups", "fairSharing")
		b := c.named(o.name())
		b.origin, b.cohort, b.weight = originOf(o.Document), cohortIn(spec, "parentName", "parent"), weightOf(spec)
		b.noteOtherResources(r.readNominalQuotas(in, b.queue, spec))
		b.unknownFlavors = nil // Only a queue says which of them a pod may use.
		if b.cohort != "" {
			parent := c.named(b.cohort)
			parent.children = append(parent.children, b)
		}
	}
	for _, u := range queues {
		parent := c.named(u.cohort)
		parent.children = append(parent.children, &branch{queue: u, weight: weightOf(u.spec), takesPods: true})
	}

	tops := slices.DeleteFunc(slices.Clone(c.all), func(b *branch) bool { return b.cohort != "" })
	for b := range everyBranch(tops) {
		if !b.takesPods {
			delete(c.byName, b.name)
		}
	}
	for _, o := range in.objects[cohortKind] {
		if c.byName[o.name()] != nil {
			o.root.at("spec").at("parentName").fail("leads into a circle of parents; remove it from the topmost cohort")
		}
	}
	tops = r.addUpNominalQuotas(tops)
	for _, top := range tops {
		top.most = maps.Clone(top.guaranteed)
		top.note("Its max is the sum of the nominal quotas in the cohort, as in Kueue. Without a max, its teams may borrow any idle GPU of the cluster.")
		for _, child := range top.children {
			child.setBorrowingLimits(top.most)
		}
	}
	return tops
}

func weightOf(spec field) float64 {
	weight := spec.at("fairSharing").only("weight").at("weight")
	if !weight.present() {
		return 1
	}
	return weight.number()
}

// addUpNominalQuotas sets the guarantees, and returns the branches that have GPUs. A cohort's own quota comes on top of its members'.
func (r *result) addUpNominalQuotas(branches []*branch) []*branch {
	return slices.DeleteFunc(branches, func(b *branch) bool {
		b.children = r.addUpNominalQuotas(b.children)
		b.guaranteed = maps.Clone(b.gpus)
		for _, child := range b.children {
			b.guaranteed.addAll(child.guaranteed)
		}
		if len(b.guaranteed) == 0 {
			r.leaveOut(b.origin, "neither it nor any of its queues has GPUs")
		}
		return len(b.guaranteed) == 0
	})
}

// setBorrowingLimits sets the max of b and of those below it, given the most that its parent can have. Kueue lets a queue borrow only
// the flavors that it lists, so the max of one that lacks some names the others.
func (b *branch) setBorrowingLimits(ofParent gpuCounts) {
	most := gpuCounts{}
	for key, nominal := range b.guaranteed {
		most[key] = ofParent[key]
		if limit, listed := b.borrowing[key]; listed && limit != unlimited {
			most[key] = min(gpu.Sum(nominal, limit), ofParent[key])
		}
	}
	if !maps.Equal(most, ofParent) {
		b.most = most
		b.note("It can have %s: the nominalQuota and the borrowingLimit of the flavors that it has, within what its cohort can have.", most)
	}
	for _, child := range b.children {
		child.setBorrowingLimits(most)
	}
}

// readSharing records what a queue or a cohort may borrow of one flavor. part is what one unit of the amounts counts as.
func (u *queue) readSharing(amounts field, flavor, key string, nominal, part int64) {
	if u.borrowing == nil {
		u.borrowing = map[string]int64{}
	}
	if limit := amounts.at("borrowingLimit"); limit.present() && u.borrowing[key] != unlimited {
		u.borrowing[key] = gpu.Sum(u.borrowing[key], gpu.Scale(limit.thousandths(), part, gpu.WholeCard))
	} else {
		u.borrowing[key] = unlimited
	}
	// A cohort's limit is also on the quotas of its members.
	if limit := amounts.at("lendingLimit"); limit.present() && (u.isCohort || gpu.Scale(limit.thousandths(), part, gpu.WholeCard) < nominal) {
		u.warn("The lendingLimit of %.40s in the flavor %.64s does not carry over. A team lends all of its idle GPUs, and evicts the borrowers when it needs them.", limit.text(), flavor)
	}
}

// readCohortPolicies says what becomes of the fields that decide who is admitted when, for a queue that becomes a team.
func (u *queue) readCohortPolicies() {
	if policy := u.stopPolicy(); policy != "" {
		u.warn("%s admits nothing, with stopPolicy: %.40s, so it gets no GPUs. Without that it has %s.", u.name, policy, u.gpus)
		for key := range u.gpus {
			u.gpus[key], u.borrowing[key] = 0, 0
		}
	}
	preemption := u.spec.at("preemption")
	if u.readPreemption("A team"); u.preempts {
		u.note("preemption.withinClusterQueue becomes preemption. That evicts only pods that can borrow, by their own priority, and does not read a WorkloadPriorityClass.")
	}
	if reclaim := cmp.Or(preemption.at("reclaimWithinCohort").text(), "Never"); reclaim != "Any" && u.gpus.total() > 0 {
		u.warn("With reclaimWithinCohort: %.40s, %s could have to wait for its borrowers to end. A team evicts them to get its guarantee, whatever their priority.", reclaim, u.name)
	}
	if policy := cmp.Or(preemption.at("borrowWithinCohort").at("policy").text(), "Never"); policy != "Never" {
		u.warn("borrowWithinCohort does not carry over. A team evicts nobody in order to borrow, and priority counts only inside a team.")
	}
	if u.spec.at("queueingStrategy").text() != "StrictFIFO" {
		u.note("In %s a job that fits could pass one that waits. In a team only a borrower can.", u.name)
	}
	u.noteLeftOut("A team", u.spec, "flavorFungibility", "admissionScope", "admissionChecks", "admissionChecksStrategy", "concurrentAdmissionPolicy")
}
