package host_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"quotient.dev/quotient/nodeagent/host"
)

const nodeDir = "devices/system/node/"

type memory = map[corev1.ResourceName]int64

// numaNode returns a NUMA node's files, and that of its first CPU.
func numaNode(id int, socket, cpus string, gib int64) files {
	dir := fmt.Sprint(nodeDir, "node", id)
	first, _, _ := strings.Cut(strings.ReplaceAll(cpus, ",", "-"), "-")
	return files{
		nodeDir + "possible": "0-15",
		dir + "/cpulist":     cpus,
		dir + "/meminfo":     fmt.Sprintf("\nNode %d MemTotal:       %d kB\nNode %[1]d MemFree:        1024 kB\nNode %[1]d HugePages_Total:     0", id, gib<<20),
		"devices/system/cpu/cpu" + first + "/topology/physical_package_id": socket,
	}
}

func hugepages(kib int, pages string) files {
	return files{fmt.Sprintf("%snode0/hugepages/hugepages-%dkB/nr_hugepages", nodeDir, kib): pages}
}

func TestNUMANodesAreReadFromSysfs(t *testing.T) {
	want := func(id, socket int32, gib int64, cpus ...int) host.NUMANode {
		return host.NUMANode{ID: id, Socket: socket, CPUs: cpuset.New(cpus...), Memory: memory{"memory": gib << 30}}
	}
	for name, tc := range map[string]struct {
		sys  []files
		want []host.NUMANode
	}{
		"two sockets with hyperthreads": {
			[]files{numaNode(0, "0", "0-1,4-5", 64), numaNode(1, "1", "2-3,6-7", 32)}, []host.NUMANode{want(0, 0, 64, 0, 1, 4, 5), want(1, 1, 32, 2, 3, 6, 7)},
		},
		"sub-NUMA clusters, in the order of their numbers": {
			[]files{numaNode(0, "0", "0", 1), numaNode(1, "0", "1", 1), numaNode(2, "1", "2", 1), numaNode(10, "1", "3", 1)},
			[]host.NUMANode{want(0, 0, 1, 0), want(1, 0, 1, 1), want(2, 1, 1, 2), want(10, 1, 1, 3)},
		},
		"nodes without CPUs make up no socket": {
			[]files{numaNode(0, "", "", 96), numaNode(1, "36", "0", 8), numaNode(2, "", "", 96)}, []host.NUMANode{want(0, 36, 96), want(1, 36, 8, 0), want(2, 36, 96)},
		},
		"a node without memory":         {[]files{numaNode(0, "0", "0", 8), numaNode(1, "1", "1", 0)}, []host.NUMANode{want(0, 0, 8, 0), want(1, 1, 0, 1)}},
		"a node with neither":           {[]files{numaNode(0, "0", "0", 8), numaNode(1, "", "", 0)}, []host.NUMANode{want(0, 0, 8, 0)}},
		"a hypervisor hides the socket": {[]files{numaNode(0, "-1", "0", 8)}, []host.NUMANode{want(0, 0, 8, 0)}},
		"hugepages": {
			[]files{numaNode(0, "0", "0", 8), hugepages(2048, "512"), hugepages(1<<20, "2"), hugepages(64, "0")},
			[]host.NUMANode{{CPUs: cpuset.New(0), Memory: memory{"memory": 8 << 30, "hugepages-2Mi": 1 << 30, "hugepages-1Gi": 2 << 30}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := host.Machine{Sys: tree(t, tc.sys...)}.NUMANodes()
			check(t, err)
			same(t, "the nodes", got, tc.want)
		})
	}
}

func TestOneUnreadableNUMANodeGivesNoneAndNamesItsFile(t *testing.T) {
	for want, damage := range map[string]files{
		`node0/cpulist: "all" is not a list of CPUs`:         {nodeDir + "node0/cpulist": "all"},
		`node0/cpulist: "0-999999999" is not a list of CPUs`: {nodeDir + "node0/cpulist": "0-999999999"},
		`node0/cpulist: invalid range`:                       {nodeDir + "node0/cpulist": "5-3"},
		`node0/meminfo has no MemTotal`:                      {nodeDir + "node0/meminfo": ""},
		`nr_hugepages: "-1" is not a number of pages`:        hugepages(2048, "-1"),
		`node2/cpulist: no such file`:                        {nodeDir + "node2/meminfo": ""},
		`node2/meminfo: no such file`:                        {nodeDir + "node2/cpulist": ""},
	} {
		got, err := host.Machine{Sys: tree(t, numaNode(0, "0", "0", 8), numaNode(1, "1", "1", 8), damage)}.NUMANodes()
		says(t, err, want)
		same(t, "the nodes", got, nil)
	}
}

func TestAMachineWithoutNUMANodesSaysWhereTheyWereSought(t *testing.T) {
	for want, sys := range map[string]files{"system/node: no such file": {}, "system/node lists no NUMA node": {nodeDir + "possible": "0"}} {
		_, err := host.Machine{Sys: tree(t, sys)}.NUMANodes()
		says(t, err, want)
	}
}

func TestADevicesNUMANodeIsUnknownUnlessSysfsNamesOne(t *testing.T) {
	const address, path = "0000:3b:00.0", "bus/pci/devices/0000:3b:00.0/numa_node"
	for text, want := range map[string]*int32{"0": new(int32(0)), "12": new(int32(12)), "-1": nil, "": nil, "none": nil, "4294967296": nil} {
		same(t, "the node for "+text, host.Machine{Sys: tree(t, files{path: text})}.NUMANodeOf(address), want)
	}
	same(t, "the node without the file", host.Machine{Sys: tree(t)}.NUMANodeOf(address), nil)
}

func FuzzNUMANodes(f *testing.F) {
	f.Add("0-3,8", "Node 0 MemTotal: 1024 kB", "1", "512")
	f.Add("", "MemTotal: 999999999999999 kB", "-1", "2147483647")
	f.Fuzz(func(t *testing.T, cpus, meminfo, socket, pages string) {
		sys := tree(t, numaNode(0, socket, "0", 1), hugepages(999_999_999, pages), files{nodeDir + "node0/cpulist": cpus, nodeDir + "node0/meminfo": meminfo})
		nodes, err := host.Machine{Sys: sys}.NUMANodes()
		same(t, "whether there is a node", len(nodes) == 1, err == nil)
		for _, node := range nodes {
			for _, size := range node.Memory {
				if size < 0 || node.Socket < 0 || node.CPUs.Size() > 10_000 {
					t.Errorf("got %+v", node)
				}
			}
		}
	})
}
