//go:build linux

package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/mps"
)

const (
	detach          = "-d"
	multiUser       = "-multiuser-server"
	startingMessage = "MPS is starting"
	// pipeDir holds a daemon's sockets. No share sees it.
	pipeDir = "pipe"

	launchTimeout = 30 * time.Second
	// openFiles is above the 16,384 that NVIDIA advises for the server. A container's default is 1,024.
	openFiles = 65536
)

// daemon is what is known of one run of a control daemon.
type daemon struct {
	// programs is the folder of the driver's files, and gpus holds the cards that the daemon was started on.
	programs string
	gpus     []string
	log      serverLog
	// givenUp is true once its server has failed to start. It runs until the next attempt, so that clients fail and do not run uncapped.
	givenUp bool
	// server is zero until one has become active. startRequested is true once the daemon has been told to start one.
	server         mps.Client
	startRequested bool
	// startingSince is when the server began to start.
	startingSince time.Time
	// failing and inDoubt follow the two kinds of probeError, and inFault the server's current fault.
	failing, inDoubt, inFault streak
	// faulted holds the clients that the server named as hit by a fault.
	faulted       map[processKey]bool
	connect, work clientProbe
}

// forgetServer resets all that is known of a server that has died, so that another is started.
func (d *daemon) forgetServer(now time.Time) {
	d.server = mps.Client{}
	d.startRequested = false
	d.startingSince = now
	d.failing, d.inDoubt, d.inFault = streak{}, streak{}, streak{}
	d.log.failure = ""
	d.dropClientProbes()
}

// command returns one of the driver's programs, or a client of them, with the environment that all need. Nothing else is
// inherited, because a cap or a device order that is set for a daemon applies to all of its clients.
func (d *daemon) command(pipe, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.Env = []string{
		searchPath("PATH", d.programs), searchPath("LD_LIBRARY_PATH", d.programs),
		"CUDA_MPS_PIPE_DIRECTORY=" + pipe, "CUDA_VISIBLE_DEVICES=" + strings.Join(d.gpus, ","),
	}
	return cmd
}

func searchPath(variable, first string) string {
	return variable + "=" + strings.TrimSuffix(first+":"+os.Getenv(variable), ":")
}

// start launches a control daemon, in place of any that runs.
func (s *server) start(ctx context.Context) error {
	node := s.currentNode()
	s.daemon = nil
	// A server that is stuck in the driver is no reason to leave the clients without a daemon, and so uncapped.
	if err := s.killAllUnder(s.file()); err != nil && !s.daemonDied() {
		return err
	}
	if err := cmp.Or(s.emptyFolders(), raiseOpenFiles()); err != nil {
		return err
	}
	d := &daemon{programs: node.programs, gpus: node.cardsOf(s.cards), faulted: map[processKey]bool{}}
	if _, err := s.execute(ctx, s.control(d, detach, multiUser), launchTimeout); err != nil {
		return fmt.Errorf("starting %s: %w; see the log of the MPS pod", controlProgram, err)
	}
	// A daemon creates its socket anew, so the link that running containers see is renewed at each start.
	if err := os.Link(s.file(pipeDir, mps.ClientSocket), filepath.Join(s.Dir.Client(s.cards), mps.ClientSocket)); err != nil {
		return fmt.Errorf("%w; check that --mps-dir is short enough for a socket, and on a file system with hard links", err)
	}
	d.startingSince = s.Clock.Now()
	s.daemon = d
	s.update(ctx, func() { s.status.GPUs = d.gpus })
	return nil
}

func (s *server) emptyFolders() error {
	return cmp.Or(emptyFolder(s.file(pipeDir)), emptyFolder(s.file(logDir)), emptyFolder(s.Dir.Client(s.cards)))
}

// clearFolders frees the memory that a stopped daemon's logs hold.
func (s *server) clearFolders(ctx context.Context) {
	if err := s.emptyFolders(); err != nil {
		log.FromContext(ctx).Error(err, "Could not empty the folders of a stopped MPS server")
	}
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
func (s *server) stop(ctx context.Context, cause mps.Cause, what string) {
	s.setState(ctx, mps.Unavailable, what)
	s.loseClients(ctx, cause, what)
	s.update(ctx, func() { s.status.GPUs = nil })
	if err := s.killAllUnder(s.file()); err != nil {
		log.FromContext(ctx).Error(err, "Could not stop MPS")
	}
	if s.daemon != nil {
		s.daemon.dropClientProbes()
	}
	s.daemon = nil
}

// restart replaces the daemon without any delay, because CUDA runs uncapped while there is none.
func (s *server) restart(ctx context.Context, cause mps.Cause, what string) {
	s.stop(ctx, cause, what)
	s.tryStart(ctx)
}

// tryStart starts a daemon, or else sets when to try again.
func (s *server) tryStart(ctx context.Context) {
	if err := s.start(ctx); err != nil && ctx.Err() == nil {
		s.retry(ctx, err)
	}
}

// retry reports why MPS did not start, and schedules the next attempt.
func (s *server) retry(ctx context.Context, err error) {
	state, message := stateAfter(err)
	s.setState(ctx, state, message)
	s.update(ctx, func() { s.status.GPUs = nil })
	s.attempts.fail(s.Clock.Now(), s.ProbeInterval)
	if s.daemon != nil {
		s.daemon.givenUp = true
	}
}
