// Package nodeagent runs the node agent on a real machine: it finds the GPUs, gives each container those that the
// scheduler chose for it, and reports what they use. This package has the loops and the watches. Package agent lists the parts.
package nodeagent

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/driverfiles"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/internal/inject/nri"
	"quotient.dev/quotient/nodeagent/mps"
)

// +kubebuilder:rbac:groups="",resources=nodes;namespaces;pods,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=nodes/status;pods/status,verbs=patch
// +kubebuilder:rbac:groups=quotient.dev,resources=gpunodes,verbs=get;list;watch;create
// +kubebuilder:rbac:groups=quotient.dev,resources=gpunodes/status,verbs=update
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create

const (
	// firstSampleWait is how long the runtime is kept waiting for the hardware to be known.
	firstSampleWait = 5 * time.Second
	// lockRetry is the time between two attempts to lock the state's folder.
	lockRetry = 100 * time.Millisecond
	// enforceInterval is the longest time between two checks for containers that are due to be stopped.
	enforceInterval = time.Second
	// deletionInterval is the time between two checks for shares whose grace period is about to end.
	deletionInterval = 200 * time.Millisecond
)

// Options configures the agent.
type Options struct {
	Settings agent.Settings
	Driver   device.Driver
	Files    driverfiles.Node
	Machine  host.Machine
	// StateDir holds the checkpoint.
	StateDir  string
	NRISocket string
	// HealthAddress is where /healthz and /readyz are served.
	HealthAddress  string
	SampleInterval time.Duration
	// StopOnBadCheckpoint makes the agent exit if its checkpoint cannot be used. Otherwise the checkpoint is rebuilt.
	StopOnBadCheckpoint bool
	// Metrics is where /metrics is served, if anywhere.
	Metrics metrics.Endpoint
}

// Run serves until ctx ends. It returns an error only for bad options. Problems with the machine or the cluster become conditions.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	api, err := newClient(config)
	if err != nil {
		return err
	}
	unlock := lockState(ctx, options.StateDir)
	defer unlock()
	if ctx.Err() != nil {
		return nil // It was told to stop.
	}
	file, stored := checkpoint.Open(options.StateDir, options.Settings.Node, options.Settings.Policy)
	if file.Problem != nil && options.StopOnBadCheckpoint {
		return fmt.Errorf("%w; move it away, or pass --on-bad-checkpoint=rebuild", file.Problem)
	}

	r := &runner{Options: options, changed: make(chan struct{}, 1)}
	a := agent.New(options.Settings, agent.Dependencies{
		Driver: options.Files.Prepare(options.Driver), Host: options.Machine, MPS: mps.Remote{Dir: options.Settings.MPSDir},
		Checkpoint: checkpoint.NewManager(file, stored), Client: api, Clock: clock.RealClock{}, Changed: r.requestPublish,
	})
	r.reporter = a
	if file.Problem != nil {
		a.Rebuilding(file.Problem, file.Remedy)
	}

	stop, err := r.serve(ctx, config, agent.NewCollector(slices.Values([]*agent.Agent{a})), probes(r.alive, func() error { return notReady(a) }))
	if err != nil {
		return err
	}
	defer stop()

	sampled := make(chan struct{})
	// Nothing waits for these at the end, since a driver or a disk can hang.
	go r.sample(ctx, sync.OnceFunc(func() { close(sampled) }))
	go wait.UntilWithContext(ctx, a.Enforce, min(options.SampleInterval, enforceInterval))
	go wait.UntilWithContext(ctx, a.PauseDeleted, deletionInterval)
	go options.Driver.Watch(ctx, a.Xid)
	watch(ctx, api, options.Settings.Node, a)

	var running sync.WaitGroup
	running.Go(func() { r.renewLease(ctx) })
	running.Go(func() {
		select {
		case <-sampled:
		case <-ctx.Done():
		case <-time.After(firstSampleWait):
		}
		nri.Run(ctx, options.NRISocket, options.Machine.CDIDir, a)
	})
	r.publish(ctx)
	running.Wait()
	if err := a.ResumeOffenders(); err != nil {
		log.FromContext(ctx).Error(err, "Could not resume a container that was about to be stopped; the next agent kills it")
	}
	r.retire(ctx)
	return nil
}

// lockState waits until no other agent uses the folder. It locks the folder itself, which works on a full or read-only disk.
// If the folder cannot be created, it keeps trying in the background, and a condition reports the problem meanwhile.
func lockState(ctx context.Context, dir string) (unlock func()) {
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	try := func() (bool, error) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return false, err
		}
		return lock.TryLock()
	}
	ctx, cancel := context.WithCancel(ctx)
	keepTrying := func() {
		for locked := false; !locked && pause(ctx, lockRetry); {
			locked, _ = try()
		}
	}
	var later sync.WaitGroup
	if locked, err := try(); err != nil {
		later.Go(keepTrying)
	} else if !locked {
		log.FromContext(ctx).Info("Waiting for another agent to stop", "folder", dir)
		keepTrying()
	}
	return func() {
		cancel()
		later.Wait()
		_ = lock.Close() // The lock goes with this process in any case.
	}
}
