package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/objects"
)

// podsEach is the number of pods of each namespace, and on each node.
const podsEach = 50

// size is what was measured of one cluster.
type size struct{ memory, withPlain, extender, startUp, cost, writes samples }

func growth(ctx context.Context, t *table) {
	small, large := measureSize(ctx, 100), measureSize(ctx, 1000)
	const against = ", 50,000 pods on 1,000 nodes against a tenth"
	t.row("The controller's peak MiB"+against, large.memory, small.memory, atMost(180))
	t.row("The extender's peak MiB"+against, large.extender, small.extender, atMost(180))
	t.row("Seconds until a new leader has counted"+against, large.startUp, small.startUp, atMost(6))
	t.row("The controller's CPU ms for each pod that it admits"+against, large.cost, small.cost, ratioAtMost(1.5))
	t.row("Writes in a minute at rest, but for Leases and usage records"+against, large.writes, small.writes, atMost(0))
	t.row("The controller's peak MiB with as many pods again that want no GPU, against without", large.withPlain, large.memory, target{})
}

func nameOf(i int) string { return fmt.Sprint("team-", i) }

// measureSize has as many namespaces as nodes. Its schedulers are stopped, which leaves the cores to the controller.
func measureSize(ctx context.Context, nodes int) (s size) {
	r := start(ctx, nodes, 1)
	defer r.close()
	r.addTeam(team, roomy)
	check(r.create(team, objects.Pod("model", share(0), objects.Labelled("app", "model", "pod-template-hash", "5d8f7c9b64"))))
	var model *corev1.Pod
	r.await("a pod to copy", 100*time.Millisecond, func() bool {
		var err error
		model, err = r.typed.CoreV1().Pods(team).Get(ctx, "model", metav1.GetOptions{})
		check(err)
		return model.Spec.NodeName != ""
	})
	r.empty(team)
	r.Suspend("kube-scheduler", "quotient-kube-scheduler", extender)
	r.fill(nodes, model)

	for range *rounds {
		s.startUp = append(s.startUp, r.restartController(nodes))
		time.Sleep(5 * time.Second)
		before := r.cpuSeconds(leader)
		r.burst(team, burstSize, share)
		s.cost = append(s.cost, 1000*(r.cpuSeconds(leader)-before)/burstSize)
		r.empty(team)
		s.memory = append(s.memory, r.peakMiB(leader))
		progress("  counted in %s s, %s ms a pod, %s MiB", s.startUp, s.cost, s.memory)
	}
	r.profile(fmt.Sprint("growth-", nodes), leader, "heap?gc=1")

	check(r.Suspend("kube-scheduler", "quotient-kube-scheduler", extender)(ctx))
	time.Sleep(30 * time.Second)
	before := r.writes()
	time.Sleep(time.Minute)
	s.writes = samples{0}
	for resource, n := range r.writes() {
		if resource != "leases" && resource != "gpuusages" && n > before[resource] {
			progress("  at rest: %.0f writes of %s", n-before[resource], resource)
			s.writes[0] += n - before[resource]
		}
	}
	s.extender = samples{r.peakMiB(extender)}
	r.profile(fmt.Sprint("growth-", nodes), extender, "heap?gc=1")

	r.Suspend("kube-scheduler", "quotient-kube-scheduler", extender)
	check(together(clients, nodes*podsEach, func(i int) error { return r.create(nameOf(i%nodes), objects.Pod(fmt.Sprint("plain-", i), plain(i))) }))
	r.restartController(nodes)
	r.burst(team, burstSize, share)
	s.withPlain = samples{r.peakMiB(leader)}
	return s
}

