//go:build node && linux

// Package install puts Quotient on a real node with real Helm, from its real images, and upgrades and removes it. Only the
// GPUs are simulated. Run it with `make test-install`.
//
// The tests share one cluster and run one after the other. Each brings about the release that it needs, which is quickest
// in the order of their files.
package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/internal/controlplane"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/internal/standin"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/sandbox"
)

const (
	checkout = "../.."
	// tools is where the Makefile keeps them too, so they are linked once.
	tools = "bin/tools"
	// The images are built as version, and are tagged as nextVersion too.
	version, nextVersion = "v0.0.1", "v0.0.2"
	// appImage sets NVIDIA_VISIBLE_DEVICES=all, as CUDA images do.
	appImage = "quotient.test/cuda:1"
)

var (
	// root holds the images, the plugin and the sandbox.
	root    string
	cluster *sandbox.Sandbox
	admin   client.Client
	api     kubernetes.Interface
	node    *realnode.Node
	cards   = []standin.Card{standin.H100(0), standin.H100(1)}
)

func TestMain(m *testing.M) {
	realnode.Main(build, func(machine *realnode.Machine) error {
		if err := start(context.Background(), machine); err != nil {
			return err
		}
		if m.Run() != 0 {
			return errors.New("a test failed")
		}
		return nil
	})
}

func build(ctx context.Context, dir string) error {
	goTool := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir, cmd.Env = checkout, append(os.Environ(), "CGO_ENABLED=0")
		return output(cmd)
	}
	for _, step := range []struct {
		what string
		args []string
	}{
		{"Helm and cert-manager (a few minutes, once)", []string{"-C", "tools/install", "build", "-o", "../../" + tools + "/", "tool", "./cert-manager"}},
		{"the plugin", []string{"build", "-o", filepath.Join(dir, "bin") + "/", "./cmd/kubectl-quotient"}},
		{"the images", []string{"run", "./hack/images", "build", "--version", version, "--out", dir, "--arch", runtime.GOARCH}},
	} {
		fmt.Println("building", step.what)
		if _, err := goTool(step.args...); err != nil {
			return err
		}
	}
	if _, err := control.Build(dir); err != nil {
		return err
	}
	source, err := goTool("-C", "tools/install", "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager")
	if err != nil {
		return err
	}
	return os.CopyFS(filepath.Join(dir, certManagerCRDs), os.DirFS(filepath.Join(strings.TrimSpace(source), "deploy", "crds")))
}

// start returns a cluster with one GPU node and nothing of Quotient but its images. It ends with the machine.
func start(ctx context.Context, machine *realnode.Machine) error {
	log.SetLogger(logr.Discard())
	root = machine.Dir
	scheme, err := manager.Scheme()
	if err != nil {
		return err
	}
	// The driver goes where a host has it, so that the chart's defaults do.
	if err := errors.Join(machine.Overlay("/usr"), machine.Overlay("/dev")); err != nil {
		return err
	}
	if cluster, err = sandbox.StartBare(ctx, filepath.Join(root, "sandbox"), machine.Address(), os.Stdout); err != nil {
		return err
	}
	if admin, err = client.New(cluster.Config(), client.Options{Scheme: scheme}); err != nil {
		return err
	}
	if api, err = kubernetes.NewForConfig(cluster.Config()); err != nil {
		return err
	}
	fmt.Println("starting containerd, the kubelet and kube-proxy")
	if node, err = machine.Join(ctx, cluster); err != nil {
		return err
	}
	if err := node.StartProxy(ctx, cluster); err != nil {
		return err
	}
	fmt.Println("importing the images")
	return errors.Join(installDriver("/", "/usr/bin"), importImages(ctx))
}

// installDriver puts the stand-in driver under a root, and NVIDIA's CDI hook in a folder.
func installDriver(driverRoot, toolkit string) error {
	driver, err := standin.New(driverRoot, standin.State{Cards: cards})
	if err != nil {
		return err
	}
	if _, err := control.Install(filepath.Join(root, control.Program), driverRoot); err != nil {
		return err
	}
	hook := filepath.Join(toolkit, controlplane.CDIHook)
	return errors.Join(driver.MakeDeviceNodes(), os.MkdirAll(toolkit, 0o755), os.RemoveAll(hook), os.Symlink(node.CDIHook, hook))
}

func importImages(ctx context.Context) error {
	for _, name := range []string{"quotient", "quotient-agent"} {
		if err := node.ImportArchive(ctx, filepath.Join(root, name+"-image.tar")); err != nil {
			return err
		}
		if err := node.Tag(ctx, "quotient.local/"+name+":"+version, "quotient.local/"+name+":"+nextVersion); err != nil {
			return err
		}
	}
	programs, err := controlplane.Ensure(ctx, os.Stdout)
	if err != nil {
		return err
	}
	server, err := api.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	return errors.Join(node.ImportProgram(ctx, "registry.k8s.io/kube-scheduler:"+server.GitVersion, programs[controlplane.Scheduler]),
		node.ImportBusybox(ctx, appImage, visibleDevices+"=all"))
}
