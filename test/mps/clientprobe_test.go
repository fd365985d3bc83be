//go:build linux

package mps_test

import (
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/internal/standin/control/files"
)

func (r *rig) wantRuns(connects, works int) {
	r.t.Helper()
	if c, w := len(r.sent(files.Connect)), len(r.sent(files.Work)); c != connects || w != works {
		r.t.Fatalf("the probe has connected %d times and worked %d times, want %d and %d", c, w, connects, works)
	}
}

// withNeighbour returns a rig with a client that stays, beside which another has just been killed.
func withNeighbour(t *testing.T) (*rig, client) {
	r := ready(t)
	neighbour, killed := r.connect("neighbour"), r.connect("killed")
	r.probe(time.Second)
	killed.end()
	return r, neighbour
}

func TestTheProbeLeavesAnIdleCardAloneAndWorksOnlyAfterAClientHasLeft(t *testing.T) {
	r := ready(t)
	r.probe(time.Hour) // A pod may have the card whole.
	r.wantRuns(1, 0)

	killed, killedToo := r.connect("killed"), r.connect("killed too")
	r.probe(time.Second)
	r.probe(29 * time.Second)
	r.wantRuns(2, 0)

	r.probe(time.Second)
	r.wantRuns(3, 0)

	killed.end()
	r.probe(time.Second)
	r.wantRuns(3, 1)

	killedToo.end()
	r.probe(time.Second)
	r.wantRuns(3, 1)
	r.probe(29 * time.Second)
	r.probe(time.Hour)
	r.wantRuns(4, 2)
	r.wantState(mps.Ready, "")
}

func TestTheProbeTakesNoVRAMOfACardThatIsFull(t *testing.T) {
	r, _ := withNeighbour(t)
	r.change(func() { r.usedVRAM = 80<<30 - 1<<29 })
	r.probe(time.Second)
	r.wantRuns(1, 0)
}

func TestAServerThatHangsBehindADaemonThatAnswersIsRestarted(t *testing.T) {
	r, neighbour := withNeighbour(t)
	server := r.server(cardA).PID
	r.script(control.Script{Hanging: []string{files.Connect}})
	r.change(func() { r.usedVRAM = 80 << 30 })
	r.hangingProbe(30*time.Second, files.Connect)
	r.wantState(mps.Ready, "")
	r.probe(5 * time.Second)
	r.wantState(mps.Unavailable, "a CUDA client could not connect within 10s")
	r.probe(29 * time.Second)
	r.wantIncidents()
	r.probe(time.Second)
	r.wantIncidents("Hung neighbour") // The probe's own client is not among them.
	r.awaitExit(server)

	r.script(control.Script{})
	r.probe(time.Second)
	r.wantState(mps.Ready, "")
	r.wantSpared(neighbour)
}

func TestWorkThatWaitsForANeighboursKernelsHasFiveMinutes(t *testing.T) {
	r, neighbour := withNeighbour(t)
	r.script(control.Script{Hanging: []string{files.Work}})
	r.hangingProbe(time.Second, files.Work)
	r.probe(5 * time.Second)
	r.wantState(mps.Unavailable, "work did not finish within 10s")
	r.probe(time.Minute)
	r.probe(239 * time.Second)
	r.wantIncidents()
	r.probe(time.Second)
	r.wantIncidents("Hung neighbour")
	r.wantSpared(neighbour)
}

func TestOneSlowCommandDoesNotCutThoseFiveMinutesShort(t *testing.T) {
	r, neighbour := withNeighbour(t)
	r.script(control.Script{Hanging: []string{files.Work}})
	r.hangingProbe(time.Second, files.Work)
	for range 2 {
		for range 3 {
			r.probe(20 * time.Second)
		}
		r.script(control.Script{Hanging: []string{files.Work, "get_client_list"}})
		r.hangingProbe(time.Second, "get_client_list")
		r.script(control.Script{Hanging: []string{files.Work}})
	}
	r.wantIncidents()
	r.wantSpared(neighbour)
}

func TestASlowProbeIsWaitedForAndHitsNobody(t *testing.T) {
	r, neighbour := withNeighbour(t)
	r.script(control.Script{Hanging: []string{files.Work}})
	r.hangingProbe(time.Second, files.Work)
	r.probe(time.Minute)
	r.wantState(mps.Unavailable, "did not finish")
	r.script(control.Script{})
	expect.Eventually(t, func() error {
		r.probe(0)
		return sameState(mps.Ready, r.server(cardA))
	})
	r.wantRuns(2, 1)
	r.wantIncidents()
	r.wantSpared(neighbour)
}

func TestAServerThatAClientCannotJoinIsNeverReady(t *testing.T) {
	r := newRig(t)
	r.script(control.Script{Answers: map[string]string{files.Connect: "805"}})
	r.run()
	r.wantState(mps.Unavailable, "CUDA error 805")
	r.script(control.Script{})
	r.probe(time.Second)
	r.wantState(mps.Ready, "")
}

func TestAProbeThatCannotTellHitsNobody(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"the card is out of memory": func(r *rig) { r.script(control.Script{Answers: map[string]string{files.Connect: "2"}}) },
		"an error of a later CUDA":  func(r *rig) { r.script(control.Script{Answers: map[string]string{files.Connect: "4711"}}) },
		"a client that crashes":     func(r *rig) { r.options.ClientCommand = []string{"false"} },
		"a client that is missing":  func(r *rig) { r.options.ClientCommand = []string{r.Root + "/missing"} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			spoil(r)
			r.run()
			client := r.connect("a")
			for range 4 {
				r.probe(time.Hour)
				r.wantState(mps.Ready, "")
			}
			r.wantIncidents()
			r.wantSpared(client)
		})
	}
}
