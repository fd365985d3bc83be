// Package borrow decides which pods may run outside their team's guarantee: only those that can be evicted, and are then replaced.
// It has no client and no clock.
package borrow

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/workload"
)

// Verdict says that a pod can borrow, or why it cannot. `kubectl quotient explain -o json` prints it, so each keeps its name.
type Verdict string

// The verdicts.
const (
	CanBorrow             Verdict = "CanBorrow"
	OptedOut              Verdict = "OptedOut"
	StaticPod             Verdict = "StaticPod"
	NotReplaced           Verdict = "NotReplaced"
	JobWithoutCompletions Verdict = "JobWithoutCompletions"
	JobFailsOnEviction    Verdict = "JobFailsOnEviction"
	NeverEvictable        Verdict = "NeverEvictable"
)

// Describe returns why a pod cannot borrow, to follow the word "since".
func (v Verdict) Describe() string {
	switch v {
	case OptedOut:
		return "it has " + v1alpha1.AnnotationBorrow + `: "false"`
	case StaticPod:
		return "it is a static pod, which no eviction stops"
	case NotReplaced:
		return "no Job or ReplicaSet would replace it after an eviction"
	case JobWithoutCompletions:
		return "its Job has no completions, and might not replace it after an eviction"
	case JobFailsOnEviction:
		return "an eviction could match a FailJob rule of its Job"
	case NeverEvictable:
		return "its PodDisruptionBudget would not allow its eviction"
	default:
		return ""
	}
}

// Remedy returns a sentence, without its full stop, on how such a pod could borrow. It is empty if none could.
func (v Verdict) Remedy() string {
	switch v {
	case CanBorrow, StaticPod:
		return ""
	case NeverEvictable:
		return "To let it borrow, have that budget ask for no more pods than run inside the guarantee; " + v1alpha1.AnnotationBorrow + " does not override it"
	default:
		return "To let it borrow, and so be evicted when another team needs the GPUs, create it with the annotation " + v1alpha1.AnnotationBorrow + `: "true"`
	}
}

// Marked reports whether a pod is marked as a borrower.
func Marked(pod *corev1.Pod) bool { return pod.Annotations[v1alpha1.AnnotationBorrowed] == "true" }

// Choice is what a pod's author has said.
type Choice int8

// The choices.
const (
	ByOwner Choice = iota
	OptIn
	OptOut
)

// ChoiceOf reads a pod's annotation. With an error it returns OptOut, which loses no work.
func ChoiceOf(pod *corev1.Pod) (Choice, error) {
	text, isSet := pod.Annotations[v1alpha1.AnnotationBorrow]
	if !isSet {
		return ByOwner, nil
	}
	wanted, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
	switch {
	case err != nil:
		return OptOut, fmt.Errorf(`%s: %.40q is neither "true" nor "false"; write one of those, or leave it out to let the pod's controller decide`, v1alpha1.AnnotationBorrow, text)
	case wanted:
		return OptIn, nil
	}
	return OptOut, nil
}

// Pod is what decides whether a pod can borrow.
type Pod struct {
	Choice Choice
	Owner  workload.Owner
	Static bool
	// Inside is true if it has been released without the mark, and has neither finished nor been deleted.
	Inside bool
	// Labels is called only if the namespace has disruption budgets.
	Labels func() map[string]string
}

// PodOf returns that of a whole pod.
func PodOf(pod *corev1.Pod) Pod {
	choice, _ := ChoiceOf(pod) // Admission has denied the pods that are malformed.
	inside := !workload.Held(pod) && !Marked(pod) && !workload.Finished(pod) && pod.DeletionTimestamp == nil
	return Pod{choice, workload.OwnerOf(pod), routing.IsMirror(pod), inside, func() map[string]string { return pod.Labels }}
}

// NeedsJob reports whether the pod's Job has a say.
func (p Pod) NeedsJob() bool { return p.Choice == ByOwner && p.Owner.IsJob() }

