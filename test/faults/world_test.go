//go:build faults

// Package faults has tenants use a sandbox while faults strike, and then has package history check all that was written.
// `make test-faults` runs it.
package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/faults/history"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/objects"
	"quotient.dev/quotient/test/sandbox"
)

var quotient = flag.String("quotient", "../../bin/quotient", "the path of that program")

var must, eventually = expect.Must, expect.Eventually

// The quotas add up to a little more than the cards, so pods wait for both.
const (
	hardware = "3:2:Small=100/24Gi,1:2:Big=300/48Gi"
	caps     = "total: {requests: {tflops: 350, vram: 64Gi}, maxWorkers: 10}"
	urgent   = "urgent"
)

// The tenants whose caps are in GPUs. Only the second has ResourceClaims, beside its pods.
const (
	byModel = "by-model"
	claimed = "claimed"
)

// ganged is the tenant that runs gangs, and metered the one whose hours run out.
const (
	ganged  = "ganged"
	metered = "metered"
)

// olderTenants is the number of tenants, from the first, that need nothing which the last release lacks.
const olderTenants = 4

var (
	nodes   = []string{"small-0", "small-1", "small-2", "big-0"}
	tenants = []struct{ name, quota string }{
		{"denied", caps}, {"queued", "enforcement: Queue\n" + caps}, {"preempted", "enforcement: Queue\nqueue: {preemption: LowerPriority}\n" + caps}, {"edited", caps},
		{byModel, `total: {requests: {tflops: 800, vram: 160Gi}, maxWorkers: 20, gpus: {Small: "1.25", other: "0.5", any: "1.5"}}`},
		{claimed, `total: {requests: {tflops: 550, vram: 160Gi}, maxWorkers: 20, gpus: {T4: 3, L4: 2, other: "0.5"}}`},
		{metered, `total: {requests: {tflops: 350, vram: 64Gi}, maxWorkers: 4, hours: {gpus: {any: "0.002"}}}`},
		{ganged, "enforcement: Queue\nqueue: {preemption: LowerPriority}\n" + caps},
	}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	debug.SetGCPercent(300)
	m.Run()
	if searched.seeds > 0 {
		fmt.Println(&searched)
	}
}

// world is a sandbox of one test's own, with two replicas and the tenants' quotas.
type world struct {
	*sandbox.Sandbox
	t        *testing.T
	dir      string
	api      client.Client
	links    map[string]*link
	recorder recorder
	// state is the checker's, as of the last replay.
	state *history.State
	cpu   cpuMeter
	// outdated holds the names of the replicas that run the last release.
	outdated sync.Map
	// hasNewerFeatures is true once there are teams, and the quotas of all tenants.
	hasNewerFeatures bool
	// seed is the tenants', and stops has a function for each that works.
	seed  uint64
	stops []func()
	// findings holds what the checker has found, which is repeated after the long logs of all seeds.
	findings []string
	// hurried is true once the tenants no longer heed -slowdown.
	hurried atomic.Bool
	// outages is odd while the API server is away.
	outages atomic.Int64
	// denied counts the refusals by a quota, of which some are of pods by a cap in GPUs or in hours, and some of claims.
	denied, deniedByModel, deniedByHours, deniedClaims atomic.Int64
	// thawed waits for the processes that are frozen, and healed for the nodes that have failed.
	thawed, healed sync.WaitGroup
}

// starting lets few sandboxes start at once. A start takes a whole core, and many together would cost those that run their Leases.
var starting = make(chan struct{}, max(runtime.NumCPU()/2, 2))

