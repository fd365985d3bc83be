// Package nodeagent runs the node agent on a real machine: it finds the GPUs, gives each container those that the
// scheduler chose for it, and reports what they use. This package has the loops and the watches. Package agent lists the parts.
package nodeagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	// stalledAfter is how long a sample may take before the agent counts as dead.
	stalledAfter = 2 * time.Minute
	// lockRetry is the time between two attempts to lock the state's folder.
	lockRetry = 100 * time.Millisecond
	// enforceInterval is the longest time between two checks for containers that are due to be stopped.
	enforceInterval = 5 * time.Second
	// deletionInterval is the time between two checks for shares whose grace period is about to end.
	deletionInterval = 200 * time.Millisecond
	// retireTimeout bounds the last write.
	retireTimeout = 2 * time.Second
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

// reporter is what an agent and an observer have in common.
type reporter interface {
	SetNode(*corev1.Node)
	GPUNodeChanged(version string)
	SetIgnored(labelled []string)
	Sample(context.Context)
	Heartbeat(context.Context) error
	Publish(context.Context) (time.Duration, error)
	Retire(context.Context) error
}

// runner drives an agent or an observer.
type runner struct {
	Options
	reporter reporter
	changed  chan struct{}
	// sampling is when the sample that is under way began.
	sampling atomic.Pointer[time.Time]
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
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.HealthAddress)
	if err != nil {
		return fmt.Errorf("%w; choose another --health-probe-bind-address", err)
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

	stopMetrics, err := options.Metrics.Start(ctx, config, newRegistry(agent.NewCollector(slices.Values([]*agent.Agent{a}))))
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	defer stopMetrics()

	sampled := make(chan struct{})
	server := &http.Server{Handler: probes(r.alive, func() error { return notReady(a) }), ReadHeaderTimeout: time.Minute}
	defer server.Close()
	// Nothing waits for these at the end, since a driver or a disk can hang.
	go func() { _ = server.Serve(listener) }() // It ends only by Close.
	go r.sample(ctx, sync.OnceFunc(func() { close(sampled) }))
	go wait.UntilWithContext(ctx, a.Enforce, min(options.SampleInterval, enforceInterval))
	go wait.UntilWithContext(ctx, func(ctx context.Context) { terminateDeleted(ctx, a) }, deletionInterval)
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
	r.retire(ctx)
	return nil
}

// retire makes the last write, after ctx has ended.
func (r *runner) retire(ctx context.Context) {
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), retireTimeout)
	defer cancel()
	if err := r.reporter.Retire(last); err != nil {
		log.FromContext(ctx).Error(err, "Could not tell the cluster that the agent stops; its lease will run out instead")
	}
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

func (r *runner) alive() error {
	if began := r.sampling.Load(); began != nil && time.Since(*began) > stalledAfter {
		return errors.New("a sample has stalled; the driver or the checkpoint's disk hangs")
	}
	return nil
}

func notReady(a *agent.Agent) error {
	if ready := a.Ready(); ready.Status != metav1.ConditionTrue {
		return errors.New(ready.Message)
	}
	return nil
}

func probes(healthy, ready func() error) http.Handler {
	mux := http.NewServeMux()
	answer := func(path string, check func() error) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		})
	}
	answer("/healthz", healthy)
	answer("/readyz", ready)
	return mux
}
