package main

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

const (
	team      = "team"
	burstSize = 3000
	// webhookCalls counts those of Quotient's webhooks.
	webhookCalls = `apiserver_admission_webhook_admission_duration_seconds_count\{name="[a-z-]+\.quotient\.dev"`
)

// withoutSchedulers leaves the cores to admission.
func (r *rig) withoutSchedulers() { r.Suspend("kube-scheduler", "quotient-kube-scheduler") }

func admission(ctx context.Context, t *table) {
	r := start(ctx, 10, 1)
	defer r.close()
	r.compareCreates(t, "admission", "one replica", false)

	calls := func(ask func(int) objects.PodOption) samples {
		before := r.counter(webhookCalls)
		r.burst(team, 200, ask)
		r.empty(team)
		return samples{r.counter(webhookCalls) - before}
	}
	t.row("Webhook calls for 200 pods without a GPU, against 200 with one", calls(plain), calls(share), atMost(0))
}

func replicas(ctx context.Context, t *table) {
	r := start(ctx, 10, 2)
	defer r.close()
	r.compareCreates(t, "replicas", "two replicas", true)
}

func (r *rig) compareCreates(t *table, part, setting string, balanced bool) {
	r.withoutSchedulers()
	r.addTeam(team, roomy)
	r.addResourceQuota("100000")
	defer r.addFloorWebhooks(balanced)()
	var writes, theirWrites samples
	side := func(namespace string, ask func(int) objects.PodOption, resource string, writes *samples, processes ...string) func() float64 {
		r.burst(namespace, 300, ask) // It opens the connections.
		r.empty(namespace)
		return func() (rate float64) {
			series := `apiserver_request_total\{.*resource="` + resource + `".*verb="PUT"`
			before := r.counter(series)
			r.spend(part+"-"+namespace, 5*time.Second, func() { rate = r.burst(namespace, burstSize, ask) }, processes...)
			time.Sleep(time.Second)
			*writes = append(*writes, (r.counter(series)-before)/burstSize)
			r.empty(namespace)
			return rate
		}
	}
	quotient, stock := side(team, share, "gpuledgers", &writes, apiServer, "etcd", leader), side(baseline, wholeGPU, "resourcequotas", &theirWrites, apiServer, "etcd")
	ours, theirs := alternate(quotient, stock)
	t.row("Creates a second, "+setting+", against ResourceQuota behind a fixed patch", ours, theirs, ratioAtLeast(0.85))
	t.row("Ledger writes a pod, refused ones too, against ResourceQuota's", writes, theirWrites, atMost(0.25))
}

// freeing deletes the one pod of a full quota, and waits until another would be admitted.
func freeing(ctx context.Context, t *table) {
	const deletions = 100
	r := start(ctx, 10, 1)
	defer r.close()
	r.withoutSchedulers()
	r.addTeam(team, "total: {maxWorkers: 1}")
	r.addResourceQuota("1")
	side := func(namespace string, ask objects.PodOption, settle func()) func() float64 {
		return func() float64 {
			var waits samples
			for i := range deletions {
				pod := objects.Pod(fmt.Sprint("p-", i), ask)
				pod.Namespace = namespace
				check(r.create(namespace, pod))
				settle()
				began := time.Now()
				check(client.IgnoreNotFound(r.api.Delete(ctx, pod)))
				r.await("room", 5*time.Millisecond, func() bool {
					err := r.create(namespace, objects.Pod("next", ask), metav1.DryRunAll)
					if !apierrors.IsForbidden(err) {
						check(err)
					}
					return err == nil
				})
				waits = append(waits, time.Since(began).Seconds())
			}
			return waits.quantile(0.99)
		}
	}
	// Every other pod goes before it has been counted.
	counts := false
	ours, theirs := alternate(side(team, objects.Annotated(v1alpha1.AnnotationVRAMRequest, "4Gi"), func() {
		if counts = !counts; counts {
			r.awaitCounted(team, 1)
		}
	}), side(baseline, wholeGPU(0), func() {}))
	t.row("Seconds until a deleted pod's quota is free, 99th percentile, against ResourceQuota", ours, theirs, atMost(1))
}