func newWorld(t *testing.T, onLastRelease bool) *world {
	t.Helper()
	starting <- struct{}{}
	defer func() { <-starting }()
	dir, err := os.MkdirTemp("", "quotient-faults-")
	must(t, err)
	w := &world{t: t, dir: dir, links: map[string]*link{}, state: history.Replay(nil), cpu: cpuMeter{commands: map[string][]*exec.Cmd{}}}
	options := sandbox.Options{
		Dir: dir, Nodes: hardware, Replicas: 2, Quotient: *quotient,
		Intercept: func(account string, next http.RoundTripper) http.RoundTripper {
			w.links[account] = &link{cuts: make(chan struct{})}
			return linked{w.links[account], next}
		},
		BeforeStart: func(name string, cmd *exec.Cmd) {
			w.useLastRelease(name, cmd)
			saveCPU(name, cmd)
			w.cpu.add(name, cmd)
		},
	}
	if onLastRelease {
		options.Manifests = os.DirFS(w.startOnLastRelease())
	}
	w.Sandbox, err = sandbox.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() {
		w.thawed.Wait()
		w.healed.Wait()
		w.Stop()
		if t.Log("CPU:", &w.cpu); t.Failed() {
			t.Log("the sandbox's logs and the whole history are in", w.path("logs"))
			must(t, os.WriteFile(w.path("logs", "history.log"), []byte(textOf(w.recorder.entries)), 0o600))
		} else {
			must(t, os.RemoveAll(dir))
		}
	})
	w.api = w.clientFor(rest.ImpersonationConfig{})
	w.recorder.watches = w.links["quotient-controller"]
	w.record(0)
	t.Cleanup(func() { w.recorder.stop() })

	w.create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: urgent}, Value: 100})
	for i, tn := range tenants {
		if w.addNamespace(tn.name, nil); i < olderTenants {
			w.addQuota(tn.name, tn.quota)
		}
	}
	if !onLastRelease {
		w.addNewerFeatures()
	}
	w.awaitRest()
	return w
}

func (w *world) addNewerFeatures() {
	w.publishDevices()
	for _, tn := range tenants[olderTenants:] {
		w.addQuota(tn.name, tn.quota)
	}
	w.addTeams()
	w.hasNewerFeatures = true
}

// create also gets through while a webhook is down.
func (w *world) create(object client.Object) {
	w.t.Helper()
	eventually(w.t, func() error { return client.IgnoreAlreadyExists(w.api.Create(w.t.Context(), object)) })
}

func (w *world) addQuota(namespace, spec string) {
	quota := objects.Quota("q", spec)
	quota.Namespace = namespace
	w.create(quota)
}

func (w *world) addNamespace(name string, labels map[string]string) {
	must(w.t, w.api.Create(w.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}))
	must(w.t, client.IgnoreAlreadyExists(w.api.Create(w.t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}})))
}

func (w *world) clientFor(who rest.ImpersonationConfig) client.Client {
	scheme, err := manager.Scheme()
	must(w.t, err)
	config := w.Config()
	config.Impersonate, config.WarningHandler = who, rest.NoWarnings{}
	c, err := client.New(config, client.Options{Scheme: scheme})
	must(w.t, err)
	return c
}

// signal returns os.ErrNotExist or ESRCH for a process that is between two starts.
func (w *world) signal(name string, signal syscall.Signal) error {
	pid, err := sandbox.PID(w.dir, name)
	if err != nil {
		return err
	}
	return syscall.Kill(pid, signal)
}

// restWithin has room for a successor to wait out a lost ledger's 90 s, on a busy machine.
const restWithin = 4 * time.Minute

// awaitRest waits until nothing is unsettled.
func (w *world) awaitRest() {
	w.t.Helper()
	var problems []string
	err := wait.PollUntilContextTimeout(w.t.Context(), time.Second, restWithin, true, func(context.Context) (bool, error) {
		problems = w.replay().Unsettled()
		return len(problems) == 0, nil
	})
	if err != nil {
		w.fail("the cluster does not come to rest:\n%s", strings.Join(problems, "\n"))
	}
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Errorf(format, args...)
	w.findings = append(w.findings, fmt.Sprintf(format, args...))
}

func textOf(entries []history.Entry) string {
	var all strings.Builder
	for _, e := range entries {
		fmt.Fprintln(&all, e)
	}
	return all.String()
}

// report fails the test with the first violation and what led up to it.
func (w *world) report() {
	const shown = 60
	w.t.Helper()
	entries := w.history()
	end := len(entries)
	if violations := w.state.Violations; len(violations) > 0 {
		end = violations[0].Entry + 1
		w.fail("%d violation(s), the first: %s", len(violations), violations[0].Text)
	}
	if w.t.Failed() {
		w.t.Logf("the writes up to there:\n%s", textOf(entries[max(end-shown, 0):end]))
	}
}

// background calls f again and again, with this pause, until stop is called.
func background(ctx context.Context, f func(context.Context), pause time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, f, pause) })
	return func() {
		cancel()
		running.Wait()
	}
}

func betweenStarts(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ESRCH)
}
