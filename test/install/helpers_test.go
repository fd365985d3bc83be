//go:build node && linux

package install

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quotient.dev/quotient/test/internal/expect"
)

var must, eventually, asJSON = expect.Must, expect.Eventually, expect.JSON

func same[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

// refused checks that there is an error, and that it has each of these texts.
func refused(err error, texts ...string) error {
	if err == nil {
		return fmt.Errorf("want an error with %q, got none", texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			return fmt.Errorf("want an error with %q, got: %w", text, err)
		}
	}
	return nil
}

// output returns what a command prints. Its error holds the complaints but not the arguments, which tests would find there.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, &stderr)
	}
	return string(out), err
}

// asAdmin returns a command that runs in the checkout, with the admin's kubeconfig, the plugin on PATH and a home of its own.
func asAdmin(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = checkout
	cmd.Env = []string{"HOME=" + root, "KUBECONFIG=" + cluster.Kubeconfig(), "PATH=" + filepath.Join(root, "bin") + ":" + os.Getenv("PATH")}
	return cmd
}

func tryKubectl(args ...string) (string, error) {
	return output(asAdmin(filepath.Join(root, "sandbox", "kubectl"), args...))
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := tryKubectl(args...)
	if err != nil {
		t.Fatalf("kubectl %.200q: %v\n%s", args, err, out)
	}
	return out
}

// apply applies a manifest.
func apply(t *testing.T, manifest string) {
	t.Helper()
	kubectl(t, "apply", "--server-side", "-f", tempFile(t, manifest))
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
