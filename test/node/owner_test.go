//go:build node && linux

package node

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/objects"
)

func TestAWholeGPURunsDespiteALeftoverZero(t *testing.T) {
	leaveZero(t)
	awaitOffered(t, "")
	tm := newTeam(t)
	pod := tm.apply("whole", objects.Limits(workload.ResourceGPU, "1"))
	tm.expectView(pod, "main", only(tm.allocated(pod)...))
}

func TestACardThatADevicePluginOffersIsLeftToIt(t *testing.T) {
	card := cards[2]
	remove := servePlugin(t, card.UUID)
	awaitOffered(t, "1")
	awaitWithdrawn(t, map[string]string{card.UUID: "OtherOwner"})

	tm := newTeam(t, v1alpha1.LabelWholeGPUs, "count")
	// The plugin gives only the variable, and leaves the rest to NVIDIA's runtime.
	tm.expectView(tm.apply("theirs", objects.Limits(workload.ResourceGPU, "1")), "main", noGPU(card.UUID))
	tm.expectView(tm.apply("ours", objects.VRAM("4Gi"), on(cards[0])), "main", only(cards[0]))
	tm.deletePods()

	remove()
	awaitOffered(t, "")
	awaitWithdrawn(t, nil)
	tm.expectView(tm.apply("back", objects.VRAM("4Gi"), on(card)), "main", only(card))
}

// leaveZero does to the Node what the kubelet does when it forgets a device plugin.
func leaveZero(t *testing.T) {
	t.Helper()
	_, err := kubectl("", "patch", "node", realnode.Name, "--subresource=status", "--type=merge",
		`--patch={"status":{"capacity":{"nvidia.com/gpu":"0"},"allocatable":{"nvidia.com/gpu":"0"}}}`)
	must(t, err)
}

// awaitOffered waits until the Node has this much nvidia.com/gpu, which is "" if it does not list it.
func awaitOffered(t *testing.T, want string) {
	t.Helper()
	eventually(t, func() error {
		var object corev1.Node
		must(t, admin.Get(t.Context(), client.ObjectKey{Name: realnode.Name}, &object))
		var got [2]string
		for i, list := range []corev1.ResourceList{object.Status.Capacity, object.Status.Allocatable} {
			if amount, listed := list[workload.ResourceGPU]; listed {
				got[i] = amount.String()
			}
		}
		return same("the capacity and allocatable of nvidia.com/gpu", [2]string{want, want}, got)
	})
}

// plugin is a device plugin that offers one card as NVIDIA's does.
type plugin struct {
	deviceplugin.UnimplementedDevicePluginServer
	uuid string
}

// servePlugin registers one with the kubelet. It goes with the test, or when remove is called.
func servePlugin(t *testing.T, uuid string) (remove func()) {
	t.Helper()
	const endpoint = "gpu.sock"
	listener, err := net.Listen("unix", filepath.Join(realnode.DevicePluginDir, endpoint))
	must(t, err)
	server := grpc.NewServer()
	deviceplugin.RegisterDevicePluginServer(server, plugin{uuid: uuid})
	go server.Serve(listener) //nolint:errcheck // If it does not serve, the node gets no capacity.
	remove = sync.OnceFunc(func() {
		server.Stop()
		// The kubelet would otherwise remember the plugin for five minutes.
		must(t, node.Kubelet.Stop(syscall.SIGTERM))
		must(t, errors.Join(os.Remove(filepath.Join(realnode.DevicePluginDir, "kubelet_internal_checkpoint")), node.Kubelet.Start(context.Background())))
		leaveZero(t)
	})
	t.Cleanup(remove)

	conn, err := grpc.NewClient("unix://"+filepath.Join(realnode.DevicePluginDir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	_, err = deviceplugin.NewRegistrationClient(conn).Register(t.Context(),
		&deviceplugin.RegisterRequest{Version: deviceplugin.Version, Endpoint: endpoint, ResourceName: workload.ResourceGPU})
	must(t, err)
	return remove
}

func (plugin) GetDevicePluginOptions(context.Context, *deviceplugin.Empty) (*deviceplugin.DevicePluginOptions, error) {
	return &deviceplugin.DevicePluginOptions{}, nil
}

func (p plugin) ListAndWatch(_ *deviceplugin.Empty, stream deviceplugin.DevicePlugin_ListAndWatchServer) error {
	if err := stream.Send(&deviceplugin.ListAndWatchResponse{Devices: []*deviceplugin.Device{{ID: p.uuid, Health: deviceplugin.Healthy}}}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p plugin) Allocate(context.Context, *deviceplugin.AllocateRequest) (*deviceplugin.AllocateResponse, error) {
	return &deviceplugin.AllocateResponse{ContainerResponses: []*deviceplugin.ContainerAllocateResponse{{Envs: map[string]string{visibleDevices: p.uuid}}}}, nil
}
