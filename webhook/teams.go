package webhook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/team"
)

// +kubebuilder:rbac:groups=quotient.dev,resources=gputeams,verbs=get;list

// validateTeam checks a team's fields against each other, and against the teams above, beside and below it.
func (h *handlers) validateTeam(ctx context.Context, request admission.Request) admission.Response {
	var t, old v1alpha1.GPUTeam
	if err := decode(request.Object.Raw, &t); err != nil {
		return deny(fmt.Errorf("the team cannot be decoded: %w", err))
	}
	// A team that got in unchecked must still be able to lose a label or a finalizer.
	if decode(request.OldObject.Raw, &old) == nil && old.Name != "" && equality.Semantic.DeepEqual(old.Spec, t.Spec) {
		return admission.Allowed("")
	}
	warnings, err := h.admitTeam(ctx, &t)
	if err != nil {
		return deny(err)
	}
	return admission.Allowed("").WithWarnings(warnings...)
}

func (h *handlers) admitTeam(ctx context.Context, t *v1alpha1.GPUTeam) ([]string, error) {
	inventory, err := h.inventory(ctx)
	if err != nil {
		return nil, unavailable(err)
	}
	warnings, problems := checkTeamFields(&t.Spec, inventory.ModelNames())
	if len(problems) > 0 {
		return nil, errors.New("invalid team: " + strings.Join(problems, ". "))
	}
	relatives, err := h.relativesOf(ctx, t)
	if err != nil {
		return nil, unavailable(fmt.Errorf("reading the other teams: %w", err))
	}
	before := team.TreeOf(slices.Collect(maps.Values(relatives)))
	relatives[t.Name] = *t
	after := team.TreeOf(slices.Collect(maps.Values(relatives)))
	if problem := after.NewProblem(before); problem != nil {
		return nil, fmt.Errorf("invalid team: %w", problem)
	}
	if problem := after.Team(t.Name).Problem; problem != nil {
		warnings = append(warnings, problem.Error()+". Until then the team does not borrow")
	}
	overlaps, err := h.overlapWarnings(ctx, after.Team(t.Name))
	if err != nil {
		return nil, unavailable(err)
	}
	return append(warnings, overlaps...), nil
}

// checkTeamFields returns warnings and problems as checkGPUCaps does, for all that needs no other team.
func checkTeamFields(spec *v1alpha1.GPUTeamSpec, models []string) (warnings, problems []string) {
	if spec.Parent != "" && len(validation.IsDNS1123Subdomain(spec.Parent)) > 0 {
		problems = append(problems, fmt.Sprintf("spec.parent: %q cannot be the name of a team; use lower-case letters, digits, - and . as in its metadata.name", spec.Parent))
	}
	check := func(path string, amounts v1alpha1.TeamAmounts) {
		doubts, faults := checkGPUCaps(path+".gpus", amounts.GPUs, models)
		warnings, problems = append(warnings, doubts...), append(problems, faults...)
		for _, d := range gpu.Dimensions {
			_, doubts, faults = checkAmount(path, d, amounts.Resources, maxTotal[d])
			warnings, problems = append(warnings, doubts...), append(problems, faults...)
		}
	}
	check("spec.guaranteed", spec.Guaranteed)
	check("spec.max", spec.Max)
	doubts, faults := checkHours("spec.hours", spec.Hours, models)
	warnings, problems = append(warnings, doubts...), append(problems, faults...)
	if spec.NamespaceSelector != nil && team.Amounts(spec.Guaranteed).IsZero() {
		warnings = append(warnings, "the team has no guarantee, so all of its pods borrow and may be evicted. It denies ResourceClaims, and pods that no Job or ReplicaSet would replace, "+
			"such as notebooks, unless those have the annotation "+v1alpha1.AnnotationBorrow+`: "true"`)
	}
	if g := spec.Guaranteed; g.TFlops != nil && g.VRAM == nil && len(g.GPUs) == 0 {
		warnings = append(warnings, "the guarantee names only TFlops, so pods that ask for little compute can hold any amount of VRAM inside it; name vram or gpus too")
	}
	if s := spec.NamespaceSelector; s != nil && len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
		warnings = append(warnings, "the team takes every namespace that no other does; label those of your GPU infrastructure, such as a device plugin's, "+v1alpha1.LabelIgnore+"=true")
	}
	return warnings, problems
}

// relativesOf returns the stored teams that a team's spec could contradict, and its own stored version. They are read live,
// since a file's teams arrive faster than a watch delivers them.
func (h *handlers) relativesOf(ctx context.Context, t *v1alpha1.GPUTeam) (map[string]v1alpha1.GPUTeam, error) {
	found := map[string]v1alpha1.GPUTeam{}
	// A cycle ends at the team itself, and one level too many shows that the tree is too deep.
	for name, level := t.Name, 0; name != "" && level <= team.MaxDepth; level++ {
		var stored v1alpha1.GPUTeam
		if err := h.live.Get(ctx, client.ObjectKey{Name: name}, &stored); err == nil {
			found[name] = stored
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
		if name = stored.Spec.Parent; level == 0 {
			name = t.Spec.Parent
		}
	}
	addChildren := func(parent string) ([]v1alpha1.GPUTeam, error) {
		var children v1alpha1.GPUTeamList
		err := h.live.List(ctx, &children, client.MatchingFields{"spec.parent": parent})
		for _, child := range children.Items {
			found[child.Name] = child
		}
		return children.Items, err
	}
	if t.Spec.Parent != "" && !team.Amounts(t.Spec.Guaranteed).IsZero() {
		if _, err := addChildren(t.Spec.Parent); err != nil {
			return nil, err
		}
	}
	children, err := addChildren(t.Name)
	if err != nil || len(children) == 0 {
		return found, err
	}
	var all v1alpha1.GPUTeamList // Few teams have children, and one list is quicker than one for each of those.
	err = h.live.List(ctx, &all)
	for _, other := range all.Items {
		found[other.Name] = other
	}
	return found, err
}

// overlapWarnings names a namespace that both this team and another one select.
func (h *handlers) overlapWarnings(ctx context.Context, t *team.Team) ([]string, error) {
	members, err := h.members(ctx)
	if err != nil || t.Selector == nil {
		return nil, err
	}
	if overlap := members.OverlapWith(t); overlap != nil {
		return []string{overlap.Describe()}, nil
	}
	return nil, nil
}
