package syncer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/quota/alert"
	"quotient.dev/quotient/quota/queue"
)

// +kubebuilder:rbac:groups=quotient.dev,resources=gputeams/status,verbs=update

// teamReport is all that is reported of one team.
type teamReport struct {
	name, parent string
	generation   int64
	use          team.Use
	figures      []team.Figure
	// thresholds has the use that raises the alert, for each figure that has a max.
	thresholds []int64
	// hoursThresholds has the same for each key of hours.
	hours           *v1alpha1.HoursStatus
	hoursThresholds []int64
	namespaces      int
	// head, reason and message are about the first pod that waits.
	head, reason, message string
	// guaranteed and guaranteedSince are as in queue.TeamResult.
	guaranteed      int
	guaranteedSince time.Time

	ready, backed, alert metav1.Condition
}

func reportsOf(members *team.Members, result *queue.TeamsResult, hoursOf func(*team.Team) *v1alpha1.HoursStatus) map[string]*teamReport {
	uses := make(map[*team.Team]team.Use, len(members.All))
	for t, found := range result.Teams {
		uses[t] = found.Use
	}
	figures, unbacked := members.Figures(uses, result.Healthy), members.Unbacked(result.Healthy)
	reports := make(map[string]*teamReport, len(members.All))
	for t, found := range result.Teams {
		shortfall, isShort := unbacked[t]
		hours := hoursOf(t)
		r := &teamReport{
			name: t.Name, parent: t.Parent, generation: t.Generation, use: found.Use, figures: figures[t], thresholds: make([]int64, len(figures[t])),
			namespaces: len(members.Namespaces(t)), head: found.Head, reason: found.Reason, message: found.Message,
			guaranteed: found.Guaranteed, guaranteedSince: found.GuaranteedSince, hours: hours,
			ready: readyCondition(t, members.Overlap(t), found.Uncounted), backed: backedCondition(shortfall, isShort), alert: alert.Condition(t.MaxCaps, found.Used, hours),
		}
		for _, h := range budget.HoursIn(hours) {
			r.hoursThresholds = append(r.hoursThresholds, t.MaxCaps.AlertsAt(h.Allowed))
		}
		for i, f := range r.figures {
			if f.Max != nil {
				r.thresholds[i] = t.MaxCaps.AlertsAt(*f.Max)
			}
		}
		reports[t.Name] = r
	}
	return reports
}

func readyCondition(t *team.Team, overlap *team.Overlap, uncounted string) metav1.Condition {
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse}
	for above := range t.AndAncestors() {
		if above.Problem == nil {
			continue
		}
		ready.Reason, ready.Message = string(above.Problem.Kind), fmt.Sprintf("The team does not borrow, since %s.", above.Problem)
		if !t.MayReclaim() {
			ready.Message = fmt.Sprintf("The team neither borrows nor evicts, since %s.", above.Problem)
		}
		if above != t {
			ready.Reason = v1alpha1.ReasonAncestorNotReady
		}
		return ready
	}
	switch {
	case uncounted != "":
		ready.Reason = v1alpha1.ReasonBeingCounted
		ready.Message = fmt.Sprintf("Namespace %s is being counted. If that lasts, see the status of its quota %s, and check that no policy refuses that quota.", uncounted, v1alpha1.TeamQuotaName)
	case overlap != nil:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, v1alpha1.ReasonSelectorsOverlap, fmt.Sprintf("The team is in force, but %s.", overlap.Describe())
	default:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, v1alpha1.ReasonInForce, "Usage is counted and the team is in force."
	}
	return ready
}

func backedCondition(s team.Shortfall, isShort bool) metav1.Condition {
	if !isShort {
		return metav1.Condition{
			Type: v1alpha1.ConditionGuaranteeBacked, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonEnoughGPUs, Message: "The cluster's healthy GPUs cover the guarantee.",
		}
	}
	return metav1.Condition{
		Type: v1alpha1.ConditionGuaranteeBacked, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonTooFewGPUs,
		Message: fmt.Sprintf("All teams together are guaranteed %s in %s, and the cluster's healthy GPUs are %s. Repair or add nodes, or lower the guarantees.",
			s.Cap.Describe(s.Promised), s.Cap.TeamField(), s.Cap.Describe(s.Healthy)),
	}
}

// spentAlike reports whether the same keys have no hours left in two reports.
func (r *teamReport) spentAlike(other *teamReport) bool {
	return slices.Equal(budget.SpentKeys(r.hours), budget.SpentKeys(other.hours))
}

func (r *teamReport) amounts() []v1alpha1.TeamAmount {
	amounts := make([]v1alpha1.TeamAmount, len(r.figures))
	for i, f := range r.figures {
		amounts[i] = f.API()
	}
	return amounts
}

func (r *teamReport) status() v1alpha1.GPUTeamStatus {
	return v1alpha1.GPUTeamStatus{
		Used: new(r.use.Used.API()), Borrowed: new(r.use.Borrowed.API()),
		Queued:            &v1alpha1.QueueStatus{Usage: r.use.Queued.API(), Head: r.head, Reason: r.reason, Message: r.message},
		QueuedInGuarantee: int32(r.guaranteed), Namespaces: new(int32(r.namespaces)), Amounts: r.amounts(), Summary: new(team.Summary(r.figures)),
		Hours: r.hours, Conditions: []metav1.Condition{r.ready, r.backed, r.alert},
	}
}

// forMembers returns what the users of the team's namespaces may read.
func (r *teamReport) forMembers() v1alpha1.TeamReport {
	report := v1alpha1.TeamReport{Name: r.name, Amounts: r.amounts(), Hours: r.hours, QueuedPods: int32(r.use.Queued.Workers), NotBacked: r.backed.Status == metav1.ConditionFalse}
	if r.ready.Status == metav1.ConditionFalse {
		report.NotReady = r.ready.Reason
	}
	return report
}

func (t *teamSyncer) writeTeamStatus(ctx context.Context, name string) error {
	t.mu.Lock()
	report := t.reports[name]
	t.mu.Unlock()
	var object v1alpha1.GPUTeam
	if err := t.runner.client.Get(ctx, client.ObjectKey{Name: name}, &object); err != nil || report == nil || report.generation != object.Generation {
		return client.IgnoreNotFound(err) // A cycle follows each change of a spec.
	}
	before, status := object.Status.DeepCopy(), report.status()
	status.Conditions = t.mergeConditions(object.Status.Conditions, status.Conditions, object.Generation)
	if equality.Semantic.DeepEqual(before, &status) {
		return nil
	}
	object.Status = status
	if err := t.runner.client.Status().Update(ctx, &object); err != nil {
		return err
	}
	alert.RecordChanges(t.runner.recorder, eventAction, &object, before.Conditions, status.Conditions)
	return nil
}
