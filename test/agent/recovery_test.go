//go:build linux && cgo

package agent

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gofrs/flock"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
)

// suffers checks that an agent is alive but not ready, and tells both the cluster and its probe what to do.
func (p *process) suffers(reason, remedy string) {
	n := p.node
	n.Helper()
	eventually(n, "whether the message says "+remedy, true, func() bool { return strings.Contains(n.await(reason), remedy) })
	says(n, p.probe("/readyz"), remedy)
	same(n, "/healthz", p.probe("/healthz"), "ok")
}

// recovers checks that the same process turns ready and hands out a card.
func (p *process) recovers(pod string) {
	n := p.node
	n.Helper()
	n.await("Ready")
	p.awaitProbe("/readyz")
	check(n, n.create(n.pod(pod, 1, 4)))
}

func TestAnAgentWithoutADriverWaitsForOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	check(t, n.runtime.Start())
	p := n.start()
	p.suffers("NoDriver", "--driver-root")
	p.awaitLog("Connected to the container runtime")
	n.installDriver(h100s(2))
	p.recovers("a")
	says(t, read(t, n.path("cdi", "quotient.dev-gpu.json")), uuid(0), uuid(1))
}

func TestAnAgentWithoutNRIWaitsForItAndFollowsARestart(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.installDriver(h100s(2))
	p := n.start()
	for _, pod := range []string{"a", "b"} {
		n.runtime.Stop()
		p.suffers("NoNRI", "that NRI is on")
		check(t, n.runtime.Start())
		p.recovers(pod)
	}
	eventually(t, "the VRAM that is held", "8Gi", n.held)
}

func TestAnAgentThatCannotSaveRefusesGPUsUntilItCan(t *testing.T) {
	t.Parallel()
	n := soundNode(t)
	write(t, n.path("lib"), "No mode keeps root from writing, but a file in the folder's place does.")
	p := n.start()
	p.suffers("CheckpointNotSaved", "point --state-dir at a writable folder")
	eventually(t, "whether a container is refused for the disk", true, func() bool {
		err := n.create(n.pod("a", 1, 4))
		return err != nil && strings.Contains(err.Error(), "the checkpoint cannot be saved")
	})
	check(t, os.Remove(n.path("lib")))
	p.recovers("a")
	same(t, "the number of entries on disk", len(n.entries()), 1)
	eventually(t, "whether another agent could take the folder", false, func() bool {
		lock := flock.New(filepath.Dir(n.checkpoint()), flock.SetFlag(os.O_RDONLY))
		defer lock.Close()
		locked, err := lock.TryLock()
		check(t, err)
		return locked
	})
}

// relay leads the agent's next connections to the API server while open is true, and hangs up on them otherwise.
func (n *node) relay() (open *atomic.Bool) {
	open = new(atomic.Bool)
	listener, err := new(net.ListenConfig).Listen(n.Context(), "tcp", "127.0.0.1:0")
	check(n, err)
	n.Cleanup(func() { listener.Close() })
	n.writeKubeconfig("https://" + listener.Addr().String())
	pipe := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from) // Either end may hang up.
	}
	go func() {
		for agent, err := listener.Accept(); err == nil; agent, err = listener.Accept() {
			if open.Load() {
				if server, err := new(net.Dialer).DialContext(n.Context(), "tcp", strings.TrimPrefix(cluster.Config().Host, "https://")); err == nil {
					go pipe(agent, server)
					go pipe(server, agent)
					continue
				}
			}
			agent.Close()
		}
	}()
	return open
}

func TestANewAgentWaitsForTheAPIServerAndALaterOneDoesWithoutIt(t *testing.T) {
	t.Parallel()
	n := soundNode(t)
	open := n.relay()
	p := n.start()
	p.awaitLog("that the API server can be reached")
	same(t, "/healthz", p.probe("/healthz"), "ok")
	open.Store(true)
	p.recovers("a")
	p.stop()

	open.Store(false)
	n.start().awaitProbe("/readyz")
	check(t, n.create(n.pod("b", 0, 6)))
	n.await("AgentStopped")
	open.Store(true)
	n.await("Ready")
	eventually(t, "the VRAM that is held", "10Gi", n.held)
}

func TestAnAgentBeatsUntilSIGTERMWhichMarksItsNodeNotReady(t *testing.T) {
	t.Parallel()
	n := soundNode(t)
	p := n.startWith("--heartbeat-interval=2s")
	n.await("Ready")
	renewed := func() string {
		var lease coordinationv1.Lease
		check(t, admin.Get(t.Context(), client.ObjectKey{Namespace: v1alpha1.DefaultNamespace, Name: heartbeat.LeasePrefix + n.name}, &lease))
		return lease.Spec.RenewTime.String()
	}
	first := renewed()
	eventually(t, "whether the lease was renewed", true, func() bool { return renewed() != first })
	p.stop()
	says(t, n.await("AgentStopped"), "Running pods keep their GPUs")
	same(t, "the number of cards that are still listed", len(n.gpuNode().Status.GPUs), 2)
}

func TestASecondAgentOnTheSameFolderWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	n := soundNode(t)
	first := n.start()
	n.await("Ready")
	second, third := n.start(), n.start()
	second.awaitLog("Waiting for another agent to stop")
	third.awaitLog("Waiting for another agent to stop")
	third.stop()
	// Two plugins that both gave it a card would conflict.
	check(t, n.create(n.pod("a", 0, 6)))
	says(t, second.probe("/healthz"), "connection refused")

	first.stop()
	second.recovers("b")
	eventually(t, "the VRAM that is held", "10Gi", n.held)
}
