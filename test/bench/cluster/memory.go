package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// capMiB is the memory that no input may take the controller past.
const capMiB = 150

// startCapped starts a sandbox whose controller runs in a memory cgroup. Where none can be made, only its peak is judged.
func startCapped(ctx context.Context) (r *rig, stop func()) {
	group, err := makeCgroup()
	if err != nil {
		progress("  the controller runs without a cap: %v", err)
		r = start(ctx, 10, 1)
		return r, r.close
	}
	progress("  the controller is capped at %d MiB by %s", capMiB, group)
	program, err := filepath.Abs(*quotient)
	check(err)
	// The controller joins the group before it starts, so that all its memory is charged there.
	script, err := os.CreateTemp("", "quotient-capped-")
	check(err)
	_, err = fmt.Fprintf(script, "#!/bin/sh\nif [ \"$1\" = controller ]; then echo $$ > '%s/cgroup.procs' || exit; fi\nexec '%s' \"$@\"\n", group, program)
	check(errors.Join(err, script.Chmod(0o700), script.Close()))
	remove := func() { _, _ = os.Remove(script.Name()), os.Remove(group) } // Both are harmless if they stay.
	*quotient = script.Name()
	defer func() {
		if *quotient = program; r == nil {
			remove()
		}
	}()
	r = start(ctx, 10, 1)
	return r, func() {
		r.close()
		remove()
	}
}

// makeCgroup returns the folder of a new cgroup with the cap: below this process's own under cgroup v1, and beside it under v2.
func makeCgroup() (string, error) {
	self, err := procfs.Self()
	if err != nil {
		return "", err
	}
	groups, err := self.Cgroups()
	if err != nil || len(groups) == 0 {
		return "", errors.Join(errors.New("this process is in no cgroup"), err)
	}
	parent, limit := filepath.Join("/sys/fs/cgroup", filepath.Dir(groups[0].Path)), "memory.max"
	if i := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, "memory") }); i >= 0 {
		parent, limit = filepath.Join("/sys/fs/cgroup/memory", groups[i].Path), "memory.limit_in_bytes"
	}
	group, err := os.MkdirTemp(parent, "quotient-bench-")
	if err != nil {
		return "", err
	}
	file, err := os.OpenFile(filepath.Join(group, limit), os.O_WRONLY, 0)
	if err == nil {
		_, err = fmt.Fprint(file, capMiB<<20)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return "", errors.Join(err, os.Remove(group))
	}
	return group, nil
}

// judgeMemory adds the controller's peak during a load to the table, and reports how often it was restarted, as by the cap.
func (r *rig) judgeMemory(t *table, what string, load func()) (restarts int) {
	// Linux then counts the peak from what is resident now. If that fails, the peak includes the earlier loads.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", r.process(leader).PID), []byte("5"), 0)
	before, began, stop := r.peakMiB(leader), time.Now(), r.followPeaks(leader)
	load()
	time.Sleep(200 * time.Millisecond) // The peak is sampled.
	peaks := stop()
	progress("  %s: %.0f MiB in %.0f s", what, slices.Max(peaks), time.Since(began).Seconds())
	t.row(what+": the controller's peak MiB, against before", samples{slices.Max(peaks)}, samples{before}, atMost(capMiB))
	return len(peaks) - 1
}

// A bloat adds n of something that takes far more memory than bytes.
type bloat struct {
	name string
	add  func(pod *corev1.Pod, n int)
	// within is the n that just passes the limits of a create, and most the n that fills 3 MiB.
	within, most int
}

