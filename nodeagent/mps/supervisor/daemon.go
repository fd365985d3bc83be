//go:build linux

package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
)

const (
	detach          = "-d"
	multiUser       = "-multiuser-server"
	startingMessage = "MPS is starting"

	launchTimeout = 30 * time.Second
	// maxDelay is the longest wait between two attempts to start.
	maxDelay = time.Minute
	// A program that has been killed has exitPolls × exitPoll to exit.
	exitPolls = 200
	exitPoll  = 50 * time.Millisecond
	// openFiles is above the 16,384 that NVIDIA advises for the server. A container's default is 1,024.
	openFiles = 65536
)

var rejectsOption = regexp.MustCompile(`(?i)usage:|(invalid|unrecognized|unknown) (option|argument)`)

// daemon is what is known of one run of the control daemon.
type daemon struct {
	control
	log serverLog
	// server is zero until one has become active. startRequested is true once the daemon has been told to start one.
	server         mps.Client
	startRequested bool
	// unhealthySince is when the server began to start or first failed a probe, and is zero while it is active.
	unhealthySince time.Time
	// failedProbes counts the probes since then.
	failedProbes int
	// faultSince is when the server was first seen in its current fault, if it has one.
	faultSince time.Time
	// faulted holds the clients that the server named as hit by a fault. terminated holds those whose work it has ended.
	faulted, terminated map[processKey]bool
	// cardsListed is when the cards were last listed.
	cardsListed time.Time
}

// forgetServer resets all that is known of a server that has died, so that another is started.
func (d *daemon) forgetServer(now time.Time) {
	d.server = mps.Client{}
	d.startRequested = false
	d.unhealthySince = now
	d.failedProbes = 0
	d.faultSince = time.Time{}
	d.log.failed = false
}

// start launches a control daemon on the cards that it can serve.
func (s *supervisor) start(ctx context.Context) error {
	if err := s.killAll(); err != nil {
		return err
	}
	inventory, err := s.Inventory(ctx)
	if err != nil {
		return err
	}
	uuids, err := servableCards(inventory)
	if err != nil {
		return err
	}
	program, err := s.install(inventory.DriverVersion)
	if err != nil {
		return err
	}
	if err := cmp.Or(emptyFolder(s.Dir.Pipe()), emptyFolder(s.path(logDir)), s.mountShm(), raiseOpenFiles()); err != nil {
		return err
	}
	// The server does not start if it can see a card that it cannot serve.
	program.env = append(program.env, "CUDA_VISIBLE_DEVICES="+strings.Join(uuids, ","))
	cmd := exec.Command(program.path, detach, multiUser)
	cmd.Env = program.env
	cmd.Dir = "/"
	output, err := s.execute(ctx, cmd, func() error { return s.startWithShm(cmd) }, launchTimeout)
	switch {
	case rejectsOption.MatchString(output):
		return unsupported("the %s of driver %s does not take %s, and says %.200q; %s", controlProgram, inventory.DriverVersion, multiUser, output, multiUserRemedy)
	case err != nil:
		return fmt.Errorf("starting %s: %w; see the log of the MPS pod", controlProgram, err)
	}
	now := s.Clock.Now()
	s.daemon = &daemon{control: program, unhealthySince: now, cardsListed: now, faulted: map[processKey]bool{}, terminated: map[processKey]bool{}}
	s.update(ctx, func(status *mps.Status) { status.GPUs = uuids })
	return nil
}

// servableCards returns the UUIDs of the cards that MPS can serve now.
func servableCards(inventory device.Inventory) (uuids []string, err error) {
	broken := len(inventory.Unidentified)
	for _, card := range inventory.Cards {
		switch {
		case card.Problem != nil:
			broken++
		case !card.MIG && mps.Supports(card.Compute):
			uuids = append(uuids, card.UUID)
		}
	}
	switch {
	case len(uuids) > 0:
		return uuids, nil
	case broken > 0 || len(inventory.Cards) == 0:
		return nil, errors.New("the driver lists no working GPU for MPS; see quotient-agent inspect")
	}
	return nil, unsupported("MPS can cap none of this node's GPUs; it needs Volta or later, with MIG off")
}

// raiseOpenFiles sets the limit that the programs inherit. Go raises only its own.
func raiseOpenFiles() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Max, openFiles)
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

// stop ends the daemon and its server, and records that their clients were hit. It does not send quit, which waits for
// every client, and which a daemon that hangs does not read.
func (s *supervisor) stop(ctx context.Context, cause mps.Cause, what string) {
	s.setState(ctx, mps.Unavailable, what)
	s.loseClients(ctx, cause, what)
	s.dropDaemon(ctx)
}

// dropDaemon forgets the daemon and its cards, and kills what is left of it.
func (s *supervisor) dropDaemon(ctx context.Context) {
	s.update(ctx, func(status *mps.Status) { status.GPUs = nil })
	s.daemon = nil
	if err := s.killAll(); err != nil {
		log.FromContext(ctx).Error(err, "Could not stop MPS")
	}
}

// restart replaces the daemon without any delay, because CUDA runs uncapped while there is none.
func (s *supervisor) restart(ctx context.Context, cause mps.Cause, what string) {
	s.stop(ctx, cause, what)
	s.tryStart(ctx)
}

// tryStart starts MPS, or else sets when to try again.
func (s *supervisor) tryStart(ctx context.Context) {
	if err := s.start(ctx); err != nil && ctx.Err() == nil {
		s.retry(ctx, err)
	}
}

// retry reports why MPS did not start, and schedules the next attempt after twice the last delay.
func (s *supervisor) retry(ctx context.Context, err error) {
	state := mps.Unavailable
	if errors.As(err, new(unsupportedError)) {
		state = mps.Unsupported
	}
	s.setState(ctx, state, err.Error())
	s.delay = min(max(2*s.delay, s.ProbeInterval), maxDelay)
	s.retryAt = s.Clock.Now().Add(s.delay)
	s.dropDaemon(ctx)
}

// killAll ends every MPS program that runs on this folder, and no other.
func (s *supervisor) killAll() error {
	for polls := 0; ; polls++ {
		owned, err := s.owned()
		if err != nil || len(owned) == 0 {
			return err
		}
		if polls == exitPolls {
			return fmt.Errorf("MPS's process %d does not exit, and may be stuck in the driver; reset the GPUs or reboot the node", owned[0].PID)
		}
		for _, p := range owned {
			if err := kill(p.PID, func() bool { return s.owns(p) }); err != nil {
				return fmt.Errorf("killing MPS's process %d: %w; run the MPS pod as root", p.PID, err)
			}
		}
		s.Clock.Sleep(exitPoll)
	}
}
