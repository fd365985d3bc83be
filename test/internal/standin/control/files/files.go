//go:build linux

// Package files is what a test and the stand-in for MPS tell each other through.
package files

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// The files in a Home. The first two hold JSON, and the others a line for each entry. Each daemon has its own of all but
// ScriptFile and Commands, under the name that Of returns.
const (
	ScriptFile = "script.json"
	DaemonFile = "daemon.json"
	Clients    = "clients"
	Faulted    = "faulted"
	Commands   = "commands"
)

// Connect and Work are what a CUDA client asks. A Script and the list of commands treat them as commands.
const (
	Connect = "connect"
	Work    = "work"
)

// Of returns the name of a file of the daemon that has this CUDA_VISIBLE_DEVICES.
func Of(name, cards string) string {
	return fmt.Sprintf("%08x-%s", crc32.ChecksumIEEE([]byte(cards)), name)
}

// Script makes the programs misbehave.
type Script struct {
	// Only limits the script to the daemon that has this CUDA_VISIBLE_DEVICES.
	Only string
	// DaemonFails is printed by a daemon that does not start, and ServerFails is logged by a server that does not.
	DaemonFails, ServerFails string
	// Hanging names commands that get no answer until a later script lets them go. All but a client's block the daemon.
	Hanging []string
	// Answers replaces the answers of commands, by their names. They then do nothing.
	Answers map[string]string
}

// Daemon describes a control daemon.
type Daemon struct {
	PID  int
	Args []string
	Env  map[string]string
}

// Home is the folder of the files.
type Home string

// HomeOf returns the Home under a driver's root.
func HomeOf(root string) Home { return Home(filepath.Join(root, "usr/share/standin-mps")) }

// Path returns that of a file.
func (h Home) Path(name string) string { return filepath.Join(string(h), name) }

// Put replaces a file with a value's JSON, at once.
func (h Home) Put(name string, value any) error {
	file, err := os.CreateTemp(string(h), name)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(value), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), h.Path(name))
}

// Append adds lines to a file, in one write.
func (h Home) Append(name string, lines ...string) error {
	file, err := os.OpenFile(h.Path(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(strings.Join(lines, "\n") + "\n")
	return errors.Join(err, file.Close())
}

// Living returns the pids in a file whose processes have not exited.
func (h Home) Living(name string) (pids []string) {
	data, _ := os.ReadFile(h.Path(name)) // A file that is missing lists none.
	for pid := range strings.FieldsSeq(string(data)) {
		if number, _ := strconv.Atoi(pid); Lives(number) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Lives reports whether a process has this pid, and has not exited. Its first thread is a zombie before the others have gone.
func Lives(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	return err == nil && (!strings.Contains(string(stat), ") Z ") || len(threads) > 1)
}

// Log adds lines to one of MPS's logs, in its format.
func Log(dir, name string, lines ...string) error {
	stamped := make([]string, len(lines))
	for i, line := range lines {
		stamped[i] = fmt.Sprintf("[2026-01-02 03:04:05.678 Other %d] %s", os.Getpid(), line)
	}
	return Home(dir).Append(name, stamped...)
}
