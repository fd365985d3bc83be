package doctor

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// probe is a dry run that shows whether one webhook or policy works.
type probe struct {
	// guard is the webhook or policy that must refuse the object. webhook says which of the two it is.
	guard   string
	webhook bool
	// valid is true if the guard must accept the object instead.
	valid  bool
	object client.Object
	// what describes the object.
	what string

	outcome outcome
	// failed is the webhook that could not be called, which may come before guard. cause is the API server's message.
	failed, cause string
}

type outcome int

const (
	passed outcome = iota
	letThrough
	unanswered
	untrusted
	notAllowed
	// inconclusive is a refusal by something else, before the guard had its turn.
	inconclusive
)

// newProbes returns the dry runs for a namespace. Only a quota can make the validating webhook refuse a pod, so its dry run goes to a
// namespace with a quota if there is one.
func newProbes(namespace string, quotas []v1alpha1.GPUResourceQuota) []*probe {
	// No pod has this name, so the Binding could bind none even if it were stored.
	named := metav1.ObjectMeta{Namespace: namespace, Name: "quotient-doctor-" + rand.String(8)}
	validate := &probe{guard: podWebhook, webhook: true, valid: true, what: "a valid GPU pod",
		object: probePod(named, map[string]string{v1alpha1.AnnotationVRAMRequest: "1Mi"})}
	if hasTeam(quotas, namespace) { // The team's guarantee may have no room for even that.
		validate.object.GetAnnotations()[v1alpha1.AnnotationBorrow] = "true"
	}
	for i := range quotas {
		if q := &quotas[i]; refusesTheLargestPod(q) && (validate.valid || q.Namespace == namespace) {
			validate.valid, validate.what = false, "a pod that is over the quota "+q.Name
			validate.object = probePod(metav1.ObjectMeta{Namespace: q.Namespace, Name: named.Name}, map[string]string{
				v1alpha1.AnnotationTFlopsRequest: gpu.TFlops.Format(gpu.MaxPerGPU[gpu.TFlops]),
				v1alpha1.AnnotationVRAMRequest:   gpu.VRAM.Format(gpu.MaxPerGPU[gpu.VRAM]),
				v1alpha1.AnnotationGPUCount:      strconv.Itoa(workload.MaxCount),
			})
		}
	}
	quota := &v1alpha1.GPUResourceQuota{ObjectMeta: named}
	quota.Spec.Total.Requests.VRAM = resource.NewQuantity(1, resource.DecimalSI)
	binding := &corev1.Binding{ObjectMeta: named, Target: corev1.ObjectReference{Name: named.Name}}
	binding.Annotations = map[string]string{v1alpha1.AnnotationAllocation: ""}
	return []*probe{
		{guard: "mutate-pod.quotient.dev", webhook: true, what: "a pod with a malformed GPU request", object: probePod(named, map[string]string{v1alpha1.AnnotationVRAMRequest: "none"})},
		validate,
		{guard: "validate-quota.quotient.dev", webhook: true, what: "an invalid quota", object: quota},
		{guard: "quotient-bindings", what: "a Binding with an allocation", object: binding},
	}
}

// newTeamProbe returns the dry run of a team whose guarantee is above its max.
func newTeamProbe() *probe {
	t := &v1alpha1.GPUTeam{ObjectMeta: metav1.ObjectMeta{Name: "quotient-doctor-" + rand.String(8)}}
	t.Spec.Guaranteed.VRAM, t.Spec.Max.VRAM = resource.NewQuantity(2*gpu.GiB, resource.BinarySI), resource.NewQuantity(gpu.GiB, resource.BinarySI)
	return &probe{guard: teamWebhook, webhook: true, what: "an invalid team", object: t}
}

// refusesTheLargestPod reports whether a quota is in force, and is sure to refuse a pod that asks for the most that a GPU can have.
func refusesTheLargestPod(q *v1alpha1.GPUResourceQuota) bool {
	ready := meta.FindStatusCondition(q.Status.Conditions, v1alpha1.ConditionReady)
	if !budget.Enforces(q) || q.DeletionTimestamp != nil || ready == nil || ready.Status != metav1.ConditionTrue || ready.ObservedGeneration != q.Generation {
		return false
	}
	// Whatever card the pod is priced on, it costs at least this.
	least := workload.Cost{
		PerGPU: workload.Price{Requests: gpu.MaxPerGPU, Limits: gpu.MaxPerGPU},
		Total:  gpu.Usage{Requests: gpu.MaxPerGPU, Limits: gpu.MaxPerGPU},
	}
	return budget.NewCalculator(q).Exceeded(least, gpu.Usage{}) != nil
}

