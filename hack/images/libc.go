package main

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// driverNeeds is the libraries that NVIDIA's driver expects to find. The agent loads libnvidia-ml.so.1 from the host as it runs,
// so its own needs do not show these, and glibc itself loads libgcc_s to cancel a thread.
var driverNeeds = []string{"libc.so.6", "libdl.so.2", "libpthread.so.0", "libm.so.6", "librt.so.1", "libutil.so.1", "libgcc_s.so.1"}

// runtime returns the layer that a program from this toolchain, and NVIDIA's driver beside it, run on.
func (c *toolchain) runtime(ctx context.Context, binary []byte) ([]file, error) {
	needs, loader, err := c.inspect(binary)
	if err != nil {
		return nil, fmt.Errorf("the program: %w", err)
	}
	if !slices.Contains([]string{"/lib", "/lib64", "/usr/lib"}, path.Dir(loader)) {
		return nil, fmt.Errorf("the program's loader is %q, which is not in /lib or /lib64; link it dynamically, with a distribution's own gcc", loader)
	}
	libraries, err := c.libraries(ctx, slices.Concat(driverNeeds, needs, []string{path.Base(loader)}))
	if err != nil {
		return nil, err
	}
	// Each distribution's loader searches one of these three by default, so there is no need for ld.so.cache or LD_LIBRARY_PATH.
	files := []file{{path: "/lib", link: "usr/lib"}, {path: "/lib64", link: "usr/lib"}}
	for name, content := range libraries {
		files = append(files, file{path: "/usr/lib/" + name, mode: 0o755, content: content})
	}
	files = append(files, file{path: "/etc", folder: true, mode: 0o755}, file{path: "/tmp", folder: true, mode: 0o1777})
	return append(files, c.notices...), nil
}

// findNotices reads the licences of glibc and libgcc from the system that they are copied from.
func findNotices(system fs.FS, arch architecture) ([]file, error) {
	cross := "-" + arch.name + "-cross"
	var notices []file
	for _, library := range []struct {
		name string
		// debian is its package there, whose notice refers to text in common-licenses.
		debian, text string
		others       []string
	}{
		{"glibc", "libc6", "LGPL-2.1", []string{"glibc"}},
		{"libgcc", "libgcc-s1", "GPL-3", []string{"libgcc", "gcc-libs"}},
	} {
		patterns := []string{"usr/share/doc/" + library.debian + cross + "/copyright", "usr/share/doc/" + library.debian + "/copyright"}
		for _, name := range library.others {
			patterns = append(patterns, "usr/share/licenses/"+name+"/*")
		}
		found := readFirst(system, patterns...)
		if len(found) == 0 {
			return nil, fmt.Errorf("the agent's image must carry the licence of %s, and there is none at /%s; reinstall that package with its documentation",
				library.name, strings.Join(patterns, " or /"))
		}
		for _, f := range append(found, readFirst(system, "usr/share/common-licenses/"+library.text)...) {
			f.path = path.Join("/usr/share/licenses", library.name, path.Base(f.path))
			notices = append(notices, f)
		}
	}
	return notices, nil
}

// readFirst returns the files of the first pattern that has any which can be read.
func readFirst(system fs.FS, patterns ...string) []file {
	for _, pattern := range patterns {
		var files []file
		names, _ := fs.Glob(system, pattern) // It fails only on a malformed pattern.
		for _, name := range names {
			if content, err := fs.ReadFile(system, name); err == nil {
				files = append(files, file{path: name, mode: 0o644, content: content})
			}
		}
		if len(files) > 0 {
			return files
		}
	}
	return nil
}
