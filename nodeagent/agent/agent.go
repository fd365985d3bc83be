// Package agent connects the parts of the node agent. It starts no goroutine: package nodeagent drives it on a real node,
// and the sandbox drives it on simulated ones.
//
// The parts are under nodeagent/internal. Each imports only parts that come before it in this list:
//
//	events      the queue of Kubernetes events
//	inventory   the cards and their health, NUMA nodes and NICs
//	containers  the running containers, their allocations and resizes
//	usage       what cards, containers and pods really use
//	observe     who holds and who uses which card, on a node that an Observer only measures
//	status      the GPUNode, the Lease and the metrics
//	enforce     MPS caps, the driver's VRAM limits, and stopping containers that use too much VRAM or outlive their pods
//	inject      checking an allocation, and giving a new container its GPUs
//
// # Locking
//
// The Agent has no lock. Each part guards its own state, and other parts read that state as snapshots that never change.
// While a part holds its lock, it calls only the checkpoint and parts that come before it, so locks cannot deadlock. No
// part holds its lock while it waits for the driver, the kubelet, MPS, the API server or the checkpoint's disk.
package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/enforce"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/internal/inject"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/internal/status"
	"quotient.dev/quotient/nodeagent/internal/usage"
)

var errNoNode = errors.New("the agent has not seen its Node; check --node-name, and that the API server can be reached")

type (
	// Container is a container as its runtime describes it.
	Container = containers.Description
	// Grant is what a container gets.
	Grant = inject.Grant
)

// Host is the machine, as host.Machine describes it.
type Host interface {
	inventory.Host
	enforce.Host
	enforce.Cgroups
}

// Dependencies is what an Agent works with.
type Dependencies struct {
	Driver device.Driver
	Host   Host
	// MPS is not called while limits are off.
	MPS        enforce.Supervisor
	Checkpoint *checkpoint.Manager
	Client     client.Client
	Clock      clock.PassiveClock
	// Changed is called when Publish may have something to do. It must not block or call the Agent.
	Changed func()
}

// Agent looks after one node. Its methods can be called concurrently, except that Sample and Enforce must each have one
// caller at a time, and so must Publish and Retire together.
type Agent struct {
	// Checkpoint holds what each container has been given.
	Checkpoint *checkpoint.Manager

	settings Settings
	client   client.Client
	changed  func()

	events     *events.Queue
	inventory  *inventory.Inventory
	containers *containers.Tracker
	usage      *usage.Sampler
	publisher  *status.Publisher
	podFailer  *status.PodFailer
	mps        *enforce.MPSMonitor
	limiter    *enforce.DriverLimiter
	capper     *enforce.Capper
	enforcer   *enforce.Enforcer
	ignored    *inject.IgnoredNamespaces
	refusals   *inject.Refusals
	injector   *inject.Injector
	auditor    *inject.Auditor
}

// New returns an agent that knows only what its checkpoint holds.
func New(s Settings, d Dependencies) *Agent {
	a := &Agent{Checkpoint: d.Checkpoint, settings: s, client: d.Client, changed: d.Changed}

	// These parts only observe the node.
	a.events = events.NewQueue(s.Node, d.Clock)
	a.inventory = inventory.New(inventory.Config{
		TFlops: s.TFlops, IgnoredXids: s.IgnoredXids, LimitsOn: enforce.Mode(s.Limits).On(),
		Driver: d.Driver, Host: d.Host, Checkpoint: d.Checkpoint, Events: a.events, Clock: d.Clock,
	})
	a.containers = containers.NewTracker(a.inventory.Snapshot, d.Checkpoint, d.Clock)
	a.usage = usage.NewSampler(d.Driver, d.Host, a.containers.Snapshot, d.Clock)
	a.publisher = &status.Publisher{
		Namespace: s.Namespace, HeartbeatInterval: s.HeartbeatInterval, ReportInterval: s.ReportInterval, Client: d.Client, Clock: d.Clock,
	}

	// These enforce limits.
	mode := enforce.Mode(s.Limits)
	a.limiter = &enforce.DriverLimiter{
		Mode: mode, Driver: d.Driver, Host: d.Host, Hardware: a.inventory.Snapshot, Containers: a.containers.Snapshot, Events: a.events,
	}
	a.capper = &enforce.Capper{
		Limiter: a.limiter,
		Mode:    mode, MaxShares: s.MaxShares, MPSDir: s.MPSDir, Supervisor: d.MPS, Host: d.Host, Containers: a.containers.Snapshot, Usage: a.usage.Snapshot,
	}
	a.mps = &enforce.MPSMonitor{Mode: mode, MaxShares: s.MaxShares, Supervisor: d.MPS, Containers: a.containers.Snapshot, Events: a.events}
	a.enforcer = enforce.NewEnforcer(enforce.Config{
		Mode: mode, Grace: s.LimitsGrace, Host: d.Host, Checkpoint: d.Checkpoint, Containers: a.containers.Snapshot, Events: a.events, API: d.Client, Clock: d.Clock,
	})

	// These give containers their GPUs.
	a.ignored = &inject.IgnoredNamespaces{Own: s.Namespace, Checkpoint: d.Checkpoint}
	a.refusals = &inject.Refusals{FailAfter: s.FailPodsAfter, Checkpoint: d.Checkpoint, Ignored: a.ignored, Events: a.events, Clock: d.Clock}
	a.injector = &inject.Injector{
		Pin: s.Policy == PolicyPin, Hardware: a.inventory.Snapshot, Containers: a.containers, Checkpoint: d.Checkpoint,
		Ignored: a.ignored, Refusals: a.refusals, Capper: a.capper, Kubelet: d.Host, Events: a.events,
	}
	a.auditor = &inject.Auditor{Hardware: a.inventory.Snapshot, Containers: a.containers, Ignored: a.ignored, Host: d.Host, Events: a.events}
	a.podFailer = &status.PodFailer{Refusals: a.refusals, Client: d.Client, Events: a.events, Clock: d.Clock}
	return a
}

