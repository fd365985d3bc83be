//go:build linux

package supervisor

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	controlProgram, serverProgram = "nvidia-cuda-mps-control", "nvidia-cuda-mps-server"
	multiUserRemedy               = "install a newer driver, or run the agent with limits off"
)

// Where drivers keep their files, under their root.
var (
	programDirs = []string{"usr/bin", "usr/sbin", "bin", "sbin", "usr/local/bin", "usr/local/nvidia/bin"}
	libraryDirs = []string{"usr/lib64", "usr/lib/*-linux-gnu", "usr/lib/*-linux-gnu/nvidia/*", "lib64", "usr/local/nvidia/lib64", "usr/lib", "lib"}
)

// unsupportedError is an error that lasts until someone changes the node.
type unsupportedError struct{ error }

func unsupported(format string, args ...any) error {
	return unsupportedError{fmt.Errorf(format, args...)}
}

// install fills a folder with links to MPS's programs and to the libraries of this version of the driver. Putting the
// driver's own folders on the search paths would give the programs the host's C library with this image's loader.
func (s *supervisor) install(version string) (control, error) {
	dir := s.path("driver")
	links := driverLibraries(s.DriverRoot, version)
	for _, name := range []string{controlProgram, serverProgram} {
		links[name] = findProgram(s.DriverRoot, name)
		if links[name] == "" {
			return control{}, unsupported("there is no %s under %s; install the driver's compute utilities, or correct --driver-root", name, s.DriverRoot)
		}
	}
	// A program that ignored the option would serve one user at a time, and make the others wait for ever.
	program, err := os.ReadFile(links[controlProgram])
	if err != nil {
		return control{}, err
	}
	if !bytes.Contains(program, []byte("multiuser")) {
		return control{}, unsupported("the %s of driver %s has no multi-user mode; %s", controlProgram, version, multiUserRemedy)
	}
	if err := emptyFolder(dir); err != nil {
		return control{}, err
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			return control{}, err
		}
	}
	// Nothing else is inherited: a cap or a device order that is set for the daemon applies to every client.
	return control{path: filepath.Join(dir, controlProgram), env: []string{
		searchPath("PATH", dir), searchPath("LD_LIBRARY_PATH", dir), "CUDA_MPS_PIPE_DIRECTORY=" + s.Dir.Pipe(), s.logVariable(),
	}}, nil
}

func (s *supervisor) logVariable() string { return "CUDA_MPS_LOG_DIRECTORY=" + s.path(logDir) }

func searchPath(variable, first string) string {
	return variable + "=" + strings.TrimSuffix(first+":"+os.Getenv(variable), ":")
}

func findProgram(root, name string) string {
	for _, dir := range programDirs {
		path := resolveLink(root, filepath.Join(root, dir, name))
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path
		}
	}
	return ""
}

// resolveLink resolves a symbolic link. An absolute target is taken as relative to root.
func resolveLink(root, path string) string {
	const maxLinks = 8
	for range maxLinks {
		target, err := os.Readlink(path)
		switch {
		case err != nil:
			return path
		case filepath.IsAbs(target):
			path = filepath.Join(root, target)
		default:
			path = filepath.Join(filepath.Dir(path), target)
		}
	}
	return path
}

// driverLibraries returns the files beside this version's libcuda, by the names that they are loaded under. It returns none
// if there is no such libcuda; the loader may still find one by itself.
func driverLibraries(root, version string) map[string]string {
	links := map[string]string{}
	suffix := ".so." + version
	for _, pattern := range libraryDirs {
		found, _ := filepath.Glob(filepath.Join(root, pattern, "libcuda"+suffix))
		if len(found) == 0 {
			continue
		}
		dir := filepath.Dir(found[len(found)-1]) // If both i386 and x86_64 have one, the last is x86_64's.
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if stem, ok := strings.CutSuffix(entry.Name(), suffix); ok {
				path := resolveLink(root, filepath.Join(dir, entry.Name()))
				links[entry.Name()] = path
				links[stem+".so.1"] = path
			}
		}
		break
	}
	return links
}

// emptyFolder creates a folder, or empties it. It never replaces the folder, because containers may have it mounted.
func emptyFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return os.Chmod(dir, 0o755) // Clients run as any user, whatever the umask is here.
}
