//go:build gpu && linux && cgo

// Package gpu checks on a real card what the stand-ins cannot: that NVML and MPS do what the agent relies on. It runs the
// agent's own discovery, supervisor, caps and watchdog around CUDA processes. A container here is a set of those processes.
//
// `make gpu-suite` builds it. It needs root, an idle card, NVIDIA's driver and PyTorch, and changes no setting of any card.
package gpu

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"text/tabwriter"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/nvml"
	"quotient.dev/quotient/test/internal/expect"
)

var (
	python     = flag.String("python", "python3", "a Python of version 3.10 or later that has PyTorch")
	driverRoot = flag.String("driver-root", "/", "the folder that the driver is installed under")
	only       = flag.String("gpu", "", "the UUID of the card to use (default: the first that is idle)")
)

var (
	must, eventually = expect.Must, expect.Eventually

	// interrupted ends on Ctrl-C. MPS detaches itself, and would outlive a suite that just exited.
	interrupted, interrupt = context.WithCancel(context.Background())

	driver    *nvml.Driver
	inventory device.Inventory
	card      device.Card
	table     = tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
)

func TestMain(m *testing.M) {
	flag.Parse()
	log.SetLogger(logr.Discard())
	if testing.Verbose() {
		log.SetLogger(funcr.New(func(_, line string) { fmt.Println(line) }, funcr.Options{}))
	}
	if err := prepare(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "gpu.test cannot run here:", err)
		os.Exit(1)
	}
	fmt.Printf("Using %s, a %s, with driver %s. This takes a few minutes.\n", card.UUID, card.Model, inventory.DriverVersion)
	fmt.Fprintln(table, "\nCHECK\tMEASURED\tTARGET\tRESULT")
	// Tenants have MPS's folder mounted there.
	if os.Mkdir(mps.PipePath, 0o755) == nil {
		defer os.Remove(mps.PipePath)
	}
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(signalled, func() {
		stop()
		interrupt()
		fmt.Fprintln(os.Stderr, "Stopping MPS and the check that is under way.")
	})
	m.Run()
	_ = table.Flush()
}

func prepare(ctx context.Context) (err error) {
	driver = nvml.New(nvml.Options{DriverRoot: *driverRoot})
	if inventory, err = driver.Inventory(ctx); err != nil {
		return fmt.Errorf("it needs an NVIDIA GPU: %w", err)
	}
	i := slices.IndexFunc(inventory.Cards, func(c device.Card) bool {
		usage, err := driver.Usage(ctx, c.UUID)
		return err == nil && len(usage.Processes) == 0 && c.Problem == nil && !c.MIG && mps.Supports(c.Compute) && (*only == "" || *only == c.UUID)
	})
	if i < 0 {
		return fmt.Errorf("it needs an idle NVIDIA GPU of Volta or later with MIG off, and none of the %d here will do; see nvidia-smi, and check -gpu", len(inventory.Cards))
	}
	card = inventory.Cards[i]
	if found, err := exec.LookPath(*python); err == nil {
		*python, _ = filepath.Abs(found) // Tenants run in another folder. If this fails, so does the check below.
	}
	if out, err := exec.CommandContext(ctx, *python, "-c", "import torch; assert torch.version.cuda, 'it was built without CUDA'").CombinedOutput(); err != nil {
		return fmt.Errorf("it needs PyTorch; install that, or name another interpreter with -python: %w\n%s", err, out)
	}
	if os.Geteuid() != 0 {
		return errors.New("it needs root, as MPS's multi-user mode does")
	}
	return nil
}

// record adds a row to the table, and fails the test if it misses its target.
func record(t *testing.T, check, target string, met bool, format string, args ...any) {
	t.Helper()
	measured, result := fmt.Sprintf(format, args...), "ok"
	if !met {
		result = "MISSED"
		t.Errorf("%s: %s, want %s", check, measured, target)
	}
	fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", check, measured, target, result)
}

// begin sees to it that the table also tells of a test that broke off, and waits for the last one's processes to leave the card.
func begin(t *testing.T) {
	t.Helper()
	must(t, interrupted.Err())
	t.Cleanup(func() {
		switch {
		case t.Failed():
			fmt.Fprintf(table, "%s\tsee above\t\tFAILED\n", t.Name())
		case t.Skipped():
			fmt.Fprintf(table, "%s\tneeds the right to mount\t\tNOT RUN\n", t.Name())
		}
	})
	eventually(t, func() error {
		usage, err := driver.Usage(t.Context(), card.UUID)
		if len(usage.Processes) > 0 {
			return fmt.Errorf("the card is in use by %+v", usage.Processes)
		}
		return err
	})
}
