package explain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/plugin/internal/manifest"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// maxChecked bounds the pods, workloads and quotas of one run, since each takes a few calls to the server.
const maxChecked = 1000

var (
	quotaKind = v1alpha1.GroupVersion.WithKind("GPUResourceQuota")
	// endlessQuantity finds, in compact JSON, an amount such as "1e-999999999", which Kubernetes' parser would work on for hours.
	endlessQuantity = regexp.MustCompile(`(?:(?:[lL]imits|[rR]equests|overhead|gpus|consumedCapacity)":\{[^{}]*?|sizeLimit"|divisor"):" *([-+0-9.]+[eE][-+]?[0-9]{4,}) *"`)
)

// manifestCheck goes through documents as if each were applied in turn.
type manifestCheck struct {
	*inspector
	// defined holds every document as "Kind/name", and a CRD also by the kind that it defines.
	defined map[string]bool
	// created holds the namespaces that do not exist yet, and that an earlier document makes.
	created map[string]bool
	// seen holds the objects that were explained, to notice one that comes twice.
	seen map[string]manifest.Where
}

// documents explains what applying these would do. Those without a namespace go to the given one.
// If enforce is true, as it is with --namespace, none may name another.
func (in *inspector) documents(ctx context.Context, documents []manifest.Document, namespace string, enforce bool) ([]*report, error) {
	p := manifestCheck{in, map[string]bool{}, map[string]bool{}, map[string]manifest.Where{}}
	checked := 0
	for _, d := range documents {
		p.defined[d.Object.GetKind()+"/"+d.Object.GetName()] = true
		if kind, found, _ := unstructured.NestedString(d.Object.Object, "spec", "names", "kind"); found {
			p.defined["CustomResourceDefinition/"+kind] = true
		}
		if kindOf(d.Object) == nil && d.Object.GroupVersionKind() != quotaKind {
			continue
		}
		if own := d.Object.GetNamespace(); enforce && own != "" && own != namespace {
			return nil, fmt.Errorf("%s: its namespace %q is not that of --namespace, %q; leave out one of the two", d.Where, own, namespace)
		}
		p.addReferable(ctx, d, namespace)
		checked++
		if checked > maxChecked {
			return nil, fmt.Errorf("%s: at most %d pods, workloads, claims and quotas are explained at once; pass them in parts", d.Where, maxChecked)
		}
	}

	reports, skipped := []*report{}, []string(nil)
	for _, d := range documents {
		k, gvk := kindOf(d.Object), d.Object.GroupVersionKind()
		switch {
		case in.fatal != nil:
			return nil, in.fatal
		case gvk == corev1.SchemeGroupVersion.WithKind("Namespace"):
			p.addNamespace(ctx, d.Object)
			continue
		case k == nil && gvk != quotaKind && p.unserved(gvk):
			r := &report{Kind: gvk.Kind, Namespace: cmp.Or(d.Object.GetNamespace(), namespace), Name: d.Object.GetName(), Source: &d.Where}
			r.deny(cause{
				Reason: reason.InvalidObject, Message: fmt.Sprintf("the cluster has no kind %.64q in %.64q", gvk.Kind, d.Object.GetAPIVersion()),
				Remedy: "Check the spelling and case of kind and apiVersion, or install its CRD first.",
			})
			reports = append(reports, r)
			continue
		case k == nil && gvk != quotaKind:
			skipped = append(skipped, gvk.Kind+" ("+d.Object.GetAPIVersion()+")")
			continue
		}
		r := &report{Kind: gvk.Kind, Namespace: cmp.Or(d.Object.GetNamespace(), namespace), Name: cmp.Or(d.Object.GetName(), d.Object.GetGenerateName()), Source: &d.Where}
		reports = append(reports, r)
		var typed client.Object = &v1alpha1.GPUResourceQuota{}
		if k != nil {
			typed = k.empty()
		}
		if !p.read(d, typed, r) {
			continue
		}
		switch object := typed.(type) {
		case *v1alpha1.GPUResourceQuota:
			p.addQuota(ctx, r, d.Object, object)
		case *resourcev1.ResourceClaim:
			p.addClaim(ctx, r, d.Object, object)
		case *resourcev1.ResourceClaimTemplate:
			p.addTemplate(ctx, r, d.Object, object)
		default:
			p.addOwner(ctx, r, k, d.Object, ownerOf(typed))
		}
	}
	if skipped != nil {
		slices.Sort(skipped)
		in.couldNotCheck("%s of other kinds, and any pods that come of those: %s", english.Plural(len(skipped), "document", ""), strings.Join(slices.Compact(skipped), ", "))
	}
	return reports, nil
}

func kindOf(object *unstructured.Unstructured) *kind {
	if i := slices.IndexFunc(kinds, func(k kind) bool { return k.GroupVersionKind == object.GroupVersionKind() }); i >= 0 {
		return &kinds[i]
	}
	return nil
}

// unserved reports whether neither the cluster nor a CRD among the documents has a kind, as when it is misspelt.
func (p *manifestCheck) unserved(gvk schema.GroupVersionKind) bool {
	if p.defined["CustomResourceDefinition/"+gvk.Kind] {
		return false
	}
	// The mapper also knows each kind in lower case, which the server does not.
	_, err := p.client.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	return meta.IsNoMatchError(err) || gvk.Kind == strings.ToLower(gvk.Kind)
}

func decode(d manifest.Document, typed client.Object) error {
	data, err := d.Object.MarshalJSON()
	if err != nil {
		return err
	}
	if found := endlessQuantity.FindSubmatch(data); found != nil {
		return fmt.Errorf("the quantity %.32q has an exponent of over three digits", found[1])
	}
	return json.Unmarshal(data, typed)
}

