package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// enterTinyCheckout moves to a module whose programs have Quotient's names and import next to nothing.
// Both print their version, and the agent then loads /driver.so, as the real one does NVML.
func enterTinyCheckout(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("the agent's image needs gcc")
	}
	t.Chdir(folderOf(t, map[string]string{
		"go.mod":                          "module quotient.dev/quotient\ngo 1.26\n",
		"LICENSE":                         "the licence",
		"cmd/internal/version/version.go": "package version\nvar stamped string\nfunc String() string { return stamped }\n",
		"cmd/quotient/main.go": `package main
import "quotient.dev/quotient/cmd/internal/version"
func main() { println(version.String()) }`,
		"cmd/quotient-agent/main.go": `package main
// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// static const char *load(void) {
//   void *driver = dlopen("/driver.so", RTLD_NOW);
//   return driver ? ((const char *(*)(void))dlsym(driver, "answer"))() : dlerror();
// }
import "C"
import "quotient.dev/quotient/cmd/internal/version"
func main() { println(version.String(), C.GoString(C.load())) }`,
	}))
}

// buildNative builds for this machine, and returns the archives' folder.
func buildNative(t *testing.T, flags ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "new")
	mustRun(t, append([]string{"build", "--version", "v1.2.3", "--out", out, "--arch", runtime.GOARCH}, flags...)...)
	return out
}

func foreignArchitecture() architecture {
	return architectures[slices.IndexFunc(architectures, func(a architecture) bool { return a.name != runtime.GOARCH })]
}

// hideCrossCompilers leaves only Go and the native compiler on PATH.
func hideCrossCompilers(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"go", "gcc", "as", "ld"} {
		path, err := exec.LookPath(name)
		check(t, err)
		check(t, os.Symlink(path, filepath.Join(dir, name)))
	}
	t.Setenv("PATH", dir)
	t.Setenv("CC_FOR_linux_"+foreignArchitecture().name, "")
}

// extract returns a folder with the image's files.
func extract(t *testing.T, image v1.Image) string {
	t.Helper()
	root := t.TempDir()
	flat := mutate.Extract(image)
	defer flat.Close()
	for entries := tar.NewReader(flat); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return root
		}
		check(t, err)
		name := filepath.Join(root, header.Name)
		switch header.Typeflag {
		case tar.TypeDir:
			check(t, os.MkdirAll(name, header.FileInfo().Mode()))
		case tar.TypeSymlink:
			check(t, os.Symlink(header.Linkname, name))
		default:
			content, err := io.ReadAll(entries)
			check(t, err)
			check(t, os.WriteFile(name, content, header.FileInfo().Mode()))
		}
	}
}

// runIn runs the image's entry point where it can see nothing but root.
func runIn(t *testing.T, root string, image v1.Image) string {
	t.Helper()
	config, err := image.ConfigFile()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), config.Config.Entrypoint[0])
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", config.Config.Env, &syscall.SysProcAttr{Chroot: root}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, syscall.EPERM) || os.Getuid() != 0 && errors.Is(err, syscall.EACCES) {
		t.Skipf("a chroot needs root or user namespaces: %v", err)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestBuild(t *testing.T) {
	enterTinyCheckout(t)
	out := buildNative(t)
	static := imagesOf(t, indexOf(t, filepath.Join(out, "quotient-image.tar")))[runtime.GOARCH]
	agent := imagesOf(t, indexOf(t, filepath.Join(out, "quotient-agent-image.tar")))[runtime.GOARCH]

	t.Run("containerd is told the names", func(t *testing.T) {
		for _, name := range []string{"quotient", "quotient-agent"} {
			dir := t.TempDir()
			check(t, unpack(filepath.Join(out, name+"-image.tar"), dir))
			index, err := layout.ImageIndexFromPath(dir)
			check(t, err)
			list, err := index.IndexManifest()
			check(t, err)
			if got, want := list.Manifests[0].Annotations["io.containerd.image.name"], "quotient.local/"+name+":v1.2.3"; got != want {
				t.Errorf("the image is named %q, want %q", got, want)
			}
		}
	})

	t.Run("the static image runs alone, stamped and not as root", func(t *testing.T) {
		config, err := static.ConfigFile()
		check(t, err)
		if config.Config.User != "65532:65532" {
			t.Errorf("the user is %q", config.Config.User)
		}
		if got := runIn(t, extract(t, static), static); got != "v1.2.3" {
			t.Errorf("it printed %q", got)
		}
	})

	t.Run("the agent loads a driver that needs more of glibc than it does", func(t *testing.T) {
		root := extract(t, agent)
		gcc := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-o", filepath.Join(root, "driver.so"), "-x", "c", "-",
			"-Wl,--no-as-needed", "-l:libm.so.6", "-l:libpthread.so.0", "-l:libdl.so.2", "-l:librt.so.1")
		// To end a thread this way, glibc loads libgcc_s.
		gcc.Stdin = strings.NewReader(`#include <pthread.h>
			static void *work(void *text) { pthread_exit(text); }
			const char *answer(void) { pthread_t t; void *text; pthread_create(&t, 0, work, "loaded"); pthread_join(t, &text); return text; }`)
		_, err := output(gcc)
		check(t, err)
		if got := runIn(t, root, agent); got != "v1.2.3 loaded" {
			t.Errorf("it printed %q", got)
		}
	})

	t.Run("the licences come along", func(t *testing.T) {
		for _, name := range []string{"quotient", "glibc", "libgcc"} {
			if texts, err := os.ReadDir(filepath.Join(extract(t, agent), "usr/share/licenses", name)); len(texts) == 0 {
				t.Errorf("there is no licence of %s: %v", name, err)
			}
		}
	})

	t.Run("the flags are those of make build", func(t *testing.T) {
		for name, c := range map[string]struct {
			image v1.Image
			want  []string
		}{
			"quotient":       {static, []string{"CGO_ENABLED=0"}},
			"quotient-agent": {agent, []string{"-tags=grpcnotrace", "CGO_ENABLED=1"}},
		} {
			info, err := buildinfo.ReadFile(filepath.Join(extract(t, c.image), "usr/local/bin", name))
			check(t, err)
			var got []string
			for _, s := range info.Settings {
				if slices.Contains([]string{"-tags", "-trimpath", "-gcflags", "CGO_ENABLED"}, s.Key) {
					got = append(got, s.Key+"="+s.Value)
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("%s (-want +got):\n%s", name, diff)
			}
		}
	})
}

