// Package controlplane finds the real etcd and Kubernetes programs, and builds the missing ones from the Go module proxy.
//
// programs.mod and programs.sum pin them. They have other names than go.mod and go.sum so that they can be embedded.
package controlplane

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// The programs.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Kubectl           = "kubectl"
)

var names = []string{Etcd, APIServer, ControllerManager, Scheduler, Kubectl}

// version is that of k8s.io/kubernetes in programs.mod.
const version = "v1.37.2"

// assetsVariable names a folder of programs to use before those in the cache, as it does for envtest.
const assetsVariable = "KUBEBUILDER_ASSETS"

// Programs maps each program's name to its path.
type Programs map[string]string

// Ensure gives every program, from $KUBEBUILDER_ASSETS or the user's cache. It builds into the cache what neither has,
// and tells progress how that goes. Several processes may call it at once.
func Ensure(ctx context.Context, progress io.Writer) (Programs, error) {
	programs := Programs{}
	if assets := os.Getenv(assetsVariable); assets != "" {
		assets, err := filepath.Abs(assets)
		if err != nil {
			return nil, err
		}
		if programs.find(assets) {
			return programs, nil
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("finding a cache folder for the control plane: %w; set XDG_CACHE_HOME", err)
	}
	cache = filepath.Join(cache, "quotient", "controlplane", version)
	if programs.find(cache) {
		return programs, nil
	}

	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, fmt.Errorf("making a cache folder for the control plane: %w; set XDG_CACHE_HOME to a folder that you can write", err)
	}
	lock := flock.New(filepath.Join(cache, "lock"))
	defer lock.Close()
	if locked, _ := lock.TryLock(); !locked { // An error comes up again below.
		fmt.Fprintln(progress, "waiting for another process that is building the control plane in", cache)
		if _, err := lock.TryLockContext(ctx, time.Second); err != nil {
			return nil, fmt.Errorf("locking %s: %w", lock.Path(), err)
		}
	}
	if programs.find(cache) {
		return programs, nil
	}
	var missing []string
	for _, name := range names {
		if programs[name] == "" {
			missing = append(missing, name)
		}
	}
	if err := build(ctx, cache, missing, progress); err != nil {
		return nil, err
	}
	programs.find(cache)
	return programs, nil
}

// find adds the programs in dir that are still missing, and reports whether none is left.
func (p Programs) find(dir string) bool {
	for _, name := range names {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && p[name] == "" {
			p[name] = path
		}
	}
	return len(p) == len(names)
}