// read decodes a document, or else completes its report.
func (p *manifestCheck) read(d manifest.Document, typed client.Object, r *report) bool {
	err := decode(d, typed)
	id := r.Kind + "/" + r.Namespace + "/" + r.Name
	earlier, twice := p.seen[id]
	switch {
	case err != nil:
		r.deny(because(reason.InvalidObject, strings.TrimPrefix(err.Error(), "json: ")))
	case r.Name == "":
		r.deny(cause{Reason: reason.InvalidObject, Message: "it has no name", Remedy: "Add metadata.name."})
	case twice && typed.GetName() != "":
		r.Verdict, r.Summary = verdictUnverified, fmt.Sprintf("it would overwrite %s, and only that one is counted", earlier)
	default:
		p.seen[id] = d.Where
		typed.SetNamespace(r.Namespace)
		d.Object.SetNamespace(r.Namespace)
		// What was saved from a cluster has these, and the server takes none of them.
		for _, field := range []string{"resourceVersion", "uid", "managedFields"} {
			unstructured.RemoveNestedField(d.Object.Object, "metadata", field)
		}
		return true
	}
	return false
}

func (p *manifestCheck) addNamespace(ctx context.Context, object *unstructured.Unstructured) {
	if object.GetName() == "" {
		return
	}
	namespace := p.namespace(ctx, object.GetName())
	p.created[namespace.Name] = namespace.UID == ""
	before := maps.Clone(namespace.Labels)
	for name, value := range object.GetLabels() {
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, name, value)
	}
	if p.created[namespace.Name] || !maps.Equal(before, namespace.Labels) {
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, corev1.LabelMetadataName, namespace.Name)
		p.joinTeam(ctx, namespace)
	}
}

// apply makes a dry run of the document itself: an update if the object exists, which it then reads into existing, and else a create.
func (p *manifestCheck) apply(ctx context.Context, object *unstructured.Unstructured, existing client.Object) (a answer, exists bool) {
	if p.created[object.GetNamespace()] {
		p.couldNotCheck("%s: the namespace %s does not exist yet", serverOnly, object.GetNamespace())
		return answer{}, false
	}
	exists = object.GetName() != "" && p.client.Get(ctx, client.ObjectKeyFromObject(object), existing) == nil // The dry run meets any error again.
	a = p.ask(func() error {
		if exists {
			return p.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object.DeepCopy()), client.DryRunAll, client.ForceOwnership, client.FieldOwner("kubectl"))
		}
		return p.client.Create(ctx, object.DeepCopy(), client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict))
	})
	if !a.given && (exists || object.GetKind() != "Pod") { // The trial of a new pod says so itself.
		p.couldNotCheck("whether the server takes a %s as it is written: %s", object.GetKind(), a.whyNotGiven("write one in "+object.GetNamespace()))
	}
	return a, exists
}

// accepts is apply for a document that starts no pod. It sets the report's verdict, and reports false if the server refuses the document.
func (p *manifestCheck) accepts(ctx context.Context, r *report, object *unstructured.Unstructured, existing client.Object) bool {
	a, _ := p.apply(ctx, object, existing)
	r.warn(a.warnings...)
	switch {
	case a.refusal != nil:
		r.deny(a.refusal.explain(change{})...)
	case a.given:
		r.Verdict = verdictAdmitted
	default:
		r.Verdict = verdictUnverified
	}
	return a.refusal == nil
}

// addQuota puts a document's quota in force for the documents after it.
func (p *manifestCheck) addQuota(ctx context.Context, r *report, object *unstructured.Unstructured, quota *v1alpha1.GPUResourceQuota) {
	if !p.accepts(ctx, r, object, &v1alpha1.GPUResourceQuota{}) {
		return
	}
	r.Summary = "it applies to the documents after it"
	if p.ignores(ctx, r.Namespace) {
		r.Summary = routing.IgnoredNotice
		return
	}
	state := p.quotasOf(ctx, r.Namespace)
	p.count(ctx, state, r.Namespace)
	quota.Status = v1alpha1.GPUResourceQuotaStatus{Queued: waiting.Status(state.quotas), Hours: p.hoursOnceApplied(state, quota)} // Applying a quota leaves its status alone.
	if budget.IsTeamQuota(quota) {
		if r.Summary = "Quotient keeps this quota for the namespace's team, and only its spec.queue can be changed"; !state.inTeam() {
			return
		}
		queue := quota.Spec.Queue
		quota.Spec = budget.NewTeamQuota(r.Namespace).Spec
		quota.Spec.Queue, quota.Status.Teams = queue, state.team.reports
	}
	others := slices.DeleteFunc(state.quotas, func(q v1alpha1.GPUResourceQuota) bool { return q.Name == quota.Name })
	state.quotas = budget.Sorted(append(others, *quota))
	state.edited = true

	calculator := budget.NewCalculator(quota)
	for _, limit := range calculator.TotalCaps() {
		if allowed, _ := calculator.Allowed(limit); calculator.Over(limit, state.balance.Used) {
			r.warn(fmt.Sprintf("%s allows %s, and the pods that exist or come before it use %s; none is evicted, but no new one fits",
				limit, limit.Describe(allowed), limit.Describe(calculator.Used(limit, state.balance.Used))))
		}
	}
}

// count adds the pods and claims that exist to the balance, if no quota has counted them yet.
func (p *manifestCheck) count(ctx context.Context, state *quotaState, namespace string) {
	if !state.counted && !p.created[namespace] {
		state.balance.Used = state.balance.Used.Add(p.usage(ctx, p.pods(ctx, namespace)))
		claims := p.claimsIn(ctx, namespace).all
		for i := range claims {
			state.balance.Used = state.balance.Used.Add(p.claimUsage(ctx, &claims[i]))
		}
		state.counted = true
	}
}
