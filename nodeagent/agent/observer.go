package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/internal/inject"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/internal/observe"
	"quotient.dev/quotient/nodeagent/internal/status"
	"quotient.dev/quotient/nodeagent/internal/usage"
	"quotient.dev/quotient/nodeagent/meter"
)

// ObservedContainer is a running container, as its pod describes it.
type ObservedContainer = observe.Container

// ObservedContainers returns a pod's running containers.
func ObservedContainers(pod *corev1.Pod) []ObservedContainer { return observe.ContainersOf(pod) }

// ObserverDependencies is what an Observer works with.
type ObserverDependencies struct {
	Driver device.Driver
	// Release closes the driver until its next call.
	Release func()
	Host    interface {
		inventory.Host
		meter.Host
	}
	Client client.Client
	Clock  clock.PassiveClock
	// Changed is called when Publish may have something to do. It must not block or call the Observer.
	Changed func()
}

// Observer measures a node whose GPUs a device plugin hands out, and changes nothing on it. It does nothing at all while the
// node is managed, and publishes nothing of a node without GPUs. Its methods can be called as an Agent's can.
type Observer struct {
	node    string
	client  client.Client
	release func()
	changed func()

	events    *events.Queue
	inventory *inventory.Inventory
	usage     *usage.Sampler
	auditor   *observe.Auditor
	ignored   *inject.IgnoredNamespaces
	publisher *status.Publisher
	running   atomic.Pointer[[]ObservedContainer]
}

// NewObserver returns an observer that knows nothing yet. Of the settings it uses those about the node, its cards and the reports.
func NewObserver(s Settings, d ObserverDependencies) *Observer {
	o := &Observer{node: s.Node, client: d.Client, release: d.Release, changed: d.Changed, events: events.NewQueue(s.Node, d.Clock)}
	memory := checkpoint.NewManager(nil, checkpoint.Checkpoint{}) // It is never flushed, and so needs no disk.
	o.inventory = inventory.New(inventory.Config{
		Observed: true, TFlops: s.TFlops, Driver: d.Driver, Host: d.Host, Checkpoint: memory, Events: o.events, Clock: d.Clock,
	})
	o.usage = usage.NewSampler(d.Driver, d.Host, o.holdings, d.Clock)
	o.auditor = &observe.Auditor{Events: o.events}
	o.ignored = &inject.IgnoredNamespaces{Own: s.Namespace, Checkpoint: memory}
	o.publisher = &status.Publisher{
		Observed: true, Namespace: s.Namespace, HeartbeatInterval: s.HeartbeatInterval, ReportInterval: s.ReportInterval, Client: d.Client, Clock: d.Clock,
	}
	return o
}

// SetNode records the observer's Node, which is nil if it has been deleted.
func (o *Observer) SetNode(node *corev1.Node) {
	o.inventory.SetNode(node)
	o.changed()
}

// GPUNodeChanged is as an Agent's.
func (o *Observer) GPUNodeChanged(version string) {
	o.publisher.GPUNodeChanged(version)
	o.changed()
}

// SetIgnored records the namespaces that have the label to be ignored. Their containers are never reported as uncharged.
func (o *Observer) SetIgnored(labelled []string) { o.ignored.Set(labelled) }

// SetContainers records all of the node's running containers.
func (o *Observer) SetContainers(running []ObservedContainer) { o.running.Store(&running) }

func (o *Observer) containers() []ObservedContainer {
	if running := o.running.Load(); running != nil {
		return *running
	}
	return nil
}

func (o *Observer) holdings() *containers.Snapshot {
	return observe.Holdings(o.containers(), o.inventory.Snapshot())
}

// pausedBy returns the label with which the GPU Operator has asked the driver's clients to leave a node, or "". Its driver
// manager and its MIG manager put "paused-for-" into the values of these labels. Those of components that the node does not
// run could stay so unnoticed, and are not read.
func pausedBy(node *corev1.Node) string {
	for _, component := range []string{"client", "device-plugin", "operator-validator"} {
		if key := "nvidia.com/gpu.deploy." + component; strings.Contains(node.Labels[key], "paused-for-") {
			return key + "=" + node.Labels[key]
		}
	}
	return ""
}

func offersGPUs(node *corev1.Node) bool {
	for name, amount := range node.Status.Allocatable {
		if workload.IsDeviceResource(string(name)) && amount.Sign() > 0 {
			return true
		}
	}
	return false
}

// Sample opens the driver, probes and measures the cards, and closes it again. It leaves the driver alone until it has seen
// its Node, and while that is managed or paused.
func (o *Observer) Sample(ctx context.Context) {
	node := o.inventory.Snapshot().Node
	switch {
	case node == nil:
		return
	case status.IsManaged(node):
		o.inventory.Pause(v1alpha1.LabelManaged + "=true")
	case pausedBy(node) != "":
		o.inventory.Pause(pausedBy(node))
	default:
		defer o.release()
		o.inventory.Probe(ctx)
	}
	hardware := o.inventory.Snapshot()
	o.usage.Measure(ctx, hardware)
	o.auditor.Audit(o.containers(), hardware, o.usage.Snapshot(), func(namespace string) bool { return !o.ignored.Known() || o.ignored.Has(namespace) })
	o.changed()
}

// observed returns the Node if it is the observer's to report, and else nil.
func (o *Observer) observed() *corev1.Node {
	hardware := o.inventory.Snapshot()
	node := hardware.Node
	if node == nil || !hardware.Probed || status.IsManaged(node) || !hardware.HasCards() && !offersGPUs(node) {
		return nil
	}
	return node
}

// NeedsRestart returns an error if a device plugin can use the driver and the observer cannot. A process can load only one
// driver's library, and a container is given that library only as it starts, so a new driver takes a new container.
func (o *Observer) NeedsRestart() error {
	node := o.observed()
	if err := o.inventory.Snapshot().DriverErr(); err != nil && node != nil && offersGPUs(node) {
		return fmt.Errorf("the node offers GPUs, but %w", err)
	}
	return nil
}

func (o *Observer) report() *status.Report {
	return &status.Report{Observed: true, Hardware: o.inventory.Snapshot(), Containers: o.holdings(), Usage: o.usage.Snapshot(), Uncharged: o.auditor.Uncharged()}
}

// Heartbeat renews the Lease of an observed node.
func (o *Observer) Heartbeat(ctx context.Context) error {
	if node := o.observed(); node != nil {
		return o.publisher.RenewLease(ctx, node)
	}
	return nil
}

// Publish is as an Agent's.
func (o *Observer) Publish(ctx context.Context) (time.Duration, error) {
	if o.inventory.Snapshot().Node == nil {
		return 0, errNoNode
	}
	node := o.observed()
	if node == nil {
		return 0, nil
	}
	if err := o.publisher.EnsureLease(ctx, node); err != nil {
		return 0, err
	}
	eventsErr := o.events.Send(ctx, o.client)
	wait, err := o.publisher.Write(ctx, node, o.report())
	return wait, errors.Join(eventsErr, err)
}

// Retire reports that the observer is stopping, so that its last measurements are not taken for current ones.
func (o *Observer) Retire(ctx context.Context) error {
	if node := o.observed(); node != nil {
		return o.publisher.Retire(ctx, node)
	}
	return nil
}

// Describe is as prometheus.Collector has it.
func (*Observer) Describe(out chan<- *prometheus.Desc) { status.Describe(out) }

// Collect sends the metrics of an observed node. It reads the last sample, and never the driver.
func (o *Observer) Collect(out chan<- prometheus.Metric) {
	if o.observed() != nil {
		o.report().Collect(out, o.node)
	}
}