// fill copies a pod that Quotient has admitted and bound onto every node, since to schedule them all would take too long.
// Each namespace has five sizes and labels of its own. The webhooks and the policy that refuses copies are away meanwhile.
func (r *rig) fill(nodes int, model *corev1.Pod) {
	var gpuNodes v1alpha1.GPUNodeList
	check(r.api.List(r.ctx, &gpuNodes))
	_, modelsCard, _ := strings.Cut(model.Annotations[v1alpha1.AnnotationAllocation], `"uuid":"`)
	modelsCard, _, _ = strings.Cut(modelsCard, `"`)
	check(together(clients, nodes, func(i int) error { return r.addNamespace(nameOf(i), false) }))
	named := metav1.ObjectMeta{Name: manifests.Configuration}
	guards := []client.Object{
		&registrationv1.MutatingWebhookConfiguration{ObjectMeta: named}, &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: named},
		&registrationv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "quotient-allocations"}},
	}
	for _, o := range guards {
		check(r.api.Get(r.ctx, client.ObjectKeyFromObject(o), o))
		check(r.api.Delete(r.ctx, o))
	}
	time.Sleep(2 * time.Second)
	check(together(clients, nodes*podsEach, func(i int) error {
		namespace, turn := i%nodes, i/nodes
		node, workload := &gpuNodes.Items[(namespace+turn)%nodes], namespace*5+turn%5
		change := strings.NewReplacer(modelsCard, node.Status.GPUs[turn%8].UUID, "4Gi", fmt.Sprint(1025+workload, "Mi"))
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: fmt.Sprintf("workload-%d-5d8f7c9b64-", workload)}, Spec: model.Spec}
		objects.Labelled("app", fmt.Sprint("workload-", workload), "pod-template-hash", "5d8f7c9b64")(pod)
		for key, value := range model.Annotations {
			objects.Annotated(key, change.Replace(value))(pod)
		}
		pod.Spec.NodeName = node.Name
		return r.create(nameOf(namespace), pod)
	}))
	for _, o := range guards {
		o.SetResourceVersion("")
		check(r.api.Create(r.ctx, o))
	}
	r.await("the pods to run and be measured", 5*time.Second, func() bool {
		check(r.api.List(r.ctx, &gpuNodes))
		measured := 0
		for i := range gpuNodes.Items {
			measured += len(gpuNodes.Items[i].Status.Pods)
		}
		return measured == nodes*podsEach
	})
	check(together(clients, nodes, func(i int) error { return r.addQuota(nameOf(i), roomy) }))
	r.awaitAllCounted(nodes)
	progress("  %d pods run", nodes*podsEach)
}

func (r *rig) awaitAllCounted(namespaces int) {
	r.await("every namespace to be counted", 500*time.Millisecond, func() bool {
		var quotas v1alpha1.GPUResourceQuotaList
		check(r.api.List(r.ctx, &quotas))
		done := 0
		for i := range quotas.Items {
			if q := &quotas.Items[i]; counted(q, podsEach) && q.Status.Conditions[0].ObservedGeneration == q.Generation {
				done++
			}
		}
		return done == namespaces
	})
	// A ledger opens only after its quota is Ready, and the next leader must not be timed on those writes.
	r.await("every ledger to open", 500*time.Millisecond, func() bool {
		var ledgers v1alpha1.GPULedgerList
		check(r.api.List(r.ctx, &ledgers))
		return !slices.ContainsFunc(ledgers.Items, func(l v1alpha1.GPULedger) bool { return l.Spec.State != v1alpha1.LedgerOpen })
	})
}

// restartController returns the seconds from a controller's start until its log says that it has counted. It must have read every
// ledger by then. To watch those reads meanwhile would take a quarter of a core.
func (r *rig) restartController(namespaces int) float64 {
	const reads = `apiserver_request_total\{.*resource="gpuledgers".*verb="GET"`
	terms := func() int { return strings.Count(r.read("logs", leader+".log"), "Counted every namespace") }
	resume := r.Suspend(leader)
	readsBefore, termsBefore, began := r.counter(reads), terms(), time.Now()
	check(resume(r.ctx))
	r.await("every namespace to be counted", 100*time.Millisecond, func() bool { return terms() > termsBefore })
	took := time.Since(began).Seconds()
	if n := r.counter(reads) - readsBefore; n < float64(namespaces) {
		check(fmt.Errorf("the leader says that it has counted, and has read %.0f of %d ledgers", n, namespaces))
	}
	return took
}
