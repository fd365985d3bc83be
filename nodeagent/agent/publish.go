package agent

import (
	"context"
	"encoding/json"
	"errors"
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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/heartbeat"
)

// errNoNode is an error until the watch has delivered the agent's Node.
var errNoNode = errors.New("the agent has not seen its Node; check --node-name, and that the API server can be reached")

// publisher is what the agent knows of its objects in the API server.
type publisher struct {
	// stored is the GPUNode as it was last read or written, and nil if it has to be read again.
	stored *v1alpha1.GPUNode
	// watched is the version that the watch has delivered since then, if any.
	watched atomic.Pointer[string]
	// leased is true once the Lease exists, without which nobody would notice the agent's silence.
	leased atomic.Bool
	// reported is when something that was not urgent was last written.
	reported time.Time
}

// GPUNodeChanged takes in the resource version of the agent's GPUNode, which is empty if that has gone.
func (a *Agent) GPUNodeChanged(version string) {
	a.publisher.watched.Store(&version)
	a.Changed()
}

func (a *Agent) currentNode() (node *corev1.Node, sampled bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.node, a.sampled
}

// Heartbeat renews the agent's Lease.
func (a *Agent) Heartbeat(ctx context.Context) error {
	node, _ := a.currentNode()
	if node == nil {
		return errNoNode
	}
	lease := heartbeat.Lease(a.settings.Namespace, node, a.settings.HeartbeatInterval, a.Clock.Now())
	patch, err := json.Marshal(lease)
	if err != nil {
		return err
	}
	if err = a.Client.Patch(ctx, lease, client.RawPatch(types.MergePatchType, patch)); apierrors.IsNotFound(err) {
		err = client.IgnoreAlreadyExists(a.Client.Create(ctx, lease))
	}
	if err != nil {
		return fmt.Errorf("renewing the lease: %w", err)
	}
	a.publisher.leased.Store(true)
	return nil
}

// Publish brings the API server up to date, and makes no call if it is. What decides where pods may go is written at once,
// and the rest once in a ReportInterval. If that holds something back, it returns the time until the next call is due.
func (a *Agent) Publish(ctx context.Context) (time.Duration, error) {
	node, sampled := a.currentNode()
	if node == nil {
		return 0, errNoNode
	}
	if !a.publisher.leased.Load() {
		if err := a.Heartbeat(ctx); err != nil {
			return 0, err
		}
	}
	before := errors.Join(a.clearLeftovers(ctx, node), a.failPods(ctx), a.sendEvents(ctx))
	status := a.Status()
	// The last agent's account of the hardware is better than none. The first sample may have ended during the calls above.
	if !sampled && status.Conditions[0].Status != metav1.ConditionTrue {
		return 0, errors.Join(before, a.notReady(ctx, node, status.Conditions[0]))
	}
	wait, err := a.write(ctx, node, func(*v1alpha1.GPUNodeStatus) v1alpha1.GPUNodeStatus { return status })
	return wait, errors.Join(before, err)
}

// Retire tells that the agent is stopping, so that no pod is sent to the node until its successor serves.
func (a *Agent) Retire(ctx context.Context) error {
	node, _ := a.currentNode()
	if node == nil {
		return nil
	}
	a.publisher.stored = nil // The watch has ended, and no later call would make up for a conflict.
	return a.notReady(ctx, node, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: "AgentStopped",
		Message: "The node's agent has stopped. Running pods keep their GPUs, and new ones can come once it is back.",
	})
}

// notReady leaves the stored hardware as it is, and drops the measurements.
func (a *Agent) notReady(ctx context.Context, node *corev1.Node, ready metav1.Condition) error {
	_, err := a.write(ctx, node, func(old *v1alpha1.GPUNodeStatus) v1alpha1.GPUNodeStatus {
		status := *old.DeepCopy()
		for i := range status.GPUs {
			status.GPUs[i].Measured = nil
		}
		status.Pods = nil
		meta.SetStatusCondition(&status.Conditions, ready)
		return status
	})
	return err
}

