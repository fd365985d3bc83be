package explain

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
)

// cannotBorrow reports whether a verdict is known, and keeps a pod to the guarantee. It is empty outside a team, and for a Job that is hidden.
func cannotBorrow(v borrow.Verdict) bool { return v != "" && v != borrow.CanBorrow }

func (in *inspector) disruptionBudgets(ctx context.Context, namespace string) []policyv1.PodDisruptionBudget {
	if in.budgetLists[namespace] == nil {
		in.budgetLists[namespace] = &policyv1.PodDisruptionBudgetList{}
		in.saw(in.client.List(ctx, in.budgetLists[namespace], client.InNamespace(namespace)), "PodDisruptionBudgets", "whether one keeps a pod from borrowing")
	}
	return in.budgetLists[namespace].Items
}

// borrowing says whether a stored pod can borrow.
func (in *inspector) borrowing(ctx context.Context, pod *corev1.Pod) borrow.Verdict {
	if !in.quotasOf(ctx, pod.Namespace).inTeam() {
		return ""
	}
	budgets, known := in.countedBudgets[pod.Namespace]
	if !known {
		budgets = borrow.ForStoredPods(in.disruptionBudgets(ctx, pod.Namespace)).Beside(func(yield func(borrow.Pod) bool) {
			pods := in.pods(ctx, pod.Namespace)
			for i := range pods {
				if !yield(borrow.PodOf(&pods[i])) {
					return
				}
			}
		})
		in.countedBudgets[pod.Namespace] = budgets
	}
	return in.verdictOn(ctx, pod, budgets)
}

func (in *inspector) verdictOn(ctx context.Context, pod *corev1.Pod, budgets borrow.Budgets) borrow.Verdict {
	p, job := borrow.PodOf(pod), &batchv1.Job{}
	if p.NeedsJob() {
		err := in.client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: p.Owner.Name}, job)
		if !in.saw(client.IgnoreNotFound(err), "Jobs", "whether a Job's pods can borrow") {
			return ""
		}
		if err != nil || job.UID != p.Owner.UID {
			job = nil
		}
	}
	return p.Verdict(borrow.OfJob(job), budgets)
}

// borrowingOfNext says whether the next pod of a workload could borrow. The workload need not exist.
func (in *inspector) borrowingOfNext(ctx context.Context, w *owner) borrow.Verdict {
	if !in.quotasOf(ctx, w.GetNamespace()).inTeam() {
		return ""
	}
	budgets, p := borrow.ForNewPod(in.disruptionBudgets(ctx, w.GetNamespace())), borrow.PodOf(w.newPod())
	var job *batchv1.Job
	switch o := w.Object.(type) {
	case *corev1.Pod:
		return in.verdictOn(ctx, o, budgets)
	case *appsv1.Deployment, *appsv1.ReplicaSet:
		p.Owner = workload.Owner{GroupKind: appsv1.SchemeGroupVersion.WithKind("ReplicaSet").GroupKind()}
	case *batchv1.Job:
		job = o.DeepCopy()
	case *batchv1.CronJob:
		job = &batchv1.Job{Spec: o.Spec.JobTemplate.Spec}
	}
	if job != nil {
		p.Owner = workload.Owner{GroupKind: batchv1.SchemeGroupVersion.WithKind("Job").GroupKind()}
		if job.Spec.Completions == nil && job.Spec.Parallelism == nil { // The API server's default.
			job.Spec.Completions = new(int32(1))
		}
	}
	return p.Verdict(borrow.OfJob(job), budgets)
}

// standInForOwner has the server judge a trial's pod as it would judge the workload's own. Without a controller it could not borrow.
func (t *trial) standInForOwner() {
	if _, chosen := t.pod.Annotations[v1alpha1.AnnotationBorrow]; !chosen && t.borrow == borrow.CanBorrow {
		metav1.SetMetaDataAnnotation(&t.pod.ObjectMeta, v1alpha1.AnnotationBorrow, "true")
	}
}

// teamCause words a breach of a team's guarantee or max.
func teamCause(c reason.Cause, b budget.Breach, asked change) cause {
	amount := budget.TeamAmount{Team: c.Team, Guarantee: c.Guarantee}
	exceeded := budget.ExceededErrors{{Quota: amount.Describe(), TeamAmount: amount, Breaches: []budget.Breach{b}}}
	worded := cause{Reason: c.Code, Team: c.Team, Guarantee: c.Guarantee, Cap: c.Cap, Message: exceeded.Describe()}
	field := "max."
	if c.Guarantee {
		field = "guaranteed."
	}
	if b.Cap == budget.TotalWorkers { // That is how an empty guarantee is broken.
		worded.Cap, worded.Remedy = "", fmt.Sprintf("Waiting cannot help: have an admin set spec.guaranteed of the GPUTeam %s.", c.Team)
	} else {
		worded.Remedy = remedyFor(b, asked, "the team's other GPU pods", "spec."+field+b.Cap.TeamField()+" of the GPUTeam "+c.Team)
	}
	if key, _ := b.Cap.Key(); c.Guarantee && key == gpu.OtherModels && b.Allowed == 0 {
		worded.Message += "; no key of the guarantee matches its model"
	}
	switch {
	case !c.Guarantee:
	case asked.claims:
		worded.Message += "; a ResourceClaim cannot borrow"
	case asked.resize:
		worded.Message += "; a pod that cannot borrow grows only inside the guarantee"
	}
	return worded
}

// withBorrowing adds to the causes about a guarantee why the pod cannot borrow instead, and how it could.
func withBorrowing(causes []cause, v borrow.Verdict) []cause {
	for i := range causes {
		if c := &causes[i]; c.Guarantee && cannotBorrow(v) {
			c.Message += "; it cannot borrow, since " + v.Describe()
			c.Remedy += borrowRemedy(v)
		}
	}
	return causes
}

// borrowRemedy returns the sentence on how a pod could borrow, after a space, or nothing.
func borrowRemedy(v borrow.Verdict) string {
	if !cannotBorrow(v) || v.Remedy() == "" {
		return ""
	}
	return " " + v.Remedy() + "."
}
