package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// cost is what one run took, reading the files included.
type cost struct {
	cpu  time.Duration
	mib  int64
	pods int
}

// measure makes one run in a process of its own, since peak memory is only known by process.
func measure(trace string, copies int) (cost, error) {
	self, err := os.Executable()
	if err != nil {
		return cost{}, err
	}
	cmd := exec.Command(self, "-one", trace, "-copies", strconv.Itoa(copies))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return cost{}, fmt.Errorf("one run of %s: %w", trace, err)
	}
	c := cost{cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}
	if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		if c.mib = usage.Maxrss >> 10; runtime.GOOS == "darwin" {
			c.mib >>= 10
		}
	}
	c.pods, err = strconv.Atoi(strings.TrimSpace(string(out)))
	return c, err
}

// runOne is the other end of measure.
func runOne(dir, trace string, copies int) error {
	w, err := readTrace(dir, trace)
	if err != nil {
		return err
	}
	w = w.times(copies).drawn(firstSeed)
	if _, err := w.fill(pack); err != nil {
		return err
	}
	_, err = fmt.Println(len(w.pods))
	return err
}

func (c cost) perPod() time.Duration { return (c.cpu / time.Duration(c.pods)).Round(time.Microsecond) }
