package convert

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/manifest"
)

// result holds the converted quotas and teams, and the notes about the input as a whole.
type result struct {
	options
	quotas []*quota
	// teams has each parent before its children.
	teams []*gpuTeam
	// general holds the notes that are the same for many quotas, and skipped a line for each object that was not converted.
	general, skipped []string
	// guessed is true if some amount depends on the assumed model.
	guessed bool
	// unknownKinds holds the origin of each object that is of no known kind, which may be a misspelt quota.
	unknownKinds []string
	// lost holds the lines of skipped that are about a budget which has no quota now.
	lost  []string
	taken names
}

func (r *result) noteOnce(text string) {
	if !slices.Contains(r.general, text) {
		r.general = append(r.general, text)
	}
}

func (r *result) add(q *quota) {
	q.makeUnique(r.taken)
	r.quotas = append(r.quotas, q)
}

func (r *result) leaveOut(origin, why string) {
	r.skipped = append(r.skipped, fmt.Sprintf("Left out %s: %s.", origin, why))
}

func (r *result) leaveOutWithWarning(origin, why string) {
	r.leaveOut(origin, why)
	r.lost = append(r.lost, r.skipped[len(r.skipped)-1])
}

func originOf(d manifest.Document) string {
	name := strings.TrimPrefix(d.Object.GetNamespace()+"/"+d.Object.GetName(), "/")
	return fmt.Sprintf("%.64s %.320s in %s", d.Object.GetKind(), name, d.Where)
}

func convert(documents []manifest.Document, o options) (*result, error) {
	r := &result{options: o, taken: newNames()}
	tensorFusionQuotas := map[string]int{} // By namespace.
	hasQueues := slices.ContainsFunc(documents, isQueue)
	var ofQueues []manifest.Document
	for _, d := range documents {
		if isQueue(d) || hasQueues && slices.Contains(relatedKinds, kindOf(d)) {
			ofQueues = append(ofQueues, d)
			continue
		}
		var err error
		object := d.Object
		root := field{value: object.Object, err: &err}
		q := newQuota()
		q.origin = originOf(d)
		skip := ""
		switch kindOf(d) {
		case resourceQuotaKind:
			skip = r.fromResourceQuota(q, root)
		case tensorFusionKind:
			r.fromTensorFusion(q, root)
			tensorFusionQuotas[object.GetNamespace()]++
			if tensorFusionQuotas[object.GetNamespace()] > 1 {
				q.note("The namespace has another TensorFusion quota. TensorFusion enforced only one of them; now all apply.")
			}
		case v1alpha1.GroupVersion.WithKind(kind).GroupKind(), v1alpha1.GroupVersion.WithKind(teamKind).GroupKind():
			skip = "it is Quotient's already"
		default:
			skip = fmt.Sprintf("it is of %.64s, and is no ResourceQuota, TensorFusion quota, ClusterQueue of Kueue or Queue of KAI", object.GetAPIVersion())
			r.unknownKinds = append(r.unknownKinds, q.origin)
		}
		if skip == "" {
			q.copyMetadata(root.only("apiVersion", "kind", "metadata", "spec", "status").at("metadata"), o.namespace)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", d.Where, err)
		case skip != "":
			r.leaveOut(q.origin, skip)
		default:
			r.add(q)
		}
	}
	if err := r.fromQueues(ofQueues); err != nil {
		return nil, err
	}
	if len(r.quotas)+len(r.teams) == 0 {
		return nil, errors.New("there is no quota to convert; pass quotas or queues on GPUs. " + slices.Concat(r.lost, r.skipped)[0])
	}
	return r, nil
}

// keepOnly drops the quotas of all other namespaces.
func (r *result) keepOnly(namespace string) error {
	r.quotas = slices.DeleteFunc(r.quotas, func(q *quota) bool { return q.Metadata.Namespace != namespace })
	if len(r.quotas) == 0 {
		return fmt.Errorf("there is no quota to convert in the namespace %.64q; leave out --namespace to see the others", namespace)
	}
	return nil
}
