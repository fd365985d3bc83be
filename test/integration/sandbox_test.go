package integration

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"quotient.dev/quotient/test/internal/child"
	"quotient.dev/quotient/test/sandbox"
)

func sandboxCommand(t *testing.T, args ...string) *exec.Cmd {
	return child.Command(t.Context(), filepath.Join(binDir, "quotient-sandbox"), args...)
}

// startSandbox runs the program as a user would, and returns what stops it.
func startSandbox(t *testing.T, dir string, args ...string) (stop func()) {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	cmd := sandboxCommand(t, append(args, "--dir", dir)...)
	cmd.Stdout, cmd.Stderr = output, output
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // After a failure, the end of the test's context stops it.
	eventually(t, func() error {
		text, err := os.ReadFile(output.Name())
		if bytes.Contains(text, []byte("quotient-sandbox:")) {
			t.Fatalf("%s", text)
		}
		return errors.Join(err, contains(string(text), "\nready"))
	})
	return func() {
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		must(t, cmd.Wait())
	}
}

func wantNoProcessIn(t *testing.T, dir string) {
	t.Helper()
	all, err := exec.CommandContext(t.Context(), "ps", "-Aww", "-o", "args=").Output()
	must(t, err)
	for line := range strings.Lines(string(all)) {
		if strings.Contains(line, dir) {
			t.Errorf("left behind: %.100s", line)
		}
	}
}

func TestTheSandboxRestartsWhatDiesAndResumesItsDirectory(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "my sandbox")
	kubectl := func(args ...string) string {
		out, _ := exec.CommandContext(t.Context(), filepath.Join(dir, "kubectl"), // Its output says what failed.
			append(args, "--kubeconfig", filepath.Join(dir, "kubeconfig"), "--cache-dir", filepath.Join(dir, "cache"))...).CombinedOutput()
		return string(out)
	}
	stop := startSandbox(t, dir, "--nodes", " 1:8:h100 , 1:2:My GPU=100/24Gi")
	must(t, contains(kubectl("get", "gpunodes"), "h100-0", "81079Mi", "my-gpu-0", "24Gi"))
	must(t, contains(kubectl("apply", "-f", "../../config/samples/quota.yaml"), "created"))
	eventually(t, func() error { return contains(kubectl("apply", "-f", "../../config/samples/large.yaml"), "pod/large") })

	busy, err := sandboxCommand(t, "--dir", dir).CombinedOutput()
	if err == nil || contains(string(busy), dir, "is busy") != nil {
		t.Errorf("a second sandbox in the same directory said: %s", busy)
	}

	before, err := sandbox.PID(dir, "kube-apiserver")
	must(t, err)
	must(t, syscall.Kill(before, syscall.SIGKILL))
	eventually(t, func() error {
		if after, err := sandbox.PID(dir, "kube-apiserver"); err != nil || after == before {
			return fmt.Errorf("the API server was not started again: %w", err)
		}
		return contains(kubectl("-n", "team-a", "get", "gpuquota"), "64Gi/160Gi")
	})
	stop()
	wantNoProcessIn(t, dir)

	stop = startSandbox(t, dir)
	must(t, contains(kubectl("get", "gpunodes"), "h100-0", "my-gpu-0"))
	must(t, contains(kubectl("-n", "team-a", "run", "over", "--image=app", "--annotations=quotient.dev/vram-request=100Gi"), "exceeded quota: budget", "used 64Gi"))
	stop()
}

func TestTheSandboxNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	fresh, foreign := filepath.Join(t.TempDir(), "fresh"), t.TempDir()
	must(t, os.WriteFile(filepath.Join(foreign, "kubeconfig"), []byte("mine"), 0o600))
	for _, c := range [][]string{
		{"--dir is required"},
		{"unknown flag: --node", "--dir", fresh, "--node", "1:1:T4"},
		{`--nodes: "2:8" is not NODES:GPUS:MODEL`, "--dir", fresh, "--nodes", "2:8"},
		{"--nodes: \"2:0:T4\" needs from 1 to 128 GPUs", "--dir", fresh, "--nodes", "2:0:T4"},
		{"there can be 5000 in all", "--dir", fresh, "--nodes", "4000:1:T4,4000:1:L4"},
		{`"Z9" is not in the catalogue`, "--dir", fresh, "--nodes", "2:8:Z9"},
		{"--replicas", "--dir", fresh, "--replicas", "0"},
		{"--replicas", "--dir", fresh, "--replicas", "-1"},
		{"would be overwritten", "--dir", foreign},
		{"cannot use the directory", "--dir", filepath.Join(foreign, "kubeconfig", "below")},
	} {
		if out, err := sandboxCommand(t, c[1:]...).CombinedOutput(); err == nil || !strings.Contains(string(out), c[0]) {
			t.Errorf("%q: want a failure with %q, got: %s", c[1:], c[0], out)
		}
	}
	left, err := filepath.Glob(filepath.Join(filepath.Dir(foreign), "*", "*"))
	if must(t, err); !slices.Equal(left, []string{filepath.Join(foreign, "kubeconfig")}) {
		t.Errorf("a sandbox that did not start left %q", left)
	}
}

func TestAProgramThatFailsToStartIsNamedAndNothingIsLeft(t *testing.T) {
	t.Parallel()
	assets, dir := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(assets, "kube-scheduler"), []byte("#!/bin/sh\necho out of luck\nexit 3\n"), 0o700))
	if shared := os.Getenv("KUBEBUILDER_ASSETS"); shared != "" {
		for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl"} {
			must(t, os.Symlink(filepath.Join(shared, name), filepath.Join(assets, name)))
		}
	}
	cmd := sandboxCommand(t, "--dir", dir)
	cmd.Env = append(os.Environ(), "KUBEBUILDER_ASSETS="+assets)
	out, err := cmd.CombinedOutput()
	if err == nil {
		t.Error("the sandbox exited with status 0")
	}
	must(t, contains(string(out), "kube-scheduler", "failed to start: exit status 3", "out of luck"))
	wantNoProcessIn(t, dir)
}
