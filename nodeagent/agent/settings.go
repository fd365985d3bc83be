package agent

import (
	"time"

	"quotient.dev/quotient/nodeagent/internal/enforce"
	"quotient.dev/quotient/nodeagent/internal/inventory"
	"quotient.dev/quotient/nodeagent/mps"
)

// The allocation policies.
const (
	// PolicyPin confines the containers of a strict NUMA request to its NUMA nodes.
	PolicyPin = "pin"
	// PolicyNone leaves every cpuset alone, for a node where something else owns them.
	PolicyNone = "none"
)

// The modes of limits.
const (
	LimitsEnforce = enforce.ModeEnforce
	LimitsWarn    = enforce.ModeWarn
	LimitsOff     = enforce.ModeOff
)

// Throughput is the milli-TFlops of the models that match a pattern.
type Throughput = inventory.Throughput

// Settings is what an admin can choose.
type Settings struct {
	Node string
	// Namespace is Quotient's own.
	Namespace string
	Policy    string
	// TFlops overrides the throughput of models. The first match is used.
	TFlops []Throughput
	// IgnoredXids are the errors that are an application's fault, and not the card's.
	IgnoredXids []uint64
	// ExcludedResources are left out of what is allocatable on NUMA nodes.
	ExcludedResources []string
	// FailPodsAfter is how long a container is refused before its pod is failed.
	FailPodsAfter time.Duration
	// ReportInterval is the least time between two writes of changes that are not urgent.
	ReportInterval    time.Duration
	HeartbeatInterval time.Duration
	// Limits is the mode. LimitsGrace is how long a container may use too much VRAM before it is stopped.
	Limits      string
	LimitsGrace time.Duration
	MPSDir      mps.Dir
	// MaxShares is how many containers can share a card under MPS. 0 means any number.
	MaxShares int32
}

// Defaults returns the settings that have a default.
func Defaults() Settings {
	return Settings{
		Policy: PolicyPin, IgnoredXids: []uint64{13, 31, 43, 45, 68, 109},
		FailPodsAfter: 5 * time.Minute, ReportInterval: 30 * time.Second, HeartbeatInterval: 10 * time.Second,
		Limits: LimitsEnforce, LimitsGrace: 30 * time.Second, MPSDir: mps.DefaultDir, MaxShares: mps.ClientLimit,
	}
}
