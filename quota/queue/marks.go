package queue

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/plan"
)

// markAgainAfter is the pause after a pod's mark could not be written, or its Job could not be read.
const markAgainAfter = 2 * time.Second

// markState is what the queue has written of a pod's mark as a borrower.
type markState struct {
	borrowed bool
	// version is the one that the write has produced, until the watch shows it.
	version string
	// failedAt is set if the last write failed.
	failedAt time.Time
}

// isBorrower reports whether the plan is to take a pod as a borrower. A new mark counts only once the watch shows it, since the
// ledger then has it too. The loss of the mark counts at once, so that the pod is never evicted without it.
func (s *queueState) isBorrower(pod *Pod) bool {
	state := s.pods[pod.UID]
	switch {
	case state == nil:
		return pod.Borrowed
	case state.releasedAt != "":
		return state.mark.borrowed
	}
	return pod.Borrowed && (state.mark.version == "" || state.mark.borrowed)
}

// markChange is a write of one pod's mark.
type markChange struct {
	*cycle
	name     string
	uid      types.UID
	borrowed bool
	written  corev1.Pod
}

// changeMark returns the write that gives a pod this mark, or nil if that has just been made or has just failed.
func (c *cycle) changeMark(name string, uid types.UID, borrowed bool) *markChange {
	last := c.state.pod(uid).mark
	if left := markAgainAfter - c.options.Clock.Since(last.failedAt); left > 0 {
		c.requeueAfter(left)
		return nil
	}
	if last.version != "" && last.borrowed == borrowed {
		return nil
	}
	return &markChange{cycle: c, name: name, uid: uid, borrowed: borrowed}
}

func writeAllMarks(ctx context.Context, changes []*markChange) {
	if len(changes) > maxReleases {
		changes = changes[:maxReleases]
		changes[0].requeueAfter(0)
	}
	errs := forEachPod(ctx, changes, func(ctx context.Context, m *markChange) error {
		value := "null"
		if m.borrowed {
			value = `"true"`
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%s}}}`, m.uid, v1alpha1.AnnotationBorrowed, value)
		m.written.ObjectMeta = metav1.ObjectMeta{Namespace: m.namespace.Name, Name: m.name}
		return m.options.Writer.Patch(ctx, &m.written, client.RawPatch(types.MergePatchType, patch))
	})
	for i, m := range changes {
		state := m.state.pod(m.uid)
		if errs[i] == nil {
			state.mark = markState{borrowed: m.borrowed, version: m.written.ResourceVersion}
			continue
		}
		state.mark.failedAt = m.options.Clock.Now()
		m.requeueAfter(markAgainAfter)
		if client.IgnoreNotFound(errs[i]) != nil {
			log.FromContext(ctx).Error(errs[i], "Could not change whether a pod is marked as a borrower", "namespace", m.namespace.Name, "pod", m.name)
		}
	}
}

func (c *teamsCycle) writeMarks(ctx context.Context, marks []plan.Mark) {
	var changes []*markChange
	for _, mark := range marks {
		m := c.members[c.names[mark.Namespace]]
		if change := m.changeMark(mark.Holder.Name, mark.Holder.UID, mark.Borrowed); change != nil {
			changes = append(changes, change)
			m.changed()
		}
	}
	writeAllMarks(ctx, changes)
}

// dropMarks takes the marks off the pods of a namespace that has left its team.
func (c *cycle) dropMarks(ctx context.Context) {
	var changes []*markChange
	for pod := range c.namespace.Pods {
		if !pod.Borrowed || pod.Finished {
			continue
		}
		if change := c.changeMark(pod.Name, pod.UID, false); change != nil {
			changes = append(changes, change)
		}
	}
	writeAllMarks(ctx, changes)
}

// readJobs has the Jobs of a namespace's pods read, so that the one cycle for all teams does not wait for that.
func (q *Queue) readJobs(ctx context.Context, namespace Namespace) {
	for pod := range namespace.Pods {
		if pod.Finished || pod.Asked().Workers == 0 {
			continue
		}
		if _, err := q.options.Borrowers.Decide(ctx, namespace.Name, pod.AsBorrower(), nil); err != nil {
			return // The cycle tries again, and reports it.
		}
	}
}

// borrowTest adds the namespace's disruption budgets to a snapshot, and returns a function that tells whether a pod can borrow.
// After an error no pod can until the next try.
func (c *cycle) borrowTest(ctx context.Context, s *plan.Snapshot) func(*Pod) bool {
	if !c.namespace.InTeam {
		return func(*Pod) bool { return false }
	}
	var err error
	s.DisruptionBudgets, err = c.options.Borrowers.DisruptionBudgets(ctx, c.namespace.Name)
	budgets, reported := borrow.ForStoredPods(s.DisruptionBudgets).Beside(func(yield func(borrow.Pod) bool) {
		for pod := range c.namespace.Pods {
			if !yield(pod.AsBorrower()) {
				return
			}
		}
	}), false
	return func(pod *Pod) bool {
		var verdict borrow.Verdict
		if err == nil {
			verdict, err = c.options.Borrowers.Decide(ctx, c.namespace.Name, pod.AsBorrower(), budgets)
		}
		if err != nil && !reported {
			log.FromContext(ctx).Error(err, "Could not tell which pods can borrow", "namespace", c.namespace.Name)
			c.requeueAfter(markAgainAfter)
			reported = true
		}
		return verdict == borrow.CanBorrow
	}
}
