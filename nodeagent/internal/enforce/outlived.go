package enforce

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/internal/containers"
	"quotient.dev/quotient/nodeagent/watchdog"
)

// A kubelet that is waiting out a pod's grace period does not notice a forced deletion, a shorter grace period, or a phase
// that someone else has set. The pod's quota and cards go to other pods meanwhile, so the agent stops its containers.

const (
	// kubeletLeeway is how long the kubelet has to stop a container by itself. It allows each at least 2 s, whatever the grace period.
	kubeletLeeway = 5 * time.Second
	// listTimeout limits the lists that confirm that pods have ended.
	listTimeout = 10 * time.Second
)

// PodsOn selects the unfinished pods that Quotient placed on a node.
func PodsOn(node string) client.ListOption {
	return unfinished(fields.Set{"spec.nodeName": node, "spec.schedulerName": v1alpha1.SchedulerName})
}

func unfinished(matching fields.Set) client.ListOption {
	return client.MatchingFieldsSelector{Selector: fields.AndSelectors(
		matching.AsSelector(),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)),
	)}
}

// NewPodList returns an empty list for the metadata of pods.
func NewPodList() *metav1.PartialObjectMetadataList {
	return &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
}

// SetPods records all the pods that PodsOn selects. A pod that is being deleted has its grace period in seconds, and any
// other has nil. A grace period starts when the agent learns of it, so that a skewed clock cannot cut it short.
func (e *Enforcer) SetPods(gracePeriods map[types.UID]*int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	deadlines := make(map[types.UID]time.Time, len(gracePeriods))
	for uid, seconds := range gracePeriods {
		deadline := e.deadlines[uid]
		if seconds != nil {
			end := e.config.Clock.Now().Add(workload.GracePeriod(*seconds))
			if deadline.IsZero() || end.Before(deadline) {
				deadline = end
			}
		}
		deadlines[uid] = deadline
	}
	e.schedulePauses(deadlines)
	e.deadlines = deadlines
}

// checkOutlived marks as due each container with GPUs whose pod is gone, has finished, or is past its grace period.
func (e *Enforcer) checkOutlived(ctx context.Context) {
	pastGrace, missing := e.findOutlived()
	outlived := slices.Concat(pastGrace, e.confirmMissing(ctx, missing))
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range outlived {
		if r := e.records[c.ID]; r != nil && !r.stopBegun {
			message := fmt.Sprintf("Quotient stopped container %s, which still ran after its pod had ended or used up its grace period.", c.Name)
			r.stop = &stopOrder{code: reason.OutlivedPod, message: message}
		}
	}
}

// findOutlived returns the containers whose pod is past its grace period, and those whose pod the watch has lacked for a while.
func (e *Enforcer) findOutlived() (pastGrace, missing []*containers.Container) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.deadlines == nil {
		return nil, nil
	}
	now := e.config.Clock.Now()
	for id, c := range e.syncRecords().Running {
		r := e.records[id]
		if c.Allocation == nil || r.outlived() || r.stopBegun {
			continue
		}
		deadline, listed := e.deadlines[c.Pod.UID]
		switch {
		case listed:
			r.missingSince = time.Time{}
			// A restart begins the grace period again, but an earlier agent's pause shows that it was nearly over.
			if !deadline.IsZero() && (now.Sub(deadline) >= kubeletLeeway || r.pausedFor(watchdog.DrainTime+kubeletLeeway, now)) {
				pastGrace = append(pastGrace, c)
			}
		case r.missingSince.IsZero():
			r.missingSince = now
		case now.Sub(r.missingSince) >= kubeletLeeway:
			r.missingSince = time.Time{} // Starting again spaces out the lists while the watch is behind or the API server is down.
			missing = append(missing, c)
		}
	}
	return pastGrace, missing
}

// confirmMissing returns the containers whose pod is also missing from a live list, since the agent's watch can be behind
// the kubelet's. It lists by the pod's name and not by node, so that an agent with a wrong node name stops nothing.
func (e *Enforcer) confirmMissing(ctx context.Context, missing []*containers.Container) (confirmed []*containers.Container) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, c := range missing {
		pods := NewPodList()
		err := e.config.API.List(ctx, pods, client.InNamespace(c.Pod.Namespace), unfinished(fields.Set{metav1.ObjectNameField: c.Pod.Name}))
		if err != nil {
			log.FromContext(ctx).Error(err, "Could not check whether a pod has ended; its containers are left running", "namespace", c.Pod.Namespace, "pod", c.Pod.Name)
			break
		}
		if !slices.ContainsFunc(pods.Items, func(pod metav1.PartialObjectMetadata) bool { return pod.UID == c.Pod.UID }) {
			confirmed = append(confirmed, c)
		}
	}
	return confirmed
}
