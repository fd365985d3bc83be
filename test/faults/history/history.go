// Package history checks Quotient's promises against every write that etcd committed.
//
// It shares no code with the product, not even its types. What a pod or a ResourceClaim costs is stated by its author, in an
// annotation that Quotient does not read.
package history

import (
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// AnnotationWant holds a Want as JSON. A pod without it wants no GPU.
const AnnotationWant = "faults.test/want"

// Size is an amount of milli-TFlops and MiB.
type Size [2]int64

func (s Size) plus(t Size, times int64) Size { return Size{s[0] + times*t[0], s[1] + times*t[1]} }
func (s Size) max(t Size) Size               { return Size{max(s[0], t[0]), max(s[1], t[1])} }
func (s Size) holds(t Size) bool             { return s[0] >= t[0] && s[1] >= t[1] }
func (s Size) String() string                { return fmt.Sprintf("%g TFlops and %dMi", float64(s[0])/1000, s[1]) }

// The managed nodes have two models of cards.
var (
	Small = Size{100_000, 24 << 10}
	Big   = Size{300_000, 48 << 10}
)

// Want is what a pod asks for on each of its cards, if those are small ones and if they are big.
type Want struct {
	Count      int64
	Small, Big Size
	// AnyCard is true if neither its requests nor its limits depend on the card, so that it has paid for both.
	AnyCard bool
}

func (w *Want) on(card Size) Size {
	if card == Big {
		return w.Big
	}
	return w.Small
}

// Entry is one write. Of the seven objects at most one is set, and none for a deletion.
type Entry struct {
	Revision int64
	At       time.Time
	// Key is the object's in etcd.
	Key    string
	Pod    *corev1.Pod
	Claim  *resourcev1.ResourceClaim
	Quota  *Quota
	Ledger *Ledger
	Node   *GPUNode
	Team   *Team
	Usage  *Usage
	// HeldUp is how much longer a fault, or a slow API server, keeps the controllers' watches from delivering it.
	HeldUp time.Duration
	// Restart marks where etcd was restored. All is forgotten there, and the entries that follow with Found are what it then held.
	// Its Revision is the last that the snapshot has.
	Restart, Found bool
}

type amounts struct{ TFlops, VRAM resource.Quantity }

func (a amounts) size() Size { return Size{a.TFlops.MilliValue(), a.VRAM.Value() >> 20} }

type metadata struct{ Namespace, Name string }

type use struct {
	Requests amounts
	Workers  int64
	GPUs     map[string]resource.Quantity
}

// Quota is a GPUResourceQuota that caps both requests and the workers, and may cap GPUs by model, or their hours. A namespace has one.
type Quota struct {
	Metadata metadata
	Spec     struct {
		Total struct {
			Requests   amounts
			MaxWorkers int64
			GPUs       map[string]resource.Quantity
			Hours      *struct{ GPUs map[string]resource.Quantity }
		}
	}
	Status struct {
		Used, Reserved, Queued use
		Hours                  hoursStatus
		Conditions             []struct{ Type, Status string }
	}
}

// Ledger is a GPULedger.
type Ledger struct {
	Metadata metadata
	Spec     struct {
		State        string
		Used         use
		Reservations []struct{ Name string }
	}
}

// GPUNode is one.
type GPUNode struct {
	Metadata metadata
	Status   struct {
		GPUs []struct {
			amounts
			UUID    string
			Healthy bool
		}
	}
}

// total is what pods cost together, or may.
type total struct {
	Size
	workers int64
}

func (t total) plus(u total) total { return total{t.Size.plus(u.Size, 1), t.workers + u.workers} }
func (t total) max(u total) total  { return total{t.Size.max(u.Size), max(t.workers, u.workers)} }
func (t total) holds(u total) bool { return t.Size.holds(u.Size) && t.workers >= u.workers }
func (t total) each() [3]int64     { return [3]int64{t.Size[0], t.Size[1], t.workers} }
func (t total) String() string     { return fmt.Sprintf("%s in %d pods", t.Size, t.workers) }

func (u use) total() total  { return total{u.Requests.size(), u.Workers} }
func (q *Quota) cap() total { return total{q.Spec.Total.Requests.size(), q.Spec.Total.MaxWorkers} }

// pod is what the checks need of one.
type pod struct {
	*corev1.Pod
	// want is nil for a pod that wants no GPU.
	want *Want
	// holds is what its allocation gives it of each card.
	holds map[string]Size
	// wasOverdue outlasts a later deletion, at which the API server moves the deletion timestamp to the present.
	wasOverdue bool
}

func readPod(object *corev1.Pod) (p pod, err error) {
	p = pod{Pod: object, holds: map[string]Size{}}
	if text, ok := object.Annotations[AnnotationWant]; ok {
		err = json.Unmarshal([]byte(text), &p.want)
	}
	var allocation struct {
		Claims []struct {
			GPUs []struct {
				amounts
				UUID string
			}
		}
	}
	if text, ok := object.Annotations["quotient.dev/allocation"]; ok && err == nil && !p.ended() {
		err = json.Unmarshal([]byte(text), &allocation)
	}
	for _, claim := range allocation.Claims {
		for _, card := range claim.GPUs {
			p.holds[card.UUID] = p.holds[card.UUID].plus(card.size(), 1)
		}
	}
	return p, err
}

func (p pod) name() string { return p.Namespace + "/" + p.Name }
func (p pod) gated() bool  { return len(p.Spec.SchedulingGates) > 0 }
func (p pod) bound() bool  { return p.Spec.NodeName != "" }
func (p pod) ended() bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// onLostNode reports whether the node lifecycle controller has marked a pod as not ready. Unlike a kubelet, it gives no reason.
func (p pod) onLostNode() bool {
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionFalse && c.Reason == ""
		}
	}
	return false
}

