package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/manifest"
)

var (
	clusterQueueKind = schema.GroupKind{Group: "kueue.x-k8s.io", Kind: "ClusterQueue"}
	cohortKind       = schema.GroupKind{Group: "kueue.x-k8s.io", Kind: "Cohort"}
	localQueueKind   = schema.GroupKind{Group: "kueue.x-k8s.io", Kind: "LocalQueue"}
	flavorKind       = schema.GroupKind{Group: "kueue.x-k8s.io", Kind: "ResourceFlavor"}
	kaiQueueKind     = schema.GroupKind{Group: "scheduling.run.ai", Kind: "Queue"}
	podGroupKind     = schema.GroupKind{Group: "scheduling.run.ai", Kind: "PodGroup"}
	namespaceKind    = schema.GroupKind{Kind: "Namespace"}

	// queueKinds are cluster-scoped and hold amounts. relatedKinds say whose those amounts are, and of which GPUs.
	queueKinds   = []schema.GroupKind{clusterQueueKind, kaiQueueKind}
	relatedKinds = []schema.GroupKind{localQueueKind, flavorKind, podGroupKind, namespaceKind, cohortKind}
)

func kindOf(d manifest.Document) schema.GroupKind { return d.Object.GroupVersionKind().GroupKind() }

func isQueue(d manifest.Document) bool { return slices.Contains(queueKinds, kindOf(d)) }

// object is a document that is read field by field.
type object struct {
	manifest.Document
	root field
}

func (o object) name() string { return o.root.at("metadata").at("name").text() }

// spec returns the object's spec, and records an error if the object has another API version or unknown fields.
func (o object) spec(versions []string, fields ...string) field {
	if !slices.Contains(versions, o.Object.GroupVersionKind().Version) {
		o.root.at("apiVersion").fail("is %.64q, whose fields are not known; pass the object as %s", o.Object.GetAPIVersion(), strings.Join(versions, " or "))
	}
	return o.root.only("apiVersion", "kind", "metadata", "spec", "status").at("spec").only(fields...)
}

// queueInput holds the queues of the input, and the objects that relate to them.
type queueInput struct {
	// objects holds them in the order of the input.
	objects map[schema.GroupKind][]object
	// named holds the cluster-scoped ones by name.
	named map[schema.GroupKind]map[string]object
	// usedFlavors names the flavors in which a ClusterQueue has GPUs.
	usedFlavors sets.Set[string]
	// keys holds one spelling of each key that a team has.
	keys []string
}

func newQueueInput(documents []manifest.Document) *queueInput {
	in := &queueInput{objects: map[schema.GroupKind][]object{}, named: map[schema.GroupKind]map[string]object{}, usedFlavors: sets.New[string]()}
	for _, d := range documents {
		kind, o := kindOf(d), object{d, field{value: d.Object.Object, err: new(error)}}
		in.objects[kind] = append(in.objects[kind], o)
		if kind == localQueueKind || kind == podGroupKind {
			continue
		}
		if in.named[kind] == nil {
			in.named[kind] = map[string]object{}
		}
		name := o.root.at("metadata").at("name")
		if earlier, twice := in.named[kind][o.name()]; twice && kind != namespaceKind {
			name.fail("is %.64q, as in %s; pass each %s once", o.name(), earlier.Where, kind.Kind)
		} else if len(validation.IsDNS1123Subdomain(o.name())) > 0 {
			name.fail("is %.64q, which is not a valid name; give the %s one of lower-case letters, digits and dashes", o.name(), kind.Kind)
		}
		in.named[kind][o.name()] = o
	}
	return in
}

// spelling returns the first key seen that matches the same models as this one, so that the amounts in a tree can be compared by key.
func (in *queueInput) spelling(key string) string {
	if i := slices.IndexFunc(in.keys, func(other string) bool { return other == key || sameModels(key, other) }); i >= 0 {
		return in.keys[i]
	}
	in.keys = append(in.keys, key)
	return key
}

// labelsOf returns the labels of a namespace. One that is not in the input has only that of its name.
func (in *queueInput) labelsOf(name string) (set labels.Set, known bool) {
	set = labels.Set{corev1.LabelMetadataName: name}
	namespace, known := in.named[namespaceKind][name]
	if known {
		set = labels.Merge(namespace.root.at("metadata").at("labels").pairs(), set)
	}
	return set, known
}

