// Package usage is `kubectl quotient usage`: who used how many GPU-hours, from the GPUUsage records. The dashboard reads them through it too.
package usage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	stored "quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const (
	formatTable = "table"
	formatCSV   = "csv"
	formatJSON  = "json"
)

var formats = []string{formatTable, formatCSV, formatJSON}

type options struct {
	dates
	by, format string
	// prices is nil without --price.
	prices *string
	all    bool
}

// NewCommand returns `usage`.
func NewCommand(env *cmdutil.Env) *cobra.Command { return newCommand(env, time.Now) }

func newCommand(env *cmdutil.Env, now func() time.Time) *cobra.Command {
	command := &cobra.Command{
		Use:   "usage",
		Short: "Report who used how many GPU-hours, and what they cost",
		Long: `Report who used how many GPU-hours, and what they cost. By default it covers this month and all namespaces.

Days and months are those of UTC. --since and --until both include the day or the month that they name.

GPU-HOURS, TFLOP-HOURS and GIB-HOURS are what pods and claims reserved, and COST is that of those GPU-hours. OBSERVED is the part of
them whose use an agent measured. Of that part, MEASURED is the GPU-hours of work done, and IDLE those in which none was. "-" is not known.`,
		Example: `  # This month, by namespace
  kubectl quotient usage

  # Last month's bill for each team, for a spreadsheet
  kubectl quotient usage --month last-month --by team,model --price H100=2.50,T4=0.35 -o csv

  # Each user of one namespace, day by day
  kubectl quotient usage -n vision --since '3 Nov 2026' --until yesterday --by day,user`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("usage takes no argument, and got %.64q; quote a date that has spaces, as in --month 'Nov 2026', and name a namespace with -n", args[0])
			}
			return nil
		},
	}
	var o options
	flags := command.Flags()
	month := flags.String("month", "", "the month to cover, such as 2026-11, 'Nov 2026', November or last-month (default: this month)")
	since := flags.String("since", "", "the first day to cover, such as 2026-11-03, '3 Nov 2026', yesterday or 7d (default: the start of the month of --until)")
	until := flags.String("until", "", "the last day to cover, which is included (default: today)")
	by := flags.StringArray("by", []string{byNamespace.String()}, "the `columns` to group by, of "+strings.Join(columnNames[:], ", "))
	prices := flags.StringArray("price", nil, "the `prices` of a GPU-hour by model, with the keys of a quota's gpus, such as H100=2.50,other=1")
	flags.StringVarP(&o.format, "output", "o", formatTable, "output `format`: table, csv or json")
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "cover every namespace, as it does without -n")
	days := []string{"today", "yesterday", "7d", "last-week", "last-month"}
	for flag, values := range map[string][]string{"output": formats, "by": columnNames[:], "month": {"this-month", "last-month"}, "since": days, "until": days} {
		// It fails only for a flag that does not exist.
		_ = command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	command.RunE = func(c *cobra.Command, _ []string) error {
		ifGiven := func(flag, value string) *string {
			if flags.Changed(flag) {
				return &value
			}
			return nil
		}
		o.dates = dates{ifGiven("month", *month), ifGiven("since", *since), ifGiven("until", *until)}
		o.by, o.prices = strings.Join(*by, ","), ifGiven("price", strings.Join(*prices, ","))
		return run(c.Context(), env, o, now())
	}
	return command
}

// emptyReport checks the flags, before anything is asked of the cluster.
func (o options) emptyReport(env *cmdutil.Env, now time.Time) (*report, error) {
	span, err := o.span(now)
	if err != nil {
		return nil, err
	}
	by, err := parseColumns(o.by)
	if err != nil {
		return nil, err
	}
	var p prices
	if o.prices != nil {
		if p, err = parsePrices(*o.prices); err != nil {
			return nil, err
		}
	}
	namespace := *env.Flags.Namespace // The context's namespace does not narrow a report.
	if o.all {
		namespace = ""
	}
	return newReport(span, namespace, by, p), nil
}

func run(ctx context.Context, env *cmdutil.Env, o options, now time.Time) error {
	format := strings.ToLower(strings.TrimSpace(o.format))
	if !slices.Contains(formats, format) {
		return fmt.Errorf("-o %.64q is not one of %s", o.format, strings.Join(formats, ", "))
	}
	r, err := o.emptyReport(env, now)
	if err != nil {
		return err
	}
	c, err := env.Connect()
	if err != nil {
		return err
	}
	r.Coverage, err = Read(ctx, c, r.span, r.namespace, r.add)
	if errors.Is(err, ErrForbidden) {
		return fmt.Errorf("%w. Without it, kubectl quotient top quota shows what is used of your own budgets in hours", err)
	} else if err != nil {
		return err
	}
	warnings := r.warnings(now)
	switch format {
	case formatJSON:
		err = r.printJSON(env.Out, warnings)
	case formatCSV:
		err = r.printCSV(env.Out)
	default:
		err = r.printTable(env.Out)
	}
	if format != formatJSON { // The JSON has it in its fields.
		fmt.Fprintln(env.ErrOut, cmdutil.Text(r.summary()))
	}
	for _, warning := range warnings {
		fmt.Fprintln(env.ErrOut, "warning:", cmdutil.Text(warning))
	}
	return err
}

// summary says what the report covers.
func (r *report) summary() string {
	where := "all namespaces"
	if r.namespace != "" {
		where = "namespace " + r.namespace
	}
	covered := fmt.Sprintf("%s in UTC, in %s.", r.span, where)
	counted := ""
	if !r.CountedUntil.IsZero() {
		counted = " The records are counted up to " + r.CountedUntil.Format(time.DateTime) + " UTC."
	}
	if len(r.rows) == 0 {
		return "Found no use of GPUs for " + covered + counted + " New use is recorded within five minutes."
	}
	return "This covers " + covered + counted
}

func (r *report) warnings(now time.Time) []string {
	all := slices.Clone(r.Warnings)
	if oldest := KeptMonths(now)[stored.KeptMonths]; r.span.Start.Before(oldest) {
		all = append(all, fmt.Sprintf("Records are kept for %d months, so those before %s are gone.", stored.KeptMonths, oldest.Format(stored.MonthLayout)))
	}
	if models := r.unpriced(); len(models) > 0 {
		all = append(all, fmt.Sprintf("These models have no price, so the cost leaves out their %.2f GPU-hours: %s. Add them to --price, or other=PRICE for all of them.",
			r.total.unpricedHours(), strings.Join(models, ", ")))
		// A price list may well name models that nobody used. That points to a typing error only while a model lacks a price.
		if keys := r.prices.unused(r.models()); len(keys) > 0 {
			all = append(all, fmt.Sprintf("These keys of --price match no model that was used: %s.", strings.Join(keys, ", ")))
		}
	}
	return all
}

// KeptMonths returns the start of each month that can have records, the present one first.
func KeptMonths(now time.Time) []time.Time {
	months := make([]time.Time, stored.KeptMonths+1)
	for i := range months {
		months[i] = stored.MonthOf(now).AddDate(0, -i, 0)
	}
	return months
}