// overdue reports whether a deleted pod has outstayed its grace period by as long again. It then costs nothing, but keeps its cards.
func (p pod) overdue(now time.Time) bool {
	grace := p.DeletionGracePeriodSeconds
	// A grace period of 0 is stored before a pod is removed. A finalizer can keep the pod then, or a snapshot of etcd fall in between.
	if grace != nil && *grace == 0 && p.bound() && !p.onLostNode() {
		grace = p.Spec.TerminationGracePeriodSeconds
	}
	return p.wasOverdue || p.DeletionTimestamp != nil && grace != nil && now.Sub(p.DeletionTimestamp.Time).Seconds() >= float64(*grace)
}

// String returns the entry as a line of a report.
func (e Entry) String() string {
	what := "deleted"
	switch {
	case e.Restart:
		what = "etcd was restored"
	case e.Pod != nil:
		p, _ := readPod(e.Pod) // The replay reports it.
		what = fmt.Sprintf("%.8s %s node=%q gated=%t borrows=%t leaving=%t wants=%v holds=%v", p.UID, p.Status.Phase, p.Spec.NodeName, p.gated(), p.borrows(), p.DeletionTimestamp != nil, p.want, p.holds)
	case e.Claim != nil:
		c, _ := readClaim(e.Claim) // The replay reports it.
		what = fmt.Sprintf("%.8s leaving=%t wants=%v holds=%v", c.UID, c.DeletionTimestamp != nil, c.want, c.holds)
	case e.Quota != nil:
		what = fmt.Sprintf("allows %s; used %s; %v", e.Quota.cap(), e.Quota.Status.Used.total(), e.Quota.Status.Conditions)
	case e.Ledger != nil:
		what = fmt.Sprintf("%s; used %s; reserved for %v", e.Ledger.Spec.State, e.Ledger.Spec.Used.total(), e.Ledger.Spec.Reservations)
	case e.Usage != nil:
		sum, _ := e.Usage.sum() // The replay reports it.
		what = fmt.Sprintf("%.0f until %s", sum, e.Usage.Spec.CountedUntil.Local().Format("15:04:05.000"))
	case e.Team != nil:
		what = fmt.Sprintf("used %s; %v", e.Team.Status.Used.total(), e.Team.Status.Conditions)
	case e.Node != nil:
		what = "healthy:"
		for _, card := range e.Node.Status.GPUs {
			what += fmt.Sprint(" ", card.Healthy)
		}
	}
	return fmt.Sprintf("%s %d %s %s", e.At.Format("15:04:05.000"), e.Revision, e.Key, what)
}
