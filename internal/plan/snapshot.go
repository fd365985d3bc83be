package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/occupancy"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/victims"
	"quotient.dev/quotient/internal/workload"
)

// Snapshot is the state of one namespace's queue at one moment.
type Snapshot struct {
	Now time.Time
	// Quotas is empty if none is in force. Every pod then fits.
	Quotas budget.Quotas
	// Counted is false until the namespace's use is known. No pod is released before that.
	Counted bool
	// Balance is what is used, and what is reserved for pods that are not counted yet.
	Balance budget.Balance
	// Inventory prices the waiting pods.
	Inventory *pricing.Inventory
	// Waiting and Holders may be in any order.
	Waiting []Waiting
	Holders []Holder
	// Claims holds the ResourceClaims that hold room. They are never victims.
	Claims []Holder
	// MaxReleases bounds the pods that one plan releases.
	MaxReleases int
	// DisruptionBudgets limit the choice of victims, and Spared holds the pods that must not be among them.
	DisruptionBudgets []policyv1.PodDisruptionBudget
	Spared            sets.Set[types.UID]
	// Barred holds, by the first pod of a workload, the nodes that a check on live data has ruled out. Nobody is evicted for those.
	Barred map[types.UID]sets.Set[string]
	// Stalled holds, in the same way, the time until which nobody is evicted for a workload.
	Stalled map[types.UID]time.Time

	Nodes
	// Gangs holds what is known of each gang that has a waiting member. A running gang that is missing has the size that its pods give.
	Gangs map[gang.ID]Gang
	// ScaleUpPods is how many pods that lack only a node may be released, so that an autoscaler adds nodes for them.
	ScaleUpPods int
	// TakeBackAfter is how long a released pod may stay unbound in another's way. It is 0 for ever.
	TakeBackAfter time.Duration
}

// Nodes is what the queues of all namespaces share.
type Nodes struct {
	// Cluster has the bound GPU pods, and those Pending ones for which there is room.
	Cluster *occupancy.Cluster
	// Unplaced holds the Pending pods for which there is none.
	Unplaced sets.Set[types.UID]
	// OtherClaims holds the NodeClaims of other namespaces' plans, in the order of their places.
	OtherClaims []NodeClaim
	Freed       []FreedRoom
}

// NodeClaim is a pod or a gang that waits for nodes. Pods that come after it leave it the room that is nearest to free.
type NodeClaim struct {
	Place workload.Place
	Pods  []occupancy.Pod
}

// Same reports whether two claims are for the same pods, on the same terms.
func (c NodeClaim) Same(other NodeClaim) bool {
	return c.Pods[0].UID == other.Pods[0].UID && len(c.Pods) == len(other.Pods) && c.Pods[0].Impatient == other.Pods[0].Impatient
}

// addTo changes the cluster to keep room for all of the claim's pods, or for none.
func (c NodeClaim) addTo(cluster *occupancy.Cluster) {
	if claimed, _ := cluster.PlaceAll(c.Pods, (*occupancy.Cluster).Claim); claimed != nil {
		*cluster = *claimed
	}
}

// FirstClaims sorts the claims of other namespaces, and returns as many as one plan replays. The later ones move up as those start.
func FirstClaims(claims []NodeClaim) []NodeClaim {
	slices.SortFunc(claims, func(a, b NodeClaim) int { return a.Place.Compare(b.Place) })
	return claims[:min(len(claims), maxSharedClaims)]
}

// FreedRoom is room that evictions have freed, or are freeing, for pods that are not bound yet.
type FreedRoom struct {
	For      sets.Set[types.UID]
	Priority int32
	Nodes    []string
	Victims  sets.Set[types.UID]
	// Team is as in Eviction.
	Team string
}

