package usage

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	stored "quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// The errors of Read that only an admin can put right.
var (
	ErrForbidden = errors.New("you may not list GPUUsages, which hold the use of every namespace; an admin can bind you to the ClusterRole quotient-usage-viewer")
	ErrUnserved  = errors.New("the cluster lacks the CRD gpuusages.quotient.dev; an admin adds it by upgrading Quotient and its CRDs")
)

const (
	// pageSize bounds how many records are in memory. One has a few KiB, and about 1 MiB at most.
	pageSize = 200
	// maxWarnings is how many damaged records get a warning of their own.
	maxWarnings = 10
)

// Coverage says how complete the records of a span are.
type Coverage struct {
	// CountedUntil is the latest time that any record has reached, and at most the span's end. It is empty if there is none.
	CountedUntil time.Time
	// Damaged names the records that count only in part, and the copies of such records, which do not count.
	Damaged  []string
	Warnings []string
}

// Read calls visit with each record of the span's months, and keeps none. The namespace is empty for all.
func Read(ctx context.Context, c client.Reader, span Span, namespace string, visit func(*stored.Record)) (Coverage, error) {
	var coverage Coverage
	selector, err := selectorFor(span, namespace)
	if err != nil {
		return coverage, err
	}
	for next := ""; ; {
		var page v1alpha1.GPUUsageList
		switch err := c.List(ctx, &page, &client.ListOptions{LabelSelector: selector, Limit: pageSize, Continue: next}); {
		case apierrors.IsForbidden(err):
			return coverage, ErrForbidden
		case meta.IsNoMatchError(err) || apierrors.IsNotFound(err):
			return coverage, ErrUnserved
		case apierrors.IsResourceExpired(err):
			return coverage, errors.New("listing GPUUsages took so long that the API server dropped the list; try again, or ask for fewer months")
		case err != nil:
			return coverage, fmt.Errorf("listing GPUUsages: %w", err)
		}
		for i := range page.Items {
			record := coverage.decode(&page.Items[i])
			// The name says whose record it is. The labels only narrow the list.
			if record == nil || namespace != "" && record.Namespace != namespace || !record.Month.Before(span.End) || !Month(record.Month).End.After(span.Start) {
				continue
			}
			if until := stored.Earliest(record.CountedUntil, span.End); until.After(coverage.CountedUntil) {
				coverage.CountedUntil = until.UTC()
			}
			visit(record)
		}
		if next = page.Continue; next == "" {
			break
		}
	}
	if more := len(coverage.Damaged) - maxWarnings; more > 0 {
		coverage.Warnings = append(coverage.Warnings, fmt.Sprintf("%d more GPUUsages are damaged. kubectl quotient usage -o json names them all.", more))
	}
	return coverage, nil
}

// selectorFor picks all the months in one list, since an API server may go through every record for each list.
func selectorFor(span Span, namespace string) (labels.Selector, error) {
	selector := labels.Everything()
	if namespace != "" {
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			return nil, fmt.Errorf("%.64q is not the name of a namespace; write one such as team-a, or leave -n out for all", namespace)
		}
		selector = labels.SelectorFromValidatedSet(labels.Set{v1alpha1.LabelNamespace: namespace})
	}
	var months []string
	for month := stored.MonthOf(span.Start); month.Before(span.End); month = month.AddDate(0, 1, 0) {
		if months = append(months, month.Format(stored.MonthLayout)); len(months) > 10*stored.KeptMonths {
			return selector, nil // A span this long needs every record, and its months would make too long a query.
		}
	}
	inMonths, err := labels.NewRequirement(v1alpha1.LabelMonth, selection.In, months)
	if err != nil {
		return nil, fmt.Errorf("selecting the months %s: %w", cmdutil.Some(months), err)
	}
	return selector.Add(*inMonths), nil
}

// decode returns as much of a record as counts, or nil.
func (c *Coverage) decode(object *v1alpha1.GPUUsage) *stored.Record {
	if object.Labels[v1alpha1.LabelDamaged] == "true" {
		c.warn(object.Name, fmt.Sprintf("GPUUsage %s is the copy of a damaged record, so hours of namespace %s in %s may be missing. The copy is not counted; delete it once you have looked at it.",
			object.Name, object.Spec.Namespace, object.Spec.Month))
		return nil
	}
	record, err := stored.Decode(object)
	if err != nil {
		outcome := "What can be read of it is counted."
		if record == nil {
			outcome = "It is not counted."
		}
		c.warn(object.Name, strings.TrimSuffix(err.Error(), ".")+". "+outcome)
	}
	return record
}

func (c *Coverage) warn(name, warning string) {
	if c.Damaged = append(c.Damaged, name); len(c.Damaged) <= maxWarnings {
		c.Warnings = append(c.Warnings, warning)
	}
}
