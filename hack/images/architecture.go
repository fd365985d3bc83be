package main

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// architecture is a processor that images are built for.
type architecture struct {
	// name is what Go, OCI and Debian call it, and gnu what uname and GCC do.
	name, gnu string
	machine   elf.Machine
}

var architectures = []architecture{
	{name: "amd64", gnu: "x86_64", machine: elf.EM_X86_64},
	{name: "arm64", gnu: "aarch64", machine: elf.EM_AARCH64},
}

// parseArchitectures reads a list separated by commas or spaces, and keeps its order.
func parseArchitectures(list string) ([]architecture, error) {
	var found []architecture
	for word := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		i := slices.IndexFunc(architectures, func(a architecture) bool { return word == a.name || word == a.gnu })
		if i < 0 {
			return nil, fmt.Errorf("--arch has %q, for which there are no images; give amd64, arm64 or both", word)
		}
		if !slices.Contains(found, architectures[i]) {
			found = append(found, architectures[i])
		}
	}
	if len(found) == 0 {
		return nil, errors.New("--arch is empty; give amd64, arm64 or both")
	}
	return found, nil
}
