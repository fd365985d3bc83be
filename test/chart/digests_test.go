package chart

import (
	"slices"
	"strings"
	"testing"
)

func digest(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }

func TestEveryImageCanBePinnedByItsDigest(t *testing.T) {
	pinned := []string{
		"image.tag=v1", "image.digest=" + digest("1"), "image.agentDigest=" + digest("2"),
		"scheduler.kubeScheduler.tag=v1.34.3", "scheduler.kubeScheduler.digest=" + digest("3"),
	}
	for mps, args := range map[string][]string{
		"v1@" + digest("2"): nil,
		"7@" + digest("4"):  {"limits.mps.tag=7", "limits.mps.digest=" + digest("4")},
		"v0":                {"limits.mps.tag=v0"},
	} {
		got := map[string]string{}
		for _, pod := range podsOf(t, render(t, slices.Concat(pinned, args)...)) {
			for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				got[c.Name] = c.Image
			}
		}
		static := "quotient.local/quotient:v1@" + digest("1")
		equal(t, "the images", map[string]string{
			"version": static, "controller": static, "extender": static, "kube-scheduler": "registry.k8s.io/kube-scheduler:v1.34.3@" + digest("3"),
			"agent": "quotient.local/quotient-agent:v1@" + digest("2"), "mps": "quotient.local/quotient-agent:" + mps,
		}, got)
	}
}

func TestABadDigestIsRefusedWithItsRemedy(t *testing.T) {
	const form = "which is not a digest. Write sha256: and 64 hexadecimal digits"
	for name, c := range map[string]struct{ args, want []string }{
		"cut short":      {[]string{"image.digest=" + digest("a")[:19]}, []string{"image.digest is", form}},
		"no algorithm":   {[]string{"image.agentDigest=" + strings.Repeat("a", 64)}, []string{"image.agentDigest is", form}},
		"in upper case":  {[]string{"limits.mps.digest=" + digest("A")}, []string{"limits.mps.digest is", form}},
		"with its image": {[]string{"scheduler.kubeScheduler.digest=kube-scheduler@" + digest("a")}, []string{"kubeScheduler.digest is", form}},
		"in the tag":     {[]string{"image.tag=v1@" + digest("a")}, []string{"/image/tag"}},
		"one for both":   {[]string{"image.digest=" + digest("a"), "image.agentDigest=" + digest("a")}, []string{"Give each image its own"}},
		"of no version":  {[]string{"scheduler.kubeScheduler.digest=" + digest("a")}, []string{"set scheduler.kubeScheduler.tag"}},
		"of no MPS tag":  {[]string{"limits.mps.digest=" + digest("a")}, []string{"set limits.mps.tag"}},
	} {
		expectRefusal(t, name, c.args, c.want)
	}
}
