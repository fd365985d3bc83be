package controlplane

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"quotient.dev/quotient/test/internal/child"
)

var (
	//go:embed programs.mod
	goMod []byte
	//go:embed programs.sum
	goSum []byte
)

// reportEvery is the least time between two lines of progress.
const reportEvery = 15 * time.Second

// build compiles programs into cache one by one, so an interrupted build keeps those that it finished. The caller holds the lock.
func build(ctx context.Context, cache string, programs []string, progress io.Writer) error {
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("building %s needs Go, which is not on PATH; install Go 1.26 or later, or set %s to a folder that holds these programs",
			strings.Join(programs, ", "), assetsVariable)
	}
	work := filepath.Join(cache, "build")
	defer os.RemoveAll(work)
	if err := errors.Join(os.MkdirAll(work, 0o755),
		os.WriteFile(filepath.Join(work, "go.mod"), goMod, 0o644), os.WriteFile(filepath.Join(work, "go.sum"), goSum, 0o644)); err != nil {
		return err
	}
	fmt.Fprintf(progress, "building the control plane (Kubernetes %s) into %s; this happens once, and takes about 15 minutes on two cores\n", version, cache)
	for i, name := range programs {
		step := fmt.Sprintf("[%d/%d] %s", i+1, len(programs), name)
		if err := compile(ctx, work, name, func(state string) { fmt.Fprintf(progress, "  %s: %s\n", step, state) }); err != nil {
			return fmt.Errorf("building %s: %w", name, err)
		}
		if err := os.Rename(filepath.Join(work, name), filepath.Join(cache, name)); err != nil {
			return err
		}
	}
	return nil
}

func compile(ctx context.Context, work, name string, report func(string)) error {
	pkg := "k8s.io/kubernetes/cmd/" + name
	if name == Etcd {
		pkg = "go.etcd.io/etcd/server/v3"
	}
	ldflags := fmt.Sprintf("-s -w -X %[1]s.gitVersion=%[2]s -X %[1]s.gitMajor=1 -X %[1]s.gitMinor=%[3]s",
		"k8s.io/component-base/version", version, strings.Split(version, ".")[1])
	cmd := child.Command(ctx, "go", "build", "-v", "-mod=readonly", "-buildvcs=false", "-ldflags", ldflags, "-o", name, pkg)
	cmd.Dir = work
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOOS="+runtime.GOOS, "GOARCH="+runtime.GOARCH, "GOTMPDIR="+work)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	began := time.Now()
	var reported time.Time
	var downloaded, compiled int
	var remarks []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		switch line := lines.Text(); {
		case strings.HasPrefix(line, "go: downloading "):
			downloaded++
		case strings.Contains(line, " "):
			remarks = append(remarks, line)
		default:
			compiled++
		}
		if time.Since(reported) >= reportEvery {
			reported = time.Now()
			report(fmt.Sprintf("%d modules downloaded, %d packages compiled, %s", downloaded, compiled, time.Since(began).Round(time.Second)))
		}
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%w\n%s\ncheck GOPROXY and the free disk space, or set %s to a folder that holds the program",
			err, strings.Join(remarks[:min(len(remarks), 10)], "\n"), assetsVariable)
	}
	report("done in " + time.Since(began).Round(time.Second).String())
	return nil
}
