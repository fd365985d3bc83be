package doctor

import (
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/api/v1alpha1"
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
