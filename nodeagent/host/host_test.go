package host_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/utils/cpuset"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/nodeagent/host"
)

// files holds texts by path.
type files map[string]string

// tree writes files into a new folder, each with a line end as the kernel's have. A later one replaces an earlier one.
func tree(t *testing.T, all ...files) string {
	t.Helper()
	root := t.TempDir()
	for _, each := range all {
		for name, text := range each {
			path := filepath.Join(root, name)
			check(t, os.MkdirAll(filepath.Dir(path), 0o755))
			check(t, os.WriteFile(path, []byte(text+"\n"), 0o644))
		}
	}
	return root
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Transformer("list", cpuset.CPUSet.String)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// says wants no error if want is empty.
func says(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one that says %q", err, want)
	}
}

func TestTheSpecIsWrittenOnlyWhenItIsMissingOrDiffers(t *testing.T) {
	m := host.Machine{CDIDir: filepath.Join(t.TempDir(), "run", "cdi")}
	path := filepath.Join(m.CDIDir, "quotient.dev-gpu.json")
	keep := func(uuid string) os.FileInfo {
		t.Helper()
		want, got := cdi.Spec{Version: "0.5.0", Kind: "quotient.dev/gpu", Devices: []cdi.Device{{Name: uuid}}}, cdi.Spec{}
		check(t, m.KeepSpec(&want))
		text, err := os.ReadFile(path)
		check(t, err)
		check(t, json.Unmarshal(text, &got))
		same(t, "the spec", got, want)
		info, err := os.Stat(path)
		check(t, err)
		return info
	}
	if !os.SameFile(keep("GPU-a"), keep("GPU-a")) {
		t.Error("the same spec was written again, which makes the runtime reload all specs")
	}
	keep("GPU-b")
	check(t, os.RemoveAll(m.CDIDir))
	keep("GPU-b")
}

func TestAFailedWriteIsToldInTheSameWordsEachTime(t *testing.T) {
	m := host.Machine{CDIDir: tree(t, files{"quotient.dev-gpu.json/inside": ""})}
	says(t, m.KeepSpec(&cdi.Spec{}), "write "+filepath.Join(m.CDIDir, "quotient.dev-gpu.json")+": ")
	err := host.WriteError("/state/file", &fs.PathError{Op: "sync", Path: "/state/.file123", Err: syscall.ENOSPC})
	same(t, "the message", err.Error(), "write /state/file: no space left on device")
}
