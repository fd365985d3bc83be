package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// teamReport is an object's team, and where the object stands in it.
type teamReport struct {
	Name     string   `json:"name"`
	Standing standing `json:"standing,omitempty"`
	Message  string   `json:"message,omitempty"`
	// Borrow says whether a pod that has not started can borrow.
	Borrow borrow.Verdict `json:"borrow,omitempty"`
	// Guarantor names the team whose guarantee has room for a queued pod.
	Guarantor string `json:"guarantor,omitempty"`
	// Teams is the state of the team, and then of those above it.
	Teams []v1alpha1.TeamReport `json:"teams"`
}

// standing is where a pod or a claim stands in its team. Scripts read it.
type standing string

const (
	standingGuaranteed standing = "Guaranteed"
	standingBorrowing  standing = "Borrowing"
	standingReclaimed  standing = "Reclaimed"
	waitsForGuarantee  standing = "WaitsForGuarantee"
	waitsForMax        standing = "WaitsForMax"
	waitsForHours      standing = "WaitsForHours"
	waitsForIdleGPUs   standing = "WaitsForIdleGPUs"
	waitsForEvictions  standing = "WaitsForEvictions"
	// waitsInGuarantee is for a pod that a guarantee has room for, and that waits for something else.
	waitsInGuarantee standing = "WaitsInGuarantee"
)

var standings = map[standing]string{
	standingGuaranteed: "it is inside the guarantee, and is not evicted for another team",
	standingBorrowing:  "it borrows GPUs outside the guarantee, and may be evicted when a guarantee needs them",
	standingReclaimed:  "it borrowed GPUs, and was evicted when a guarantee needed them",
	waitsForGuarantee:  "it waits for room in its team's guarantee",
	waitsForMax:        "it waits for room below a team's max",
	waitsForHours:      "it waits for a team's budget in hours to start again",
	waitsForIdleGPUs:   "the guarantee has no room for it, so it waits for idle GPUs to borrow",
	waitsForEvictions:  "a guarantee has room for it, and borrowers are being evicted",
	waitsInGuarantee:   "a guarantee has room for it",
}

const (
	claimsStayInside = "ResourceClaims are admitted only inside the guarantee, and are not evicted for another team"
	reclaimedRemedy  = "A Job or ReplicaSet replaces it, and the new pod waits for the guarantee or for idle GPUs. " +
		"To have a pod wait for the guarantee instead of borrowing, create it with the annotation " + v1alpha1.AnnotationBorrow + `: "false".`
	teamQueueRemedy = "Wait: a team's pods leave the queue by priority and then by age. A higher priorityClassName counts only inside the team."
)

// teamOf returns the report of a namespace's team with no standing, or nil if it has none that is known.
func (s *quotaState) teamOf() *teamReport {
	if s.team.own == nil {
		return nil
	}
	return &teamReport{Name: s.team.own.Name, Teams: s.team.reports}
}

// limitsModelsOf reports whether a team may lack room on the models that these requests rule out, so that a node's room there says nothing.
func (s *quotaState) limitsModelsOf(requests []workload.GPURequest) bool {
	return len(s.team.keys()) > 0 && slices.ContainsFunc(requests, func(r workload.GPURequest) bool { return len(r.Models)+len(r.ExcludedModels) > 0 })
}

func (t *teamReport) stands(s standing) { t.Standing, t.Message = s, standings[s] }

// mayBorrow says whether a pod that has not started can borrow.
func (t *teamReport) mayBorrow(v borrow.Verdict) {
	t.Borrow = v
	if cannotBorrow(v) {
		t.Message = "it cannot borrow, since " + v.Describe()
	} else if v == borrow.CanBorrow {
		t.Message = "it can borrow where the guarantee has no room, and may then be evicted"
	}
}

