//go:build faults

package faults

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// kubernetesControllers are those that act on what the suite creates. The others would only watch.
var kubernetesControllers = []string{
	"job-controller", "resourceclaim-controller", "garbage-collector-controller", "pod-garbage-collector-controller", "serviceaccount-controller",
	"node-lifecycle-controller", "taint-eviction-controller", "namespace-controller", "clusterrole-aggregation-controller",
}

// saveCPU has Kubernetes' programs trade memory for CPU, so that many sandboxes fit on few cores. Quotient's run as they are shipped.
func saveCPU(name string, cmd *exec.Cmd) {
	if slices.Contains(replicas, name) {
		return
	}
	cmd.Env = append(os.Environ(), "GOGC=300")
	if name != "kube-apiserver" { // It makes hundreds of calls to itself before it is ready, and with one thread each waits behind all others.
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
	}
	if name == "kube-controller-manager" {
		cmd.Args = append(cmd.Args, "--controllers="+strings.Join(kubernetesControllers, ","))
	}
}

// cpuMeter keeps every command of a sandbox, by the name of its program.
type cpuMeter struct {
	mu       sync.Mutex
	commands map[string][]*exec.Cmd
}

func (m *cpuMeter) add(name string, cmd *exec.Cmd) {
	m.mu.Lock()
	defer m.mu.Unlock()
	program := strings.TrimRight(name, "-0123456789")
	m.commands[program] = append(m.commands[program], cmd)
}

// String returns the CPU time of each program. The sandbox must have stopped.
func (m *cpuMeter) String() string {
	var parts []string
	for _, program := range slices.Sorted(maps.Keys(m.commands)) {
		var sum time.Duration
		for _, cmd := range m.commands[program] {
			if ended := cmd.ProcessState; ended != nil {
				sum += ended.UserTime() + ended.SystemTime()
			}
		}
		parts = append(parts, fmt.Sprintf("%s %.1f s", program, sum.Seconds()))
	}
	return strings.Join(parts, ", ")
}
