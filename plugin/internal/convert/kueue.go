package convert

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

var kueueVersions = []string{"v1beta2", "v1beta1"}

// fromKueue reads the ClusterQueues that have GPUs.
func (r *result) fromKueue(in *queueInput) []*queue {
	submitters := map[string][]string{} // Namespaces by ClusterQueue.
	for _, o := range in.objects[localQueueKind] {
		name := o.spec(kueueVersions, "clusterQueue", "stopPolicy", "fairSharing").at("clusterQueue").text()
		namespace := o.root.at("metadata").at("namespace")
		if namespace.text() == "" && r.namespace == "" {
			namespace.fail("is missing; add it, or pass --namespace")
		}
		if _, found := in.named[clusterQueueKind][name]; !found {
			r.leaveOutWithWarning(originOf(o.Document), "its ClusterQueue "+name+" is not in the input")
		}
		submitters[name] = append(submitters[name], cmp.Or(namespace.text(), r.namespace))
	}

	var queues []*queue
	for _, o := range in.objects[clusterQueueKind] {
		spec := o.spec(kueueVersions, "resourceGroups", "cohortName", "cohort", "queueingStrategy", "namespaceSelector", "flavorFungibility", "preemption",
			"admissionChecks", "admissionChecksStrategy", "stopPolicy", "fairSharing", "admissionScope", "concurrentAdmissionPolicy")
		u := &queue{name: o.name(), origin: originOf(o.Document), gpus: gpuCounts{}, spec: spec, cohort: cohortIn(spec, "cohortName", "cohort")}
		others := r.readNominalQuotas(in, u, spec)
		switch {
		case slices.ContainsFunc(others, isHAMiAmount):
			r.leaveOutWithWarning(u.origin, "it also caps HAMi's amounts, so its nvidia.com/gpu counts shares of any size; write its budget by hand")
			continue
		case len(u.gpus) == 0:
			r.leaveOut(u.origin, "it covers none of NVIDIA's GPU resources. A namespace without a quota has no cap, so give gpus: {any: 0} to one that must have no GPU")
			continue
		}
		u.noteOtherResources(others)
		if r.becomesTeam(u) {
			u.readCohortPolicies()
		} else {
			u.readPolicies()
		}
		u.findSubmitters(in, spec.at("namespaceSelector"), submitters[u.name])
		queues = append(queues, u)
	}
	return queues
}

// becomesTeam reports whether a ClusterQueue does. One without a cohort neither lends nor borrows, which is what a quota does.
func (r *result) becomesTeam(u *queue) bool { return r.teamsWanted && u.cohort != "" }

func (u *queue) noteOtherResources(names []string) {
	if len(names) > 0 {
		u.note("These resources of %s have no place in a GPU budget: %.300s.", u.name, strings.Join(names, ", "))
	}
}

// readNominalQuotas adds the GPUs of each flavor to the queue. It returns the names of the other resources.
func (r *result) readNominalQuotas(in *queueInput, u *queue, spec field) []string {
	others := sets.New[string]()
	for _, group := range spec.at("resourceGroups").items() {
		for _, entry := range group.only("coveredResources", "flavors").at("flavors").items() {
			name := entry.only("name", "resources").at("name").text()
			for _, amounts := range entry.at("resources").items() {
				resource := amounts.only("name", "nominalQuota", "borrowingLimit", "lendingLimit").at("name").text()
				if !workload.IsDeviceResource(resource) {
					others.Insert(resource)
					continue
				}
				in.usedFlavors.Insert(name)
				f := r.flavorNamed(in, name)
				nominal := amounts.at("nominalQuota")
				part := r.partOfFlavor(nominal, resource, f)
				amount := gpu.Scale(nominal.thousandths(), part, gpu.WholeCard)
				if r.becomesTeam(u) || u.isCohort {
					f.key = in.spelling(f.key)
					u.readSharing(amounts, name, f.key, amount, part)
				}
				u.gpus.add(f.key, amount)
				u.note("%s: %.40s in the flavor %.64s gives %s%s.", resource, nominal.text(), name, gpuCounts{f.key: amount}, f.basis)
				if f.unknown && amount > 0 {
					u.unknownFlavors = append(u.unknownFlavors, name)
					u.warn("The model of the flavor %.64s is not known, so its GPUs are not kept to one. Pass its ResourceFlavor, or --flavor %.64[1]s=MODEL.", name)
				}
			}
		}
	}
	return sets.List(others)
}

