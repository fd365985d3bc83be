//go:build linux && cgo

package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"quotient.dev/quotient/test/internal/standin"
)

const (
	benchCards, benchPods = 8, 250
	// answerTarget comes on top of one sync of the disk.
	answerTarget = 20 * time.Millisecond
	memoryTarget = 60 << 20
)

// BenchmarkCreateContainer times the runtime's CreateContainer for one more GPU container on a full node, with an agent
// that has its default settings. Each is followed by a write and sync of a copy of the checkpoint, for comparison.
func BenchmarkCreateContainer(b *testing.B) {
	n, agent := fullNode(b)
	var answers, syncs []time.Duration
	for b.Loop() {
		pod, c := n.busyPod(fmt.Sprint("new-", len(answers)), len(answers)%benchCards)
		began := time.Now()
		err := n.create(pod, c)
		answers = append(answers, time.Since(began))
		check(b, err)
		syncs = append(syncs, timeSync(b, n.path("lib", "copy"), read(b, n.checkpoint())))
		check(b, n.runtime.Remove(b.Context(), pod, c))
	}
	eventually(b, "the number of pods whose use is reported", benchPods, func() int { return len(n.gpuNode().Status.Pods) })
	b.ReportMetric(0, "ns/op")

	fmt.Printf("%d containers, each beside %d pods on %d cards, with a checkpoint of %d KiB\n", len(answers), benchPods, benchCards, len(read(b, n.checkpoint()))>>10)
	for _, p := range []int{50, 99} {
		answer, sync := percentile(answers, p), percentile(syncs, p)
		fmt.Printf("p%d: CreateContainer %v, write and sync %v; under %v plus the sync: %s\n", p, answer, sync, answerTarget, verdict(answer < answerTarget+sync))
		b.ReportMetric(answer.Seconds()*1000, fmt.Sprintf("p%d-ms", p))
	}
	memory := agent.memory()
	mib := func(field string) float64 { return float64(memory[field]) / (1 << 20) }
	fmt.Printf("memory: VmRSS %.1f MiB (%.1f of it mapped files), VmHWM %.1f MiB; under %d MiB: %s\n",
		mib("VmRSS"), mib("RssFile"), mib("VmHWM"), memoryTarget>>20, verdict(memory["VmHWM"] < memoryTarget))
	b.ReportMetric(mib("VmHWM"), "peak-MiB")
}

// fullNode returns a node on which every pod has a share, and a process at work on it.
func fullNode(b *testing.B) (*node, *process) {
	n, driver := newNode(b), h100s(benchCards)
	name := func(i int) string { return fmt.Sprintf("inference-server-7d9c6b5f4-%05d", i) }
	for i := range benchPods {
		pid, card := 5_000_000+i, &driver.Cards[i%benchCards] // No real pid is so high.
		card.Processes = append(card.Processes, standin.Process{PID: pid, Memory: 1 << 30, SM: 2})
		n.place(pid, hash(name(i)))
		n.kubelet.pods = append(n.kubelet.pods, &podresources.PodResources{Namespace: n.name, Name: name(i), Containers: []*podresources.ContainerResources{{Name: "main"}}})
	}
	n.installDriver(driver)
	check(b, n.runtime.Start())
	agent := n.startWith()
	n.await("Ready")
	for i := range benchPods {
		check(b, n.create(n.busyPod(name(i), i%benchCards)))
	}
	return n, agent
}

// busyPod has the variables and mounts of a usual CUDA image.
func (n *node) busyPod(name string, card int) (*api.PodSandbox, *api.Container) {
	pod, c := n.pod(name, card, 2)
	for i := range 40 {
		c.Env = append(c.Env, fmt.Sprintf("VARIABLE_%d=%s", i, hash(name)))
	}
	for i := range 12 {
		c.Mounts = append(c.Mounts, &api.Mount{Destination: fmt.Sprint("/mnt/", i), Source: "/var/lib/kubelet/pods/" + pod.GetUid(), Options: []string{"rbind", "rprivate", "rw"}})
	}
	return pod, c
}

func timeSync(b *testing.B, path, text string) time.Duration {
	began := time.Now()
	file, err := os.Create(path)
	check(b, err)
	_, err = file.WriteString(text)
	check(b, errors.Join(err, file.Sync(), file.Close()))
	took := time.Since(began)
	check(b, os.Remove(path))
	return took
}

func percentile(all []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(all))[(len(all)*p+99)/100-1].Round(10 * time.Microsecond)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "NOT MET"
}

// memory returns the bytes of each size in the process's status.
func (p *process) memory() map[string]int64 {
	sizes := map[string]int64{}
	for line := range strings.Lines(read(p.node, fmt.Sprintf("/proc/%d/status", p.Process.Pid))) {
		var name string
		var kib int64
		if _, err := fmt.Sscanf(line, "%s %d kB", &name, &kib); err == nil {
			sizes[strings.TrimSuffix(name, ":")] = kib << 10
		}
	}
	if sizes["VmHWM"] == 0 {
		p.node.Fatal("the kernel does not tell the agent's memory")
	}
	return sizes
}
