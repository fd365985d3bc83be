// Package top is `kubectl quotient top`: use against caps, and requested against measured.
package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

// NewCommand returns `top`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	command := &cobra.Command{
		Use:   "top",
		Short: "Show GPU use against budgets and capacity, and requested against measured",
		Example: `  # Which namespaces are near their budget, and which hold GPUs that they do not use
  kubectl quotient top quota -A

  # What each team is guaranteed, borrows and lends
  kubectl quotient top teams

  # How full each node is, and what each of your pods really uses
  kubectl quotient top nodes
  kubectl quotient top pods

  # The GPUs that are claimed through Dynamic Resource Allocation
  kubectl quotient top claims`,
		Args: cobra.ArbitraryArgs,
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("top cannot show %.64q; it shows quota, teams, nodes, pods or claims", args[0])
			}
			return c.Help()
		},
	}
	command.AddCommand(quotas().command(env), teams().command(env), nodes().command(env), pods().command(env), claims().command(env))
	return command
}

// subject is one of the things that top shows, as rows of type T.
type subject[T any] struct {
	// help holds the command's names and texts.
	help *cobra.Command
	noun string
	// namespaced adds the flag -A, and selectable adds -l.
	namespaced, selectable bool
	read                   func(context.Context, client.Reader, view.Scope) (view.Model, []T, error)
	// name returns a row's namespace and name.
	name func(*T) (string, string)
	// orders are the values of --sort-by besides name. The largest comes first.
	orders map[string]func(*T) int64
	// defaultOrder describes the order that read returns, if that is not fullest first.
	defaultOrder string
	// pick, if set, returns the rows that a name stands for, in place of those that have it.
	pick func(rows []T, name string) []T
	// arrange, if set, has the last word on the order.
	arrange func([]T) []T
	print   func(io.Writer, []T, options) error
	// emptyHint says what to do if there is no row. Without it, the model's notes do.
	emptyHint string
}

type options struct {
	output                 cmdutil.Output
	all                    bool
	name, sortBy, selector string
	// quotientNamespace is where the agents' Leases are.
	quotientNamespace string
}

func (o options) wide() bool { return o.output == cmdutil.Wide }

// report is what -o json and -o yaml print.
type report[T any] struct {
	Items []T      `json:"items"`
	Notes []string `json:"notes,omitempty"`
}

