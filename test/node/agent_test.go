//go:build node && linux

package node

import (
	"context"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/objects"
)

const stateDir = "/var/lib/quotient"

func startAgent(ctx context.Context) error {
	const health = "127.0.0.1:8081"
	kubeconfig := filepath.Join(root, "agent.kubeconfig")
	if err := writeAgentKubeconfig(ctx, "quotient-agent", kubeconfig); err != nil {
		return err
	}
	agent = node.NewProcess(filepath.Join(root, "bin", "quotient-agent"), "http://"+health+"/readyz",
		"--node-name="+realnode.Name, "--kubeconfig="+kubeconfig, "--health-probe-bind-address="+health, "-v=1",
		"--state-dir="+stateDir, "--nri-socket="+realnode.NRISocket, "--pod-resources-socket="+realnode.PodResourcesSocket,
		"--cdi-dir="+realnode.CDIDir, "--cdi-hook="+node.CDIHook,
		"--driver-root="+driver.Root, "--dev-root="+driver.Root, "--sys-root="+sysRoot(), "--proc-root=/proc", "--cgroup-root="+agentCgroups(),
		"--fail-pods-after=15s", "--limits-grace=3s", "--sample-interval=500ms", "--report-interval=1s",
		// Pods must still be scheduled while a test keeps the agent away.
		"--heartbeat-interval=2m")
	return agent.Start(ctx)
}

// writeAgentKubeconfig gives an account the token of a pod on the node, in which the API server itself names that node.
// The pod only sleeps.
func writeAgentKubeconfig(ctx context.Context, name, path string) error {
	pod := objects.Pod(name, objects.OnNode(realnode.Name))
	pod.Namespace, pod.Spec.ServiceAccountName, pod.Spec.Containers[0].Image = v1alpha1.DefaultNamespace, name, image
	if err := admin.Create(ctx, pod); err != nil {
		return err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(86400)), BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID},
	}}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name}}
	if err := admin.SubResource("token").Create(ctx, account, request); err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(cluster.Kubeconfig())
	if err != nil {
		return err
	}
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: request.Status.Token}
	}
	return clientcmd.WriteToFile(*config, path)
}

// whileStopped ends a program with this signal, runs f, and returns once the program serves again.
func whileStopped(t *testing.T, p *realnode.Process, signal syscall.Signal, f func()) {
	t.Helper()
	must(t, p.Stop(signal))
	defer func() { must(t, p.Start(t.Context())) }()
	f()
}

// gpuNode returns what the agent has published, which at first is nothing.
func gpuNode(t *testing.T) v1alpha1.GPUNodeStatus {
	t.Helper()
	var object v1alpha1.GPUNode
	must(t, client.IgnoreNotFound(admin.Get(t.Context(), client.ObjectKey{Name: realnode.Name}, &object)))
	return object.Status
}

// awaitWithdrawn waits until the GPUNode has every card, and just these are unhealthy. It takes reasons by UUID.
func awaitWithdrawn(t *testing.T, want map[string]string) {
	t.Helper()
	eventually(t, func() error {
		gpus := gpuNode(t).GPUs
		if len(gpus) != len(cards) {
			return fmt.Errorf("want %d cards, got %s", len(cards), asJSON(gpus))
		}
		for _, gpu := range gpus {
			if reason := want[gpu.UUID]; gpu.Healthy != (reason == "") || gpu.Reason != reason {
				return fmt.Errorf("want the cards %v withdrawn, got %s", want, asJSON(gpu))
			}
		}
		return nil
	})
}
