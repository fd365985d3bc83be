// Package agent is the node agent's logic: which cards are fit for use, what each container gets, and what the node
// reports. It starts nothing by itself. Package nodeagent drives it on a real node, and the sandbox on simulated ones.
package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/nodeagent/meter"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// The allocation policies.
const (
	// PolicyPin confines a strict claim's containers to its NUMA nodes.
	PolicyPin = "pin"
	// PolicyNone leaves every cpuset alone, for a node where something else owns them.
	PolicyNone = "none"
)

// Settings is what an admin can choose.
type Settings struct {
	Node string
	// Namespace is Quotient's own.
	Namespace string
	Policy    string
	// TFlops replaces the throughput of models. The first that matches counts.
	TFlops []Throughput
	// IgnoredXids are those that are an application's fault.
	IgnoredXids []uint64
	// ExcludedResources are left out of the allocatable of NUMA nodes.
	ExcludedResources []string
	// FailPodsAfter is how long a container is refused before its pod is failed.
	FailPodsAfter time.Duration
	// ReportInterval is the least time between two writes of what is not urgent.
	ReportInterval    time.Duration
	HeartbeatInterval time.Duration
	// Limits is the mode, and LimitsGrace how long a container may use too much before it is stopped.
	Limits      string
	LimitsGrace time.Duration
	MPSDir      mps.Dir
	// MaxShares is how many containers can have a share of a card under MPS, or 0 for any number.
	MaxShares int32
}

// Throughput is the milli-TFlops of the models that match a pattern.
type Throughput struct {
	Model  string
	TFlops int64
}

// Defaults returns the settings that need no choice.
func Defaults() Settings {
	return Settings{
		Policy: PolicyPin, IgnoredXids: []uint64{13, 31, 43, 45, 68, 109},
		FailPodsAfter: 5 * time.Minute, ReportInterval: 30 * time.Second, HeartbeatInterval: 10 * time.Second,
		Limits: LimitsEnforce, LimitsGrace: 30 * time.Second, MPSDir: mps.DefaultDir, MaxShares: mps.ClientLimit,
	}
}

// Host is the machine, as host.Machine describes it.
type Host interface {
	NUMANodes() ([]host.NUMANode, error)
	NUMANodeOf(pciAddress string) *int32
	NICs() ([]host.NIC, error)
	Kubelet(ctx context.Context) (host.Kubelet, error)
	KeepSpec(spec *cdi.Spec) error
	Append(pid int, container, path, text string) error
	watchdog.Host
}

// Parts is what an Agent works with.
type Parts struct {
	Driver device.Driver
	Host   Host
	// MPS is not called while limits are off.
	MPS        MPS
	Checkpoint *checkpoint.Manager
	Client     client.Client
	Clock      clock.PassiveClock
	// Changed is called when Publish may have something to do. It must neither wait nor call the Agent.
	Changed func()
}

// Agent looks after one node. Its methods can be called concurrently, but for Sample or Enforce with itself, and Publish with itself or Retire.
// What a container waits for never waits for the API server or the driver.
type Agent struct {
	settings Settings
	Parts
	// spec, meter and watchdog belong to Sample, and publisher to Publish.
	spec      spec
	meter     meter.Meter
	watchdog  watchdog.Watchdog
	publisher publisher

	mu   sync.Mutex
	node *corev1.Node
	// samples counts the samples that have begun, and sampled is true once one has found the hardware.
	samples int
	sampled bool
	cards   []*card
	// driverErr is about the driver as a whole, and silent about its cards that have no name.
	driverErr, specErr, silent error
	driverVersion              string
	numaNodes                  []host.NUMANode
	nics                       []host.NIC
	topologyErr                error
	// kubelet is its last answer, and nil before the first. kubeletSample is the number of the sample that asked for it.
	kubelet       *host.Kubelet
	kubeletSample int
	kubeletErr    error
	usage         usage
	// strays holds since when each process of a capped share has been on a card without being a client of MPS, by pid.
	strays map[int]time.Time
	// mps is what the supervisor last said, and told holds the incidents that it keeps although events have told of them.
	mps             mps.Status
	told            []mps.Incident
	incidents       int64
	breaches, stops byCause[int64]

	// containers holds all that run, by ID. It is nil until the runtime has listed them.
	containers map[string]*container
	departed   map[string]departure
	// resized holds the claims and allocation of each pod that has been resized.
	resized map[types.UID]map[string]string
	// deadlines holds each unfinished pod, with the end of its grace period if it is being deleted. It is nil until they are listed.
	deadlines  map[types.UID]time.Time
	peaks      map[types.UID]peak
	runtimeErr error
	refusals   map[refusalKey]*refusal
	refused    int64
	outbox     outbox
}

// New returns an agent that knows only what its checkpoint holds.
func New(settings Settings, parts Parts) *Agent {
	a := &Agent{settings: settings, Parts: parts, refusals: map[refusalKey]*refusal{}, runtimeErr: errors.New("the agent has not connected to it yet")}
	a.departed, a.meter, a.watchdog.Grace = map[string]departure{}, meter.Meter{Driver: parts.Driver, Host: parts.Host}, settings.LimitsGrace
	for _, remembered := range parts.Checkpoint.Current().Cards {
		a.cards = append(a.cards, &card{Card: remembered, clearsAt: goodProbes, reported: remembered.Fault.Reason})
	}
	return a
}

// Sample looks at the hardware and MPS, measures and judges their use, and brings the checkpoint up to date.
func (a *Agent) Sample(ctx context.Context) {
	a.followMPS(ctx)
	a.probe(ctx)
	a.Checkpoint.Flush()
	a.measure(ctx)
	a.audit()
	a.Changed()
}

// SetNode takes in the agent's Node, which is nil if it has gone.
func (a *Agent) SetNode(node *corev1.Node) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.node = node
	a.Changed()
}

// SetIgnored takes in the namespaces that carry the label to be left alone.
func (a *Agent) SetIgnored(labelled []string) {
	all := slices.Concat(labelled, []string{metav1.NamespaceSystem, a.settings.Namespace})
	slices.Sort(all)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.knowsIgnored() {
		clear(a.refusals) // What they waited for has come.
	}
	a.Checkpoint.SetIgnored(slices.Compact(all))
	a.Changed()
}

func (a *Agent) ignores(namespace string) bool {
	return namespace == metav1.NamespaceSystem || namespace == a.settings.Namespace || slices.Contains(a.Checkpoint.Current().Ignored, namespace)
}

// errNoNamespaces keeps GPUs from being handed out while any namespace may be an ignored one.
var errNoNamespaces = errors.New("the agent has not reached the API server yet to list the ignored namespaces; see its log")

// knowsIgnored is false only on a node whose agent has never reached the API server, or has lost its checkpoint since.
func (a *Agent) knowsIgnored() bool { return len(a.Checkpoint.Current().Ignored) > 0 }