// Sample probes MPS and the hardware, saves the checkpoint, measures use, and compares it with the limits.
func (a *Agent) Sample(ctx context.Context) {
	a.mps.Poll(ctx, a.inventory.Snapshot())
	a.containers.ForgetStopped()
	a.limiter.Check(ctx)
	a.inventory.Probe(ctx)
	a.Checkpoint.Flush()
	hardware := a.inventory.Snapshot()
	a.usage.Measure(ctx, hardware)
	a.enforcer.CheckUsage(hardware, a.usage.Snapshot().Readings, a.mps.Status())
	a.limiter.SetMissing(ctx, a.usage.Snapshot())
	a.auditor.Audit()
	a.changed()
}

// Enforce stops the containers that have used too much VRAM for too long, and those that have outlived their pods. It is
// separate from Sample, so that a driver that hangs does not keep a paused container from being killed.
func (a *Agent) Enforce(ctx context.Context) { a.enforcer.StopDue(ctx, a.changed) }

// PauseDeleted pauses the shares whose pod's grace period is about to end, so that they are idle when the kubelet kills them.
// It is separate from Enforce, which can wait for the API server.
func (a *Agent) PauseDeleted(ctx context.Context) { a.enforcer.PauseDeleted(ctx) }

// ResumeOffenders resumes the containers that Enforce has paused for their VRAM. Call it as the agent exits.
func (a *Agent) ResumeOffenders() error { return a.enforcer.ResumeOffenders() }

// Xid records an error that the driver raised.
func (a *Agent) Xid(xid device.Xid) {
	a.inventory.Xid(xid)
	a.changed()
}

// Rebuilding warns that the checkpoint could not be used.
func (a *Agent) Rebuilding(problem error, remedy string) {
	a.events.WarnNode(reason.EventCheckpointRebuilt, "The agent's state is rebuilt from the running containers, since %v; %s.", problem, remedy)
}

// Synchronize records the runtime's list of containers that have not stopped, which overrides the checkpoint. It kills
// those that started without their GPUs. If that runtime cannot inject GPUs, runtimeErr says why and what to do.
func (a *Agent) Synchronize(listed []Container, runtimeErr error) {
	a.refusals.ForgetAll() // Their pods may have started or ended while the agent was disconnected.
	a.containers.Synchronize(listed, runtimeErr)
	a.auditor.Audit()
	a.changed()
}

// Disconnected records why the runtime cannot be reached. The error includes its remedy.
func (a *Agent) Disconnected(err error) {
	a.containers.Disconnected(err)
	a.changed()
}

// Prepare starts what the containers of a new pod with these annotations will need.
func (a *Agent) Prepare(ctx context.Context, annotations map[string]string) {
	a.capper.Prepare(ctx, containers.Allocations(annotations), a.inventory.Snapshot())
}

// Create decides on a container that is being created. An error refuses it, and the kubelet tries again.
func (a *Agent) Create(ctx context.Context, c Container) (Grant, error) {
	defer a.changed()
	return a.injector.Create(ctx, c)
}

// Start has the driver limit the VRAM of a container whose workload is about to begin. It refuses only a container that
// should have GPUs, but was created without the agent.
func (a *Agent) Start(ctx context.Context, id string) error {
	if err := a.auditor.CheckStart(id); err != nil {
		return err
	}
	if c := a.containers.Get(id); c != nil && c.Granted {
		a.limiter.Start(ctx, c)
		a.changed()
	}
	return nil
}

