package host

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"quotient.dev/quotient/internal/gpu"
)

// NUMANode is one NUMA node.
type NUMANode struct {
	ID, Socket int32
	CPUs       cpuset.CPUSet
	// Memory holds the bytes of `memory`, and of each size of hugepages. The first includes the others, as a Node's does.
	Memory map[corev1.ResourceName]int64
}

var (
	nodeName      = regexp.MustCompile(`^node([0-9]{1,4})$`)
	hugepagesName = regexp.MustCompile(`^hugepages-([0-9]{1,9})kB$`)
	memTotal      = regexp.MustCompile(`MemTotal:\s+([0-9]{1,15}) kB`)
	// cpuList bounds the numbers, because the library would expand a range of any size.
	cpuList = regexp.MustCompile(`^([0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*)?$`)
)

// NUMANodes returns the NUMA nodes that have CPUs or memory, by ID. It returns all of them or none, because a partial
// list would look like a smaller machine.
func (m Machine) NUMANodes() ([]NUMANode, error) {
	dir := filepath.Join(m.Sys, "devices", "system", "node")
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var nodes []NUMANode
	for _, entry := range entries {
		match := nodeName.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		node, err := m.readNUMANode(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		node.ID = int32(number(match[1]))
		if !node.CPUs.IsEmpty() || node.Memory[corev1.ResourceMemory] > 0 {
			nodes = append(nodes, node)
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s lists no NUMA node", dir)
	}
	slices.SortFunc(nodes, func(a, b NUMANode) int { return cmp.Compare(a.ID, b.ID) })
	// Only CPUs have a socket ID, so a node without CPUs gets the socket of the first node that has some.
	first := max(slices.IndexFunc(nodes, func(n NUMANode) bool { return !n.CPUs.IsEmpty() }), 0)
	for i := range nodes {
		if nodes[i].CPUs.IsEmpty() {
			nodes[i].Socket = nodes[first].Socket
		}
	}
	return nodes, nil
}

func (m Machine) readNUMANode(dir string) (node NUMANode, err error) {
	text, err := readLine(dir, "cpulist")
	if err != nil {
		return node, err
	}
	node.CPUs, err = parseCPUs(text)
	if err != nil {
		return node, fmt.Errorf("%s: %w", filepath.Join(dir, "cpulist"), err)
	}
	if cpus := node.CPUs.List(); len(cpus) > 0 {
		// Some virtual machines report -1, or nothing.
		text, _ := readLine(m.Sys, "devices", "system", "cpu", fmt.Sprint("cpu", cpus[0]), "topology", "physical_package_id")
		node.Socket, _ = parseID(text)
	}
	node.Memory, err = readMemory(dir)
	return node, err
}

func parseCPUs(text string) (cpuset.CPUSet, error) {
	if !cpuList.MatchString(text) {
		return cpuset.New(), fmt.Errorf("%.40q is not a list of CPUs", text)
	}
	return cpuset.Parse(text)
}

func readMemory(dir string) (map[corev1.ResourceName]int64, error) {
	text, err := readLine(dir, "meminfo")
	if err != nil {
		return nil, err
	}
	total := memTotal.FindStringSubmatch(text)
	if total == nil {
		return nil, fmt.Errorf("%s has no MemTotal", filepath.Join(dir, "meminfo"))
	}
	memory := map[corev1.ResourceName]int64{corev1.ResourceMemory: number(total[1]) << 10}

	sizes, _ := os.ReadDir(filepath.Join(dir, "hugepages")) // A kernel without hugepages has no such folder.
	for _, entry := range sizes {
		match := hugepagesName.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		path := filepath.Join(dir, "hugepages", entry.Name(), "nr_hugepages")
		text, err := readLine(path)
		if err != nil {
			return nil, err
		}
		pages, ok := parseID(text)
		if !ok {
			return nil, fmt.Errorf("%s: %.40q is not a number of pages", path, text)
		}
		if size := number(match[1]) << 10; pages > 0 {
			name := corev1.ResourceHugePagesPrefix + resource.NewQuantity(size, resource.BinarySI).String()
			memory[corev1.ResourceName(name)] = gpu.Scale(size, int64(pages), 1)
		}
	}
	return memory, nil
}

// NUMANodeOf returns the NUMA node of a PCI device, or nil if the kernel does not know it.
func (m Machine) NUMANodeOf(pciAddress string) *int32 {
	return readNUMANodeID(filepath.Join(m.Sys, "bus", "pci", "devices", pciAddress))
}

func readNUMANodeID(device string) *int32 {
	text, _ := readLine(device, "numa_node") // A missing file means unknown, as -1 does.
	if id, ok := parseID(text); ok {
		return &id
	}
	return nil
}

// parseID returns 0 and false unless the text is a number that is not negative.
func parseID(text string) (int32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int32(id), true
}

// number reads digits that a pattern has bounded.
func number(digits string) int64 {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return n
}
