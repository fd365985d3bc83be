// Package controlplane finds the real programs of a control plane and of a node, and builds the missing ones from the Go module proxy.
//
// The .mod and .sum files pin them. They have other names than go.mod and go.sum so that they can be embedded.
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

// assetsVariable names a folder of programs to use before those in the cache, as it does for envtest.
const assetsVariable = "KUBEBUILDER_ASSETS"

// Programs maps each program's name to its path.
type Programs map[string]string

// Ensure returns every program of the control plane, from $KUBEBUILDER_ASSETS or the user's cache. It builds into the cache
// what neither has, and tells progress how that goes. Several processes may call it at once.
func Ensure(ctx context.Context, progress io.Writer) (Programs, error) {
	return ensure(ctx, progress, controlPlane)
}

// EnsureNode does the same for the programs of a node.
func EnsureNode(ctx context.Context, progress io.Writer) (Programs, error) {
	return ensure(ctx, progress, node...)
}

func ensure(ctx context.Context, progress io.Writer, sets ...set) (Programs, error) {
	programs := Programs{}
	for _, s := range sets {
		if err := programs.add(ctx, s, progress); err != nil {
			return nil, err
		}
	}
	return programs, nil
}

func (p Programs) add(ctx context.Context, s set, progress io.Writer) error {
	if assets := os.Getenv(assetsVariable); assets != "" {
		assets, err := filepath.Abs(assets)
		if err != nil {
			return err
		}
		if len(p.find(s, assets)) == 0 {
			return nil
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return fmt.Errorf("finding a cache folder for %s: %w; set XDG_CACHE_HOME", s.title, err)
	}
	cache = filepath.Join(cache, "quotient", s.folder)
	if len(p.find(s, cache)) == 0 {
		return nil
	}

	if err := os.MkdirAll(cache, 0o755); err != nil {
		return fmt.Errorf("making a cache folder for %s: %w; set XDG_CACHE_HOME to a folder that you can write", s.title, err)
	}
	lock := flock.New(filepath.Join(cache, "lock"))
	defer lock.Close()
	if locked, _ := lock.TryLock(); !locked { // An error comes up again below.
		fmt.Fprintln(progress, "waiting for another process that is building", s.title, "in", cache)
		if _, err := lock.TryLockContext(ctx, time.Second); err != nil {
			return fmt.Errorf("locking %s: %w", lock.Path(), err)
		}
	}
	if missing := p.find(s, cache); len(missing) > 0 {
		if err := s.build(ctx, cache, missing, progress); err != nil {
			return err
		}
		p.find(s, cache)
	}
	return nil
}

// find adds those of a set's programs that are in dir and were not found before, and returns the names of those still missing.
func (p Programs) find(s set, dir string) (missing []string) {
	for _, name := range s.names {
		if p[name] != "" {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			p[name] = path
		} else {
			missing = append(missing, name)
		}
	}
	return missing
}
