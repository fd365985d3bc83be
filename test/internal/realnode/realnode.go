//go:build linux

// Package realnode joins a real kubelet and containerd to a sandbox, in namespaces that leave the host as it was.
package realnode

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/controlplane"
	"quotient.dev/quotient/test/sandbox"
)

// Name is the Node's name.
const Name = "gpu-node"

// The usual paths of a node, which on a Machine are not the host's.
const (
	NRISocket          = "/var/run/nri/nri.sock"
	CDIDir             = "/var/run/cdi"
	PodResourcesSocket = "/var/lib/kubelet/pod-resources/kubelet.sock"
	DevicePluginDir    = "/var/lib/kubelet/device-plugins"
)

const containerdFile, kubeletFile, kubeconfig = "/run/node/containerd.toml", "/run/node/kubelet.yaml", "/run/node/kubeconfig"

// pauseImage is named in containerd.toml too.
const pauseImage = "quotient.test/pause:1"

const networkSettings = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "bridge", "bridge": "` + bridge + `", "isDefaultGateway": true, "hairpinMode": true,
		"ipam": {"type": "host-local", "subnet": "` + podNetwork + `"}}]}`

var (
	//go:embed containerd.toml
	containerdSettings string
	//go:embed kubelet.yaml
	kubeletSettings string
)

// Node is a managed node. It ends with its Machine.
type Node struct {
	Containerd, Kubelet *Process
	// CDIHook is the path of NVIDIA's nvidia-cdi-hook.
	CDIHook string

	programs controlplane.Programs
}

// ensurePrograms builds what is missing, which cannot be done on a Machine.
func ensurePrograms(ctx context.Context) error {
	if err := sandbox.Prepare(ctx, os.Stderr); err != nil {
		return err
	}
	_, err := controlplane.EnsureNode(ctx, os.Stderr)
	return err
}

// Join starts the Machine's one node, and returns once it takes pods. The sandbox must run on the Machine too.
func (*Machine) Join(ctx context.Context, cluster *sandbox.Sandbox) (*Node, error) {
	programs, err := controlplane.EnsureNode(ctx, io.Discard)
	if err != nil {
		return nil, err
	}
	api, err := kubernetes.NewForConfig(cluster.Config())
	if err != nil {
		return nil, err
	}
	if err := errors.Join(writeFile(containerdFile, containerdSettings), writeFile(kubeletFile, kubeletSettings),
		writeFile("/run/node/cni/pods.conflist", networkSettings), cluster.WriteKubeconfig(kubeconfig, "system:node:"+Name, "system:nodes")); err != nil {
		return nil, err
	}

	n := &Node{CDIHook: programs[controlplane.CDIHook], programs: programs}
	n.Containerd = &Process{
		path: programs[controlplane.Containerd], Args: []string{"--config=" + containerdFile},
		env:   []string{"PATH=" + filepath.Dir(programs[controlplane.Shim]) + ":" + os.Getenv("PATH")},
		ready: func(ctx context.Context) error { _, err := n.Ctr(ctx, "version"); return err },
	}
	n.Kubelet = n.NewProcess(programs[controlplane.Kubelet], "http://127.0.0.1:10248/healthz", "--config="+kubeletFile, "--kubeconfig="+kubeconfig,
		"--node-ip="+address, "--node-labels="+v1alpha1.LabelManaged+"=true", "-v=2")
	if err := n.Containerd.Start(ctx); err != nil {
		return nil, err
	}
	if err := n.ImportBusybox(ctx, pauseImage); err != nil {
		return nil, err
	}
	if err := n.Kubelet.Start(ctx); err != nil {
		return nil, err
	}
	return n, n.Kubelet.await(ctx, func(ctx context.Context) error { return takesPods(ctx, api) })
}

func takesPods(ctx context.Context, api kubernetes.Interface) error {
	node, err := api.CoreV1().Nodes().Get(ctx, Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	ready := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	if !slices.ContainsFunc(node.Status.Conditions, ready) || len(node.Spec.Taints) > 0 {
		return fmt.Errorf("the node has the conditions %v and the taints %v", node.Status.Conditions, node.Spec.Taints)
	}
	return nil
}

// SetValidator restarts containerd with NRI's default validator on, as it is at first, or off, as containerd ships.
func (n *Node) SetValidator(ctx context.Context, on bool) error {
	const setting = "default_validator]\nenable = "
	if err := writeFile(containerdFile, strings.Replace(containerdSettings, setting+"true", setting+strconv.FormatBool(on), 1)); err != nil {
		return err
	}
	if err := n.Containerd.Stop(syscall.SIGTERM); err != nil {
		return err
	}
	return n.Containerd.Start(ctx)
}

// Ctr runs containerd's client on the kubelet's containers and images, and returns what it prints.
func (n *Node) Ctr(ctx context.Context, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, n.programs[controlplane.Ctr], append([]string{"--address=/run/containerd/containerd.sock", "--namespace=k8s.io"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("ctr %q: %w: %s", args, err, &stderr)
	}
	return out, nil
}
