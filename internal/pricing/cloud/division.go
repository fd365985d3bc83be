package cloud

import (
	"slices"
	"strconv"
	"strings"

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
// Only GKE has such labels. A value that GKE does not accept divides nothing.
func DivisionOf(labels map[string]string, card gpu.Model) Division {
	d := Division{Tenants: 1}
	if profile, ok := gkeProfile(labels[gkePartitionSize]); ok && card.MayHaveMIG() {
		d.MIGProfile = profile
		d.Keys = append(d.Keys, gkePartitionSize)
	}
	if tenants, ok := gkeTenants(labels[gkeStrategy], labels[gkeMaxClients]); ok {
		d.Tenants = tenants
		d.Keys = append(d.Keys, gkeStrategy, gkeMaxClients)
	}
	return d
}

// gkeProfiles holds the MIG profiles that GKE's device plugin accepts.
var gkeProfiles = []string{
	"1g.5gb", "2g.10gb", "3g.20gb", "7g.40gb", // A100 40GB
	"1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "7g.80gb", // A100 80GB and H100
	"1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb", // H200
	"1g.23gb", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb", // B200
	"1g.47gb", "2g.47gb", "3g.93gb", "4g.93gb", "7g.186gb", // GB200, which also has 1g.23gb
	"1g.24gb", "2g.48gb", "4g.96gb", // RTX PRO 6000
}

// gkeProfile returns the MIG profile of a partition size.
// A suffix adds or removes graphics or media engines, and does not change the instance's size.
func gkeProfile(partitionSize string) (string, bool) {
	for _, suffix := range []string{"", ".gfx", ".me", ".me.all", "-me"} {
		if profile, ok := strings.CutSuffix(partitionSize, suffix); ok && slices.Contains(gkeProfiles, profile) {
			return profile, true
		}
	}
	return "", false
}

// gkeMostClients is the most containers that GKE lets share one card or instance.
const gkeMostClients = 48

// gkeTenants returns how many containers share one card or instance. GKE's docs spell each strategy in two ways.
func gkeTenants(strategy, maxClients string) (int64, bool) {
	if !slices.Contains([]string{"time-sharing", "TIME_SHARING", "mps", "MPS"}, strategy) {
		return 0, false
	}
	n, err := strconv.ParseInt(maxClients, 10, 64)
	return n, err == nil && n >= 2 && n <= gkeMostClients
}
