//go:build node && linux

// Package node tests the node agent on a real kubelet and containerd, behind Quotient's real webhooks and scheduler. Only
// the GPUs and their place in sysfs are simulated. Run it with `make test-node`.
//
// All tests share one node. Those that disturb it do not run in parallel, and so have it to themselves.
package node

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/sandbox"
)

// image sets NVIDIA_VISIBLE_DEVICES=all, as CUDA images do.
const image = "quotient.test/cuda:1"

var (
	// root holds the programs, the sandbox and the simulated hardware.
	root    string
	cluster *sandbox.Sandbox
	admin   client.Client
	node    *realnode.Node
	agent   *realnode.Process
)

func TestMain(m *testing.M) {
	realnode.Main(build, func(machine *realnode.Machine) error {
		if err := start(context.Background(), machine); err != nil {
			return err
		}
		// Tests mostly wait for the kubelet.
		if err := flag.Set("test.parallel", "4"); err != nil {
			return err
		}
		if m.Run() != 0 {
			return errors.New("a test failed")
		}
		return nil
	})
}

func build(ctx context.Context, dir string) error {
	for program, cgo := range map[string]string{"quotient": "0", "quotient-agent": "1"} {
		fmt.Println("building", program)
		cmd := exec.CommandContext(ctx, "go", "build", "-tags=grpcnotrace", "-o", filepath.Join(dir, "bin", program), "../../cmd/"+program)
		cmd.Env = append(os.Environ(), "CGO_ENABLED="+cgo)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", program, err, out)
		}
	}
	_, err := control.Build(dir)
	return err
}

// start starts all that the tests share. It ends with the machine.
func start(ctx context.Context, machine *realnode.Machine) error {
	log.SetLogger(logr.Discard())
	root = machine.Dir
	scheme, err := manager.Scheme()
	if err != nil {
		return err
	}
	if err := makeHardware(); err != nil {
		return err
	}
	cluster, err = sandbox.Start(ctx, sandbox.Options{
		Dir: filepath.Join(root, "sandbox"), Nodes: "0:1:H100", Quotient: filepath.Join(root, "bin", "quotient"), Progress: os.Stdout,
	})
	if err != nil {
		return err
	}
	if admin, err = client.New(cluster.Config(), client.Options{Scheme: scheme}); err != nil {
		return err
	}
	fmt.Println("starting containerd and the kubelet")
	if node, err = machine.Join(ctx, cluster); err != nil {
		return err
	}
	if err := node.ImportBusybox(ctx, image, visibleDevices+"=all", memoryCap+"=0=1G"); err != nil {
		return err
	}
	fmt.Println("starting quotient-agent")
	return errors.Join(startMPS(ctx), startAgent(ctx))
}
