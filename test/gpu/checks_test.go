//go:build gpu && linux && cgo

package gpu

import (
	"fmt"
	"runtime/debug"
	"testing"
	"time"
)

// leastTime is kept for each check that has yet to run, so that one that hangs does not use up the time of the others.
const leastTime = 20 * time.Second

// checks has those first that are least likely to leave the card in a state that fails the rest.
var checks = []struct {
	name string
	run  func(*node)
	// risky is true if it can hang or fault the card.
	risky bool
}{
	{name: "Inventory", run: checkInventory},
	{name: "Probe", run: checkProbe},
	{name: "MeasuredVRAM", run: checkMeasuredVRAM},
	{name: "MeasuredCompute", run: checkMeasuredCompute},
	{name: "CapByUUID", run: checkCapByUUID},
	{name: "EveryUser", run: checkEveryUser},
	{name: "SharedMemory", run: checkSharedMemory},
	{name: "Container", run: checkContainer},
	{name: "ClientSocket", run: checkClientSocket},
	{name: "Launch", run: checkLaunch},
	{name: "Split", run: checkSplit},
	{name: "DriverLimit", run: checkDriverLimit},
	{name: "Drain", run: checkDrain},
	{name: "Deletion", run: checkDeletion},
	{name: "TwoProcesses", run: checkTwoProcesses},
	{name: "DroppedVariables", run: checkDroppedVariables},
	{name: "TerminateClient", run: checkTerminateClient, risky: true},
	{name: "KillBySignal", run: checkKillBySignal, risky: true},
	{name: "Fault", run: checkFault, risky: true},
}

// suspectFault is true once a tenant has lost its work through no doing of its own.
var suspectFault bool

func TestGPU(t *testing.T) {
	for i, check := range checks {
		left := *suiteTimeout - time.Since(began)
		for _, later := range checks[i+1:] {
			if !later.risky || *ownCard {
				left -= leastTime
			}
		}
		t.Run(check.name, func(t *testing.T) {
			fmt.Printf("%4.0f s  %s\n", time.Since(began).Seconds(), check.name)
			n := newNode(t, check.name, min(max(left, leastTime), *checkTimeout))
			defer func() {
				if problem := recover(); problem != nil {
					t.Errorf("%s", debug.Stack())
					n.addRow(failed, fmt.Sprint("panic: ", problem))
				}
			}()
			if check.risky && !*ownCard {
				n.skip("it can hang or fault the card; pass -own-card on a card that you may reset")
			}
			if suspectFault && !*ownCard {
				n.skip("an earlier check may have faulted the card; pass -own-card to go on after that")
			}
			n.awaitIdleCard()
			check.run(n)
		})
	}
}
