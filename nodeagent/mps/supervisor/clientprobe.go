//go:build linux

package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/mps/cudaclient"
)

const (
	// clientInterval is the least time between two runs of one task on a server that serves.
	clientInterval = 30 * time.Second
	// clientTimeout is how long a run may take before new shares are kept away.
	clientTimeout = 10 * time.Second
	// roomForContext is the VRAM that a card must have free before the probe creates a context on it.
	roomForContext = gpu.GiB
)

// clientProbe follows the runs of one cudaclient.Task on one server.
type clientProbe struct {
	// run is the last one, which began at started. It is nil before the first.
	run     *program
	started time.Time
	// awaited is true until its outcome has been read.
	awaited bool
	// asked is true if there is a reason for another run.
	asked bool
}

// is reports whether a pid is that of the probe's running client.
func (p *clientProbe) is(pid int) bool {
	return p.run != nil && p.run.cmd.Process.Pid == pid && !p.run.ended()
}

// dropClientProbes kills the probes' clients. That could hang a server, so it is done only once theirs has gone.
func (d *daemon) dropClientProbes() {
	for _, p := range []*clientProbe{&d.connect, &d.work} {
		if p.awaited {
			_, _ = p.run.finish(nil) // Its outcome is about a server that has gone.
		}
		*p = clientProbe{}
	}
}

// probeAsClient uses the server as a share would. A new server and one with clients are joined, which takes no VRAM. Work
// is tried only after a client has left, since that is what hangs a server.
func (s *server) probeAsClient(ctx context.Context) *probeError {
	d := s.daemon
	clients := len(s.current().Clients)
	if clients >= mps.ClientLimit {
		return nil // The probe would be refused for that reason alone.
	}
	d.connect.asked = d.connect.asked || d.connect.run == nil || clients > 0
	if failure := s.advance(ctx, &d.connect, cudaclient.Connect); failure != nil {
		return failure
	}
	if d.work.due(s.Clock.Now()) && !s.hasRoomForContext(ctx) {
		d.work.asked = false
	}
	return s.advance(ctx, &d.work, cudaclient.Work)
}

func (p *clientProbe) due(now time.Time) bool {
	return p.asked && !p.awaited && now.Sub(p.started) >= clientInterval
}

// hasRoomForContext keeps the probe from taking VRAM that a pod is about to need.
func (s *server) hasRoomForContext(ctx context.Context) bool {
	for _, card := range s.currentNode().cards {
		if !slices.Contains(s.daemon.gpus, card.UUID) {
			continue
		}
		usage, err := s.Driver.Usage(ctx, card.UUID)
		if err == nil && usage.VRAM != device.Unknown && card.VRAM-usage.VRAM < roomForContext {
			return false
		}
	}
	return true
}

// advance starts a run if one is due, and judges the one that is awaited. A run that takes long is left running, because
// killing a client can hang a server that is only slow.
func (s *server) advance(ctx context.Context, p *clientProbe, task cudaclient.Task) *probeError {
	if p.due(s.Clock.Now()) {
		s.startClient(ctx, p, task)
	}
	if !p.awaited {
		return nil
	}
	if !p.run.ended() {
		if s.Clock.Since(p.started) < clientTimeout {
			return nil
		}
		if task == cudaclient.Work {
			return &probeError{fmt.Errorf("a CUDA client's work did not finish within %s", clientTimeout), true}
		}
		return &probeError{fmt.Errorf("a CUDA client could not connect within %s", clientTimeout), false}
	}

	p.awaited = false
	outcome := outcomeOf(p.run)
	switch outcome.Verdict {
	case cudaclient.Serving:
	case cudaclient.Refusing, cudaclient.Bypassed:
		p.asked = true
		p.started = time.Time{} // The next probe runs it again.
		return &probeError{fmt.Errorf("a CUDA client could not join the server: %s", outcome.Detail), true}
	default:
		log.FromContext(ctx).Info("A CUDA client could not tell whether the server works", "task", task, "detail", outcome.Detail)
	}
	return nil
}

// startClient starts a run, and waits for it as for a command.
func (s *server) startClient(ctx context.Context, p *clientProbe, task cudaclient.Task) {
	cmd := s.daemon.command(s.Dir.Client(s.cards), s.ClientCommand[0], slices.Concat(s.ClientCommand[1:], []string{string(task)})...)
	cmd.Env = append(cmd.Env, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=1") // A context's size grows with its multiprocessors.
	timer := s.Clock.NewTimer(commandTimeout)
	defer timer.Stop()
	p.started = s.Clock.Now()
	run, err := startProgram(cmd)
	if err != nil {
		log.FromContext(ctx).Error(err, "Could not start the CUDA client, so a server that hangs may go unnoticed")
		return
	}
	p.run = run
	p.awaited = true
	p.asked = false
	select {
	case <-run.done:
	case <-timer.C():
	case <-ctx.Done():
	}
}

func outcomeOf(run *program) cudaclient.Outcome {
	var outcome cudaclient.Outcome
	output, err := run.finish(nil)
	if err == nil {
		err = json.Unmarshal([]byte(lastLine(output)), &outcome) // CUDA may print warnings first.
	}
	if err != nil {
		return cudaclient.Outcome{Verdict: cudaclient.Unknown, Detail: err.Error()}
	}
	return outcome
}
