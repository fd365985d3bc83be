//go:build gpu && linux && cgo

package gpu

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
)

//go:embed tenant.py
var script string

var neighbour = container{name: "neighbour", percent: 50, gib: 4}

// tenant is one CUDA process.
type tenant struct {
	container
	node    *node
	cmd     *exec.Cmd
	in      io.WriteCloser
	answers *os.File
	decoder *json.Decoder
	done    chan struct{}
}

type answer struct {
	Error                              string
	MiB, TFlop, Seconds, Wrong, Result float64
}

// start returns a tenant that has its CUDA context.
func (n *node) start(c container) *tenant {
	p := n.spawn(c)
	p.ask("ready")
	return p
}

// spawn returns a tenant that has not called CUDA yet. It is ended with the check.
func (n *node) spawn(c container) *tenant {
	n.need(errNoPyTorch)
	cmd := n.command(context.Background(), c, *python, "-c", script)
	in, err := cmd.StdinPipe()
	n.must(err)
	answers, out, err := os.Pipe()
	n.must(err)
	defer out.Close()
	errs := n.createLog(fmt.Sprintf("tenant-%d-%s.log", len(n.tenants)+1, c.name))
	defer errs.Close()
	cmd.Stdout = out
	cmd.Stderr = errs
	n.must(c.launch(cmd, n.clientFolder()))
	p := &tenant{container: c, node: n, cmd: cmd, in: in, answers: answers, decoder: json.NewDecoder(answers), done: make(chan struct{})}
	context.AfterFunc(n.ctx, func() { _ = answers.SetReadDeadline(time.Now()) }) // A pipe takes a deadline.
	go func() {
		_ = cmd.Wait() // A check that kills it expects no better.
		close(p.done)
	}()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tenants = append(n.tenants, p)
	return p
}

func (p *tenant) pid() int { return p.cmd.Process.Pid }

func (p *tenant) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// end has it finish its work and exit.
func (p *tenant) end() {
	_ = p.in.Close() // It may have exited.
	p.awaitExit()
}

func (p *tenant) awaitExit() {
	p.node.eventually(func() error {
		if !p.ended() {
			return fmt.Errorf("%s does not exit", p.name)
		}
		return nil
	})
}

// try sends a command. It fails if the command does, or if the tenant exits or does not answer in the check's time.
func (p *tenant) try(command ...any) (a answer, err error) {
	if _, err = fmt.Fprintln(p.in, command...); err == nil {
		err = p.decoder.Decode(&a)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		p.node.fatal("%s, asked to %v, gave no answer: %v; %s", p.name, command, context.Cause(p.node.ctx), p.node.describeMPS())
	case err != nil:
		return a, fmt.Errorf("%w; see its log", err)
	case a.Error != "":
		return a, fmt.Errorf("%.300s", a.Error)
	}
	return a, nil
}

func (p *tenant) ask(command ...any) answer {
	a, err := p.try(command...)
	if err != nil {
		p.node.fatal("%s, asked to %v: %v; %s", p.name, command, err, p.node.describeMPS())
	}
	return a
}

func (p *tenant) working() *tenant {
	p.ask("work")
	return p
}

// progress waits for a batch of work that began after the call. It fails if the tenant has lost its context.
func (p *tenant) progress() (answer, error) {
	last, err := p.try("report")
	for batches := 0; batches < 2 && err == nil; batches++ {
		before := last.TFlop
		p.node.eventually(func() error {
			if last, err = p.try("report"); err == nil && last.TFlop == before {
				return fmt.Errorf("the work of %s has stalled at %+v", p.name, last)
			}
			return nil
		})
	}
	return last, err
}

// expectUnharmed checks that a working tenant goes on with right results, and that MPS has had no incident. Otherwise the
// card may have faulted, so the check ends, and the suite does too unless the card is the user's own.
func (p *tenant) expectUnharmed(what string) {
	const target, faultDelay = "right results, no incident", time.Second
	n := p.node
	n.sleep(faultDelay)
	last, err := p.progress()
	incidents := len(n.Status(n.ctx).Incidents)
	unharmed := err == nil && last.Wrong == 0 && incidents == 0
	n.record(what, target, unharmed, "%.0f wrong results, %d incidents, error %v", last.Wrong, incidents, err)
	if !unharmed {
		suspectFault = true
		n.t.FailNow()
	}
}

func (p *tenant) isClient() bool {
	return slices.ContainsFunc(p.node.server().Clients, func(c mps.Client) bool { return c.PID == p.pid() })
}

func (p *tenant) awaitListed() {
	p.node.eventually(func() error {
		if !p.isClient() {
			return fmt.Errorf("the supervisor does not list process %d of %s; %s", p.pid(), p.name, p.node.describeMPS())
		}
		return nil
	})
}

// expectCapped has a tenant try for twice its limit, and checks that it gets most of the limit and no more.
func (p *tenant) expectCapped(what string) {
	const contextMiB = 1536
	limit := float64(p.gib << 10)
	got := p.ask("hold", 2*p.gib<<10).MiB
	p.node.record(what, fmt.Sprintf("fails a little below %.0f MiB", limit), got <= limit && got >= limit-contextMiB, "got %.0f MiB", got)
	p.awaitListed()
}