// addTeam says where a stored pod stands in its team. addTeamWait completes that for a queued pod.
func (in *inspector) addTeam(ctx context.Context, r *report, pod *corev1.Pod, events []corev1.Event) {
	state := in.quotasOf(ctx, pod.Namespace)
	if r.Team = state.teamOf(); r.Team == nil {
		return
	}
	switch {
	case latest(events, reason.EventReclaimed).Message != "" && hasReason(r.Causes, reason.Preempted):
		r.Team.stands(standingReclaimed)
	case workload.Finished(pod) || r.Verdict == verdictGone:
	case r.Request == nil:
		r.Team.Message = claimsStayInside
	case workload.Held(pod):
		r.Team.mayBorrow(in.borrowing(ctx, pod))
	case borrow.Marked(pod):
		r.Team.stands(standingBorrowing)
	case state.team.overGuarantee():
		r.Team.Standing, r.Team.Message = standingGuaranteed, "it is not marked as a borrower, so it is not evicted for another team, although such pods hold more than the guarantee"
	default:
		r.Team.stands(standingGuaranteed)
	}
}

// addClaimTeam names the team of a report about claims, unless it has one.
func (in *inspector) addClaimTeam(ctx context.Context, r *report) {
	if r.Team != nil {
		return
	}
	if r.Team = in.quotasOf(ctx, r.Namespace).teamOf(); r.Team != nil {
		r.Team.Message = claimsStayInside
	}
}

// addTeamWait says what in its team a queued pod waits for, and gives its first cause the remedy for that.
// lacking holds the caps that have no room for its workload.
func addTeamWait(r *report, own *waiting.Workload, state *quotaState, lacking []cause) {
	t, code := r.Team, own.Code()
	if own.Wait != nil {
		t.Guarantor = own.Wait.Guarantor
	}
	ofTeam := slices.DeleteFunc(slices.Clone(lacking), func(c cause) bool { return c.Team == "" })
	forRoom := slices.Contains([]reason.Code{reason.Queued, reason.QuotaExceeded, reason.QuotaUnresolvable}, code)
	why, remedy := t.Message, ""
	switch {
	case t.Guarantor != "":
		if t.stands(waitsInGuarantee); code == reason.Preempting {
			t.stands(waitsForEvictions)
		}
		if t.Guarantor != t.Name {
			t.Message += fmt.Sprintf("; that guarantee is of team %s, so it starts as a borrower", t.Guarantor)
		}
	case code == reason.NoFreeNode && state.team.scope == belowMax && own.Wait != nil:
		t.stands(waitsForIdleGPUs)
		remedy = "Wait for idle GPUs or for room in the guarantee, ask for less, or allow more models or nodes. Nobody is evicted for a borrower, whatever its priority."
	case !forRoom:
	case len(ofTeam) > 0 && !ofTeam[0].Guarantee:
		t.stands(waitsForMax)
		remedy = ofTeam[0].Remedy
	case len(ofTeam) > 0 || len(lacking) == 0 && state.team.scope != belowMax && own.Wait != nil:
		if t.stands(waitsForGuarantee); cannotBorrow(t.Borrow) {
			t.Message += "; " + why
		}
		if remedy = teamQueueRemedy; len(ofTeam) > 0 {
			remedy = ofTeam[0].Remedy
		}
		remedy += borrowRemedy(t.Borrow)
	}
	if remedy == "" && r.Causes[0].Remedy == remedies[reason.Queued] {
		remedy = teamQueueRemedy
	}
	if remedy != "" {
		r.Causes[0].Remedy = remedy
	}
	if len(ofTeam) > 0 && forRoom && code != reason.Queued { // The queue's status names the amount only in words.
		r.Causes[1].Team, r.Causes[1].Guarantee, r.Causes[1].Cap = ofTeam[0].Team, ofTeam[0].Guarantee, ofTeam[0].Cap
	}
}

// summary returns the few words of a heading for a queued pod's standing, or "" where its reason says more.
func (t *teamReport) summary() string {
	if t == nil || t.Standing == waitsInGuarantee {
		return ""
	}
	return standings[t.Standing]
}

// team writes a report's team. The amounts are left out where a report above has shown them.
func (p *printer) team(indent string, t *teamReport) {
	if t == nil {
		return
	}
	lines := []string{t.Name}
	if t.Message != "" {
		lines[0] += ": " + t.Message
	}
	if p.firstTime("team " + t.Name) {
		for i := range t.Teams {
			lines = append(lines, waiting.DescribeTeam(&t.Teams[i])...)
		}
	} else if t.Message == "" {
		return
	}
	p.field(indent, "Team:", lines...)
}
