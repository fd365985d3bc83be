package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
)

const (
	clients = 32
	// roomy is a quota that every burst fits.
	roomy = "total: {requests: {tflops: 10000000, vram: 1000Ti}, maxWorkers: 100000}"
)

// rig is one sandbox.
type rig struct {
	*sandbox.Sandbox
	ctx   context.Context
	dir   string
	api   client.Client
	typed *kubernetes.Clientset
}

func start(ctx context.Context, nodes, replicas int) *rig {
	dir, err := os.MkdirTemp("", "quotient-bench-")
	check(err)
	began := time.Now()
	r := &rig{ctx: ctx, dir: dir}
	r.Sandbox, err = sandbox.Start(ctx, sandbox.Options{Dir: dir, Nodes: fmt.Sprint(nodes, ":8:H100"), Replicas: replicas, Quotient: *quotient, Profile: true})
	check(err)
	progress("  a sandbox of %d nodes started in %.0f s", nodes, time.Since(began).Seconds())
	config := r.Config()
	config.WarningHandler = rest.NoWarnings{}
	scheme, err := manager.Scheme()
	check(err)
	r.api, err = client.New(config, client.Options{Scheme: scheme})
	check(err)
	config.ContentType = runtime.ContentTypeProtobuf
	r.typed = kubernetes.NewForConfigOrDie(config)
	return r
}

func (r *rig) close() {
	r.Stop()
	_ = os.RemoveAll(r.dir) // It is in the folder for temporary files.
}

func (r *rig) read(elements ...string) string {
	text, err := os.ReadFile(filepath.Join(append([]string{r.dir}, elements...)...))
	check(err)
	return string(text)
}

func (r *rig) await(what string, pause time.Duration, done func() bool) {
	if err := wait.PollUntilContextTimeout(r.ctx, pause, 10*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }); err != nil {
		check(fmt.Errorf("waiting for %s: %w", what, err))
	}
}

// together has this many clients make n calls between them, and returns the first error.
func together(clients, n int, call func(i int) error) error {
	var group errgroup.Group
	var next atomic.Int64
	for range clients {
		group.Go(func() (err error) {
			for i := int(next.Add(1)) - 1; i < n && err == nil; i = int(next.Add(1)) - 1 {
				err = call(i)
			}
			return err
		})
	}
	return group.Wait()
}

// addNamespace makes one that takes pods. Quotient leaves an ignored one alone.
func (r *rig) addNamespace(name string, ignored bool) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1alpha1.LabelIgnore: fmt.Sprint(ignored)}}}
	if err := r.api.Create(r.ctx, namespace); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(r.api.Create(r.ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}}))
}

func (r *rig) addQuota(namespace, spec string) error {
	quota := objects.Quota("q", spec)
	quota.Namespace = namespace
	return r.api.Create(r.ctx, quota)
}

// addTeam makes a namespace under a quota that is in force.
func (r *rig) addTeam(name, spec string) {
	check(r.addNamespace(name, false))
	check(r.addQuota(name, spec))
	r.awaitCounted(name, 0)
}

// counted reports whether a quota is in force with this many pods, and nothing reserved.
func counted(q *v1alpha1.GPUResourceQuota, pods int) bool {
	return meta.IsStatusConditionTrue(q.Status.Conditions, v1alpha1.ConditionReady) && int(q.Status.Used.Workers) == pods && q.Status.Reserved.Workers == 0
}

func (r *rig) quota(namespace string) *v1alpha1.GPUResourceQuota {
	q := &v1alpha1.GPUResourceQuota{}
	check(r.api.Get(r.ctx, client.ObjectKey{Namespace: namespace, Name: "q"}, q))
	return q
}

func (r *rig) awaitCounted(namespace string, pods int) {
	r.await(fmt.Sprintf("%d pods to be counted in %s", pods, namespace), 100*time.Millisecond, func() bool { return counted(r.quota(namespace), pods) })
}

func (r *rig) create(namespace string, pod *corev1.Pod, dryRun ...string) error {
	_, err := r.typed.CoreV1().Pods(namespace).Create(r.ctx, pod, metav1.CreateOptions{DryRun: dryRun})
	return err
}

// burst creates n pods, and gives how many that was in a second.
func (r *rig) burst(namespace string, n int, ask func(i int) objects.PodOption) float64 {
	began := time.Now()
	check(together(clients, n, func(i int) error { return r.create(namespace, objects.Pod(fmt.Sprint("p-", i), ask(i))) }))
	return float64(n) / time.Since(began).Seconds()
}

// empty deletes a namespace's pods, and lets the cluster finish with them.
func (r *rig) empty(namespace string) {
	r.await("the pods to be deleted", time.Second, func() bool { // The API server gives up after a minute.
		return r.typed.CoreV1().Pods(namespace).DeleteCollection(r.ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}) == nil
	})
	time.Sleep(2 * time.Second)
}

// share returns pods of several sizes, in Quotient's own dialect.
func share(i int) objects.PodOption {
	return objects.Annotated(v1alpha1.AnnotationTFlopsRequest, fmt.Sprint(50+50*(i%4)), v1alpha1.AnnotationVRAMRequest, fmt.Sprint(4+4*(i%5), "Gi"))
}

func plain(int) objects.PodOption { return objects.Limits("cpu", "1") }