// OfJob returns the verdict on the pods of a Job, which is nil if it has gone. No update of a Job changes that.
func OfJob(job *batchv1.Job) Verdict {
	switch {
	case job == nil:
		return NotReplaced
	case job.Spec.Completions == nil:
		return JobWithoutCompletions
	case workload.MayFailOnEviction(job.Spec.PodFailurePolicy):
		return JobFailsOnEviction
	}
	return CanBorrow
}

// Verdict decides on a pod. ofJob is OfJob of its Job, and is read only if NeedsJob is true.
func (p Pod) Verdict(ofJob Verdict, budgets Budgets) Verdict {
	switch {
	case p.Static:
		return StaticPod
	case p.Choice == OptOut:
		return OptedOut
	case p.NeedsJob() && ofJob != CanBorrow:
		return ofJob
	case p.Choice == ByOwner && !p.Owner.IsJob() && p.Owner.GroupKind != schema.GroupKind{Group: appsv1.GroupName, Kind: "ReplicaSet"}:
		return NotReplaced
	case len(budgets) > 0 && budgets.forbid(p):
		return NeverEvictable
	}
	return CanBorrow
}

// Budgets is the disruption budgets of one namespace.
type Budgets []disruptionBudget

type disruptionBudget struct {
	selector labels.Selector
	never    bool
	// needed is the number of its pods that must stay, and inside the number that run without borrowing, once that is counted.
	needed, inside int
	counted        bool
}

// ForNewPod reads budgets for a pod that is being created. A minAvailable that is a number may allow an eviction once the
// other replicas have been created too, so it is no obstacle yet.
func ForNewPod(all []policyv1.PodDisruptionBudget) Budgets { return budgetsOf(all, forbidsAtAnySize) }

// ForStoredPods reads budgets for the pods that exist.
func ForStoredPods(all []policyv1.PodDisruptionBudget) Budgets {
	return budgetsOf(all, func(b *policyv1.PodDisruptionBudget) bool {
		return forbidsAtAnySize(b) || b.Status.DesiredHealthy >= b.Status.ExpectedPods
	})
}

func budgetsOf(all []policyv1.PodDisruptionBudget, never func(*policyv1.PodDisruptionBudget) bool) (budgets Budgets) {
	for i := range all {
		if selector, err := metav1.LabelSelectorAsSelector(all[i].Spec.Selector); err == nil { // The Eviction API skips any other too.
			budgets = append(budgets, disruptionBudget{selector: selector, never: never(&all[i]), needed: int(all[i].Status.DesiredHealthy)})
		}
	}
	return budgets
}

// Beside returns the budgets with the pods counted that run inside a guarantee. A victim's replacement has to wait, so a budget
// allows every borrower to be evicted only if it is met without them.
func (budgets Budgets) Beside(pods iter.Seq[Pod]) Budgets {
	if len(budgets) == 0 {
		return nil
	}
	budgets = slices.Clone(budgets)
	for i := range budgets {
		budgets[i].counted = true
	}
	for p := range pods {
		if !p.Inside {
			continue
		}
		podLabels := labels.Set(p.Labels())
		for i := range budgets {
			if budgets[i].selector.Matches(podLabels) {
				budgets[i].inside++
			}
		}
	}
	return budgets
}

// needs reports whether the budget would not be met if this pod of its own were a borrower.
func (b disruptionBudget) needs(p Pod) bool {
	if p.Inside {
		b.inside--
	}
	return b.never || b.counted && b.inside < b.needed
}

func forbidsAtAnySize(b *policyv1.PodDisruptionBudget) bool {
	const pods = 100
	if most, err := intstr.GetScaledValueFromIntOrPercent(b.Spec.MaxUnavailable, pods, true); err == nil {
		return most == 0
	}
	least, err := intstr.GetScaledValueFromIntOrPercent(b.Spec.MinAvailable, pods, true)
	return err == nil && b.Spec.MinAvailable.Type == intstr.String && least >= pods
}

// forbid reports whether a pod could never be evicted. The Eviction API also refuses one that has several budgets.
func (budgets Budgets) forbid(p Pod) bool {
	podLabels, matching := labels.Set(p.Labels()), 0
	for _, b := range budgets {
		if !b.selector.Matches(podLabels) {
			continue
		}
		if matching++; b.needs(p) || matching > 1 {
			return true
		}
	}
	return false
}
