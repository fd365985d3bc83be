//go:build node && linux

package node

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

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

// kubectl runs the real one as the cluster's admin, and returns what it prints.
func kubectl(stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(root, "sandbox", "kubectl"),
		append([]string{"--kubeconfig=" + cluster.Kubeconfig(), "--cache-dir=" + filepath.Join(root, "kubectl-cache")}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %.80q: %w: %s", args, err, &stderr)
	}
	return string(out), nil
}
