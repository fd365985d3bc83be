//go:build linux

package mps_test

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/internal/expect"
	"quotient.dev/quotient/test/internal/standin/control"
	"quotient.dev/quotient/test/internal/standin/control/files"
)

const (
	cardB = "GPU-b"
	both  = cardA + "," + cardB
)

// say sends a command as a process would that has this folder, and returns the answer.
func say(t *testing.T, program, pipe, command string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program)
	cmd.Env = []string{"CUDA_MPS_PIPE_DIRECTORY=" + pipe}
	cmd.Stdin = strings.NewReader(command + "\n")
	answer, _ := cmd.CombinedOutput() // The answer tells of any failure.
	return strings.TrimSpace(string(answer))
}

func (r *rig) wantOnlyTheClientSocket(cards mps.CardSet) {
	r.t.Helper()
	entries, err := os.ReadDir(r.Dir.Client(cards))
	expect.Must(r.t, err)
	if len(entries) != 1 || entries[0].Name() != "control" || entries[0].Type() != os.ModeSocket {
		r.t.Errorf("a share sees %v", entries)
	}
}

func TestASharesFolderHasOnlyTheSocketForClients(t *testing.T) {
	r := ready(t)
	r.wantOnlyTheClientSocket(cardA)
	if answer := say(t, r.ClientCommand()[0], r.Dir.Client(cardA), "quit"); !strings.HasPrefix(answer, "Not enough privilege") {
		t.Errorf("quit was answered with %q", answer)
	}
}

func TestADeadServerCostsOnlyItsOwnCard(t *testing.T) {
	r := ready(t, cardB)
	a, b := r.connect("a"), r.connectTo(r.On(cardB), "b")
	r.probe(time.Second)
	other := r.server(cardB).PID
	r.crash(r.daemon().PID)
	r.probe(time.Second)
	r.probe(time.Second)
	r.wantIncidents("Died a")
	if got := r.server(cardB); !got.Serves(cardB) || got.PID != other || len(got.Clients) != 1 {
		t.Errorf("the other card's server is %+v, want %d", got, other)
	}
	r.wantSpared(a, b)
}

func TestADaemonThatHangsHoldsUpNoOtherCard(t *testing.T) {
	r := ready(t, cardB)
	r.connect("a")
	b := r.connectTo(r.On(cardB), "b")
	r.probe(time.Second)
	r.script(control.Script{Only: cardA, Hanging: []string{"get_server_list"}})
	sent := len(r.sent("get_server_list"))
	r.begin(time.Second)
	r.awaitSent("get_server_list", sent+2)

	// The clock stands still, so the probe of GPU-a does not end meanwhile.
	expect.Eventually(t, func() error {
		if r.clock.idle() < 2 {
			return errors.New("the other card's probe has not ended")
		}
		return nil
	})
	r.clock.Step(5 * time.Second)
	r.finish()
	r.wantState(mps.Unavailable, "no answer within 5s")
	if got := r.server(cardB); !got.Serves(cardB) {
		t.Errorf("the other card's server is %+v", got)
	}
	r.wantSpared(b)
}

func TestAServerOfSeveralCardsRunsWhileItIsUsed(t *testing.T) {
	r := ready(t, cardB)
	r.use(cardB + "," + cardA)
	r.wantServers(cardA, both, cardB)
	r.wantOnlyTheClientSocket(both)

	r.probe(time.Hour) // The agent is away.
	r.stop()
	r.run()
	r.wantServers(cardA, both, cardB)

	r.use()
	r.probe(time.Minute) // A pod may be about to start.
	r.wantServers(cardA, both, cardB)

	client := r.connectTo(r.On(cardA, cardB), "left behind")
	r.probe(time.Minute)
	r.use()
	r.probe(time.Second)
	r.wantServers(cardA, both, cardB)

	server := r.server(cardA, cardB).PID
	r.wantSpared(client)
	r.probe(time.Second)
	r.wantServers(cardA, cardB)
	r.awaitExit(server)
	r.wantIncidents()
}

func TestASetThatNamesNoCardIsRefused(t *testing.T) {
	r := ready(t)
	if err := r.Use(t.Context(), []mps.CardSet{cardA + ","}); err == nil {
		t.Error("it was taken")
	}
}

func TestAServerLetsGoOfAFailedCardAndARepairedOneJoinsWhenItIsIdle(t *testing.T) {
	r := ready(t, cardB)
	r.use(both)
	holder := r.server(cardB).PID
	look := func(cards ...device.Card) {
		r.change(func() { r.inventory.Cards = cards })
		r.probe(time.Minute)
		r.probe(time.Second)
		r.probe(time.Second)
	}
	look(h100(cardA), device.Card{UUID: cardB, Problem: errors.New("needs a reset")})
	r.wantServers(cardA, both)
	if got := r.server(cardA, cardB).GPUs; !slices.Equal(got, []string{cardA}) || files.Lives(holder) {
		t.Fatalf("the set's server has %q, and the card's own runs: %t", got, files.Lives(holder))
	}

	client := r.connectTo(r.On(cardA), "a") // The stand-in lists it under both servers, which now see the same card.
	look(h100(cardA), h100(cardB))
	r.wantServers(cardA, both, cardB)
	if server := r.server(cardA, cardB); server.Serves(cardB) {
		t.Fatalf("with a client, the server is %+v", server)
	}
	r.wantSpared(client)
	look(h100(cardA), h100(cardB))
	if server := r.server(cardA, cardB); !server.Serves(cardB) {
		t.Errorf("with no client, the server is %+v", server)
	}
	r.wantIncidents()
}

func TestNoServerStopsBecauseNVMLDoesNotAnswer(t *testing.T) {
	r := ready(t)
	server := r.server(cardA).PID
	r.change(func() { r.driverErr = device.ErrNoDriver })
	r.probe(time.Minute)
	r.probe(time.Second)
	if got := r.server(cardA); got.PID != server || !got.Serves(cardA) {
		t.Errorf("the server is %+v, want %d", got, server)
	}
}