// err returns the first error that reading the objects has met.
func (in *queueInput) err() error {
	for _, kind := range slices.Concat(relatedKinds, queueKinds) {
		for _, o := range in.objects[kind] {
			if err := *o.root.err; err != nil {
				return fmt.Errorf("%s: %w", o.Where, err)
			}
		}
	}
	return nil
}

// queue is what a ClusterQueue or a cohort of Kueue, or a Queue of KAI, allows, and to whom.
type queue struct {
	remarks
	name, origin string
	spec         field
	// gpus is nil if the queue has no cap.
	gpus gpuCounts
	// namespaces are those that submit to it. If there are none, whyNone says why.
	namespaces []string
	whyNone    string
	// unknownFlavors names its flavors that are on some nodes only, of a model that the input does not tell.
	unknownFlavors []string
	preempts       bool

	// cohort names the one that it is in, and isCohort is true if it is one.
	cohort   string
	isCohort bool
	// borrowing holds its borrowingLimit for each key of gpus, which may be unlimited.
	borrowing map[string]int64
	// selector is first its own, if that may say which namespaces it has, and then that of its team.
	selector *metav1.LabelSelector
}

// fromQueues adds teams for the queues that lend and borrow, unless quotas are wanted, and quotas for the others.
func (r *result) fromQueues(documents []manifest.Document) error {
	in := newQueueInput(documents)
	var ofQuotas, inCohorts, ofKAI []*queue
	for _, u := range r.fromKueue(in) {
		if r.becomesTeam(u) {
			inCohorts = append(inCohorts, u)
		} else {
			ofQuotas = append(ofQuotas, u)
		}
	}
	var cohortTops, kaiTops []*branch
	if roots := readKAI(in); r.teamsWanted {
		cohortTops, kaiTops = r.cohortTrees(in, inCohorts), r.kaiTrees(roots)
		for b := range everyBranch(kaiTops) {
			if b.takesPods {
				ofKAI = append(ofKAI, b.queue)
			}
		}
	} else {
		ofKAI = r.kaiBudgets(roots)
	}
	r.findKAISubmitters(in, ofKAI)
	if err := in.err(); err != nil {
		return err
	}
	if err := r.assignByFlags(in, slices.Concat(ofQuotas, inCohorts, ofKAI)); err != nil {
		return err
	}
	if !r.teamsWanted {
		return r.addQuotas(slices.Concat(ofQuotas, ofKAI), nil)
	}
	if err := r.addTeams(in, cohortTops, kaiTops); err != nil {
		return err
	}
	inTeams := sets.New[string]()
	for _, t := range r.teams {
		inTeams.Insert(t.from.namespaces...)
	}
	return cmp.Or(in.err(), r.addQuotas(ofQuotas, inTeams))
}

