package team

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

// Use is what the pods of a team and of its children hold and wait for.
type Use struct {
	// Borrowed is the part of Used that is outside the team's guarantee.
	Used, Borrowed, Queued gpu.Usage
}

// Figure is a team's state in one amount, in the unit of that cap.
type Figure struct {
	Cap budget.Cap
	// Guaranteed and Max are nil unless they name the amount.
	Guaranteed, Max              *int64
	Used, Borrowed, Lent, Queued int64
}

// Inside returns what is used of the guarantee.
func (f Figure) Inside() int64 { return f.Used - f.Borrowed }

// Idle returns what the team does not use of its guarantee. That includes Lent.
func (f Figure) Idle() int64 {
	if f.Guaranteed == nil {
		return 0
	}
	return max(*f.Guaranteed-f.Inside(), 0)
}

// Name returns the amount as tables show it: "tflops", "vram", or a key of gpus.
func (f Figure) Name() string {
	if key, inGPUs := f.Cap.Key(); inGPUs {
		return key
	}
	return f.Cap.TeamField()
}

// Figures returns those of each team: one for each amount that it names, or else one for the GPUs of all models.
// healthy is the cluster's healthy GPUs.
func (tree *Tree) Figures(uses map[*Team]Use, healthy gpu.Usage) map[*Team][]Figure {
	figures := make(map[*Team][]Figure, len(tree.All))
	for _, t := range tree.All {
		figures[t] = t.figures(uses[t])
	}
	for limit, caps := range tree.guaranteedCaps() {
		free := caps.Used(limit, healthy)
		for _, top := range tree.Top {
			free = max(free-caps.Used(limit, uses[top].Used), 0)
		}
		lending{figures, uses, limit, caps}.share(tree.Top, free, 0)
	}
	return figures
}

func (t *Team) figures(use Use) []Figure {
	guaranteed, capped := t.Guaranteed.caps(), t.Max.caps()
	named := slices.Concat(guaranteed, slices.DeleteFunc(slices.Clone(capped), func(limit budget.Cap) bool { return slices.Contains(guaranteed, limit) }))
	if len(named) == 0 {
		named = []budget.Cap{budget.GPUsCap(gpu.AnyModel)}
	}
	figures := make([]Figure, 0, len(named)+1)
	for _, limit := range named {
		f, caps := Figure{Cap: limit}, t.MaxCaps
		if allowed, _ := t.MaxCaps.Allowed(limit); slices.Contains(capped, limit) {
			f.Max = &allowed
		}
		if allowed, _ := t.GuaranteeCaps.Allowed(limit); slices.Contains(guaranteed, limit) {
			f.Guaranteed, caps = &allowed, t.GuaranteeCaps
		}
		f.Used, f.Queued = caps.Used(limit, use.Used), caps.Used(limit, use.Queued)
		f.Borrowed = min(caps.Used(limit, use.Borrowed), f.Used)
		figures = append(figures, f)
	}
	if f, concerns := otherModels(named, use); concerns {
		figures = append(figures, f)
	}
	return figures
}

// otherModels returns the figure of the GPUs that none of these caps counts by model, and reports whether the team holds or waits for any.
// Without it, a team that is guaranteed H100s and borrows T4s would seem to borrow nothing.
func otherModels(named []budget.Cap, use Use) (Figure, bool) {
	var keys []string
	for _, limit := range named {
		if key, inGPUs := limit.Key(); inGPUs {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return !gpu.Key{Name: key}.IsPattern() }) {
		return Figure{}, false
	}
	other := gpu.Keys(append(keys, gpu.OtherModels))[len(keys)]
	f := Figure{Cap: budget.GPUsCap(gpu.OtherModels), Used: other.Count(use.Used.Cards), Queued: other.Count(use.Queued.Cards)}
	f.Borrowed = min(other.Count(use.Borrowed.Cards), f.Used)
	return f, f.Used > 0 || f.Queued > 0
}

// lending works out Lent in one amount. Borrowers are taken to use first the GPUs that no guarantee covers, and then the same share of each idle guarantee.
type lending struct {
	figures map[*Team][]Figure
	uses    map[*Team]Use
	limit   budget.Cap
	caps    budget.Calculator
}

func (l lending) figure(t *Team) *Figure {
	if i := slices.IndexFunc(l.figures[t], func(f Figure) bool { return f.Cap == l.limit }); i >= 0 {
		return &l.figures[t][i]
	}
	return &Figure{}
}

