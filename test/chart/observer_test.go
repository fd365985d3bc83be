package chart

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

func observerPod(t *testing.T, args ...string) corev1.PodSpec {
	t.Helper()
	return as[appsv1.DaemonSet](t, render(t, append(args, "observer.enabled=true")...), "DaemonSet/quotient-observer").Spec.Template.Spec
}

func hostPaths(pod corev1.PodSpec) (paths []string) {
	for _, v := range pod.Volumes {
		paths = append(paths, v.HostPath.Path)
	}
	return paths
}

func TestOneValueAddsAnObserverWithoutPrivileges(t *testing.T) {
	equal(t, "whether there is one by default", false, render(t)["DaemonSet/quotient-observer"] != nil)

	pod := observerPod(t)
	c := pod.Containers[0]
	equal(t, "its account", "quotient-observer", pod.ServiceAccountName)
	equal(t, "whether it only observes", true, slices.Contains(c.Args, "--observe=true"))
	equal(t, "whether it is privileged", nil, c.SecurityContext.Privileged)
	equal(t, "its capabilities", &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, c.SecurityContext.Capabilities)
	equal(t, "its folders", []string{"/var/lib/kubelet/pod-resources"}, hostPaths(pod))
	equal(t, "its RuntimeClass", nil, pod.RuntimeClassName)
	equal(t, "its RuntimeClass under the GPU Operator", new("nvidia"), observerPod(t, "agent.driver.source=gpu-operator").RuntimeClassName)

	pod = observerPod(t, "observer.privileged=true", "agent.driver.root=/home/kubernetes/bin/nvidia")
	equal(t, "a privileged one's folders", []string{"/var/lib/kubelet/pod-resources", "/home/kubernetes/bin/nvidia"}, hostPaths(pod))
	for _, mount := range pod.Containers[0].VolumeMounts {
		equal(t, "whether "+mount.Name+" is read-only", true, mount.ReadOnly)
	}
}

func TestAnObserverNeverRunsOnAManagedNode(t *testing.T) {
	const twoZones = `--set-json=observer.affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
		{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}, {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]}}}`
	for name, c := range map[string]struct{ args, want []string }{
		"by default":             {nil, []string{"b", "c"}},
		"with an affinity":       {[]string{twoZones}, []string{"b"}},
		"under the GPU Operator": {[]string{"agent.driver.source=gpu-operator"}, []string{"c"}},
	} {
		affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: observerPod(t, c.args...)})
		var got []string
		for _, labels := range []map[string]string{
			{"zone": "a", "quotient.dev/managed": "true", "nvidia.com/gpu.present": "true"}, {"zone": "b"}, {"zone": "c", "nvidia.com/gpu.present": "true"},
		} {
			labels[corev1.LabelOSStable] = "linux"
			matches, err := affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
			must(t, err)
			if matches {
				got = append(got, labels["zone"])
			}
		}
		equal(t, "the nodes "+name, c.want, got)
	}
}
