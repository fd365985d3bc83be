//go:build gpu && linux && cgo

package gpu

import (
	"fmt"
	"slices"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/mps/cudaclient"
	"quotient.dev/quotient/nodeagent/watchdog"
)

func (n *node) pause(name string) {
	_, err := watchdog.Pause(n, name)
	n.must(err)
}

func (n *node) resume(name string) { n.must(watchdog.Resume(n, name)) }

// stop ends a container as the agent does, and waits for its processes to exit.
func (n *node) stop(name string) {
	processes := n.find(func(p *tenant) bool { return p.name == name })
	n.pause(name)
	n.sleep(watchdog.DrainTime)
	n.must(watchdog.Kill(n, name))
	for _, p := range processes {
		p.awaitExit()
	}
}

// checkDrain kills nothing. The tenants that other checks kill wait for their kernels, and so have a far shorter queue.
func checkDrain(n *node) {
	p := n.withMPS().start(container{name: "eager", percent: 25, gib: 4})
	p.ask("flood")
	n.sleep(2 * time.Second)
	n.pause(p.name)
	defer n.resume(p.name)
	started := time.Now()
	n.eventually(func() error {
		if busy := n.smiNumber(card.UUID, "utilization.gpu"); busy > 0 {
			return fmt.Errorf("the card is %.0f%% busy", busy)
		}
		return nil
	})
	took := time.Since(started)
	n.record("The work that a paused client at 25% had queued without ever waiting", fmt.Sprint("done within ", watchdog.DrainTime), took < watchdog.DrainTime, "%.1f s", took.Seconds())
}

func checkDeletion(n *node) {
	single, job := container{name: "single", percent: 50, gib: 4}, container{name: "job", percent: 25, gib: 4}
	beside, worker := n.withMPS().spawn(neighbour), n.spawn(single)
	launcher, workers := n.spawn(job), []*tenant{n.spawn(job), n.spawn(job)}
	beside.working()
	worker.working().awaitListed()
	n.stop(single.name)
	beside.expectUnharmed("The neighbour of a busy client")

	launcher.ask("connect")
	for _, p := range workers {
		p.working()
	}
	n.stop(job.name)
	beside.expectUnharmed("The neighbour of a launcher without a context and its two busy workers")
	n.expectProbe("A new client after them", cudaclient.Work, cudaclient.Serving)
}

// checkTerminateClient tries NVIDIA's way to end a busy client, which the agent does not use. It tells whether a fault
// comes from the command or from the kill.
func checkTerminateClient(n *node) {
	ended := container{name: "ended", percent: 50, gib: 4}
	beside, p := n.withMPS().spawn(neighbour), n.spawn(ended)
	beside.working()
	p.working()
	answer := n.tellMPS(ended, fmt.Sprintf("terminate_client %d %d", n.server().PID, p.pid()))
	n.record("terminate_client", "0", lastLine(answer) == "0", "%q", answer)
	beside.expectUnharmed("Its neighbour after the command")
	n.must(p.cmd.Process.Kill())
	p.awaitExit()
	beside.expectUnharmed("Its neighbour after the kill")
}

func checkKillBySignal(n *node) {
	killed := container{name: "killed", percent: 50, gib: 4}
	beside := n.withMPS().spawn(neighbour)
	victims := []*tenant{n.spawn(killed), n.spawn(killed), n.spawn(killed)}
	beside.working()
	for _, p := range victims {
		p.working()
		n.sleep(time.Second)
		n.must(p.cmd.Process.Kill())
		p.awaitExit()
	}
	beside.expectUnharmed("The neighbour of three busy clients that a signal alone ended")
	n.expectProbe("A new client after them", cudaclient.Work, cudaclient.Serving)
}

// hit reports whether an incident names a tenant.
func (p *tenant) hit() bool {
	return slices.ContainsFunc(p.node.Status(p.node.ctx).Incidents, func(incident mps.Incident) bool {
		return slices.ContainsFunc(incident.Clients, func(c mps.Client) bool { return c.PID == p.pid() })
	})
}

func checkFault(n *node) {
	const illegalAddress, noticeTime = 700, 5 * time.Second
	beside, faulty := n.withMPS().spawn(neighbour), n.spawn(container{name: "faulty", percent: 25, gib: 4})
	beside.working()
	faulty.ask("ready")
	faulty.awaitListed()

	server, started := n.server().PID, time.Now()
	result := faulty.ask("fault").Result
	n.record("A kernel that writes to a bad address", fmt.Sprint("CUDA error ", illegalAddress), result == illegalAddress, "CUDA error %.0f", result)
	n.sleep(noticeTime)
	n.record("Whether an incident names its process", "true", faulty.hit(), "%t", faulty.hit())
	last, lost := beside.progress()
	n.record("Its neighbour", "right results, and named in an incident only if it lost its context", last.Wrong == 0 && beside.hit() == (lost != nil),
		"%.0f wrong results, error %v, named: %t", last.Wrong, lost, beside.hit())

	// Neither exits by itself, so the supervisor must clear the fault.
	n.eventually(func() error {
		if now := n.server(); now.State != mps.Ready {
			return fmt.Errorf("MPS is %s: %s", now.State, now.Message)
		}
		return nil
	})
	n.record("The server", "ready again without a restart", n.server().PID == server, "ready after %.0f s, as process %d after %d", time.Since(started).Seconds(), n.server().PID, server)
	n.expectProbe("A new client after that", cudaclient.Work, cudaclient.Serving)
}
