package status

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
)

// Publisher writes a node's GPUNode and its Lease. Only one call of Write or Retire may run at a time. The other methods
// can be called at any time.
type Publisher struct {
	// Observed is true for an observer's.
	Observed bool
	// Namespace holds the Lease.
	Namespace         string
	HeartbeatInterval time.Duration
	// ReportInterval is the least time between two writes of changes that are not urgent.
	ReportInterval time.Duration
	Client         client.Client
	Clock          clock.PassiveClock

	hasLease atomic.Bool
	// watchedVersion is the resource version that the watch has delivered since cached was last checked, if any.
	watchedVersion atomic.Pointer[string]
	// cached is the GPUNode as it was last read or written. It is nil if it must be read again.
	cached *v1alpha1.GPUNode
	// lastReport is the time of the last write that was not urgent.
	lastReport time.Time
}

// GPUNodeChanged records the GPUNode's resource version, which is empty if the GPUNode has been deleted.
func (p *Publisher) GPUNodeChanged(version string) { p.watchedVersion.Store(&version) }

// RenewLease renews the agent's Lease, and creates it if there is none.
func (p *Publisher) RenewLease(ctx context.Context, node *corev1.Node) error {
	lease := heartbeat.Lease(p.Namespace, node, p.HeartbeatInterval, p.Clock.Now())
	patch, err := json.Marshal(lease)
	if err != nil {
		return err
	}
	err = p.Client.Patch(ctx, lease, client.RawPatch(types.MergePatchType, patch))
	if apierrors.IsNotFound(err) {
		err = client.IgnoreAlreadyExists(p.Client.Create(ctx, lease))
	}
	if err != nil {
		return fmt.Errorf("renewing the lease: %w", err)
	}
	p.hasLease.Store(true)
	return nil
}

// EnsureLease calls RenewLease unless that has succeeded before. It must come before the first Write: without a Lease,
// nobody would notice if the agent died.
func (p *Publisher) EnsureLease(ctx context.Context, node *corev1.Node) error {
	if p.hasLease.Load() {
		return nil
	}
	return p.RenewLease(ctx, node)
}

// Write brings the GPUNode's status up to date, and makes no call if it already is. A change that affects scheduling is
// written at once, and others once in a ReportInterval. If a change has to wait, Write returns how long.
func (p *Publisher) Write(ctx context.Context, node *corev1.Node, report *Report) (time.Duration, error) {
	if !report.Hardware.Probed { // Until the first probe, the hardware that the previous agent wrote is better than none.
		return 0, p.writeNotReady(ctx, node, report.Ready())
	}
	stored, err := p.getOrCreate(ctx, node)
	if err != nil || p.yields(node, stored) {
		return 0, err
	}
	status := report.Status()
	if p.Observed && stored.Status.Observed && len(status.GPUs) == 0 { // Prices rest on the cards, and must outlast a change of driver.
		status.GPUs = unmeasured(stored.Status.GPUs)
	}
	return p.update(ctx, stored, status)
}

// Retire reports that the agent is stopping, so that no pod is sent to the node until the next agent is ready.
func (p *Publisher) Retire(ctx context.Context, node *corev1.Node) error {
	p.cached = nil // The watch has ended, and there is no later call to recover from a conflict.
	message := "The node's agent has stopped. Running pods keep their GPUs, and new ones can come once it is back."
	if p.Observed {
		message = "The node's observer has stopped, so nothing is measured. No pod is affected."
	}
	return p.writeNotReady(ctx, node, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: v1alpha1.ReadyReasonAgentStopped, Message: message,
	})
}

// writeNotReady sets the Ready condition and drops the measurements. It leaves the stored hardware as it is.
func (p *Publisher) writeNotReady(ctx context.Context, node *corev1.Node, ready metav1.Condition) error {
	stored, err := p.getOrCreate(ctx, node)
	if err != nil || p.yields(node, stored) || p.Observed && !stored.Status.Observed {
		return err
	}
	status := *stored.Status.DeepCopy()
	status.Observed, status.GPUs, status.Pods, status.Uncharged = p.Observed, unmeasured(status.GPUs), nil, nil
	meta.SetStatusCondition(&status.Conditions, ready)
	_, err = p.update(ctx, stored, status)
	return err
}

func (p *Publisher) update(ctx context.Context, stored *v1alpha1.GPUNode, status v1alpha1.GPUNodeStatus) (time.Duration, error) {
	now := p.Clock.Now()
	for i := range status.Conditions {
		c := &status.Conditions[i]
		c.LastTransitionTime = metav1.NewTime(now)
		if old := meta.FindStatusCondition(stored.Status.Conditions, c.Type); old != nil && old.Status == c.Status {
			c.LastTransitionTime = old.LastTransitionTime
		}
	}
	if equality.Semantic.DeepEqual(&stored.Status, &status) {
		return 0, nil
	}
	urgent := !equality.Semantic.DeepEqual(urgentPart(&stored.Status), urgentPart(&status))
	if wait := p.ReportInterval - now.Sub(p.lastReport); !urgent && wait > 0 {
		return wait, nil
	}

	// The answer is decoded into this object, so it must share no memory with the snapshots.
	updated := &v1alpha1.GPUNode{ObjectMeta: *stored.ObjectMeta.DeepCopy(), Spec: *stored.Spec.DeepCopy(), Status: *status.DeepCopy()}
	if err := p.Client.Status().Update(ctx, updated); err != nil {
		p.cached = nil
		return 0, fmt.Errorf("writing the GPUNode's status: %w", err)
	}
	if !urgent {
		p.lastReport = now
	}
	// The cache holds what was sent. An older CRD drops the fields that it does not know, and they would look new every time.
	updated.Status = status
	updated.ManagedFields = nil
	p.cached = updated
	return 0, nil
}

// urgentPart returns a status without its messages, and without what changes as pods come and go.
func urgentPart(status *v1alpha1.GPUNodeStatus) *v1alpha1.GPUNodeStatus {
	part := status.DeepCopy()
	part.Pods, part.Uncharged = nil, nil
	for i := range part.GPUs {
		g := &part.GPUs[i]
		g.Measured = nil
		g.ApplicationXids = 0
		g.Message = ""
	}
	for _, socket := range part.Sockets {
		for i := range socket.NUMANodes {
			socket.NUMANodes[i].Allocatable = nil
			socket.NUMANodes[i].Allocations = nil
		}
	}
	part.Conditions = slices.DeleteFunc(part.Conditions, func(c metav1.Condition) bool {
		return c.Type == v1alpha1.ConditionUsageMeasured || c.Type == v1alpha1.ConditionContainersGuarded
	})
	for i := range part.Conditions {
		part.Conditions[i].Message = ""
	}
	return part
}

// getOrCreate returns the node's GPUNode. It uses the cached one unless the watch has seen another version.
func (p *Publisher) getOrCreate(ctx context.Context, node *corev1.Node) (*v1alpha1.GPUNode, error) {
	watched := p.watchedVersion.Swap(nil)
	if p.cached != nil && (watched == nil || *watched == p.cached.ResourceVersion) {
		return p.cached, nil
	}
	p.cached = nil
	stored := &v1alpha1.GPUNode{}
	err := p.Client.Get(ctx, client.ObjectKey{Name: node.Name}, stored)
	if apierrors.IsNotFound(err) {
		stored.Name = node.Name
		stored.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		err = p.Client.Create(ctx, stored)
		if apierrors.IsNotFound(err) {
			err = fmt.Errorf("%w; install Quotient's CRDs first, from config/crd", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading or creating the GPUNode: %w", err)
	}
	p.cached = stored
	return stored, nil
}
