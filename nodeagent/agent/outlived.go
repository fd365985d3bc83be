package agent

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
	"quotient.dev/quotient/internal/workload"
)

// A kubelet finishes what it is doing for a pod before it looks at a forced deletion, a shorter grace period or a phase that another
// has set. Meanwhile the pod's quota and cards go to other pods, so the agent stops its containers.

const (
	// kubeletLeeway is how long the kubelet has to stop a container by itself. It gives each at least 2 s, whatever the grace period.
	kubeletLeeway = 5 * time.Second
	// listTimeout bounds the lists that confirm that pods have gone.
	listTimeout = 10 * time.Second
)

// PodsOn selects the pods of a node that Quotient placed and that have not finished.
func PodsOn(node string) client.ListOption {
	return unfinished(fields.Set{"spec.nodeName": node, "spec.schedulerName": v1alpha1.SchedulerName})
}

func unfinished(matching fields.Set) client.ListOption {
	return client.MatchingFieldsSelector{Selector: fields.AndSelectors(matching.AsSelector(),
		fields.OneTermNotEqualSelector("status.phase", string(corev1.PodSucceeded)), fields.OneTermNotEqualSelector("status.phase", string(corev1.PodFailed)))}
}

// NewPodList returns an empty list for the metadata of pods.
func NewPodList() *metav1.PartialObjectMetadataList {
	return &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
}

// SetPods takes in all the pods that PodsOn selects, with the grace period in seconds of each that is being deleted.
// A grace period runs from when the agent learns of it, so a clock that differs from the API server's cuts none short.
func (a *Agent) SetPods(graces map[types.UID]*int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	deadlines := make(map[types.UID]time.Time, len(graces))
	for uid, grace := range graces {
		deadline := a.deadlines[uid]
		if grace != nil {
			if end := a.Clock.Now().Add(workload.GracePeriod(*grace)); deadline.IsZero() || end.Before(deadline) {
				deadline = end
			}
		}
		deadlines[uid] = deadline
	}
	a.deadlines = deadlines
}

// judgeOutlived gives a verdict to each container with GPUs whose pod has gone, has finished, or is past its grace period.
func (a *Agent) judgeOutlived(ctx context.Context) {
	overdue, missing := a.findOutlived()
	if len(missing) > 0 {
		overdue = append(overdue, a.confirmMissing(ctx, missing)...)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range overdue {
		c.conduct.outlived = true
		c.conduct.verdict = fmt.Sprintf("Quotient stopped container %s, which still ran after its pod had ended or used up its grace period.", c.name)
	}
}

// findOutlived returns the containers whose pod's grace period is over, and those whose pod the watch has lacked for a while.
func (a *Agent) findOutlived() (overdue, missing []*container) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.deadlines == nil {
		return nil, nil
	}
	for _, c := range a.containers {
		if c.allocated == nil || c.conduct.outlived {
			continue
		}
		switch deadline, listed := a.deadlines[c.pod.UID]; {
		case listed:
			c.conduct.missingSince = time.Time{}
			if !deadline.IsZero() && a.Clock.Since(deadline) >= kubeletLeeway {
				overdue = append(overdue, c)
			}
		case c.conduct.missingSince.IsZero():
			c.conduct.missingSince = a.Clock.Now()
		case a.Clock.Since(c.conduct.missingSince) >= kubeletLeeway:
			c.conduct.missingSince = time.Time{} // This spaces the lists while the watch is behind or the API server is away.
			missing = append(missing, c)
		}
	}
	return overdue, missing
}

// confirmMissing returns those of the containers whose pod a live list lacks too. The watch may only be behind the kubelet's.
// It asks by the pod's name, so that an agent with a wrong node name stops nothing.
func (a *Agent) confirmMissing(ctx context.Context, missing []*container) (confirmed []*container) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, c := range missing {
		pods := NewPodList()
		if err := a.Client.List(ctx, pods, client.InNamespace(c.pod.Namespace), unfinished(fields.Set{metav1.ObjectNameField: c.pod.Name})); err != nil {
			log.FromContext(ctx).Error(err, "Could not check whether a pod has ended; its containers are left running", "namespace", c.pod.Namespace, "pod", c.pod.Name)
			break
		}
		if !slices.ContainsFunc(pods.Items, func(pod metav1.PartialObjectMetadata) bool { return pod.UID == c.pod.UID }) {
			confirmed = append(confirmed, c)
		}
	}
	return confirmed
}
