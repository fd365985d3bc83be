package integration

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

func TestTopShowsTeamsToAnAdminAndToATenant(t *testing.T) {
	t.Parallel()
	o := newOrganisation(t, "manage")
	o.addTeam("all", "guaranteed: {gpus: {Lendable: 3}}")
	o.addTeam("lender", "parent: $all, guaranteed: {gpus: {Lendable: 2}}")
	o.addTeam("orphan", "parent: $gone")
	tm := o.addLeaf("borrower", "parent: $all, guaranteed: {gpus: {Lendable: 1}}, max: {gpus: {Lendable: 2}}")
	// No other test has this model, so only this node's cards can be lent.
	tm.addManagedNode("n1", 3, gpu.Model{Name: "Lendable", Capacity: objects.Card.Capacity})
	department, borrower, lender, orphan := o.long("$all"), o.long("$borrower"), o.long("$lender"), o.long("$orphan")
	tm.awaitTop("quota", "Member("+borrower+")")
	tm.create(tm.job("train", 3, objects.VRAM("100%")))

	above := department + " Lendable [#######"
	own := "─ " + borrower + " Lendable [#####+++++] 2 1 1 0 2 1 Full(Lendable)"
	tm.awaitTop("team "+department, above, "├"+own, "Queued(1) └─ "+lender+" Lendable [~~~~~.....] 0 2 0 1 - 0 ")
	tm.awaitTop("team "+orphan, "NotReady(ParentMissing)", orphan+" (NotReady):", o.long("$gone"))

	user, as := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: tm.name}}, " --as "+tm.name
	tm.create(&rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "view"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: user})
	tm.awaitTop("teams"+as, above, "└"+own)
	if out := tm.plugin("top", "teams", "--as", tm.name); strings.Contains(out, lender) || strings.Contains(out, orphan) {
		t.Errorf("a tenant is shown other teams: %s", out)
	}
	tm.awaitTop("quota"+as, "team.quotient.dev 200 48Gi 2 ", "Member("+borrower+"),Queued(1) 2 ")
	tm.awaitTop("pods"+as, "Running ", "Running,Borrowing ", "Queued(#1)")
}
