package convert

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	validationfield "k8s.io/apimachinery/pkg/util/validation/field"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/routing"
)

const kind, teamKind = "GPUResourceQuota", "GPUTeam"

var (
	resourceQuotaKind = schema.GroupKind{Kind: "ResourceQuota"}
	tensorFusionKind  = schema.GroupKind{Group: "tensor-fusion.ai", Kind: kind}
)

// maxTotal is the largest cap that the webhook accepts.
var maxTotal = gpu.Amounts{1e12 * gpu.TFlop, 1 << 60}

// quota is a GPUResourceQuota as a person would write it. The API's own type would spell 247.25 TFlops as 247250m.
type quota struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct {
		Enforcement v1alpha1.Enforcement `json:"enforcement,omitempty"`
		Total       struct {
			Requests              caps      `json:"requests,omitzero"`
			Limits                caps      `json:"limits,omitzero"`
			GPUs                  gpuCounts `json:"gpus,omitempty"`
			MaxWorkers            *int64    `json:"maxWorkers,omitempty"`
			AlertThresholdPercent *int64    `json:"alertThresholdPercent,omitempty"`
		} `json:"total,omitzero"`
		Single struct {
			MaxRequests     caps   `json:"maxRequests,omitzero"`
			MaxLimits       caps   `json:"maxLimits,omitzero"`
			DefaultRequests caps   `json:"defaultRequests,omitzero"`
			DefaultLimits   caps   `json:"defaultLimits,omitzero"`
			MaxGPUCount     *int64 `json:"maxGPUCount,omitempty"`
		} `json:"single,omitzero"`
		Queue v1alpha1.QueueSpec `json:"queue,omitzero"`
	} `json:"spec"`

	origin  string
	remarks `json:"-"`
}

func newQuota() *quota {
	return &quota{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind}}
}

// caps holds an amount for each dimension that has one.
type caps [2]*int64

func (c caps) MarshalJSON() ([]byte, error) {
	texts := map[string]string{}
	for _, d := range gpu.Dimensions {
		if c[d] != nil {
			texts[d.String()] = d.Format(*c[d])
		}
	}
	return json.Marshal(texts)
}

// remarks say where the meaning of a quota changes. The warnings are those of the notes that its reader must not miss.
type remarks struct {
	notes, warnings []string
}

func (r *remarks) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *remarks) warn(format string, args ...any) {
	r.note(format, args...)
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// ownerPrefixes start the labels and annotations by which tools recognize their own objects. They would prune a copy that has them.
var ownerPrefixes = []string{
	"meta.helm.sh/", "helm.sh/", "app.kubernetes.io/managed-by", "app.kubernetes.io/instance", "argocd.argoproj.io/",
	"kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "applyset.kubernetes.io/",
}

// copyMetadata keeps what the author wrote, and not what the server set.
func (q *quota) copyMetadata(from field, namespace string) {
	from.only("name", "namespace", "labels", "annotations", "ownerReferences", "finalizers", "generateName", "uid", "resourceVersion",
		"generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink")
	var dropped []string
	pairs := func(f field) map[string]string {
		kept := map[string]string{}
		for _, key := range f.keys() {
			if slices.ContainsFunc(ownerPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
				dropped = append(dropped, key)
			} else if key != corev1.LastAppliedConfigAnnotation {
				kept[key] = f.at(key).text()
			}
		}
		return kept
	}
	m := &q.Metadata
	m.Name = from.at("name").text()
	m.Namespace = from.at("namespace").text()
	m.Labels = pairs(from.at("labels"))
	m.Annotations = pairs(from.at("annotations"))
	for _, key := range []string{"ownerReferences", "finalizers"} {
		if from.at(key).present() {
			dropped = append(dropped, key)
		}
	}
	if len(dropped) > 0 {
		q.note("Left out, since they tie the original to whatever manages it: %s.", strings.Join(dropped, ", "))
	}
	if from.at("deletionTimestamp").present() {
		q.note("The original is being deleted.")
	}

	if m.Namespace == "" {
		m.Namespace = namespace
	} else if namespace != "" && namespace != m.Namespace {
		from.at("namespace").fail("is %.64q, but --namespace is %.64q; leave the flag out", m.Namespace, namespace)
	}
	if m.Name == "" {
		from.at("name").fail("is missing; give the quota a name")
	}
	if errs := validation.ValidateObjectMeta(m, m.Namespace != "", validation.NameIsDNSSubdomain, validationfield.NewPath(from.path)); len(errs) > 0 {
		from.fail("is not valid: %.400s", errs[0])
	}
	if m.Namespace == metav1.NamespaceSystem || m.Namespace == v1alpha1.DefaultNamespace {
		q.note(routing.IgnoredNotice)
	}
}

// names holds the names so far, each as NAMESPACE/NAME.
type names struct {
	used map[string]bool
	// renamed counts the numbered names that were tried for each stem, so that none is tried twice.
	renamed map[string]int
}

func newNames() names { return names{used: map[string]bool{}, renamed: map[string]int{}} }

// take returns a name of at most this length that is not used yet. It is the wanted one if possible.
func (n names) take(namespace, wanted string, length int) string {
	const roomForNumber = 13
	name := strings.TrimRight(wanted[:min(len(wanted), length)], ".-")
	stem := strings.TrimRight(wanted[:min(len(wanted), length-roomForNumber)], ".")
	key := namespace + "/" + stem
	for n.used[namespace+"/"+name] {
		n.renamed[key]++
		name = fmt.Sprintf("%s-%d", stem, n.renamed[key]+1)
	}
	n.used[namespace+"/"+name] = true
	return name
}

// makeUnique renames a quota that would replace an earlier one when both are applied, or the one that Quotient keeps for a team.
func (q *quota) makeUnique(taken names) {
	const maxName = 253
	m := &q.Metadata
	original := m.Name
	taken.used[m.Namespace+"/"+v1alpha1.TeamQuotaName] = true
	switch m.Name = taken.take(m.Namespace, original, maxName); {
	case original == v1alpha1.TeamQuotaName:
		q.note("It is named %s, since %s is the quota that Quotient keeps in a team's namespaces.", m.Name, original)
	case m.Name != original:
		q.note("It is named %s, since an earlier quota here is named %s. Both apply.", m.Name, original)
	}
}
