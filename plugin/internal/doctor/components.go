package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/manifests"
)

// settling is how long a new pod or quota may go unnoticed. It covers a failover.
const settling = 30 * time.Second

func (e examination) age(t time.Time) string { return duration.HumanDuration(e.now.Sub(t)) }

func (e examination) checkController(c *check) {
	e.checkLeader(c, v1alpha1.ControllerLease, controllerDown)
}

func (e examination) checkScheduler(c *check) {
	e.checkLeader(c, v1alpha1.SchedulerLease, schedulerDown)
}

func (e examination) checkLeader(c *check, name string, down problem) {
	if !visible(c, e.leases, "Leases in "+e.own) {
		return
	}
	leases, subject := e.leases.value.Items, "Lease "+e.own+"/"+name
	i := slices.IndexFunc(leases, func(l coordinationv1.Lease) bool { return l.Name == name })
	if i < 0 {
		c.found(down, subject, "it does not exist, so none has ever led there")
		return
	}
	lease := &leases[i]
	holder := ptr.Deref(leases[i].Spec.HolderIdentity, "")
	switch {
	case holder == "" || lease.Spec.RenewTime == nil:
		c.found(down, subject, "nobody holds it")
	case heartbeat.Remaining(lease, e.now) <= 0:
		c.found(down, subject, "it was last renewed "+e.age(lease.Spec.RenewTime.Time)+" ago")
	default:
		host, _, _ := strings.Cut(holder, "_")
		c.Summary = "a replica on " + host + " leads"
	}
}

// checkKubeScheduler judges by the waiting pods, since a kube-scheduler can hold its lease and do nothing, or run without one.
func (e examination) checkKubeScheduler(c *check) {
	if e.has(schedulerDown) {
		c.skip("it needs a scheduler that leads")
		return
	}
	if !visible(c, e.pods, "pods") {
		return
	}
	c.Summary = "no pod has waited " + settling.String() + " to be tried"
	for i := range e.pods.value.Items {
		pod := &e.pods.value.Items[i]
		waits := pod.Spec.NodeName == "" && pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil && len(pod.Spec.SchedulingGates) == 0
		if !waits || e.now.Sub(pod.CreationTimestamp.Time) < settling {
			continue
		}
		name := pod.Namespace + "/" + pod.Name
		j := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
		if j < 0 {
			c.found(podsNotPickedUp, name, "it has waited "+e.age(pod.CreationTimestamp.Time))
			continue
		}
		// kube-scheduler has no code for a failed call. Its message quotes the URL.
		tried := pod.Status.Conditions[j]
		if tried.Reason == corev1.PodReasonSchedulerError && strings.Contains(tried.Message, "/"+manifests.VerbFilter) {
			c.found(extenderUnreachable, name, tried.Message)
		}
	}
}

func (e examination) checkQuotas(c *check) {
	if e.has(controllerDown) {
		c.skip("their status is stale without a controller")
		return
	}
	if !visible(c, e.quotas, "quotas") {
		return
	}
	inForce, written := 0, 0
	for i := range e.quotas.value.Items {
		q := &e.quotas.value.Items[i]
		name := q.Namespace + "/" + q.Name
		ready := meta.FindStatusCondition(q.Status.Conditions, v1alpha1.ConditionReady)
		e.checkKeysOf(c, name, q.Spec.Total.GPUs)
		if !budget.IsTeamQuota(q) {
			written++
		}
		switch {
		case q.DeletionTimestamp != nil, ready == nil && e.now.Sub(q.CreationTimestamp.Time) < settling:
			continue
		case ready == nil:
			c.found(quotaNotCounted, name, "it was created "+e.age(q.CreationTimestamp.Time)+" ago")
		case ready.Status == metav1.ConditionTrue:
			if !budget.IsTeamQuota(q) {
				inForce++
			}
		case ready.Reason == v1alpha1.ReasonNamespaceIgnored:
			c.found(quotaIgnored, name, "")
		default:
			c.found(quotaNotReady, name, ready.Message)
		}
	}
	c.Summary = fmt.Sprintf("%d of %d are Ready", inForce, written)
	if written == 0 {
		c.Summary = "there is none"
	}
}
