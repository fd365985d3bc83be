package host_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"quotient.dev/quotient/nodeagent/host"
)

type kubelet struct {
	podresources.UnimplementedPodResourcesListerServer
	allocatable *podresources.AllocatableResourcesResponse
	pods        []*podresources.PodResources
	// onList can fail or hold a List.
	onList func(context.Context) error
}

func (k *kubelet) GetAllocatableResources(context.Context, *podresources.AllocatableResourcesRequest) (*podresources.AllocatableResourcesResponse, error) {
	return k.allocatable, nil
}

func (k *kubelet) List(ctx context.Context, _ *podresources.ListPodResourcesRequest) (_ *podresources.ListPodResourcesResponse, err error) {
	if k.onList != nil {
		err = k.onList(ctx)
	}
	return &podresources.ListPodResourcesResponse{PodResources: k.pods}, err
}

func (k *kubelet) serve(t *testing.T, m host.Machine) (stop func()) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", m.PodResourcesSocket)
	check(t, err)
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, k)
	go func() { _ = server.Serve(listener) }() // It ends only by Stop.
	t.Cleanup(server.Stop)
	return server.Stop
}

// withSocket names it with characters that mean something in a gRPC target. A t.TempDir is too long for a socket.
func withSocket(t *testing.T) host.Machine {
	dir, err := os.MkdirTemp("", "kubelet")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return host.Machine{PodResourcesSocket: filepath.Join(dir, "a b%?#.sock")}
}

func on(ids ...int64) *podresources.TopologyInfo {
	topology := &podresources.TopologyInfo{}
	for _, id := range ids {
		topology.Nodes = append(topology.Nodes, &podresources.NUMANode{ID: id})
	}
	return topology
}

func TestTheKubeletTellsWhatItOffersAndWhatItGave(t *testing.T) {
	m := withSocket(t)
	(&kubelet{
		allocatable: &podresources.AllocatableResourcesResponse{
			CpuIds: []int64{3, 1, 2},
			Memory: []*podresources.ContainerMemory{{MemoryType: "memory", Size: 8 << 30, Topology: on(0)}, {MemoryType: "hugepages-1Gi", Size: math.MaxUint64}},
			Devices: []*podresources.ContainerDevices{
				{ResourceName: "nvidia.com/gpu", DeviceIds: []string{"GPU-a", "GPU-b"}, Topology: on(1)}, {ResourceName: "rdma/hca", DeviceIds: []string{"0"}},
			},
		},
		pods: []*podresources.PodResources{{Namespace: "ml", Name: "train", Containers: []*podresources.ContainerResources{{Name: "plain"}, {
			Name: "main", CpuIds: []int64{2},
			Memory:           []*podresources.ContainerMemory{{MemoryType: "memory", Size: 1 << 30, Topology: on(0, 1)}},
			Devices:          []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: []string{"GPU-a"}, Topology: on(1)}},
			DynamicResources: []*podresources.DynamicResource{{ClaimResources: []*podresources.ClaimResource{{DriverName: "gpu.nvidia.com", DeviceName: "gpu-2"}}}},
		}}}},
	}).serve(t, m)
	got, err := m.Kubelet(t.Context())
	check(t, err)
	cardA := host.Device{Resource: "nvidia.com/gpu", ID: "GPU-a", NUMANodes: []int32{1}}
	same(t, "the answer", got, host.Kubelet{
		Allocatable: host.Resources{
			CPUs:    cpuset.New(1, 2, 3),
			Memory:  []host.MemoryBlock{{Resource: "memory", Bytes: 8 << 30, NUMANodes: []int32{0}}, {Resource: "hugepages-1Gi", Bytes: math.MaxInt64}},
			Devices: []host.Device{cardA, {Resource: "nvidia.com/gpu", ID: "GPU-b", NUMANodes: []int32{1}}, {Resource: "rdma/hca", ID: "0"}},
		},
		Containers: []host.KubeletContainer{{Namespace: "ml", Pod: "train", Name: "plain"}, {Namespace: "ml", Pod: "train", Name: "main", Resources: host.Resources{
			CPUs:    cpuset.New(2),
			Memory:  []host.MemoryBlock{{Resource: "memory", Bytes: 1 << 30, NUMANodes: []int32{0, 1}}},
			Devices: []host.Device{cardA, {Resource: "gpu.nvidia.com", ID: "gpu-2"}},
		}}},
	})
}

func TestAKubeletThatRestartsIsReachedAtOnce(t *testing.T) {
	m := withSocket(t)
	for range 2 {
		_, err := m.Kubelet(t.Context())
		says(t, err, "no such file")
		stop := new(kubelet).serve(t, m)
		_, err = m.Kubelet(t.Context())
		check(t, err)
		stop()
	}
}

func TestHalfAnAnswerIsNone(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	for _, tc := range []struct {
		onList func(context.Context) error
		want   string
	}{
		{func(context.Context) error { return errors.New("rejected by rate limit") }, "rate limit"},
		{func(call context.Context) error { giveUp(); <-call.Done(); return nil }, "canceled"},
	} {
		m := withSocket(t)
		(&kubelet{allocatable: &podresources.AllocatableResourcesResponse{CpuIds: []int64{1}}, onList: tc.onList}).serve(t, m)
		got, err := m.Kubelet(ctx)
		says(t, err, tc.want)
		same(t, "the answer", got, host.Kubelet{})
	}
}

func TestAPluginThatCountsMemoryInDevicesFitsInTheAnswer(t *testing.T) {
	m, ids := withSocket(t), make([]string, 100_000)
	for i := range ids {
		ids[i] = fmt.Sprint("GPU-5ca1ab1e-0000-4000-8000-000000000000-", i)
	}
	devices := []*podresources.ContainerDevices{{ResourceName: "volcano.sh/vgpu-memory", DeviceIds: ids}}
	(&kubelet{allocatable: &podresources.AllocatableResourcesResponse{Devices: devices}}).serve(t, m)
	got, err := m.Kubelet(t.Context())
	check(t, err)
	same(t, "the number of devices", len(got.Allocatable.Devices), len(ids))
}