// Gang is what a gang's waiting pods and holders do not tell.
type Gang struct {
	// Size is what its PodGroup or owner says, if its pods do not. Err says why that is not known.
	Size int
	Err  error
	// Others counts the members that have succeeded or ask for no GPU.
	Others int
	// WaitingSince is when the queue first saw members wait, or first saw them wait beside released ones.
	WaitingSince time.Time
}

// Waiting is a pod that has a place in the queue.
type Waiting struct {
	Pod      *corev1.Pod
	Revision Revision
	Owner    workload.Owner
	Gang     gang.Mark
	// Template is comparable, and equal for pods that ask for the same.
	Template any
	// Needs is what the pod asks of a node at any price. It is nil if the queue has not kept all that the pod demands of one.
	Needs *occupancy.Needs
	// TakenBackUntil is set if an earlier pod of its controller has been taken back. The pod is passed over until then.
	TakenBackUntil time.Time
	// Reserved is what an interrupted release of this pod, or a try for its claims, has left in the Balance. The next one takes that over.
	Reserved gpu.Usage
	// Backoff is nil unless the pod's last release failed.
	Backoff *UngateBackoff
	// Claims is set for a pod that has no gate, and waits because its ResourceClaims were refused. It is what those cost.
	Claims *workload.Cost
	// Owned is what the ResourceClaims hold that have already been made for the pod.
	Owned gpu.Usage
	// CanBorrow is true if the pod may run outside its team's guarantee, because a controller would replace it.
	CanBorrow bool
}

// Holder is a pod or a ResourceClaim that holds room in the quotas.
type Holder struct {
	// Claim is true for a ResourceClaim.
	Claim    bool
	Name     string
	UID      types.UID
	Priority int32
	Usage    gpu.Usage
	// Uncounted is true for a pod that has just been released. Its Usage is still reserved, and not used.
	Uncounted bool
	Ready     bool
	Revision  Revision
	Owner     workload.Owner
	Gang      gang.Mark
	QueuedAt  time.Time
	// Models holds the models that the pod was released for, if it was kept to some.
	Models []string
	// Borrowed is true for a pod that is marked as outside its team's guarantee. CanBorrow is as in Waiting.
	Borrowed, CanBorrow bool
	// Static is true for the mirror of a static pod, which no eviction stops.
	Static bool
	// UnboundSince is when the queue first saw the pod without a gate. It is empty once the pod has a node, and BoundAt until then.
	UnboundSince, BoundAt time.Time
	// Deletion is the pod's deletion timestamp, and Evicted is when its eviction was sent. Both are empty for a pod that stays.
	Deletion *metav1.Time
	Evicted  time.Time
	// Pod is unpacked only if it may become a victim.
	Pod Packed
}

func (h *Holder) place() workload.Place {
	return workload.Place{Priority: h.Priority, QueuedAt: h.QueuedAt, Name: h.Name}
}

// stays reports whether the pod is neither being deleted nor has just been evicted.
func (h *Holder) stays(now time.Time) bool {
	return h.Deletion == nil && !now.Before(victims.LeavingUntil(h.Evicted, nil))
}

// Packed is a pod that is stored in little memory.
type Packed interface {
	Unpack() *corev1.Pod
}

// UngateBackoff records that a pod's scheduling gate could not be lifted, or that its claims have not appeared since it was woken.
type UngateBackoff struct {
	// Err is the last error, and Failures the number of errors in a row.
	Err      error
	Failures int
	// Refused is true if another webhook or policy denied the update. The pod then gives up its room, which it otherwise keeps.
	Refused bool
	// Until is when the pod is tried again.
	Until time.Time
}

// ReportAfterFailures is the number of failed releases in a row from which a pod's owner is told of them.
const ReportAfterFailures = 3

// active reports whether the pod must not be tried yet.
func (b *UngateBackoff) active(now time.Time) bool { return b != nil && now.Before(b.Until) }

// Code returns what the pod waits for.
func (b *UngateBackoff) Code() reason.Code {
	if b.Refused {
		return reason.ReleaseRefused
	}
	return reason.ReleaseFailing
}
