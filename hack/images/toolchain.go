package main

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

var errNoCompiler = errors.New("there is no C compiler for it")

// toolchain is a C compiler that builds for one architecture, against glibc.
type toolchain struct {
	arch    architecture
	command []string
	notices []file
}

// findToolchain returns errNoCompiler only where none was asked for by name.
func findToolchain(ctx context.Context, arch architecture) (*toolchain, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("%w on %s; build the images on Linux, where a virtual machine will do", errNoCompiler, runtime.GOOS)
	}
	variable := "CC_FOR_linux_" + arch.name
	c := &toolchain{arch: arch, command: strings.Fields(os.Getenv(variable))}
	named := len(c.command) > 0
	packages := fmt.Sprintf("gcc-%s-linux-gnu libc6-dev-%s-cross", strings.ReplaceAll(arch.gnu, "_", "-"), arch.name)
	switch {
	case named:
	case arch.name == runtime.GOARCH:
		native, err := output(exec.CommandContext(ctx, "go", "env", "CC"))
		if err != nil {
			return nil, err
		}
		c.command, packages = strings.Fields(native), "gcc libc6-dev"
	default:
		c.command = []string{arch.gnu + "-linux-gnu-gcc"}
	}
	if _, err := exec.LookPath(c.command[0]); err != nil {
		if named {
			return nil, fmt.Errorf("%s: %w; correct it, or unset it", variable, err)
		}
		return nil, fmt.Errorf("%w; install %s (Debian: apt install %s), or name another in %s", errNoCompiler, c.command[0], packages, variable)
	}
	_, err := c.libraries(ctx, driverNeeds)
	if err == nil {
		probe := c.cc(ctx, "-E", "-x", "c", "-")
		probe.Stdin = strings.NewReader("#include <stdlib.h>\n")
		_, err = output(probe)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nNVIDIA's driver needs glibc for %s; install it (Debian: apt install %s), or name a compiler that has it in %s",
			err, arch.name, packages, variable)
	}
	c.notices, err = findNotices(os.DirFS("/"), arch)
	return c, err
}

func (c *toolchain) cc(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.command[0], c.command[1:]...)
	cmd.Args = append(cmd.Args, args...)
	return cmd
}

// libraries reads the named shared libraries and all that they need, from where the compiler would link them.
func (c *toolchain) libraries(ctx context.Context, names []string) (map[string][]byte, error) {
	found := map[string][]byte{}
	for queue := append([]string(nil), names...); len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if found[name] != nil {
			continue
		}
		path, err := output(c.cc(ctx, "-print-file-name="+name))
		if err != nil {
			return nil, err
		}
		if !filepath.IsAbs(path) { // It repeats a name that it does not find.
			return nil, fmt.Errorf("%s has no %s", c.command[0], name)
		}
		if found[name], err = os.ReadFile(path); err != nil {
			return nil, err
		}
		needs, _, err := c.inspect(found[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Clean(path), err)
		}
		queue = append(queue, needs...)
	}
	return found, nil
}

// inspect checks that an ELF file is for this architecture, and returns the libraries and the loader that it asks for.
func (c *toolchain) inspect(content []byte) (needs []string, loader string, err error) {
	f, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, "", fmt.Errorf("it is no ELF file: %w", err)
	}
	if f.Machine != c.arch.machine || f.Class != elf.ELFCLASS64 {
		return nil, "", fmt.Errorf("it is for %v (%v), not for %s", f.Machine, f.Class, c.arch.name)
	}
	if section := f.Section(".interp"); section != nil {
		text, err := section.Data()
		if err != nil {
			return nil, "", err
		}
		loader = string(bytes.TrimRight(text, "\x00"))
	}
	needs, err = f.ImportedLibraries()
	return needs, loader, err
}