var bloats = []bloat{
	{"containers", func(pod *corev1.Pod, n int) {
		pod.Spec.Containers = append(pod.Spec.Containers, make([]corev1.Container, n)...)
	}, 9900, 110_000},
	{"sidecars", func(pod *corev1.Pod, n int) {
		for i := range n {
			objects.Sidecar(fmt.Sprint("s", i))(pod)
		}
	}, 4900, 40_000},
	{"variables", func(pod *corev1.Pod, n int) { pod.Spec.Containers[0].Env = make([]corev1.EnvVar, n) }, 9900, 250_000},
	{"long variables", func(pod *corev1.Pod, n int) {
		pod.Spec.Containers[0].Env = slices.Repeat([]corev1.EnvVar{{Name: "A", Value: strings.Repeat("x", 280)}}, n)
	}, 9900, 10_100},
	{"volumes", func(pod *corev1.Pod, n int) { pod.Spec.Volumes = make([]corev1.Volume, n) }, 9900, 250_000},
	{"tolerations", func(pod *corev1.Pod, n int) { pod.Spec.Tolerations = make([]corev1.Toleration, n) }, 9900, 1000_000},
	{"affinity terms", func(pod *corev1.Pod, n int) { requireTerms(pod, make([]corev1.NodeSelectorTerm, n)) }, 9900, 1000_000},
	{"affinity terms that are each narrowed", func(pod *corev1.Pod, n int) {
		pod.Spec.NodeName = strings.Repeat("n", 253)
		requireTerms(pod, slices.Repeat([]corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "a", Operator: "Exists"}}}}, n))
	}, 4900, 50_000},
	{"affinity terms that are each kept to a price", func(pod *corev1.Pod, n int) {
		pod.Annotations, pod.Spec.SchedulerName = nil, "another"
		objects.Limits("nvidia.com/gpu", "1")(pod)
		requireTerms(pod, slices.Repeat([]corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "a", Operator: "DoesNotExist"}}}}, n))
	}, 4900, 50_000},
	{"managedFields", func(pod *corev1.Pod, n int) { pod.ManagedFields = make([]metav1.ManagedFieldsEntry, n) }, 9900, 1000_000},
	{"annotations", func(pod *corev1.Pod, n int) {
		for i := range n {
			pod.Annotations[fmt.Sprint(i)] = ""
		}
	}, 49_900, 250_000},
	{"limits", func(pod *corev1.Pod, n int) {
		limits := objects.ResourceList("cpu", "1")
		for i := range n {
			limits[corev1.ResourceName(fmt.Sprint("a/", i))] = limits["cpu"]
		}
		pod.Spec.Containers[0].Resources.Limits = limits
	}, 49_900, 200_000},
}

func requireTerms(pod *corev1.Pod, terms []corev1.NodeSelectorTerm) {
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}}
}

func (b bloat) pod(n int) *corev1.Pod {
	pod := objects.Pod("p", share(0))
	b.add(pod, n)
	return pod
}

// worstInputs gives the controller the inputs that take the most memory for their size.
func (r *rig) worstInputs(t *table) {
	const team = "worst"
	r.addTeam(team, roomy)
	webhooks, restarts, wrong := r.webhookCaller(team), 0, 0
	judge := func(what string, load func()) { restarts += r.judgeMemory(t, what, load) }
	wantDenial := func(what, answer string) {
		if !strings.Contains(answer, "Quotient's limit is") {
			progress("  %s: %.200s", what, answer)
			wrong++
		}
	}

	// The API server takes seconds for each such pod, so these go straight to the webhooks, as if from many API servers.
	var largest, within []review
	for _, b := range bloats {
		for _, review := range webhooks.reviews(b.pod(b.most), b.pod(b.most*5/4)) {
			largest = append(largest, review)
			wantDenial(b.name, webhooks.send(review))
		}
		within = append(within, webhooks.reviews(b.pod(b.within), b.pod(b.within*5/4))...)
	}
	judge("Reviews of 3 MiB pods, from 64 clients", func() { webhooks.flood(largest, 64) })
	judge("Reviews just within the limits, one at a time", func() { webhooks.flood(within, 1) })
	judge("  from 320 clients", func() { webhooks.flood(within, 10*clients) })

	judge("A YAML alias, and 200,000 affinity terms", func() {
		alias := "[&a " + strings.Repeat("x", 20_000) + strings.Repeat(",*a", 5000) + "]"
		if r.create(team, objects.Pod("alias", share(0), objects.Annotated(workload.AnnotationRequiredPlugins, alias))) == nil {
			wrong++
		}
		pod := objects.Pod("terms", share(0))
		requireTerms(pod, make([]corev1.NodeSelectorTerm, 200_000))
		wantDenial("through the API server", fmt.Sprint(r.create(team, pod)))
	})

	const gpuPods = 60
	judge("Large pods and quotas that are stored", func() {
		r.storeLargePods(team, gpuPods)
		r.awaitCounted(team, gpuPods)
	})
	r.judgeMemory(t, "  listed by a new leader", func() {
		check(r.Suspend(leader)(r.ctx))
		check(r.create(team, objects.Pod("last", share(0))))
		r.awaitCounted(team, gpuPods+1)
	})
	t.row("  restarts under those inputs", samples{float64(restarts)}, nil, atMost(0))
	t.row("  inputs over a limit that were not refused for it", samples{float64(wrong)}, nil, atMost(0))
}

