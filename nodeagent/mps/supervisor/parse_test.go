//go:build linux

package supervisor

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func TestParsePIDs(t *testing.T) {
	for answer, want := range map[string]string{
		"": "[]", "12\n3\n12\n": "[3 12]", "0\n7": "[7]",
		"Server 12 not found": "error", "-1": "error", "+1": "error", "4294967297": "error",
	} {
		pids, err := parsePIDs(answer)
		got := fmt.Sprint(pids)
		if err != nil {
			got = "error"
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", answer, got, want)
		}
	}
}

// A pid of 0 or less would have a signal reach a whole group of processes.
func FuzzParsePIDs(f *testing.F) {
	f.Add("12\n3\n12\n0")
	f.Add("Server not found")
	f.Fuzz(func(t *testing.T, answer string) {
		pids, err := parsePIDs(answer)
		if err != nil {
			return
		}
		again, err := parsePIDs(strings.Trim(fmt.Sprint(pids), "[]"))
		if err != nil || !slices.Equal(pids, again) || len(pids) > 0 && slices.Min(pids) <= 0 {
			t.Errorf("%q gives %v, and that gives %v, %v", answer, pids, again, err)
		}
	})
}

// These logs are made of the messages in each driver's libcuda. Clients 8241 and 8343 are hit, and 8400 is on another card.
const (
	faultLog575 = `[2026-01-02 03:04:05.001 Server 70] Status of client {8400, 1} is ACTIVE
[2026-01-02 03:04:05.002 Server 70] Server is handling a fatal GPU error.
[2026-01-02 03:04:05.002 Server 70] The following devices will be reset:
[2026-01-02 03:04:05.002 Server 70] 1
[2026-01-02 03:04:05.003 Server 70] The following clients have a sticky error set:
[2026-01-02 03:04:05.003 Server 70] 8241
[2026-01-02 03:04:05.003 Server 70] 8343
[2026-01-02 03:04:05.200 Server 70] Client {8400, 1} exit
[2026-01-02 03:04:05.201 Server 70] 2
`
	faultLog595 = `[2026-01-02 03:04:05.001 Server 70] Server has begun teardown sequence to handle a fatal GPU error.
[2026-01-02 03:04:05.002 Server 70] The following devices will be reset:
[2026-01-02 03:04:05.002 Server 70] 1
[2026-01-02 03:04:05.003 Server 70] The following client process have a sticky error set:
[2026-01-02 03:04:05.003 Server 70] 8241
[2026-01-02 03:04:05.003 Server 70] Client {PID: 8343, Context ID: 1}
[2026-01-02 03:04:05.004 Server 70] Client {PID: 8400, Context ID: 0} connected
[2026-01-02 03:04:05.005 Server 70] Server teardown in progress. Refusing to accept new client {PID: 8400, Context ID: 1}
`
	teardownLog595 = `[2026-01-02 03:04:05.001 Server 70] Client {PID: 8241, Context: 1} encountered a fatal GPU error.
[2026-01-02 03:04:05.002 Server 70] Client {PID: 8343, Context ID: 1} on device 1 to be torn down
[2026-01-02 03:04:05.003 Server 70] Client {PID: 8400, Context ID: 1} says something that a later driver has added
[2026-01-02 03:04:05.004 Server 70] Client {PID: 8400, Context ID: 1}
`
)

// hitIn follows a log that is first seen cut off.
func hitIn(text string, cut int) (hit []int) {
	var l serverLog
	for _, size := range []int{cut, len(text)} {
		for line := range strings.Lines(l.next(strings.NewReader(text), int64(size))) {
			if pid := l.take(line); pid != 0 {
				hit = append(hit, pid)
			}
		}
	}
	return hit
}

func TestTheLogNamesClientsAndNotDevicesWhereverItIsCut(t *testing.T) {
	for _, text := range []string{faultLog575, faultLog595, teardownLog595} {
		for cut := range len(text) {
			if diff := cmp.Diff([]int{8241, 8343}, hitIn(text, cut)); diff != "" {
				t.Fatalf("cut at %d (-want +got):\n%s\n%s", cut, diff, text)
			}
		}
	}
}

// These are the lines of a fault on an H100 with driver 580. Clients 1887 and 1888 had been ended just before.
func TestTheLogOfARealFaultNamesOnlyTheClientThatItHit(t *testing.T) {
	const text = `[2027-01-02 08:12:33.302 Server  1868] Client {PID: 1888, Context ID: 1} exiting. Number of active client contexts is 1.
[2027-01-02 08:12:33.457 Server  1868] Client {PID: 1886, Context: 1} encountered a fatal GPU error.
[2027-01-02 08:12:33.457 Server  1868] Server is handling a fatal GPU error.
[2027-01-02 08:12:33.457 Server  1868] Client {PID: 1886, Context ID: 1} on device 0 to be torn down
[2027-01-02 08:12:33.457 Server  1868] All clients belonging to error trigging process 1886 will be torn down
[2027-01-02 08:12:33.457 Server  1868] Client {PID: 1886, Context ID: 1} on the error-trigging process 1886 to be torn down
[2027-01-02 08:12:33.457 Server  1868] The following devices will be reset:
[2027-01-02 08:12:33.457 Server  1868] 0
[2027-01-02 08:12:33.457 Server  1868] The following client process have a sticky error set:
[2027-01-02 08:12:33.457 Server  1868] 1886
[2027-01-02 08:12:33.512 Server  1868] Client process 1887 disconnected
`
	if diff := cmp.Diff([]int{1886}, slices.Compact(hitIn(text, 0))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func FuzzServerLog(f *testing.F) {
	f.Add(faultLog575, uint16(400))
	f.Add(faultLog595+teardownLog595, uint16(400))
	f.Fuzz(func(t *testing.T, text string, cut uint16) {
		whole, parted := hitIn(text, 0), hitIn(text, min(int(cut), len(text)))
		if len(text) <= keptLog && !slices.Equal(whole, parted) || len(whole) > 0 && slices.Min(whole) <= 0 {
			t.Errorf("it names %v whole, and %v in two parts", whole, parted)
		}
	})
}

func TestIdentifyKnowsNoProcessThatHasExited(t *testing.T) {
	if self, err := identify(os.Getpid()); err != nil || self.Started == 0 {
		t.Errorf("this process is %+v, %v", self, err)
	}
	cmd := exec.Command("true")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Wait() }()
	if err := unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	if zombie, err := identify(cmd.Process.Pid); err == nil {
		t.Errorf("a zombie is %+v", zombie)
	}
}
