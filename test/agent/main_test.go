//go:build linux && cgo

// Package agent tests the real quotient-agent between a stand-in driver, NRI's real runtime side, a PodResources server
// and the sandbox's API server. Each test has a node of its own.
package agent

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/agent/nriruntime"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/sandbox"
)

var (
	// root holds the programs, the sandbox and the nodes. Its name is short, since theirs hold sockets.
	root    string
	cluster *sandbox.Sandbox
	admin   client.Client
)

func TestMain(m *testing.M) {
	// The tests wait more than they compute.
	if err := errors.Join(flag.Set("test.parallel", "4"), runTests(m)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	log.SetLogger(logr.Discard())
	nriruntime.Silence()
	adaptation.SetPluginRequestTimeout(time.Minute) // A busy machine must not pass for an agent that hangs.
	if root, err = os.MkdirTemp("", "quotient-"); err != nil {
		return err
	}
	ctx, built := context.Background(), make(chan error, 1)
	go func() { built <- build(ctx, "quotient-agent", "CGO_ENABLED=1", "-tags=grpcnotrace") }()
	if err := build(ctx, "quotient", "CGO_ENABLED=0"); err != nil {
		return err
	}
	if _, err := control.Build(root); err != nil {
		return err
	}
	cluster, err = sandbox.Start(ctx, sandbox.Options{Dir: filepath.Join(root, "sandbox"), Nodes: "0:1:H100", Quotient: filepath.Join(root, "quotient")})
	if err != nil {
		return err
	}
	scheme, err := manager.Scheme()
	if err = errors.Join(err, <-built); err == nil {
		admin, err = client.New(cluster.Config(), client.Options{Scheme: scheme})
	}
	if err == nil && m.Run() != 0 {
		err = fmt.Errorf("the nodes' files and the sandbox's logs are in %s", root)
	}
	cluster.Stop()
	if err != nil {
		return err
	}
	return os.RemoveAll(root)
}

func build(ctx context.Context, program, cgo string, flags ...string) error {
	cmd := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-o", root + "/"}, flags, []string{"../../cmd/" + program})...)
	cmd.Env = append(os.Environ(), cgo)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", program, err, out)
	}
	return nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// says takes a text or an error.
func says(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("want %q in: %v", part, got)
		}
	}
}

// eventually waits until get gives want.
func eventually[T comparable](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		if got := get(); got == want {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s is still %v, want %v", what, got, want)
		}
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(text), 0o644))
}

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}
