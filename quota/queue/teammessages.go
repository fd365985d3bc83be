package queue

import (
	"fmt"
	"strings"

	"quotient.dev/quotient/internal/plan"
	"quotient.dev/quotient/internal/reason"
)

// waitsForTeam reports whether a pod waits for something that only a team's pod can.
func waitsForTeam(w *plan.Wait) bool {
	if w.Team == "" || w.Deployment != "" || w.BehindOwnedClaims {
		return false
	}
	switch w.Code {
	case reason.QuotaExceeded, reason.NoFreeNode, reason.Preempting, reason.DisruptionBudget, reason.BeingCounted:
		return true
	case reason.Queued:
		return w.Behind == "" || w.Exceeded.OfTeam()
	default:
		return false
	}
}

// whatItWaitsForInTeam says first where the pod stands with its team's guarantee, and then what it lacks.
func whatItWaitsForInTeam(w *plan.Wait, outlook string) string {
	var standing, lack string
	switch {
	case w.Code == reason.BeingCounted && w.Preemption == plan.NotTried:
		return fmt.Sprintf("The use of team %s, or of a team that it shares a parent with, is being counted.", w.Team)
	case w.Guarantor == w.Team:
		standing = fmt.Sprintf("The guarantee of team %s has room for it.", w.Team)
	case w.Guarantor != "":
		standing = fmt.Sprintf("It is to borrow inside the guarantee of team %s.", w.Guarantor)
	case w.CanBorrow:
		standing = fmt.Sprintf("The guarantee of team %s has no room for it, so it is to borrow idle GPUs.", w.Team)
	default:
		standing = "It cannot borrow."
	}
	switch {
	case w.Behind != "":
		lack = fmt.Sprintf("An earlier pod of its team or of one beside it, which waits or borrows, comes first for room in %s.", w.Exceeded.Describe())
	case w.Exceeded != nil:
		lack = waitsForRoom(w, outlook)
	case w.Code == reason.Queued:
		lack = "Earlier pods of its team wait too."
	case w.Nodes != nil:
		lack = waitsForNode(w, outlook)
	case w.Code != reason.NoFreeNode || outlook != "":
		lack = outlook
	case w.Guarantor != "":
		lack = "No node that it may use has room, and evicting borrowers would not make any."
	default:
		lack = "No node that it may use has room."
	}
	return strings.TrimSpace(standing + " " + lack)
}