// readPolicies says what becomes of the fields that decide who is admitted when.
func (u *queue) readPolicies() {
	if u.cohort != "" {
		u.warn("%s could borrow and lend GPUs in the cohort %.64s. A budget does neither, so it has only the nominalQuota, whatever borrowingLimit and lendingLimit say.", u.name, u.cohort)
	}
	if policy := u.stopPolicy(); policy != "" {
		u.warn("%s admits nothing, with stopPolicy: %.40s, so it adds 0 to the budget. Without that it has %s.", u.name, policy, u.gpus)
		for key := range u.gpus {
			u.gpus[key] = 0
		}
	}
	u.readPreemption("A budget")
	if u.spec.at("queueingStrategy").text() != "StrictFIFO" {
		u.note("In %s a job that fits could pass one that waits. In a budget's queue it cannot.", u.name)
	}
	u.noteLeftOut("A budget", u.spec, "fairSharing", "admissionScope", "admissionChecks", "admissionChecksStrategy", "concurrentAdmissionPolicy")
}

// stopPolicy is empty for a queue that admits workloads.
func (u *queue) stopPolicy() string {
	if policy := u.spec.at("stopPolicy").text(); policy != "None" {
		return policy
	}
	return ""
}

// readPreemption reads whether the queue evicts its own workloads. becomes is "A budget" or "A team".
func (u *queue) readPreemption(becomes string) {
	within := u.spec.at("preemption").at("withinClusterQueue").text()
	u.preempts = within == "LowerPriority" || within == "LowerOrNewerEqualPriority"
	if within == "LowerOrNewerEqualPriority" {
		u.note("%s also evicted newer workloads of equal priority. %s does not.", u.name, becomes)
	}
}

// noteLeftOut names those of these fields that the queue sets.
func (u *queue) noteLeftOut(becomes string, spec field, names ...string) {
	set := slices.DeleteFunc(names, func(name string) bool { return !spec.at(name).present() })
	if len(set) > 0 {
		u.note("%s has nothing like these fields of %s: %s.", becomes, u.name, strings.Join(set, ", "))
	}
}

// findSubmitters sets the queue's namespaces: those that have a LocalQueue for it and that its selector allows.
// If the input has no LocalQueue at all, the selector alone decides.
func (u *queue) findSubmitters(in *queueInput, f field, withLocalQueue []string) {
	selector, written := selectorOf(f)
	if !selector.Empty() && (len(withLocalQueue) > 0 || len(in.objects[localQueueKind]) == 0) {
		u.selector = written
	}
	requirements, _ := selector.Requirements()
	byName := !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() != corev1.LabelMetadataName })
	candidates := withLocalQueue
	u.whyNone = "no namespace that its namespaceSelector allows has a LocalQueue for it; add one"
	if len(in.objects[localQueueKind]) == 0 {
		u.whyNone = "the input does not say which namespaces submit to it; add its LocalQueues"
		candidates = slices.Collect(maps.Keys(in.named[namespaceKind]))
		for i := range requirements {
			if byName {
				candidates = append(candidates, requirements[i].ValuesUnsorted()...)
			}
		}
		if selector.Empty() { // It allows every namespace, so it does not tell which of them use the queue.
			candidates = nil
		}
	}
	if !f.present() {
		u.whyNone = "it has no namespaceSelector, so no namespace may submit to it; add one"
	}

	for _, name := range candidates {
		set, known := in.labelsOf(name)
		switch {
		case !known && !byName:
			u.note("The Namespace %.64s is not in the input, so the namespaceSelector of %s is taken to allow it.", name, u.name)
			u.namespaces = append(u.namespaces, name)
		case selector.Matches(set):
			u.namespaces = append(u.namespaces, name)
		}
	}
}

// selectorOf reads a label selector, and also returns it as written. An absent one selects nothing.
func selectorOf(f field) (labels.Selector, *metav1.LabelSelector) {
	if !f.present() {
		return labels.Nothing(), nil
	}
	written := &metav1.LabelSelector{MatchLabels: f.only("matchLabels", "matchExpressions").at("matchLabels").pairs()}
	for _, term := range f.at("matchExpressions").items() {
		term.only("key", "operator", "values")
		requirement := metav1.LabelSelectorRequirement{Key: term.at("key").text(), Operator: metav1.LabelSelectorOperator(term.at("operator").text())}
		for _, value := range term.at("values").items() {
			requirement.Values = append(requirement.Values, value.text())
		}
		written.MatchExpressions = append(written.MatchExpressions, requirement)
	}
	selector, err := metav1.LabelSelectorAsSelector(written)
	if err != nil {
		f.fail("is not valid: %.300s", err)
		return labels.Nothing(), nil
	}
	return selector, written
}