// idle returns that of a team that names the amount, and else that of its children.
func (l lending) idle(t *Team) (sum int64) {
	if f := l.figure(t); f.Guaranteed != nil {
		return f.Idle()
	}
	for _, child := range t.Children {
		sum = gpu.Sum(sum, l.idle(child))
	}
	return sum
}

// share sets Lent for the teams of one level, and for those below. free is what they could have without an eviction, and lentAbove what their parent has lent.
func (l lending) share(teams []*Team, free, lentAbove int64) {
	idle, borrowed := int64(0), lentAbove
	for _, t := range teams {
		idle, borrowed = gpu.Sum(idle, l.idle(t)), gpu.Sum(borrowed, l.caps.Used(l.limit, l.uses[t].Borrowed))
	}
	lent, unowned := max(min(idle-free, borrowed), 0), max(free-idle, 0)
	for _, t := range teams {
		own := gpu.Scale(l.idle(t), lent, max(idle, 1))
		if f := l.figure(t); f.Guaranteed != nil {
			f.Lent = own
		}
		l.share(t.Children, gpu.Sum(l.idle(t)-own, unowned), own)
	}
}

// API returns the figure as a status holds it.
func (f Figure) API() v1alpha1.TeamAmount {
	reported := func(amount int64) v1alpha1.ReportedAmount {
		if d, isAmount := f.Cap.Dimension(); isAmount {
			return v1alpha1.ReportedAmount{Quantity: d.Quantity(amount)}
		}
		return v1alpha1.ReportedAmount{Quantity: *resource.NewMilliQuantity(amount, resource.DecimalSI)}
	}
	amount := v1alpha1.TeamAmount{Resource: f.Cap.Resource(), Used: reported(f.Used), Borrowed: reported(f.Borrowed), Lent: reported(f.Lent), Queued: reported(f.Queued)}
	if f.Guaranteed != nil {
		amount.Guaranteed = new(reported(*f.Guaranteed))
	}
	if f.Max != nil {
		amount.Max = new(reported(*f.Max))
	}
	return amount
}

// FiguresFromAPI reads the amounts of a status. It leaves out those that this release does not know.
func FiguresFromAPI(amounts []v1alpha1.TeamAmount) (figures []Figure) {
	for i := range amounts {
		amount := &amounts[i]
		limit, known := capOf(amount.Resource)
		if !known {
			continue
		}
		value := func(reported v1alpha1.ReportedAmount) int64 {
			if d, isAmount := limit.Dimension(); isAmount {
				return d.Value(reported.Quantity)
			}
			return gpu.Scaled(reported.Quantity, resource.Milli)
		}
		f := Figure{Cap: limit, Used: value(amount.Used), Borrowed: value(amount.Borrowed), Lent: value(amount.Lent), Queued: value(amount.Queued)}
		if amount.Guaranteed != nil {
			f.Guaranteed = new(value(*amount.Guaranteed))
		}
		if amount.Max != nil {
			f.Max = new(value(*amount.Max))
		}
		figures = append(figures, f)
	}
	return figures
}

func capOf(name string) (budget.Cap, bool) {
	for _, limit := range []budget.Cap{budget.TotalTFlopsRequest, budget.TotalVRAMRequest} {
		if limit.Resource() == name {
			return limit, true
		}
	}
	key, inGPUs := strings.CutPrefix(name, "gpus.")
	return budget.GPUsCap(key), inGPUs && key != ""
}

// Summary returns the columns of `kubectl get`.
func Summary(figures []Figure) v1alpha1.TeamSummary {
	column := func(of func(Figure) *int64) string {
		var cells []string
		for _, f := range figures {
			if amount := of(f); amount != nil {
				cells = append(cells, fmt.Sprintf("%.63s=%s", f.Name(), f.Cap.Abbreviate(*amount)))
			}
		}
		return cmp.Or(strings.Join(cells, ","), "-")
	}
	ifAny := func(amount int64) *int64 {
		if amount == 0 {
			return nil
		}
		return &amount
	}
	return v1alpha1.TeamSummary{
		Used:       column(func(f Figure) *int64 { return &f.Used }),
		Guaranteed: column(func(f Figure) *int64 { return f.Guaranteed }),
		Borrowed:   column(func(f Figure) *int64 { return ifAny(f.Borrowed) }),
		Lent:       column(func(f Figure) *int64 { return ifAny(f.Lent) }),
		Max:        column(func(f Figure) *int64 { return f.Max }),
	}
}
