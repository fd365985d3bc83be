package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// NIC is one RDMA network card.
type NIC struct {
	Name     string
	NUMANode *int32
	// Up is true while one of its ports is active.
	Up bool
	// Devices is what a container needs to use it. The connection manager's is the same for all NICs.
	Devices []CharDevice
}

// CharDevice is a character device.
type CharDevice struct {
	Path         string
	Major, Minor int64
}

// NICs returns the RDMA cards by name. Devices made in software, such as Soft-RoCE's, are left out. So are virtual
// functions, which belong to an SR-IOV plugin. The error names the cards that could not be read.
func (m Machine) NICs() ([]NIC, error) {
	dir := filepath.Join(m.Sys, "class", "infiniband")
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	manager, managerErr := readCharDevice(filepath.Join(m.Sys, "class", "misc", "rdma_cm"))
	var nics []NIC
	errs := []error{err}
	for _, entry := range entries {
		pci := filepath.Join(dir, entry.Name(), "device")
		if _, err := os.Lstat(pci); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if _, err := os.Lstat(filepath.Join(pci, "physfn")); err == nil {
			continue
		}
		verbs, err := readVerbs(pci, entry.Name())
		if err != nil {
			errs = append(errs, fmt.Errorf("NIC %s: %w", entry.Name(), err))
			continue
		}
		nic := NIC{Name: entry.Name(), NUMANode: readNUMANodeID(pci), Up: hasActivePort(filepath.Join(dir, entry.Name(), "ports")), Devices: []CharDevice{verbs}}
		if managerErr == nil {
			nic.Devices = append(nic.Devices, manager)
		}
		nics = append(nics, nic)
	}
	return nics, errors.Join(errs...)
}

// readVerbs finds a NIC's verbs device among those of its PCI function, which can have several.
func readVerbs(pci, nic string) (CharDevice, error) {
	dir := filepath.Join(pci, "infiniband_verbs")
	entries, _ := os.ReadDir(dir) // The error below says more.
	for _, entry := range entries {
		if owner, err := readLine(dir, entry.Name(), "ibdev"); err != nil || owner == nic {
			return readCharDevice(filepath.Join(dir, entry.Name()))
		}
	}
	return CharDevice{}, errors.New("it has no verbs device; load the kernel module ib_uverbs")
}

func readCharDevice(dir string) (CharDevice, error) {
	text, err := readLine(dir, "dev")
	if err != nil {
		return CharDevice{}, err
	}
	first, second, _ := strings.Cut(text, ":")
	major, hasMajor := parseID(first)
	minor, hasMinor := parseID(second)
	if !hasMajor || !hasMinor {
		return CharDevice{}, fmt.Errorf("%s: %.40q is not MAJOR:MINOR", filepath.Join(dir, "dev"), text)
	}
	return CharDevice{"/dev/infiniband/" + filepath.Base(dir), int64(major), int64(minor)}, nil
}

func hasActivePort(dir string) bool {
	ports, _ := os.ReadDir(dir) // A NIC whose ports cannot be read counts as down.
	for _, port := range ports {
		if state, _ := readLine(dir, port.Name(), "state"); strings.HasSuffix(state, " ACTIVE") {
			return true
		}
	}
	return false
}