func TestTwoCheckoutsGiveTheSameRelease(t *testing.T) {
	enterTinyCheckout(t)
	first := buildNative(t, "--trimpath")
	enterTinyCheckout(t)
	second := buildNative(t, "--trimpath")
	for _, p := range programs {
		if !bytes.Equal(readFile(t, p.archive(first)), readFile(t, p.archive(second))) {
			t.Errorf("the archives of %s differ", p.name)
		}
	}
}

func TestAMissingCrossCompilerLeavesOutOnlyThatAgent(t *testing.T) {
	enterTinyCheckout(t)
	hideCrossCompilers(t)
	out, foreign := t.TempDir(), foreignArchitecture()

	said := mustRun(t, "build", "--version", "v1", "--out", out)
	wantText(t, said, "leaving out quotient-agent for "+foreign.name)
	wantText(t, said, "libc6-dev-"+foreign.name+"-cross")
	for p, want := range map[program][]string{staticProgram: {"amd64", "arm64"}, agentProgram: {runtime.GOARCH}} {
		if got := slices.Sorted(maps.Keys(imagesOf(t, indexOf(t, p.archive(out))))); !slices.Equal(got, want) {
			t.Errorf("%s is for %v, want %v", p.name, got, want)
		}
	}
	root := extract(t, imagesOf(t, indexOf(t, staticProgram.archive(out)))[foreign.name])
	binary, err := elf.NewFile(bytes.NewReader(readFile(t, filepath.Join(root, staticProgram.entrypoint()))))
	check(t, err)
	if binary.Machine != foreign.machine {
		t.Errorf("the program for %s is for %v", foreign.name, binary.Machine)
	}

	mustRun(t, "build", "--version", "v2", "--out", out, "--arch", foreign.name)
	if _, err := os.Stat(agentProgram.archive(out)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the agent of v1 is left beside v2: %v", err)
	}
}

func TestBuildRefuses(t *testing.T) {
	foreign := foreignArchitecture().name
	for name, c := range map[string]struct {
		flags                  []string
		compiler, remove, want string
	}{
		"no version":                   {flags: []string{"--version="}, want: "such as v0.2.0"},
		"a version that is no tag":     {flags: []string{"--version=1.0+local"}, want: `"1.0+local" cannot be an image's tag`},
		"a version that is too long":   {flags: []string{"--version=" + strings.Repeat("1", 129)}, want: "up to 128"},
		"no folder":                    {flags: []string{"--out="}, want: "--out is missing"},
		"a file for a folder":          {flags: []string{"--out=LICENSE"}, want: "give a folder"},
		"an unknown architecture":      {flags: []string{"--arch=amd64,riscv64"}, want: `"riscv64", for which there are no images`},
		"no architecture":              {flags: []string{"--arch=,"}, want: "--arch is empty"},
		"a misspelt flag":              {flags: []string{"--archs=amd64"}, want: "images build --help"},
		"a named compiler is missing":  {compiler: "no-such-gcc", want: "CC_FOR_linux_" + foreign + `: exec: "no-such-gcc"`},
		"a compiler for another CPU":   {compiler: "gcc", want: "not for " + foreign},
		"a folder that is no checkout": {remove: "go.mod", want: "run this in a checkout"},
		"source that does not compile": {flags: []string{"--arch=" + runtime.GOARCH}, remove: "cmd/internal", want: "main.go:2"},
	} {
		t.Run(name, func(t *testing.T) {
			enterTinyCheckout(t)
			t.Setenv("GOPROXY", "off")
			t.Setenv("CC_FOR_linux_"+foreign, c.compiler)
			check(t, os.RemoveAll(c.remove))
			_, err := run(t, append([]string{"build", "--version=v1", "--out=out"}, c.flags...)...)
			wantError(t, err, c.want)
			if written, _ := os.ReadDir("out"); len(written) > 0 {
				t.Errorf("it wrote %v", written)
			}
		})
	}
}