// probePod returns a pod that the restricted Pod Security Standard lets through.
func probePod(named metav1.ObjectMeta, annotations map[string]string) *corev1.Pod {
	named.Annotations = annotations
	return &corev1.Pod{ObjectMeta: named, Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "probe", Image: "registry.k8s.io/pause:3.10",
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}}}
}

// send makes the dry runs at once, since each may wait out a webhook's timeout.
func send(ctx context.Context, c client.Client, probes []*probe) {
	var running sync.WaitGroup
	for _, p := range probes {
		running.Go(func() { p.read(c.Create(ctx, p.object, client.DryRunAll)) })
	}
	running.Wait()
}

// These are the API server's own words. Only its message says which webhook or policy failed or refused.
var (
	callFailed = regexp.MustCompile(`failed calling webhook "([a-z-]+\.quotient\.dev)": (?:failed to call webhook: )?(.*)`)
	lacksRight = regexp.MustCompile(`User ".*" cannot create resource`)
)

// read sets the probe's outcome from the API server's answer.
func (p *probe) read(err error) {
	if err != nil {
		p.cause = err.Error()
	}
	deniedBy := func(guard string) bool {
		return strings.Contains(p.cause, `"`+guard+`" denied`) || strings.Contains(p.cause, `'`+guard+`' denied`)
	}
	admittedAsGPUPod := p.valid && err == nil && p.object.GetAnnotations()[v1alpha1.AnnotationClaims] != ""
	// The API server looks for a Binding's pod only after the policy has let the Binding through.
	bindingPassed := !p.webhook && apierrors.IsNotFound(err) && strings.HasPrefix(p.cause, "pods ")
	call := callFailed.FindStringSubmatch(p.cause)
	switch {
	case deniedBy(p.guard), admittedAsGPUPod:
		p.outcome = passed
	case err == nil, deniedBy(podWebhook), bindingPassed:
		p.outcome = letThrough
	case call != nil:
		p.failed, p.cause = call[1], call[2]
		p.outcome = unanswered
		if strings.Contains(p.cause, "x509: ") {
			p.outcome = untrusted
		}
	case apierrors.IsForbidden(err) && lacksRight.MatchString(p.cause):
		p.outcome = notAllowed
	default:
		p.outcome = inconclusive
	}
}

func (e examination) checkAdmission(c *check) {
	c.Summary = "the webhooks and the policy on Bindings answer dry runs as they must"
	if !slices.ContainsFunc(e.probes, func(p *probe) bool { return p.valid }) {
		c.Summary += ", and a pod over its quota is refused"
	}
	var silent, barred, good []string
	for _, p := range e.probes {
		namespace := cmp.Or(p.object.GetNamespace(), "the cluster")
		switch p.outcome {
		case unanswered, untrusted:
			if e.has(controllerDown, serviceMissing, serviceWithoutEndpoints, caBundleMissing, caBundleInvalid, caExpired, certificateRejected, webhookBypassed) {
				c.skip("the webhooks cannot be called until the fault above is fixed")
			} else if !slices.Contains(silent, p.failed) {
				silent = append(silent, p.failed)
				c.found(webhookUnreachable, p.failed, p.cause)
			}
		case letThrough:
			if p.webhook && e.has(enforcementSuspended, webhookMissing, webhookBypassed, webhookFailsOpen) || !p.webhook && e.has(policyMissing, policyNotEnforced, kubernetesTooOld) {
				c.skip("dry runs pass unchecked until the fault above is fixed")
			} else {
				c.found(notEnforced, p.guard, fmt.Sprintf("%s passed it in %s", p.what, namespace))
			}
		case notAllowed:
			barred = append(barred, p.guard)
		case inconclusive:
			c.skip("something else refused the dry run for %s in %s: %s", p.guard, namespace, p.cause)
		case passed:
			good = append(good, p.guard)
		}
	}
	if len(barred) > 0 && len(good) > 0 {
		c.skip("you may not send the dry runs for %s; those for %s went as they must", strings.Join(barred, ", "), strings.Join(good, ", "))
	} else if len(barred) > 0 {
		c.skip("you may not send the dry runs for %s", strings.Join(barred, ", "))
	}
}
