// Package simmachine simulates what the node agent works with: a GPU driver, a host and a disk. It is for tests and the sandbox.
package simmachine

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/objects"
)

// Machine is a device.Driver, an agent.Host, an MPS supervisor and a checkpoint.Disk.
type Machine struct {
	mu sync.Mutex
	s  State
}

// State is all that a Machine answers from. An error that is set is what that part answers.
type State struct {
	// DriverVersion decides what the driver reports, as it does for the stand-in for NVML. BootID changes with a reboot.
	DriverVersion, BootID string

	Cards     []Card
	Processes []Process
	NUMANodes []host.NUMANode
	NICs      []host.NIC
	Kubelet   host.Kubelet
	// Saved is the checkpoint on the disk, and Spec is the CDI spec.
	Saved checkpoint.Checkpoint
	Spec  *cdi.Spec
	// Paused, Resumed and Killed hold the ID of the container of each process that got that signal.
	Paused, Resumed, Killed []string
	// MPS is what the supervisor says, and Appended holds the text of files by path.
	MPS      mps.Status
	Appended map[string]string
	// UsedSets holds the sets of cards that the agent last told the supervisor of.
	UsedSets []mps.CardSet

	MemoryLimits MemoryLimits

	DriverErr, SpecErr, SysfsErr, KubeletErr, DiskErr, CDIDirErr, KillErr error
}

// Card is a GPU.
type Card struct {
	device.Card
	// NUMANode is what sysfs says.
	NUMANode *int32
	// Lost has every call on it fail.
	Lost bool
	// NeedsReset has a driver that is new enough say so. An older one lets the card pass its probes.
	NeedsReset bool
	// Unlisted and Untimed have the driver tell no processes, or not how busy they are.
	Unlisted, Untimed bool
	// UnsampledBusy is work that the card counts, and none of its processes.
	UnsampledBusy     int64
	SpecErr, UsageErr error
}

// Process is a process on a card.
type Process struct {
	device.Process
	GPU string
	// Container is empty for one of the host's.
	Container string
	// Hidden has procfs not show it, and Exits has it gone once the driver has listed it.
	Hidden, Exits bool
	// Stray keeps one in a container from being a client of MPS.
	Stray bool
}

// New returns a machine with two sockets, each a NUMA node of 48 CPUs and 384Gi with half of the cards. There is a NIC for
// every two cards, and the models that come on an NVLink board are linked in eights.
func New(node string, gpus int, m gpu.Model) *Machine {
	s := State{DriverVersion: "580.65.06", BootID: "first-boot"}
	for id := range int32(2) {
		cpus, _ := cpuset.Parse(fmt.Sprintf("%d-%d", 48*id, 48*id+47))
		s.NUMANodes = append(s.NUMANodes, host.NUMANode{ID: id, Socket: id, CPUs: cpus, Memory: map[corev1.ResourceName]int64{corev1.ResourceMemory: 384 * gpu.GiB}})
	}
	linked := slices.ContainsFunc([]string{"SXM2", "SXM4", "HBM3", "H200", "B200"}, func(word string) bool { return gpu.Matches(word, m.Name) })
	for i := range gpus {
		card := Card{NUMANode: new(int32(2 * i / gpus)), Card: device.Card{
			UUID: objects.UUID(node, i), Model: m.Name, VRAM: m.Capacity[gpu.VRAM], PCIAddress: fmt.Sprintf("0000:%02x:00.0", i+16), Minor: i,
		}}
		for peer := i / 8 * 8; linked && peer < min(i/8*8+8, gpus); peer++ {
			if peer != i {
				card.NVLinkPeers = append(card.NVLinkPeers, objects.UUID(node, peer))
			}
		}
		slices.Sort(card.NVLinkPeers)
		if s.Cards = append(s.Cards, card); i%2 == 0 {
			verbs := host.CharDevice{Path: fmt.Sprint("/dev/infiniband/uverbs", i/2), Major: 231, Minor: int64(192 + i/2)}
			s.NICs = append(s.NICs, host.NIC{Name: fmt.Sprint("mlx5_", i/2), NUMANode: card.NUMANode, Up: true, Devices: []host.CharDevice{verbs}})
		}
	}
	return &Machine{s: s}
}

