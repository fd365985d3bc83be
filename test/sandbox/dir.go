package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const (
	stateFile    = "sandbox.json"
	stateVersion = 1
)

// state is what a sandbox remembers besides its cluster's data and keys.
type state struct {
	Version  int    `json:"version"`
	Nodes    string `json:"nodes"`
	Replicas int    `json:"replicas"`
	// Port is the API server's. It is kept if it is free, so that copies of the kubeconfig go on working.
	Port int `json:"port"`
}

// dir is the folder of a sandbox, which this process has to itself.
type dir struct {
	root string
	lock *flock.Flock
}

func (d *dir) path(elements ...string) string {
	return filepath.Join(append([]string{d.root}, elements...)...)
}

// openDir takes a folder over, and returns what the last sandbox in it left, or the defaults.
func openDir(path string) (*dir, state, error) {
	root, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(root, 0o700)
	}
	if err != nil {
		return nil, state{}, fmt.Errorf("the sandbox cannot use the directory %q: %w; choose one that you can write", path, err)
	}
	d := &dir{root: root}
	if _, err := d.load(); err != nil { // Before the lock, so that nothing is added to a folder that is not ours.
		return nil, state{}, err
	}
	d.lock = flock.New(d.path("sandbox.lock"))
	switch locked, err := d.lock.TryLock(); {
	case err != nil:
		return nil, state{}, fmt.Errorf("the sandbox cannot use the directory %q: %w; choose one that you can write", path, err)
	case !locked:
		pid, _ := os.ReadFile(d.lock.Path()) // It only improves the message.
		return nil, state{}, fmt.Errorf("the directory %q is busy: another sandbox (pid %s) is using it; stop that one or choose another directory",
			root, strings.TrimSpace(string(pid)))
	}
	saved, err := d.load()
	if err == nil {
		err = errors.Join(d.save(saved), writePID(d.lock.Path(), os.Getpid()), os.RemoveAll(d.path("pids")),
			os.MkdirAll(d.path("pids"), 0o700), os.MkdirAll(d.path("logs"), 0o700))
	}
	if err != nil {
		return nil, state{}, errors.Join(err, d.lock.Close())
	}
	return d, saved, nil
}

func (d *dir) load() (state, error) {
	data, err := os.ReadFile(d.path(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		for _, name := range []string{"kubeconfig", "pki", "etcd", "pids"} {
			if _, err := os.Lstat(d.path(name)); err == nil {
				return state{}, fmt.Errorf("%q was not made by a sandbox and would be overwritten; choose another directory", d.path(name))
			}
		}
		return state{Version: stateVersion, Nodes: DefaultNodes, Replicas: 1}, nil
	}
	var saved state
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	if err == nil && saved.Version != stateVersion {
		err = fmt.Errorf("it has format version %d, and this release reads version %d", saved.Version, stateVersion)
	}
	if err != nil {
		return state{}, fmt.Errorf("%q cannot be read: %w; choose another directory", d.path(stateFile), err)
	}
	return saved, nil
}

func (d *dir) save(s state) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return replaceFile(d.path(stateFile), data)
}

// link makes name a symbolic link to target, unless it is something else of the user's.
func (d *dir) link(name, target string) error {
	path := d.path(name)
	if info, err := os.Lstat(path); err == nil {
		if info.Mode()&fs.ModeSymlink == 0 {
			return nil
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return os.Symlink(target, path)
}

// writePID writes in place, since the file may be the one that is locked.
func writePID(path string, pid int) error {
	return os.WriteFile(path, []byte(strconv.Itoa(pid)+"\n"), 0o600)
}

// replaceFile writes a file, and its folder, so that a reader sees all of the old content or all of the new.
func replaceFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600)
}
