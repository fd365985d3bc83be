package enforce

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/internal/events"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// Host is the part of host.Machine that an Enforcer uses.
type Host interface {
	watchdog.Host
	AppendLine(path, line string) error
}

// Config holds an Enforcer's settings and dependencies.
type Config struct {
	Mode Mode
	// Grace is how long a container may use too much VRAM before it is stopped.
	Grace time.Duration

	Host       Host
	Checkpoint *checkpoint.Manager
	Containers func() *containers.Snapshot
	Events     *events.Queue
	// API is used to confirm that a pod has ended.
	API   client.Reader
	Clock clock.PassiveClock
}

// Enforcer decides which containers must be stopped, and stops them.
type Enforcer struct {
	config Config

	mu sync.Mutex
	// records is keyed by container ID.
	records  map[string]*record
	watchdog watchdog.Watchdog
	findings []watchdog.Finding
	// nonClients holds since when each process of a capped share has been on a card without being a client of MPS, by pid.
	nonClients map[int]time.Time
	// deadlines holds each unfinished pod, with the end of its grace period if it is being deleted. It is nil until the pods are listed.
	deadlines map[types.UID]time.Time
	// pauseAt holds from when each pod that is being deleted is to be paused, until it has no container left.
	pauseAt         map[types.UID]time.Time
	breaches, stops byCause[int64]
}

// byCause holds a value for each watchdog.Cause.
type byCause[T any] [watchdog.Short + 1]T

// record is what the Enforcer remembers of one running container.
type record struct {
	// stop is set while the container is due to be stopped. It can be cleared only before its stop has begun.
	stop      *stopOrder
	stopBegun bool
	// pausedAt is when its processes were paused, if they are. signalledAt is when that was last tried.
	pausedAt, signalledAt time.Time
	// missingSince is when the watch began to lack the container's pod.
	missingSince time.Time
	// These keep events from being repeated.
	lastWarned                                       byCause[time.Time]
	reportedStop, reportedFailure, reportedNotCapped bool
}

// stopOrder says why a container is to be stopped.
type stopOrder struct {
	// code is reason.StoppedOverVRAM or reason.OutlivedPod.
	code    reason.Code
	message string
	// cause goes with reason.StoppedOverVRAM. It is nil if an earlier agent began the stop.
	cause *watchdog.Cause
}

func (r *record) outlived() bool { return r.stop != nil && r.stop.code == reason.OutlivedPod }

func (r *record) paused() bool { return !r.pausedAt.IsZero() }

func (r *record) pausedFor(d time.Duration, now time.Time) bool {
	return r.paused() && now.Sub(r.pausedAt) >= d
}

// NewEnforcer returns an Enforcer that has seen no container yet.
func NewEnforcer(config Config) *Enforcer {
	return &Enforcer{config: config, records: map[string]*record{}, pauseAt: map[types.UID]time.Time{}, watchdog: watchdog.Watchdog{Grace: config.Grace}}
}

// syncRecords returns the current containers, and makes sure that exactly the running ones have a record. The caller holds
// the lock, so that an older snapshot never drops a record that a newer one added.
func (e *Enforcer) syncRecords() *containers.Snapshot {
	known := e.config.Containers()
	maps.DeleteFunc(e.records, func(id string, _ *record) bool { return known.Running[id] == nil })
	for id := range known.Running {
		if e.records[id] == nil {
			e.records[id] = e.newRecord(id)
		}
	}
	return known
}