// addQuotas adds one quota for each namespace that submits to a queue. Every quota of a namespace applies, so separate ones would not add up.
func (r *result) addQuotas(queues []*queue, inTeams sets.Set[string]) error {
	byNamespace := map[string][]*queue{}
	for _, u := range queues {
		if len(u.namespaces) == 0 {
			r.leaveOutWithWarning(u.origin, fmt.Sprintf("%s, or pass --queue %s=NAMESPACE", u.whyNone, u.name))
		}
		u.divide()
		for _, namespace := range u.namespaces {
			if inTeams.Has(namespace) {
				r.leaveOutWithWarning(fmt.Sprintf("the %s that %s has from %s", u.gpus, namespace, u.origin),
					"the namespace has a team, which a quota would cap and not add to. Raise that team's amounts instead")
				continue
			}
			byNamespace[namespace] = append(byNamespace[namespace], u)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		if err := r.addQuotaOf(namespace, byNamespace[namespace]); err != nil {
			return err
		}
	}
	return nil
}

// assignByFlags checks the names in the flags, applies --queue, and gives --namespace to a queue that nothing else assigns.
func (r *result) assignByFlags(in *queueInput, queues []*queue) error {
	for _, name := range slices.Sorted(maps.Keys(r.queueNamespaces)) {
		if !slices.ContainsFunc(queueKinds, func(kind schema.GroupKind) bool { _, found := in.named[kind][name]; return found }) {
			return fmt.Errorf("--queue names %.64q, which is no ClusterQueue or Queue of the input; check its spelling", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.flavorModels)) {
		if !in.usedFlavors.Has(name) {
			return fmt.Errorf("--flavor names %.64q, in which no ClusterQueue of the input has GPUs; check its spelling", name)
		}
	}
	var unassigned []string
	for _, u := range queues {
		if namespaces := r.queueNamespaces[u.name]; namespaces != nil {
			u.namespaces, u.selector = slices.Clone(namespaces), nil
		} else if len(u.namespaces) == 0 && r.namespace != "" {
			u.namespaces, u.selector = []string{r.namespace}, nil
			unassigned = append(unassigned, u.name)
		}
		slices.Sort(u.namespaces)
		u.namespaces = slices.Compact(u.namespaces)
	}
	if len(unassigned) > 1 {
		return fmt.Errorf("--namespace would give %s the GPUs of the queues %.200s together; pass --queue NAME=NAMESPACE for each instead", r.namespace, cmdutil.Some(unassigned))
	}
	return nil
}

// divide gives each of the queue's namespaces an equal part, so that together they get no more than the queue allows.
func (u *queue) divide() {
	n := int64(len(u.namespaces))
	if n < 2 || u.gpus == nil {
		return
	}
	u.warn("The namespaces %s share the queue %s, with %s. A budget is for one namespace, so each gets an equal part. "+
		"Move GPUs between their budgets as the teams need them.", cmdutil.Some(u.namespaces), u.name, u.gpus)
	for key := range u.gpus {
		u.gpus[key] /= n
	}
}

// checkFlavorsKnown returns an error if a namespace or a team would have several flavors of unknown models under one key.
func checkFlavorsKnown(origin, holder string, unknown []string) error {
	if unknown = sets.List(sets.New(unknown...)); len(unknown) > 1 {
		return fmt.Errorf("%s: the models of the flavors %.200s are not known, and adding them up would let the %s take all of their GPUs in the best model; "+
			"pass their ResourceFlavors, or --flavor %.64s=MODEL for each, where MODEL can be any", origin, cmdutil.Some(unknown), holder, unknown[0])
	}
	return nil
}

// addQuotaOf adds up the queues of one namespace.
func (r *result) addQuotaOf(namespace string, queues []*queue) error {
	q := newQuota()
	sum := gpuCounts{}
	var origins, unknownFlavors []string
	for _, u := range queues {
		if u.gpus == nil {
			r.leaveOutWithWarning("the namespace "+namespace, "it submits to "+u.origin+", which has no cap on GPUs")
			return nil
		}
		origins = append(origins, u.origin)
		unknownFlavors = append(unknownFlavors, u.unknownFlavors...)
		q.notes = append(q.notes, u.notes...)
		q.warnings = append(q.warnings, u.warnings...)
		for _, key := range u.gpus.keys() {
			sum.add(key, u.gpus[key])
		}
	}
	q.origin = strings.Join(origins, ", and ")
	if err := checkFlavorsKnown(q.origin, "namespace", unknownFlavors); err != nil {
		return err
	}
	if len(queues) > 1 {
		q.note("The namespace's %d queues are added up to one budget, which any of its pods can spend.", len(queues))
	}
	q.setGPUs(sum)
	q.Spec.Enforcement = v1alpha1.EnforcementQueue
	if !slices.ContainsFunc(queues, func(u *queue) bool { return !u.preempts }) {
		q.Spec.Queue.Preemption = v1alpha1.PreemptionLowerPriority
		q.note("preemption.withinClusterQueue becomes queue.preemption. That evicts single pods by their own priority, and does not read a WorkloadPriorityClass.")
	}

	var err error
	q.copyMetadata(field{"metadata", map[string]any{"name": queues[0].name, "namespace": namespace}, &err}, "")
	if len(q.Spec.Total.GPUs) > maxModels {
		err = fmt.Errorf("it names %d models, and a quota can have %d keys; give several flavors one model with --flavor", len(q.Spec.Total.GPUs)-1, maxModels)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", q.origin, err)
	}
	r.add(q)
	r.noteOnce("A queue admits whole jobs, and only those that are sent to it. A budget counts every GPU pod of its namespace. " +
		"With enforcement: Queue pods wait for room, and are released one by one.")
	return nil
}
