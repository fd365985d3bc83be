// Package dashboard tests the plugin's page in headless Chromium, with the real plugin on a real control plane or on models that a test makes.
package dashboard

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/internal/child"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/sandbox"
)

var must, eventually = expect.Must, expect.Eventually

// The tests that run the plugin share a sandbox without nodes, and run one at a time.
var (
	root    string
	cluster *sandbox.Sandbox
	admin   client.Client
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	code := m.Run()
	if cluster != nil {
		cluster.Stop()
	}
	if code != 0 && root != "" {
		fmt.Fprintln(os.Stderr, "the sandbox's logs are in", filepath.Join(root, "sandbox", "logs"))
		return
	}
	os.RemoveAll(root)
}

var start = sync.OnceValue(func() (err error) {
	ctx := context.Background()
	if root, err = os.MkdirTemp("", "quotient-test-"); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", root+"/", "../../cmd/quotient", "../../cmd/kubectl-quotient").CombinedOutput(); err != nil {
		return fmt.Errorf("building the programs: %w\n%s", err, out)
	}
	options := sandbox.Options{Dir: filepath.Join(root, "sandbox"), Nodes: "0:1:H100", Quotient: filepath.Join(root, "quotient"), Progress: os.Stderr}
	if cluster, err = sandbox.Start(ctx, options); err != nil {
		return err
	}
	scheme, err := manager.Scheme()
	if err == nil {
		admin, err = client.New(cluster.Config(), client.Options{Scheme: scheme})
	}
	return err
})

// requireChromium skips a test without Chromium, unless QUOTIENT_REQUIRE_TOOLS is set.
func requireChromium(t *testing.T) {
	t.Helper()
	if chromium() == "" {
		const why = "it needs chromium on PATH; on Debian, run: apt-get install chromium"
		if os.Getenv("QUOTIENT_REQUIRE_TOOLS") != "" {
			t.Fatal(why)
		}
		t.Skipf("skipping %s: %s", t.Name(), why)
	}
}

// prepare starts the sandbox for a test.
func prepare(t *testing.T) {
	t.Helper()
	requireChromium(t)
	must(t, start())
}

// serve runs the plugin until stop is called or the test ends, and returns the address that it prints.
func serve(t *testing.T, args ...string) (url string, stop func()) {
	t.Helper()
	url, _, stop = serveProcess(t, args...)
	return url, stop
}

// serveProcess is serve for a test that signals the plugin.
func serveProcess(t *testing.T, args ...string) (url string, process *os.Process, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	plugin := child.Command(ctx, filepath.Join(root, "kubectl-quotient"), append([]string{"dashboard", "--port=0", "--kubeconfig", cluster.Kubeconfig()}, args...)...)
	plugin.Stderr = os.Stderr
	out, err := plugin.StdoutPipe()
	must(t, err)
	must(t, plugin.Start())
	stop = sync.OnceFunc(func() {
		cancel()
		if err := plugin.Wait(); !plugin.ProcessState.Success() {
			t.Errorf("the plugin did not stop cleanly: %v", err)
		}
	})
	t.Cleanup(stop)
	line, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return regexp.MustCompile(`http://\S+`).FindString(line), plugin.Process, stop
}