func (s subject[T]) command(env *cmdutil.Env) *cobra.Command {
	var o options
	c := s.help
	c.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 1 {
			return fmt.Errorf("top takes one name at most, and got %d; leave them out to see all", len(args))
		}
		return nil
	}
	c.RunE = func(c *cobra.Command, args []string) error {
		if len(args) > 0 {
			o.name = strings.TrimSpace(args[0])
			// `kubectl get -o name` prints the kind and a slash before a name.
			if _, name, ok := strings.Cut(o.name, "/"); ok {
				o.name = name
			}
		}
		return s.run(c.Context(), env, o)
	}
	c.ValidArgsFunction = func(c *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if len(args) == 0 {
			ctx, cancel := context.WithTimeout(c.Context(), cmdutil.CompleteTimeout)
			defer cancel()
			_, rows, _ := s.fetch(ctx, env, o) // A shell has nowhere to show an error.
			for i := range rows {
				if _, name := s.name(&rows[i]); name != "" && strings.HasPrefix(name, prefix) {
					names = append(names, name)
				}
			}
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
	o.output.Bind(c)
	c.Flags().StringVar(&o.sortBy, "sort-by", "", "order by one of "+strings.Join(s.orderNames(), ", ")+" (default: "+cmp.Or(s.defaultOrder, "fullest first")+")")
	// It fails only for a flag that is missing.
	_ = c.RegisterFlagCompletionFunc("sort-by", cobra.FixedCompletions(s.orderNames(), cobra.ShellCompDirectiveNoFileComp))
	c.Flags().StringVar(&o.quotientNamespace, "quotient-namespace", v1alpha1.DefaultNamespace, "the namespace that Quotient is installed in")
	if s.namespaced {
		c.Flags().BoolVarP(&o.all, "all-namespaces", "A", false, "show every namespace")
	}
	if s.selectable {
		c.Flags().StringVarP(&o.selector, "selector", "l", "", "show only what has these labels, such as app=trainer")
	}
	return c
}

func (s subject[T]) orderNames() []string {
	names := []string{"name"}
	for name := range s.orders {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// order reads --sort-by. Rows that it finds equal stay in the default order.
func (s subject[T]) order(text string) (func(a, b T) int, error) {
	key := strings.ToLower(strings.TrimSpace(text))
	switch {
	case key == "":
		return func(T, T) int { return 0 }, nil
	case key == "name":
		return func(a, b T) int {
			namespaceA, nameA := s.name(&a)
			namespaceB, nameB := s.name(&b)
			return cmp.Or(strings.Compare(namespaceA, namespaceB), strings.Compare(nameA, nameB))
		}, nil
	case s.orders[key] != nil:
		return func(a, b T) int { return cmp.Compare(s.orders[key](&b), s.orders[key](&a)) }, nil
	}
	return nil, fmt.Errorf("--sort-by %.64q is not one of %s", text, strings.Join(s.orderNames(), ", "))
}

func (s subject[T]) fetch(ctx context.Context, env *cmdutil.Env, o options) (view.Model, []T, error) {
	selector, err := labels.Parse(o.selector)
	if err != nil {
		return view.Model{}, nil, fmt.Errorf("--selector: %w; an example is app=trainer", err)
	}
	namespace, _, err := env.Namespace(o.all)
	if err != nil {
		return view.Model{}, nil, err
	}
	c, err := env.Connect()
	if err != nil {
		return view.Model{}, nil, err
	}
	return s.read(ctx, c, view.Scope{Namespace: namespace, QuotientNamespace: o.quotientNamespace, Selector: selector})
}

func (s subject[T]) run(ctx context.Context, env *cmdutil.Env, o options) error {
	order, err := s.order(o.sortBy)
	if err != nil {
		return err
	}
	model, rows, err := s.fetch(ctx, env, o)
	if err != nil {
		return err
	}
	var where, elsewhere string
	if model.Namespace != "" && s.namespaced {
		where = " in namespace " + model.Namespace
		elsewhere = " -A looks in every namespace."
	}
	if o.name != "" {
		if rows = s.named(rows, o.name); len(rows) == 0 {
			missing := fmt.Sprintf("found no %s named %.253q%s; leave the name out to see those that there are", s.noun, o.name, where)
			return errors.New(strings.Join(append([]string{missing}, model.Notes...), ". "))
		}
	}
	slices.SortStableFunc(rows, order)
	if s.arrange != nil {
		rows = s.arrange(rows)
	}
	return o.output.Print(env.Out, report[T]{rows, model.Notes}, func() error {
		hint, notes := s.emptyHint, model.Notes
		if len(rows) == 0 && hint == "" {
			hint, notes = strings.Join(notes, " "), nil
		}
		if len(rows) > 0 {
			err = s.print(env.Out, rows, o)
		} else {
			fmt.Fprintln(env.ErrOut, cmdutil.Text(fmt.Sprintf("Found no %s%s. %s%s", s.noun, where, hint, elsewhere)))
		}
		for _, note := range notes {
			fmt.Fprintln(env.ErrOut, "note:", cmdutil.Text(note))
		}
		return err
	})
}

// named returns the rows that the argument NAME asks for.
func (s subject[T]) named(rows []T, name string) []T {
	if s.pick != nil {
		return s.pick(rows, name)
	}
	return slices.DeleteFunc(rows, func(row T) bool {
		_, own := s.name(&row)
		return own != name
	})
}

// build reads the cluster and makes its model.
func build(ctx context.Context, c client.Reader, s view.Scope, required view.Kind, others ...view.Kind) (view.Model, error) {
	in, err := view.Read(ctx, c, s, required, others...)
	if err != nil {
		return view.Model{}, err
	}
	return view.Build(in, time.Now()), nil
}