// With reads or changes the machine. A change must replace any map or list that the machine has handed out.
func (m *Machine) With(f func(*State)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f(&m.s)
}

func answer[T any](m *Machine, f func(*State) (T, error)) (T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return f(&m.s)
}

// NUMANodes is as host.Machine's.
func (m *Machine) NUMANodes() ([]host.NUMANode, error) {
	return answer(m, func(s *State) ([]host.NUMANode, error) { return unless(s.SysfsErr, slices.Clone(s.NUMANodes)) })
}

// NICs is as host.Machine's.
func (m *Machine) NICs() ([]host.NIC, error) {
	return answer(m, func(s *State) ([]host.NIC, error) { return unless(s.SysfsErr, slices.Clone(s.NICs)) })
}

// Kubelet is as host.Machine's.
func (m *Machine) Kubelet(context.Context) (host.Kubelet, error) {
	return answer(m, func(s *State) (host.Kubelet, error) { return unless(s.KubeletErr, s.Kubelet) })
}

func unless[T any](err error, value T) (none T, _ error) {
	if err != nil {
		return none, err
	}
	return value, nil
}

// BootID is as host.Machine's.
func (m *Machine) BootID() (id string) {
	m.With(func(s *State) { id = s.BootID })
	return id
}

// NUMANodeOf is as host.Machine's.
func (m *Machine) NUMANodeOf(pciAddress string) (id *int32) {
	m.With(func(s *State) {
		if i := slices.IndexFunc(s.Cards, func(c Card) bool { return c.PCIAddress == pciAddress }); i >= 0 && s.SysfsErr == nil {
			id = s.Cards[i].NUMANode
		}
	})
	return id
}

// KeepSpec is as host.Machine's.
func (m *Machine) KeepSpec(spec *cdi.Spec) (err error) {
	m.With(func(s *State) {
		if err = s.CDIDirErr; err == nil {
			s.Spec = spec
		}
	})
	return err
}

// ContainersOf is as host.Machine's.
func (m *Machine) ContainersOf(pid int) ([]string, error) {
	return answer(m, func(s *State) ([]string, error) {
		i := slices.IndexFunc(s.Processes, func(p Process) bool { return p.PID == pid && !p.Hidden })
		if i < 0 {
			return nil, fs.ErrNotExist
		}
		if id := s.Processes[i].Container; id != "" {
			return []string{id}, nil
		}
		return nil, nil
	})
}

// ProcessesOf is as host.Machine's, for the processes that are on a card.
func (m *Machine) ProcessesOf(container string) ([]int, error) {
	return answer(m, func(s *State) (pids []int, _ error) {
		for _, p := range s.Processes {
			if p.Container == container && !p.Hidden && !slices.Contains(pids, p.PID) {
				pids = append(pids, p.PID)
			}
		}
		return pids, nil
	})
}

// AppendLine is as host.Machine's.
func (m *Machine) AppendLine(path, line string) error {
	m.With(func(s *State) {
		appended := map[string]string{}
		maps.Copy(appended, s.Appended)
		appended[path] += line + "\n"
		s.Appended = appended
	})
	return nil
}

// Signal is as host.Machine's.
func (m *Machine) Signal(_ int, container string, signal syscall.Signal) (err error) {
	m.With(func(s *State) {
		switch {
		case s.KillErr != nil:
			err = s.KillErr
		case signal == syscall.SIGSTOP:
			s.Paused = append(s.Paused, container)
		case signal == syscall.SIGCONT:
			s.Resumed = append(s.Resumed, container)
		case signal == syscall.SIGKILL:
			s.Killed = append(s.Killed, container)
		}
	})
	return err
}

// Save is as checkpoint.File's.
func (m *Machine) Save(c *checkpoint.Checkpoint) (err error) {
	m.With(func(s *State) {
		if err = s.DiskErr; err == nil {
			s.Saved = *c
		}
	})
	return err
}

// Settle has nothing to do.
func (m *Machine) Settle() error { return nil }
