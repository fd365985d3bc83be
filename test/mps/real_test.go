//go:build linux

package mps_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/nodeagent/driverfiles"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/internal/standin/control/files"
)

// NVIDIA's own control daemon starts without a GPU, and its server then fails. These tests show all that can be seen that way.

const (
	// rootVariable names a folder that NVIDIA's programs are unpacked in. Without it, they are looked for on this machine.
	rootVariable = "QUOTIENT_MPS_ROOT"
	// isolated is set for the copy of a test that has a mount namespace of its own.
	isolated = "QUOTIENT_TEST_ISOLATED"
)

// inOwnDev reports whether the test should go on. If not, it has been run again with a /dev of its own, since NVIDIA's
// server creates /dev/nvidiactl.
func inOwnDev(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolated) != "" {
		expect.Must(t, unix.Mount("dev", "/dev", "tmpfs", 0, ""))
		expect.Must(t, unix.Mknod("/dev/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
		expect.Must(t, os.Mkdir("/dev/shm", 0o777))
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), isolated+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS} // Go also makes every mount private.
	if output, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())) {
		t.Fatalf("%v:\n%s", err, output)
	}
	return false
}

// realPrograms returns the paths of NVIDIA's control program, its server and its libcuda, or skips the test.
func realPrograms(t *testing.T) (controlProgram, server, libcuda string) {
	t.Helper()
	root := cmp.Or(os.Getenv(rootVariable), "/")
	controlProgram, controlErr := driverfiles.Program(root, "nvidia-cuda-mps-control")
	server, serverErr := driverfiles.Program(root, "nvidia-cuda-mps-server")
	libraries, libraryErr := driverfiles.LocateLibrary(root, "libcuda.so.*.*")
	if err := cmp.Or(controlErr, serverErr, libraryErr); err != nil {
		if os.Getenv(rootVariable) != "" {
			t.Fatal(err)
		}
		t.Skipf("NVIDIA's MPS programs are not installed; on Debian, set %s to a folder that hack/unpack-mps.sh has filled", rootVariable)
	}
	if os.Geteuid() != 0 {
		t.Skip("a mount namespace and a multi-user daemon need root")
	}
	return controlProgram, server, libraries[0]
}

// hasMultiUserMode is false for the drivers of Debian's stable releases, which also take root's orders on either socket.
func hasMultiUserMode(t *testing.T, controlProgram string) bool {
	t.Helper()
	program, err := os.ReadFile(controlProgram)
	expect.Must(t, err)
	return bytes.Contains(program, []byte("-multiuser-server"))
}

// withRealPrograms puts NVIDIA's programs in place of the stand-ins, under the version that the rig's driver reports.
func (r *rig) withRealPrograms(controlProgram, server, libcuda string) {
	r.t.Helper()
	r.options.DriverRoot = r.Root + "-real"
	bin, lib := r.options.DriverRoot+"/usr/bin", r.options.DriverRoot+"/usr/lib64"
	args := `"$@"`
	if !hasMultiUserMode(r.t, controlProgram) {
		args = "$1" // Clients that are root do not need it.
	}
	write(r.t, bin+"/nvidia-cuda-mps-control", fmt.Sprintf("#!/bin/sh\nexec '%s' %s\n", controlProgram, args))
	write(r.t, bin+"/nvidia-cuda-mps-server", fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\"\n", server))
	expect.Must(r.t, os.MkdirAll(lib, 0o755))
	expect.Must(r.t, exec.CommandContext(r.t.Context(), "cp", libcuda, filepath.Join(lib, "libcuda.so."+version)).Run())
}

func TestTheSupervisorOnNVIDIAsPrograms(t *testing.T) {
	controlProgram, server, libcuda := realPrograms(t)
	if !inOwnDev(t) {
		return
	}
	r := newRig(t)
	r.withRealPrograms(controlProgram, server, libcuda)
	r.run()
	failed := func() error {
		r.probe(0)
		if got := r.server(cardA); got.State != mps.Unavailable || !strings.Contains(strings.ToLower(got.Message), "no cuda-capable device") {
			return fmt.Errorf("the server is %+v, and should say that it has no GPU", got)
		}
		return nil
	}
	expect.Eventually(t, failed)
	pipe, client := r.Dir.Server(cardA)+"/pipe", r.Dir.Client(cardA)
	daemonPID := func() (pid int) {
		text, err := os.ReadFile(r.Dir.Server(cardA) + "/log/control.log")
		expect.Must(t, err)
		_, afterTime, _ := strings.Cut(string(text), " Control ")
		_, err = fmt.Sscanf(afterTime, "%d]", &pid)
		expect.Must(t, err)
		return pid
	}
	first := daemonPID()

	// The stand-in must answer as the real program does.
	standIn := newRig(t)
	standIn.script(control.Script{ServerFails: "no CUDA-capable device is detected"})
	standIn.run()
	for _, command := range []string{"get_server_list", "get_client_list 5", "no_such_command"} {
		if want, got := say(t, controlProgram, client, command), say(t, standIn.ClientCommand()[0], standIn.Dir.Client(cardA), command); got != want {
			t.Errorf("to %s the stand-in answers %q, and NVIDIA's program %q", command, got, want)
		}
	}

	// A share's folder leads to each new daemon.
	r.probe(time.Minute)
	r.awaitExit(first)
	r.wantOnlyTheClientSocket(cardA)
	if answer := say(t, controlProgram, client, "get_default_active_thread_percentage"); answer != "100.0" {
		t.Errorf("through a share's folder, the second daemon answers %q", answer)
	}

	if hasMultiUserMode(t, controlProgram) {
		const order = "set_default_active_thread_percentage 5"
		if answer := say(t, controlProgram, client, order); !strings.HasPrefix(answer, "Insufficient privileges") {
			t.Errorf("through a share's folder, root's order is answered with %q", answer)
		}
		if got, want := say(t, controlProgram, client, "quit"), say(t, standIn.ClientCommand()[0], standIn.Dir.Client(cardA), "quit"); got != want {
			t.Errorf("through a share's folder, quit is answered with %q, want %q", got, want)
		}
		if answer := say(t, controlProgram, pipe, order); answer != "5.0" {
			t.Errorf("through the daemon's own folder, root's order is answered with %q", answer)
		}
	} else {
		t.Log("This driver has no multi-user mode, so what a share's socket refuses was not checked.")
	}

	second := daemonPID()
	if !files.Lives(second) {
		t.Fatal("the daemon has quit")
	}
	r.stop()
	r.awaitExit(second)
}
