package agent_test

import (
	"errors"
	"math"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/test/metricstest"
)

// graces is what the watch of pods says: the grace period of each pod, or nil if it is not being deleted.
type graces = map[types.UID]*int64

// twoPods returns a rig on which a and b have shares, beside a pod without a GPU.
func twoPods(t *testing.T, mode string) *rig {
	r := inMode(t, mode)
	for _, c := range []agent.Container{pod("a", vram(4, 0)), pod("b", vram(4, 0)), pod("plain")} {
		r.run(c)
	}
	r.sample(work(uses("a/main", 0, 3, 0), uses("b/main", 0, 3, 0), uses("plain/main", 1, 0, 0)))
	return r
}

func TestAContainerThatOutlivesItsPodIsStopped(t *testing.T) {
	r := twoPods(t, agent.LimitsEnforce)
	r.pass(time.Minute) // The watch has said nothing yet.
	r.wantStopped()

	r.SetPods(graces{"uid-b": nil})
	r.Enforce(t.Context())
	r.wantStopped()
	r.pass(5 * time.Second)
	r.wantStopped("a/main")
	says(t, r.wantEvents("ContainerStopped a"), "still ran after its pod had ended")
	equal(t, "the stops for VRAM", series{"limit": 0, "request": 0}, metricstest.Sum(scrape(t, r), "quotient_agent_containers_stopped_total", "above"))
}

func TestAnOutlivedContainerIsStoppedEvenWithLimitsOff(t *testing.T) {
	r := twoPods(t, agent.LimitsOff)
	r.SetPods(graces{"uid-b": nil})
	r.pass(10 * time.Second)
	equal(t, "the containers that were killed", []string{"a/main"}, r.now().Killed)
	equal(t, "the containers that were paused", nil, r.now().Paused)
}

func TestAGracePeriodIsHonouredUntilItIsShortened(t *testing.T) {
	r := twoPods(t, agent.LimitsEnforce)
	endless := new(int64(math.MaxInt64))
	r.SetPods(graces{"uid-a": new(int64(86400)), "uid-b": endless})
	r.pass(5 * time.Minute)
	r.wantStopped()

	for range 2 { // Hearing of it again does not start it afresh.
		r.SetPods(graces{"uid-a": new(int64(60)), "uid-b": endless})
		r.pass(30 * time.Second)
	}
	r.wantStopped()
	r.pass(5 * time.Second)
	r.wantStopped("a/main")
}

func TestNoContainerIsStoppedOnTheWordOfAWatchThatIsBehind(t *testing.T) {
	r := twoPods(t, agent.LimitsEnforce)
	r.listed = []types.UID{"uid-a", "uid-b"}
	r.SetPods(graces{})
	r.pass(time.Minute)
	r.wantStopped()

	r.listed = []types.UID{"uid-b"}
	r.failing("list", errors.New("connection refused"))
	r.pass(time.Minute)
	r.wantStopped()

	r.fail = nil
	r.pass(10 * time.Second)
	r.wantStopped("a/main")
}
