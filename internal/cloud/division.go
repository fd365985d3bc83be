package cloud

import (
	"strconv"

	"quotient.dev/quotient/internal/gpu"
)

const (
	gkePartitionSize = "cloud.google.com/gke-gpu-partition-size"
	gkeStrategy      = "cloud.google.com/gke-gpu-sharing-strategy"
	gkeMaxClients    = "cloud.google.com/gke-max-shared-clients-per-gpu"
)

// Division is how the cloud's own labels say that a node's cards are divided.
type Division struct {
	// MIGProfile is a profile such as "1g.5gb" when one nvidia.com/gpu is a MIG instance, and empty otherwise.
	MIGProfile string
	// Tenants is how many nvidia.com/gpu share one card or instance by time-sharing or MPS.
	// It is 1 if none do, or if a value is not understood.
	Tenants int64
	// Keys holds the label keys of the node that this was read from.
	Keys []string
}

// DivisionKeys returns every key that DivisionOf reads.
func DivisionKeys() []string { return []string{gkePartitionSize, gkeStrategy, gkeMaxClients} }

// DivisionOf returns how a node with these labels divides its cards, which are of the given model.
func DivisionOf(labels map[string]string, card gpu.Model) Division {
	d := Division{Tenants: 1}
	if _, ok := gpu.MIGProfile("mig-" + labels[gkePartitionSize]); ok && card.MayHaveMIG() {
		d.MIGProfile = labels[gkePartitionSize]
		d.Keys = append(d.Keys, gkePartitionSize)
	}
	if strategy := labels[gkeStrategy]; strategy == "time-sharing" || strategy == "mps" {
		if n, err := strconv.ParseInt(labels[gkeMaxClients], 10, 64); err == nil && n > 1 && n <= 48 {
			d.Tenants = n
			d.Keys = append(d.Keys, gkeStrategy, gkeMaxClients)
		}
	}
	return d
}
