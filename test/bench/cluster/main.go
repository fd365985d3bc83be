// Command cluster measures Quotient on sandboxes, each figure beside its baseline from the same run. It needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

var (
	quotient = flag.String("quotient", "", "the path of that program")
	only     = flag.String("only", "", "a comma list of the parts to run")
	profiles = flag.String("profiles", "", "a folder for CPU and heap profiles, which slow the rounds a little")
	rounds   = flag.Int("rounds", 3, "the number of rounds of each side")
)

var parts = []struct {
	name string
	run  func(context.Context, *table)
}{
	{"admission", admission},
	{"replicas", replicas},
	{"scheduling", scheduling},
	{"growth", growth},
	{"freeing", freeing},
	{"overload", overload},
	{"backlog", backlog},
	{"queue", queue},
	{"queues", queues},
	{"teams", teams},
	{"usage", usage},
}

// failure is what check panics with. It ends the run, and stops its sandbox on the way.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func main() {
	flag.Parse()
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var names []string
	for _, part := range parts {
		names = append(names, part.name)
	}
	wanted := strings.FieldsFunc(*only, func(r rune) bool { return r == ',' || r == ' ' })
	if i := slices.IndexFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }); i >= 0 {
		return fmt.Errorf("there is no part %q; choose from %s", wanted[i], strings.Join(names, ","))
	}
	t := &table{Writer: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	fmt.Fprintln(t, "\nMEASURE\tQUOTIENT\tBASELINE\tRATIO\tTARGET\t")
	defer func() {
		_ = t.Flush()
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause
		default:
			panic(cause)
		}
	}()
	for _, part := range parts {
		if len(wanted) == 0 || slices.Contains(wanted, part.name) {
			progress("%s", part.name)
			part.run(ctx, t)
		}
	}
	return nil
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
