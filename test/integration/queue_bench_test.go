package integration

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// quotientsWrites matches the API server's counts of what the controller can write. The benchmark itself only creates and deletes.
var quotientsWrites = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(?:(?:pods|gpuledgers|gpuresourcequotas)",.*verb="(?:PUT|PATCH)|events",.*verb="(?:POST|PATCH))".*\} (\S+)$`)

// BenchmarkQueue frees the room of one pod at a time, with a short queue and a long one, and then changes nothing for a while.
func BenchmarkQueue(b *testing.B) {
	const room = 10
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	api, err := kubernetes.NewForConfig(cluster.Config())
	check(err)
	writes := func() (sum float64) {
		time.Sleep(3 * time.Second) // The status follows within two.
		text, err := api.RESTClient().Get().AbsPath("/metrics").DoRaw(b.Context())
		check(err)
		for _, match := range quotientsWrites.FindAllSubmatch(text, -1) {
			n, err := strconv.ParseFloat(string(match[1]), 64)
			check(err)
			sum += n
		}
		return sum
	}
	for _, length := range []int{250, 5000} {
		b.Run(fmt.Sprint("queued=", length), func(b *testing.B) {
			ctx, namespace := b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}
			check(admin.Create(ctx, namespace))
			team := client.NewNamespacedClient(admin, namespace.Name)
			check(client.IgnoreAlreadyExists(team.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}})))
			check(team.Create(ctx, objects.Quota("q", fmt.Sprintf("enforcement: Queue\ntotal: {maxWorkers: %d}", room))))
			writes()
			check(errors.Join(concurrently(8, length+room, func(i int) error {
				return team.Create(ctx, objects.Pod(fmt.Sprint("p-", i), unscheduled))
			})...))
			before := writes()
			var list corev1.PodList
			check(team.List(ctx, &list))
			released := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return workload.Gated(&pod) })
			changes, err := admin.Watch(ctx, &corev1.PodList{}, client.InNamespace(namespace.Name), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
			check(err)
			defer changes.Stop()

			var waits []float64
			for b.Loop() {
				began := time.Now()
				check(team.Delete(ctx, &released[0]))
				for released = released[1:]; len(released) < room; {
					if pod := (<-changes.ResultChan()).Object.(*corev1.Pod); pod.DeletionTimestamp == nil && !workload.Gated(pod) {
						released = append(released, *pod)
					}
				}
				waits = append(waits, time.Since(began).Seconds())
			}
			after := writes()
			slices.Sort(waits)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric((after-before)/float64(b.N), "writes/release")
			b.ReportMetric(writes()-after, "writes-at-rest")
			b.ReportMetric(waits[len(waits)/2], "median-s")
			b.ReportMetric(waits[len(waits)-1], "longest-s")
		})
	}
}