// Stop frees what a container held. Stopping it twice, or stopping an unknown container, does nothing.
func (a *Agent) Stop(id string) {
	a.containers.Stop(id)
	a.changed()
}

// StopSandbox does the same for all containers of a sandbox.
func (a *Agent) StopSandbox(id string) {
	a.containers.StopSandbox(id)
	a.refusals.ForgetSandbox(id)
	a.changed()
}

// SetNode records the agent's Node, which is nil if it has been deleted.
func (a *Agent) SetNode(node *corev1.Node) {
	a.inventory.SetNode(node)
	a.changed()
}

// GPUNodeChanged records the resource version of the agent's GPUNode, which is empty if that has been deleted.
func (a *Agent) GPUNodeChanged(version string) {
	a.publisher.GPUNodeChanged(version)
	a.changed()
}

// SetIgnored records the namespaces that have the label to be ignored.
func (a *Agent) SetIgnored(labelled []string) {
	if !a.ignored.Known() {
		a.refusals.ForgetAll() // They were waiting for this list.
	}
	a.ignored.Set(labelled)
	a.changed()
}

// SetPods records the node's unfinished pods, each with its grace period in seconds if it is being deleted.
func (a *Agent) SetPods(gracePeriods map[types.UID]*int64) { a.enforcer.SetPods(gracePeriods) }

// ResizeAnnotations returns the annotations that SetResized needs of a pod, or nil if the pod has not been resized.
func ResizeAnnotations(annotations map[string]string) map[string]string {
	return containers.ResizeAnnotations(annotations)
}

// SetResized records all of the node's resized pods.
func (a *Agent) SetResized(pods map[types.UID]map[string]string) {
	if a.containers.SetResized(pods) {
		a.changed()
	}
}

// report gathers the current state of every part.
func (a *Agent) report() *status.Report {
	hardware := a.inventory.Snapshot()
	known := a.containers.Snapshot()
	limitsReason, limitsProblem := a.mps.Problem(hardware)
	driverLimitsReason, driverLimitsProblem := a.limiter.Problem(hardware)
	return &status.Report{
		DriverLimits: status.DriverLimits{Reason: driverLimitsReason, Problem: driverLimitsProblem},

		Hardware: hardware, Containers: known, Usage: a.usage.Snapshot(), CheckpointErr: a.Checkpoint.Err(), ExcludedResources: a.settings.ExcludedResources,
		Injection: status.Injection{Refusals: a.refusals.Total(), StartingProblem: a.ignored.Problem(), UnguardedProblem: a.auditor.Problem(hardware, known)},
		Limits:    status.Limits{Reason: limitsReason, Problem: limitsProblem, MaxShares: a.mps.SharesByCard(hardware)},
	}
}

// Status returns what the agent would publish now. Its conditions have no times yet.
func (a *Agent) Status() v1alpha1.GPUNodeStatus { return a.report().Status() }

// Ready returns the Ready condition.
func (a *Agent) Ready() metav1.Condition { return a.report().Ready() }

// Machine returns what the containers hold of the hardware.
func (a *Agent) Machine() checkpoint.Machine {
	return checkpoint.Derive(a.inventory.Snapshot().Capacity(), a.Checkpoint.Current().Entries)
}

// Heartbeat renews the agent's Lease.
func (a *Agent) Heartbeat(ctx context.Context) error {
	node := a.inventory.Snapshot().Node
	if node == nil {
		return errNoNode
	}
	return a.publisher.RenewLease(ctx, node)
}

// Publish brings the API server up to date, and makes no call if it already is. If a change that is not urgent has to wait,
// Publish returns the time until it should be called again.
func (a *Agent) Publish(ctx context.Context) (time.Duration, error) {
	node := a.inventory.Snapshot().Node
	if node == nil {
		return 0, errNoNode
	}
	if err := a.publisher.EnsureLease(ctx, node); err != nil {
		return 0, err
	}
	nodeErr := status.ClearPluginResources(ctx, a.client, node)
	podsErr := a.podFailer.FailOverdue(ctx)
	eventsErr := a.events.Send(ctx, a.client)
	wait, err := a.publisher.Write(ctx, node, a.report())
	return wait, errors.Join(nodeErr, podsErr, eventsErr, err)
}

// Retire reports that the agent is stopping, so that no pod is sent to the node until the next agent is ready.
func (a *Agent) Retire(ctx context.Context) error {
	node := a.inventory.Snapshot().Node
	if node == nil {
		return nil
	}
	return a.publisher.Retire(ctx, node)
}
