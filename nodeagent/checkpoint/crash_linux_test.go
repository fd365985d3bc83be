package checkpoint

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	// writerVariable makes this program one that saves the frozen sample in the folder that it names.
	writerVariable = "QUOTIENT_TEST_WRITER"
	aloneVariable  = "QUOTIENT_TEST_ALONE"
)

// An init function runs on the main thread, which is the one that is traced.
func init() {
	dir := os.Getenv(writerVariable)
	if dir == "" {
		return
	}
	file, _ := Open(dir, node, policy)
	if err := errors.Join(unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGUSR1), file.Save(&frozen), file.Settle()); err != nil {
		log.Fatal(err)
	}
	syscall.Exit(0)
}

// cutWriter kills a writer once it has entered or left a system call this many times. It returns the number of the call
// at each of those steps, and whether the writer ended first.
func cutWriter(t *testing.T, dir string, steps int) (calls []int, ended bool) {
	runtime.LockOSThread() // Only the thread that started a process may trace it.
	defer runtime.UnlockOSThread()
	writer, err := os.StartProcess(os.Args[0], os.Args[:1], &os.ProcAttr{
		Env: []string{writerVariable + "=" + dir, "GODEBUG=asyncpreemptoff=1"}, Files: []*os.File{nil, nil, os.Stderr}, Sys: &syscall.SysProcAttr{Ptrace: true},
	})
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.ENOSYS) {
		t.Skipf("ptrace is denied here: %v", err)
	}
	check(t, err)
	defer func() {
		if ended {
			check(t, writer.Release())
			return
		}
		check(t, writer.Kill())
		_, err := writer.Wait()
		check(t, err)
	}()
	next := func() (status unix.WaitStatus) {
		_, err := unix.Wait4(writer.Pid, &status, 0, nil)
		check(t, err)
		if ended = !status.Stopped(); ended && status.ExitStatus() != 0 {
			t.Fatalf("the writer failed with the status %#x", status)
		}
		return status
	}
	for next().StopSignal() != unix.SIGUSR1 {
		check(t, unix.PtraceCont(writer.Pid, 0))
	}
	for range steps {
		check(t, unix.PtraceSyscall(writer.Pid, 0))
		if next(); ended {
			break
		}
		var call int
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", writer.Pid))
		if err != nil {
			t.Skipf("the kernel does not tell a process's system call: %v", err)
		}
		_, err = fmt.Sscan(string(text), &call)
		check(t, err)
		calls = append(calls, call)
	}
	return calls, ended
}

// contents returns the texts of the files that are no leftovers, by name. The name of one that was set aside is cut to "bad".
func contents(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	for _, name := range names(t, dir) {
		text, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		if strings.Contains(name, ".bad-") {
			name = "bad"
		}
		if name[0] != '.' {
			all[name] = string(text)
		}
	}
	return all
}

func TestAWriteCutAtAnyStepLeavesTheOldOrTheNewState(t *testing.T) {
	old, fresh := encoded(t, holding(share("a", 4))), frozenText(t)
	// Each case lists all that the folder may hold, from the start to the end.
	for name, stages := range map[string][]map[string]string{
		"over a good checkpoint": {{fileName: old}, {fileName: fresh}},
		"over a bad one":         {{fileName: "junk"}, {"bad": "junk"}, {"bad": "junk", fileName: fresh}},
	} {
		t.Run(name, func(t *testing.T) {
			seen, leftovers := map[string]bool{}, 0
			for steps, ended := 0, false; !ended; steps++ {
				dir := t.TempDir()
				write(t, dir, fileName, stages[0][fileName])
				_, ended = cutWriter(t, dir, steps)
				left := contents(t, dir)
				seen[fmt.Sprint(left)] = true
				leftovers += len(names(t, dir)) - len(left)

				file, c := Open(dir, node, policy)
				save(t, file, c)
				same(t, "the leftovers after the next agent's write", len(names(t, dir))-len(contents(t, dir)), 0)
			}
			want := map[string]bool{}
			for _, stage := range stages {
				want[fmt.Sprint(stage)] = true
			}
			same(t, "what the cuts left", seen, want)
			if leftovers == 0 {
				t.Error("no cut fell within the write")
			}
		})
	}
}

// A kill leaves the page cache, and a power cut does not.
func TestTheFileIsSyncedBeforeItIsRenamedAndTheFolderAfter(t *testing.T) {
	calls, _ := cutWriter(t, t.TempDir(), 10_000)
	calls = slices.DeleteFunc(calls, func(call int) bool { return call != unix.SYS_FSYNC && call != unix.SYS_RENAMEAT })
	same(t, "the system calls", slices.Compact(calls), []int{unix.SYS_FSYNC, unix.SYS_RENAMEAT, unix.SYS_FSYNC})
}

func TestADiskThatFillsAtAnyByteRefusesTheContainerAndKeepsTheOldFile(t *testing.T) {
	if os.Getenv(aloneVariable) == "" { // The limit holds for a whole process, and so for go test's own files.
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), aloneVariable+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	dir, before, after := t.TempDir(), holding(share("a", 6)), holding(share("a", 6), share("b", 4))
	file, _ := Open(dir, node, policy)
	store := NewManager(file, before)
	store.Flush()
	var roomy unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &roomy))
	for size := range len(encoded(t, after)) {
		check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size), Max: roomy.Max}))
		err := store.Reserve(t.Context(), oneCard(10), share("b", 4))
		check(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &roomy))
		says(t, err, filepath.Join(dir, fileName)+": file too large", "free some space")
		same(t, "the state", store.Current(), before)
		same(t, "the checkpoint", stored(t, dir), before)
		same(t, "the files", names(t, dir), []string{fileName})
	}
	check(t, store.Reserve(t.Context(), oneCard(10), share("b", 4)))
	check(t, store.Err())
	same(t, "the checkpoint after the retry", stored(t, dir), after)
}