// storeLargePods stores, after enough small pods to make a list's pages long, pods that are each different and close to etcd's limit.
func (r *rig) storeLargePods(team string, gpuPods int) {
	text := func(i, bytes int) string { return fmt.Sprint(i, strings.Repeat("x", bytes)) }
	for _, kind := range []struct {
		name  string
		n     int
		build func(i int, pod *corev1.Pod)
	}{
		{"a", 10, func(int, *corev1.Pod) {}},
		{"terms", 3, func(_ int, pod *corev1.Pod) { requireTerms(pod, make([]corev1.NodeSelectorTerm, 600_000)) }},
		{"plain", 60, func(_ int, pod *corev1.Pod) { largest(pod) }},
		{"no-gpus", 200, func(i int, pod *corev1.Pod) {
			objects.Limits("nvidia.com/gpu", "0")(pod)
			objects.Annotated("note", text(i, 250_000))(pod)
		}},
		{"gpus", gpuPods, func(i int, pod *corev1.Pod) {
			for c := range 12 { // Each gets a claim with the whole list.
				objects.Container(fmt.Sprint("c", c), "quotient.dev/vram", "1Gi")(pod)
			}
			var models []string
			for m := range 120 {
				models = append(models, text(1000*i+m, 55))
			}
			objects.Annotated("quotient.dev/gpu-model-exclude", strings.Join(models, ","))(pod)
			values := slices.Repeat([]string{text(i, 58)}, 9000)
			requireTerms(pod, []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "a", Operator: "NotIn", Values: values}}}})
		}},
	} {
		check(together(2, kind.n, func(i int) error {
			pod := objects.Pod(fmt.Sprint(kind.name, "-", i))
			kind.build(i, pod)
			return r.create(team, pod)
		}))
	}
	check(together(2, 100, func(i int) error {
		quota := objects.Quota(fmt.Sprint("large-", i), roomy)
		quota.Namespace, quota.Annotations = team, map[string]string{"note": text(i, 250_000)}
		return r.api.Create(r.ctx, quota)
	}))
}

// review is a request for one of the webhooks.
type review struct {
	path string
	body []byte
}

// webhookCaller calls the sandbox's controller as its API server does.
type webhookCaller struct {
	ctx            context.Context
	client         *http.Client
	url, namespace string
}

func (r *rig) webhookCaller(namespace string) webhookCaller {
	var registered registrationv1.MutatingWebhookConfiguration
	check(r.api.Get(r.ctx, client.ObjectKey{Name: "quotient"}, &registered))
	config, roots := registered.Webhooks[0].ClientConfig, x509.NewCertPool()
	roots.AppendCertsFromPEM(config.CABundle)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 25}
	return webhookCaller{r.ctx, &http.Client{Transport: transport}, (*config.URL)[:strings.LastIndex(*config.URL, "/")], namespace}
}

// reviews returns those of a pod's creation and of an update, for each route of pods.
func (c webhookCaller) reviews(created, updated *corev1.Pod) []review {
	encode := func(request admissionv1.AdmissionRequest) []byte {
		request.UID, request.Namespace, request.DryRun = "review", c.namespace, new(true)
		body, err := json.Marshal(admissionv1.AdmissionReview{Request: &request})
		check(err)
		return body
	}
	create := encode(admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: runtime.RawExtension{Object: created}})
	update := encode(admissionv1.AdmissionRequest{Operation: admissionv1.Update, Object: runtime.RawExtension{Object: updated}, OldObject: runtime.RawExtension{Object: updated}})
	return []review{
		{manifests.PathMutatePod, create}, {manifests.PathValidatePod, create}, {manifests.PathReapplyPod, update}, {manifests.PathValidateUpdate, update},
	}
}

// send returns the message of a refusal, or "admitted".
func (c webhookCaller) send(r review) string {
	request, err := http.NewRequestWithContext(c.ctx, http.MethodPost, c.url+r.path, bytes.NewReader(r.body))
	check(err)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	var answer admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return err.Error()
	} else if answer.Response.Allowed {
		return "admitted"
	}
	return answer.Response.Result.Message
}

// flood sends each review at least once, and at least two for each client.
func (c webhookCaller) flood(reviews []review, clients int) {
	var mu sync.Mutex
	answers := map[string]int{}
	check(together(clients, max(len(reviews), 2*clients), func(i int) error {
		answer := strings.Map(withoutDigits, fmt.Sprintf("%.50s", c.send(reviews[i%len(reviews)])))
		mu.Lock()
		defer mu.Unlock()
		answers[answer]++
		return nil
	}))
	progress("  %v", answers)
}

func withoutDigits(r rune) rune {
	if r >= '0' && r <= '9' {
		return -1
	}
	return r
}
