package chart

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
	"k8s.io/utils/ptr"
)

// scc models one of OpenShift's default security context constraints, as far as they differ from each other.
type scc struct {
	name                           string
	fixedUser, hostNetwork, anyPod bool
}

// sccs is in the order in which OpenShift tries them.
var sccs = []scc{
	{name: "restricted-v2"}, {name: "nonroot-v2", fixedUser: true}, {name: "hostnetwork-v2", hostNetwork: true}, {name: "privileged", anyPod: true},
}

func (s scc) allows(pod corev1.PodSpec) bool {
	if s.anyPod {
		return true
	}
	hostPath := slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil })
	// The pod's own context could fix a group or an SELinux level, which OpenShift assigns too.
	if hostPath || pod.HostPID || pod.HostIPC || pod.HostNetwork && !s.hostNetwork || pod.SecurityContext != nil {
		return false
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		c := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
		switch {
		case c.RunAsUser != nil && (!s.fixedUser || *c.RunAsUser == 0),
			ptr.Deref(c.Privileged, false), ptr.Deref(c.AllowPrivilegeEscalation, false), c.SELinuxOptions != nil,
			c.Capabilities != nil && len(c.Capabilities.Add) > 0,
			c.SeccompProfile != nil && c.SeccompProfile.Type != corev1.SeccompProfileTypeRuntimeDefault:
			return false
		}
	}
	return true
}

// mayUse reports whether the chart lets an account use an SCC in a namespace. OpenShift lets everyone use restricted-v2.
func mayUse(t *testing.T, all objects, account, sccName, namespace string) bool {
	t.Helper()
	var rules []rbacv1.PolicyRule
	for key, object := range all {
		if object.GetKind() != "ClusterRoleBinding" && (object.GetKind() != "RoleBinding" || object.GetNamespace() != namespace) {
			continue
		}
		binding := as[rbacv1.RoleBinding](t, all, key)
		role := binding.RoleRef.Kind + "/" + binding.RoleRef.Name
		if all[role] != nil && slices.Contains(binding.Subjects, rbacv1.Subject{Kind: "ServiceAccount", Name: account, Namespace: "quotient-system"}) {
			rules = append(rules, as[rbacv1.Role](t, all, role).Rules...)
		}
	}
	granted, _ := validation.Covers(rules, []rbacv1.PolicyRule{{
		APIGroups: []string{"security.openshift.io"}, Resources: []string{"securitycontextconstraints"}, ResourceNames: []string{sccName}, Verbs: []string{"use"},
	}})
	return granted || sccName == "restricted-v2"
}

// podsOf returns the pod template of every workload and hook, by its name.
func podsOf(t *testing.T, all objects) map[string]corev1.PodTemplateSpec {
	t.Helper()
	pods := map[string]corev1.PodTemplateSpec{}
	for key, object := range all {
		switch object.GetKind() {
		case "Deployment":
			pods[object.GetName()] = as[appsv1.Deployment](t, all, key).Spec.Template
		case "DaemonSet":
			pods[object.GetName()] = as[appsv1.DaemonSet](t, all, key).Spec.Template
		case "Job":
			pods[object.GetName()] = as[batchv1.Job](t, all, key).Spec.Template
		}
	}
	return pods
}

func TestOpenShiftAdmitsEveryPodUnderItsNarrowestSCC(t *testing.T) {
	byDefault := map[string]string{
		"quotient-can-pull-image": "restricted-v2", "quotient-controller": "restricted-v2", "quotient-scheduler": "nonroot-v2",
		"quotient-agent": "privileged", "quotient-mps": "privileged",
	}
	for name, c := range map[string]struct {
		args    []string
		differs map[string]string
	}{
		"default values":   {},
		"other privileges": {[]string{"controller.hostNetwork=true", "agent.privileged=false"}, map[string]string{"quotient-controller": "hostnetwork-v2"}},
	} {
		all, got := render(t, c.args...), map[string]string{}
		for workload, pod := range podsOf(t, all) {
			account, required := cmp.Or(pod.Spec.ServiceAccountName, "default"), pod.Annotations["openshift.io/required-scc"]
			if i := slices.IndexFunc(sccs, func(s scc) bool {
				return s.name == cmp.Or(required, s.name) && s.allows(pod.Spec) && mayUse(t, all, account, s.name, "quotient-system")
			}); i >= 0 {
				got[workload] = sccs[i].name
			}
			if required == "" && mayUse(t, all, account, "one-with-a-priority", "quotient-system") {
				t.Errorf("%s: %s could be admitted under any SCC of the cluster", name, workload)
			}
		}
		want := maps.Clone(byDefault)
		maps.Copy(want, c.differs)
		equal(t, name, want, got)
	}
}

func TestOpenShiftLetsOnlyTheControllerAndSchedulerUpdateAnyTeamsPod(t *testing.T) {
	all := render(t)
	for account, want := range map[string]bool{"quotient-controller": true, "quotient-scheduler": true, "quotient-agent": false, "quotient-mps": false, "default": false} {
		for _, name := range []string{"anyuid", "privileged"} {
			equal(t, "whether "+account+" may use "+name+" in a team's namespace", want, mayUse(t, all, account, name, "team"))
		}
	}
}

// The kubelet refuses a container that must not be root if its image is, and the pod names no other user.
func TestAContainerOfAnotherProjectsImageNamesItsUser(t *testing.T) {
	users := map[string]int64{}
	for _, pod := range podsOf(t, render(t)) {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if !strings.HasPrefix(c.Image, "quotient.local/") {
				users[c.Name] = ptr.Deref(c.SecurityContext.RunAsUser, 0)
			}
		}
	}
	equal(t, "the users", map[string]int64{"kube-scheduler": 65532}, users)
}