func (a *Agent) write(ctx context.Context, node *corev1.Node, next func(old *v1alpha1.GPUNodeStatus) v1alpha1.GPUNodeStatus) (time.Duration, error) {
	p, now := &a.publisher, a.Clock.Now()
	stored, err := a.gpuNode(ctx, node)
	if err != nil {
		return 0, err
	}
	status := next(&stored.Status)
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
	if wait := a.settings.ReportInterval - now.Sub(p.reported); !urgent && wait > 0 {
		return wait, nil
	}

	// The answer is decoded into this object, so it must share nothing with the agent.
	updated := &v1alpha1.GPUNode{ObjectMeta: *stored.ObjectMeta.DeepCopy(), Spec: *stored.Spec.DeepCopy(), Status: *status.DeepCopy()}
	if err := a.Client.Status().Update(ctx, updated); err != nil {
		p.stored = nil
		return 0, fmt.Errorf("writing the GPUNode's status: %w", err)
	}
	if !urgent {
		p.reported = now
	}
	// An older CRD drops the fields that it does not know, and they must not count as news for ever.
	updated.Status, updated.ManagedFields = status, nil
	p.stored = updated
	return 0, nil
}

// urgentPart leaves out what changes with the node's pods, and the wording.
func urgentPart(status *v1alpha1.GPUNodeStatus) *v1alpha1.GPUNodeStatus {
	part := status.DeepCopy()
	part.Pods = nil
	for i := range part.GPUs {
		g := &part.GPUs[i]
		g.Measured, g.ApplicationXids, g.Message = nil, 0, ""
	}
	for _, socket := range part.Sockets {
		for i := range socket.NUMANodes {
			socket.NUMANodes[i].Allocatable, socket.NUMANodes[i].Allocations = nil, nil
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

// gpuNode returns the node's GPUNode, which it creates if there is none.
func (a *Agent) gpuNode(ctx context.Context, node *corev1.Node) (*v1alpha1.GPUNode, error) {
	p := &a.publisher
	if watched := p.watched.Swap(nil); p.stored != nil && (watched == nil || *watched == p.stored.ResourceVersion) {
		return p.stored, nil
	}
	p.stored = nil
	stored := &v1alpha1.GPUNode{}
	err := a.Client.Get(ctx, client.ObjectKey{Name: node.Name}, stored)
	if apierrors.IsNotFound(err) {
		stored.Name, stored.OwnerReferences = node.Name, []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		if err = a.Client.Create(ctx, stored); apierrors.IsNotFound(err) {
			err = fmt.Errorf("%w; install Quotient's CRDs first, from config/crd", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading or creating the GPUNode: %w", err)
	}
	p.stored = stored
	return stored, nil
}

// clearLeftovers removes the GPU resources that a device plugin left at 0 when it went. The kubelet ignores a resource that
// its node does not list, but fails a pod that names one of which it has none.
func (a *Agent) clearLeftovers(ctx context.Context, node *corev1.Node) error {
	gone := map[string]any{}
	for _, name := range dialect.ManagedResources() {
		if amount, listed := node.Status.Capacity[corev1.ResourceName(name)]; listed && amount.IsZero() {
			gone[name] = nil
		}
	}
	if len(gone) == 0 || node.Labels[v1alpha1.LabelManaged] != "true" {
		return nil
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion}, // A plugin may just have come back.
		"status":   map[string]any{"capacity": gone, "allocatable": gone},
	})
	if err == nil {
		err = a.Client.Status().Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, client.RawPatch(types.MergePatchType, patch))
	}
	if err != nil && !apierrors.IsConflict(err) { // The watch brings what it conflicted with.
		return fmt.Errorf("clearing a device plugin's leftovers from the Node: %w", err)
	}
	return nil
}
