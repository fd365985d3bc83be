package host

import (
	"context"
	"math"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"
)

// Kubelet is what the kubelet's own managers hand out.
type Kubelet struct {
	// Allocatable has CPUs only under the static CPU policy, and memory only under the static memory policy.
	Allocatable Resources
	// Containers holds those of running pods, except for ordinary init containers, which the kubelet leaves out.
	Containers []KubeletContainer
}

// KubeletContainer is what one container was given.
type KubeletContainer struct {
	Namespace, Pod, Name string
	Resources
}

// Resources is exclusive CPUs, pinned memory and devices.
type Resources struct {
	CPUs    cpuset.CPUSet
	Memory  []MemoryBlock
	Devices []Device
}

// MemoryBlock is memory or hugepages on some NUMA nodes.
type MemoryBlock struct {
	Resource  corev1.ResourceName
	Bytes     int64
	NUMANodes []int32
}

// Device is a device plugin's device. For one that was claimed through DRA, Resource is the name of its driver.
type Device struct {
	Resource, ID string
	NUMANodes    []int32
}

// maxAnswer is the most that the kubelet may send. A device plugin that counts memory in devices makes for long lists.
const maxAnswer = 16 << 20

// Kubelet asks the kubelet. Each call has a connection of its own, so a restart of the kubelet needs no handling.
func (m Machine) Kubelet(ctx context.Context) (Kubelet, error) {
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", m.PodResourcesSocket)
		}))
	if err != nil {
		return Kubelet{}, err
	}
	defer conn.Close()
	lister := podresources.NewPodResourcesListerClient(conn)
	all, err := lister.GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
	if err != nil {
		return Kubelet{}, err
	}
	list, err := lister.List(ctx, &podresources.ListPodResourcesRequest{})
	if err != nil {
		return Kubelet{}, err
	}

	kubelet := Kubelet{Allocatable: resourcesOf(all.GetCpuIds(), all.GetMemory(), all.GetDevices())}
	for _, pod := range list.GetPodResources() {
		for _, c := range pod.GetContainers() {
			given := resourcesOf(c.GetCpuIds(), c.GetMemory(), c.GetDevices())
			for _, claim := range c.GetDynamicResources() {
				for _, r := range claim.GetClaimResources() {
					given.Devices = append(given.Devices, Device{Resource: r.GetDriverName(), ID: r.GetDeviceName()})
				}
			}
			kubelet.Containers = append(kubelet.Containers, KubeletContainer{pod.GetNamespace(), pod.GetName(), c.GetName(), given})
		}
	}
	return kubelet, nil
}

func resourcesOf(cpus []int64, memory []*podresources.ContainerMemory, devices []*podresources.ContainerDevices) Resources {
	ids := make([]int, len(cpus))
	for i, id := range cpus {
		ids[i] = int(id)
	}
	r := Resources{CPUs: cpuset.New(ids...)}
	for _, block := range memory {
		r.Memory = append(r.Memory, MemoryBlock{corev1.ResourceName(block.GetMemoryType()), int64(min(block.GetSize(), math.MaxInt64)), numaNodesOf(block.GetTopology())})
	}
	for _, group := range devices {
		for _, id := range group.GetDeviceIds() {
			r.Devices = append(r.Devices, Device{group.GetResourceName(), id, numaNodesOf(group.GetTopology())})
		}
	}
	return r
}

func numaNodesOf(topology *podresources.TopologyInfo) []int32 {
	var ids []int32
	for _, node := range topology.GetNodes() {
		ids = append(ids, int32(node.GetID()))
	}
	return ids
}
