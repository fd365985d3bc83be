package integration

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

func TestANamespacesUsersCanReadTheirQuotaButNotChangeIt(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	tm.addQuota(objects.VRAMQuota("q", "4Gi"))
	for _, role := range []string{"view", "edit", "admin"} {
		name := tm.name + "-" + role
		must(t, tm.Create(tm.ctx, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
		}))
		config := cluster.Config()
		config.Impersonate.UserName = name
		user, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper()})
		must(t, err)

		quota := tm.quota("q")
		eventually(t, func() error { return user.Get(tm.ctx, client.ObjectKeyFromObject(quota), quota) })
		another := objects.VRAMQuota("another", "1Ti")
		another.Namespace = tm.name
		for action, err := range map[string]error{
			"edit the quota":       user.Patch(tm.ctx, quota, merge(`{"spec":{"enforcement":"Warn"}}`)),
			"edit its status":      user.Status().Patch(tm.ctx, quota, merge(`{"status":{"used":null}}`)),
			"delete it":            user.Delete(tm.ctx, quota),
			"add a quota":          user.Create(tm.ctx, another),
			"read others' quotas":  user.List(tm.ctx, &v1alpha1.GPUResourceQuotaList{}),
			"delete the ledger":    user.Delete(tm.ctx, &v1alpha1.GPULedger{ObjectMeta: metav1.ObjectMeta{Name: tm.name}}),
			"opt out with a label": user.Patch(tm.ctx, namespaceNamed(tm.name), merge(`{"metadata":{"labels":{%q:"true"}}}`, v1alpha1.LabelIgnore)),
		} {
			if err := forbidden(err, "cannot"); err != nil {
				t.Errorf("role %s must not %s: %v", role, action, err)
			}
		}
	}
}

// wantRights asks the API server about one of Quotient's service accounts.
func wantRights(t *testing.T, account string, allowed map[*authorizationv1.ResourceAttributes]bool) {
	t.Helper()
	for action, want := range allowed {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:serviceaccount:quotient-system:" + account, ResourceAttributes: action,
		}}
		if must(t, admin.Create(t.Context(), review)); review.Status.Allowed != want {
			t.Errorf("%s: allowed is %t, want %t", action, review.Status.Allowed, want)
		}
	}
}

func TestTheControllerCanChangeOnlyWhatIsItsOwn(t *testing.T) {
	t.Parallel()
	wantRights(t, "quotient-controller", map[*authorizationv1.ResourceAttributes]bool{
		{Verb: "update", Group: "quotient.dev", Resource: "gpuledgers"}:                                    true,
		{Verb: "update", Group: "quotient.dev", Resource: "gpuresourcequotas", Subresource: "status"}:      true,
		{Verb: "update", Group: "quotient.dev", Resource: "gpuresourcequotas"}:                             false,
		{Verb: "delete", Group: "quotient.dev", Resource: "gpuresourcequotas", Name: "budget"}:             false,
		{Verb: "update", Group: "quotient.dev", Resource: "gputeams"}:                                      false,
		{Verb: "delete", Resource: "pods"}:                                                                 false,
		{Verb: "get", Resource: "secrets", Namespace: "quotient-system"}:                                   false,
		{Verb: "get", Resource: "configmaps", Namespace: "kube-system", Name: "cluster-autoscaler-status"}: true,
		{Verb: "get", Resource: "configmaps", Namespace: "kube-system", Name: "aws-auth"}:                  false,
		{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: "kube-system"}:       false,
	})

	tm, config := newBareTeam(t), cluster.Config()
	config.Impersonate.UserName = "system:serviceaccount:quotient-system:quotient-controller"
	controller, err := client.New(config, client.Options{Scheme: scheme})
	must(t, err)
	gated := tm.admit("gated", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{workload.Gate} })
	image := client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"containers":[{"name":"main","image":"other"}]}}`))
	must(t, forbidden(controller.Patch(tm.ctx, gated, image), "not their containers"))
	must(t, forbidden(controller.Patch(tm.ctx, tm.admit("plain"), merge(`{"metadata":{"labels":{"a":"b"}}}`)), "only pods that wait in a queue"))
}

func TestTheSchedulerCannotTouchQuotasOrNodes(t *testing.T) {
	t.Parallel()
	wantRights(t, "quotient-scheduler", map[*authorizationv1.ResourceAttributes]bool{
		{Verb: "create", Resource: "pods", Subresource: "eviction"}:                          true,
		{Verb: "get", Group: "batch", Resource: "jobs"}:                                      true,
		{Verb: "list", Group: "batch", Resource: "jobs"}:                                     false,
		{Verb: "create", Resource: "pods"}:                                                   false,
		{Verb: "update", Group: "quotient.dev", Resource: "gpuledgers"}:                      false,
		{Verb: "update", Group: "quotient.dev", Resource: "gpunodes", Subresource: "status"}: false,
		{Verb: "patch", Resource: "nodes"}:                                                   false,
		{Verb: "get", Resource: "secrets", Namespace: "quotient-system"}:                     false,
	})
}
