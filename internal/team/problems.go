package team

import (
	"fmt"
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// ProblemKind says what is wrong with a team. It is the reason of its condition Ready.
type ProblemKind string

const (
	// ParentMissing is for a team whose parent does not exist, or does not yet.
	ParentMissing ProblemKind = v1alpha1.ReasonParentMissing
	// ParentHasNamespaces is for a team whose parent has a selector. The parent then has no children.
	ParentHasNamespaces ProblemKind = v1alpha1.ReasonParentHasNamespaces
	// Cycle is for a team that is among its own ancestors.
	Cycle ProblemKind = v1alpha1.ReasonCycle
	// TooDeep is for a team below the last level, and for one below a cycle.
	TooDeep ProblemKind = v1alpha1.ReasonTooDeep
	// InvalidSelector is for a team whose selector cannot be read. It takes no namespace.
	InvalidSelector ProblemKind = v1alpha1.ReasonInvalidSelector
	// GuaranteeAboveMax is for a team that could never use all of its guarantee.
	GuaranteeAboveMax ProblemKind = v1alpha1.ReasonGuaranteeAboveMax
	// ChildrenExceed is for a team whose children are guaranteed more than it is.
	ChildrenExceed ProblemKind = v1alpha1.ReasonChildrenExceed
)

// ProblemError says why a team does not work as its spec says.
type ProblemError struct {
	Kind         ProblemKind
	Team, Parent string
	// Cap, Promised and Allowed are set where amounts contradict each other.
	Cap               budget.Cap
	Promised, Allowed int64
	// Cause is what is wrong with a selector.
	Cause string
}

func (p *ProblemError) Error() string {
	switch p.Kind {
	case ParentMissing:
		return fmt.Sprintf("team %q has the parent %q, which does not exist; add that team, or remove the parent", p.Team, p.Parent)
	case ParentHasNamespaces:
		return fmt.Sprintf("team %q has the parent %q, which has a namespaceSelector, and only a team without children may; move that selector to a child", p.Team, p.Parent)
	case InvalidSelector:
		return fmt.Sprintf("the namespaceSelector of team %q is not valid: %.300s; a valid example is {matchLabels: {team: vision}}", p.Team, p.Cause)
	case Cycle:
		return fmt.Sprintf("team %q is its own ancestor, through its parent %q; remove one of the parents", p.Team, p.Parent)
	case TooDeep:
		return fmt.Sprintf("team %q is more than %d levels deep; give it a parent that is nearer to the top", p.Team, MaxDepth)
	case GuaranteeAboveMax:
		return fmt.Sprintf("team %q is guaranteed %s, and its max is %s; lower the guarantee, or raise the max", p.Team, p.describe(p.Promised), p.Cap.Describe(p.Allowed))
	default:
		return fmt.Sprintf("the children of team %q are guaranteed %s, and the team itself %s; lower theirs, or raise its own", p.Team, p.describe(p.Promised), p.Cap.Describe(p.Allowed))
	}
}

func (p *ProblemError) describe(amount int64) string {
	return p.Cap.Describe(amount) + " in " + p.Cap.TeamField()
}

// NewProblem returns the first problem of the tree that an earlier one did not have, or had less of. A missing parent is none,
// since teams may be applied in any order.
func (tree *Tree) NewProblem(before *Tree) *ProblemError {
	var found *ProblemError
	for _, t := range tree.All {
		now := t.Problem
		if now == nil || now.Kind == ParentMissing {
			continue
		}
		if old := before.Team(t.Name); old != nil && old.Problem != nil && old.Problem.covers(now) {
			continue
		}
		if found == nil || found.Kind == TooDeep && now.Kind == Cycle { // The teams below a cycle only follow from it.
			found = now
		}
	}
	return found
}

// covers reports whether another problem is the same, and no worse.
func (p *ProblemError) covers(other *ProblemError) bool {
	return p.Kind == other.Kind && p.Cap == other.Cap && p.Cause == other.Cause && other.Promised-other.Allowed <= p.Promised-p.Allowed
}

// checkAncestors returns why a team cannot be put below its parent, or nil.
func (tree *Tree) checkAncestors(t *Team) *ProblemError {
	if t.Parent != "" && tree.byName[t.Parent] == nil {
		return &ProblemError{Kind: ParentMissing, Team: t.Name, Parent: t.Parent}
	}
	above := t
	for range MaxDepth {
		switch above = tree.byName[above.Parent]; above {
		case nil:
			if t.Parent != "" && tree.byName[t.Parent].Selector != nil {
				return &ProblemError{Kind: ParentHasNamespaces, Team: t.Name, Parent: t.Parent}
			}
			return nil
		case t:
			return &ProblemError{Kind: Cycle, Team: t.Name, Parent: t.Parent}
		}
	}
	return &ProblemError{Kind: TooDeep, Team: t.Name, Parent: t.Parent}
}

// checkAmounts returns the first amount in which a team's guarantee is above its max or below those of its children, or nil.
func (t *Team) checkAmounts() *ProblemError {
	for _, limit := range amountCaps(t.MaxCaps) {
		allowed, capped := t.MaxCaps.Allowed(limit)
		if promised := t.Guaranteed.promised(limit, t.MaxCaps); capped && promised > allowed {
			return &ProblemError{Kind: GuaranteeAboveMax, Team: t.Name, Cap: limit, Promised: promised, Allowed: allowed}
		}
	}
	allGPUs := budget.GPUsCap(gpu.AnyModel)
	for _, limit := range append(amountCaps(t.GuaranteeCaps), allGPUs) {
		allowed, capped := t.GuaranteeCaps.Allowed(limit)
		if limit == allGPUs && len(t.Guaranteed.GPUs) > 0 {
			allowed, capped = t.Guaranteed.promised(limit, t.GuaranteeCaps), true
		}
		var promised int64
		for _, child := range t.Children {
			promised = gpu.Sum(promised, child.Guaranteed.promised(limit, t.GuaranteeCaps))
		}
		if (capped || t.Guaranteed.IsZero()) && promised > allowed {
			return &ProblemError{Kind: ChildrenExceed, Team: t.Name, Cap: limit, Promised: promised, Allowed: allowed}
		}
	}
	return nil
}

// amountCaps returns the caps that Amounts can name.
func amountCaps(c budget.Calculator) []budget.Cap {
	return slices.DeleteFunc(c.TotalCaps(), func(limit budget.Cap) bool {
		_, inGPUs := limit.Key()
		return !inGPUs && limit != budget.TotalTFlopsRequest && limit != budget.TotalVRAMRequest
	})
}
