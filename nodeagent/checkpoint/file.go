package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"quotient.dev/quotient/nodeagent/host"
)

const (
	fileName = "checkpoint.json"
	// rollbackName is used while fileName holds a newer release's checkpoint, as it does after a rollback.
	rollbackName = "checkpoint.v1.json"
)

// File is a checkpoint on disk. Only one process may write to its folder.
type File struct {
	path string
	// Problem says what was wrong with the checkpoint that Open found, and Remedy what the first Save does about it.
	Problem error
	Remedy  string
	// movePath is where the first Save moves a bad checkpoint.
	movePath string
}

// Open reads the checkpoint in dir, and changes nothing. It returns an empty one if there is none for this node and policy.
func Open(dir, node, policy string) (*File, Checkpoint) {
	f := &File{path: filepath.Join(dir, fileName)}
	c, err := read(f.path, node, policy)
	if errors.Is(err, errNewer) {
		f.path = filepath.Join(dir, rollbackName)
		f.Problem = err
		f.Remedy = "it is left as it is, and this release keeps its own in " + rollbackName
		c, err = read(f.path, node, policy)
	}
	if err != nil {
		f.movePath = f.path + time.Now().UTC().Format(".bad-20060102T150405.000000Z")
		if f.Problem == nil {
			f.Problem = err
			f.Remedy = "it is kept as " + filepath.Base(f.movePath)
		} else {
			f.Remedy += fmt.Sprintf(" (%v; it is kept as %s)", err, filepath.Base(f.movePath))
		}
		c = Checkpoint{Node: node, Policy: policy}
	}
	return f, c
}

func read(path, node, policy string) (c Checkpoint, err error) {
	text, err := readBounded(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return Checkpoint{Node: node, Policy: policy}, nil
	} else if err == nil {
		c, err = decode(text)
	}
	switch {
	case err != nil: // It is wrapped below.
	case c.Node != node:
		err = fmt.Errorf("it was written on the node %.253q, and this is %q", c.Node, node)
	case c.Policy != policy:
		err = fmt.Errorf("it was written under the allocation policy %.64q, and the policy is now %q", c.Policy, policy)
	default:
		return c, nil
	}
	return Checkpoint{}, fmt.Errorf("the checkpoint %s cannot be used: %w", path, err)
}

func readBounded(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // Opening a named pipe would wait for ever.
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxSize+1))
}

// Save replaces the checkpoint with one sync of the disk. If it is interrupted, the old one is still there.
func (f *File) Save(c *Checkpoint) error {
	text, err := encode(c)
	if err != nil {
		return err
	}
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if f.movePath != "" {
		if err := os.Rename(f.path, f.movePath); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.movePath = ""
	}
	return host.WriteError(f.path, renameio.WriteFile(f.path, text, 0o600, renameio.WithTempDir(dir)))
}

// Settle makes the last Save survive a power cut, and removes the temporary files that earlier crashes left. No container need wait for it,
// since a power cut ends them all.
func (f *File) Settle() error {
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // A leftover does no harm.
	for _, name := range names {
		if strings.HasPrefix(name, "."+filepath.Base(f.path)) {
			_ = os.Remove(filepath.Join(dir.Name(), name))
		}
	}
	return dir.Sync()
}
