package scheduler

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"quotient.dev/quotient/test/objects"
)

// BenchmarkFilter has nodes of ten kinds, so what grows with their number is only the reading of their names.
func BenchmarkFilter(b *testing.B) {
	prefers := func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.ScheduleAnyway}}
	}
	for _, nodes := range []int{100, 1000, 5000} {
		c := newCluster(b)
		for i := range nodes {
			c.publish(objects.ManagedNode(fmt.Sprint("node-", i), 8, objects.Card))
			if i%10 > 0 {
				c.run(fmt.Sprint("running-", i), fmt.Sprint(i%10, "Gi"), c.nodes[i])
			}
		}
		c.create("fits", "4Gi")
		c.create("prefers", "4Gi", prefers)
		c.create("refused", "25Gi")
		for _, name := range []string{"fits", "prefers", "refused"} {
			body := encode(b, extenderv1.ExtenderArgs{Pod: c.api.pod(name), NodeNames: &c.nodes})
			b.Run(fmt.Sprintf("%s/%d", name, nodes), func(b *testing.B) {
				for b.Loop() {
					equal(b, "the status", http.StatusOK, serve(c.handler, http.MethodPost, "/filter", body).Code)
				}
			})
		}
	}
}
