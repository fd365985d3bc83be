package agent_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
)

const withdrawn = "GPUsHealthy=GPUsWithdrawn"

func TestACardOffTheBusTakesNoOtherWithIt(t *testing.T) {
	r := started(t)
	r.run(pod("victim", vram(4, 2).in("main", "helper")))
	r.run(sibling(r.running[0], "helper"))
	r.run(pod("bystander", vram(4, 1)))
	r.machine.With(func(m *machine) { m.Cards[2].Lost = true })
	r.Xid(device.Xid{UUID: uuid(2), Code: 79})
	r.wantHealth("ok ok Xid ok")
	says(t, r.wantEvents("GPUUnhealthy n1", "GPUUnhealthy victim"), uuid(2), "Xid 79", "reset or replace", "delete the pod")

	for range 2 {
		for range 5 {
			r.sample()
			r.wantHealth("ok ok Xid ok")
		}
		r.wantEvents()
		says(t, r.wantProblems(withdrawn), "1 of 4", "GPU is lost")
		next := pod("next", vram(4, 0))
		equal(t, "the grant", agent.Grant{GPUs: uuids(0)}, r.run(next))
		r.stop(next)
		r.refused(pod("late", vram(4, 2)), "Xid 79")
		r.wantEvents("ContainerRefused late")
		r.wantHeld(0, 4, 4)
		r.restart()
	}
	equal(t, "killed", nil, r.now().Killed)
}

func TestApplicationXidsAreOnlyCounted(t *testing.T) {
	r := started(t)
	for _, code := range []uint64{13, 31, 43} {
		r.Xid(device.Xid{UUID: uuid(1), Code: code})
	}
	r.wantHealth("ok ok ok ok")
	r.wantEvents()
	var counts []int64
	for _, g := range r.Status().GPUs {
		counts = append(counts, g.ApplicationXids)
	}
	equal(t, "counts", []int64{0, 3, 0, 0}, counts)
}

func TestAnXidThatNamesNoCardWithdrawsAll(t *testing.T) {
	r := started(t)
	r.Xid(device.Xid{UUID: "GPU-elsewhere", Code: 79})
	r.wantHealth("ok ok ok ok")
	r.Xid(device.Xid{Code: 79})
	r.wantHealth("Xid Xid Xid Xid")
}

func TestACardReturnsOnItsThirdGoodProbeInARow(t *testing.T) {
	problem := func(err error) func(*machine) { return func(m *machine) { m.Cards[1].Problem = err } }
	xid := func(r *rig) { r.Xid(device.Xid{UUID: uuid(1), Code: 79}) }
	for name, test := range map[string]struct {
		fault  func(*rig)
		reason string
	}{
		"an Xid":         {xid, "Xid"},
		"a memory error": {func(r *rig) { r.sample(func(m *machine) { m.Cards[1].ECCErrors++ }) }, "ECC"},
		"a failed probe": {func(r *rig) { r.sample(problem(errAway)) }, "ProbeFailed"},
		"an Xid, two good probes and a bad one": {func(r *rig) {
			xid(r)
			r.sample()
			r.sample()
			r.sample(problem(errAway))
		}, "Xid"},
		"a time off the list": {func(r *rig) {
			r.sample(func(m *machine) { m.Cards[1].Lost = true })
			r.machine.With(func(m *machine) { m.Cards[1].Lost = false })
		}, "Missing"},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t)
			test.fault(r)
			for range 3 {
				r.wantHealth("ok " + test.reason + " ok ok")
				r.sample(problem(nil))
			}
			r.wantHealth("ok ok ok ok")
			r.wantEvents("GPUUnhealthy n1", "GPURestored n1")
			r.run(pod("a", vram(4, 1)))
		})
	}
}

func TestARestartDoesNotShortenACardsProbation(t *testing.T) {
	r := started(t)
	r.Xid(device.Xid{UUID: uuid(1), Code: 79})
	r.sample()
	r.restart()
	r.sample()
	r.wantHealth("ok Xid ok ok")
	r.sample()
	r.wantHealth("ok ok ok ok")
}

func TestOldMemoryErrorsAndAResetCounterWithdrawNothing(t *testing.T) {
	r := started(t, func(m *machine) { m.Cards[0].ECCErrors = 5 })
	r.sample()
	r.sample(func(m *machine) { m.Cards[0].ECCErrors = 0 })
	r.wantHealth("ok ok ok ok")
	r.wantEvents()
}

func TestASampleThatIsCutShortSaysNothingOfTheCards(t *testing.T) {
	r := started(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r.machine.With(func(m *machine) { m.DriverErr = ctx.Err() })
	r.Sample(ctx)
	r.wantHealth("ok ok ok ok")
}

func TestACardInMIGModeIsLeftToADevicePlugin(t *testing.T) {
	r := started(t, func(m *machine) { m.Cards[3].MIG, m.Cards[3].Unlisted = true, true })
	r.wantHealth("ok ok ok MIG")
	says(t, r.wantProblems(withdrawn), "Switch MIG off")
	r.refused(pod("a", vram(4, 3)), "MIG")
	equal(t, "the CDI spec", uuids(0, 1, 2), r.specified())
	r.sample(func(m *machine) { m.Cards[3].MIG = false })
	r.wantHealth("ok ok ok ok")
	equal(t, "the CDI spec", uuids(0, 1, 2, 3), r.specified())
}

func TestAMissingCardIsForgottenAfterADayAndOnceNoPodHoldsIt(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 3))
	r.run(a)
	r.sample(func(m *machine) { m.Cards = m.Cards[:2] })
	r.wantEvents("GPUUnhealthy n1", "GPUUnhealthy n1", "GPUUnhealthy a")
	r.clock.Step(23 * time.Hour)
	r.restart()
	r.wantHealth("ok ok Missing Missing")
	r.clock.Step(time.Hour)
	r.sample()
	r.wantHealth("ok ok Missing")
	r.stop(a)
	r.sample()
	r.wantHealth("ok ok")
	r.wantProblems()
}

func TestAReplacedCardIsForgottenAtOnce(t *testing.T) {
	r := started(t)
	r.Xid(device.Xid{UUID: uuid(1), Code: 79})
	r.sample(func(m *machine) { m.Cards[1].UUID = uuid(9) })
	r.wantHealth("ok ok ok ok")
	r.refused(pod("a", vram(4, 1)), "has no GPU")
	equal(t, "the grant", agent.Grant{GPUs: uuids(9)}, r.run(pod("b", vram(4, 9))))
	equal(t, "the CDI spec", uuids(0, 9, 2, 3), r.specified())
}

func TestACardThatFailsItsFirstProbeIsPublishedWithoutASize(t *testing.T) {
	r := started(t, func(m *machine) {
		m.Cards[0].Card = device.Card{UUID: uuid(0), Problem: errors.New("GPU requires reset")}
	})
	r.wantHealth("ProbeFailed ok ok ok")
	g := r.Status().GPUs[0]
	equal(t, "its model", gpu.Model{Name: "unknown"}, gpu.Model{Name: g.Model, Capacity: gpu.AmountsFromAPI(g.Amounts)})
	r.refused(pod("a", percent(50, 0)), "GPU requires reset")
}

func TestTFlopsComeFromTheAdminThenTheCatalogueThenTheFormula(t *testing.T) {
	hopper := device.Compute{Major: 9, Cores: 16896, MaxClockMHz: 1980}
	overrides := []agent.Throughput{{Model: "H100 PCIe", TFlops: 700_000}, {Model: "H100", TFlops: 800_000}}
	for name, test := range map[string]struct {
		model     string
		compute   device.Compute
		overrides []agent.Throughput
		want      int64
	}{
		"the first override that matches": {"NVIDIA H100 PCIe", hopper, overrides, 700_000},
		"a later one":                     {"NVIDIA H100 80GB HBM3", hopper, overrides, 800_000},
		"the catalogue":                   {"NVIDIA H200", hopper, overrides, 989_000},
		"the formula":                     {"NVIDIA X1", hopper, overrides, gpu.Estimate("NVIDIA X1", 9, 0, 16896, 1980)},
		"none of them":                    {"NVIDIA X1", device.Compute{Major: 99, Cores: 1024, MaxClockMHz: 1000}, nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.settings.TFlops = test.overrides
			r.machine.With(func(m *machine) {
				m.Cards = m.Cards[:1]
				m.Cards[0].Model, m.Cards[0].Compute = test.model, test.compute
			})
			r.restart()
			equal(t, "capacity", gpu.Amounts{test.want, 24 * gpu.GiB}, gpu.AmountsFromAPI(r.Status().GPUs[0].Amounts))
			if test.want > 0 {
				r.wantHealth("ok")
				return
			}
			r.wantHealth("UnknownModel")
			r.refused(pod("a", percent(50, 0)), `--gpu-tflops "NVIDIA X1=100"`)
		})
	}
}

func (r *rig) specified() []string {
	var names []string
	for _, d := range r.now().Spec.Devices {
		names = append(names, d.Name)
	}
	return names
}

func TestACardWithoutACDISpecIsWithdrawnUntilARetrySucceeds(t *testing.T) {
	r := started(t, func(m *machine) { m.Cards[1].SpecErr = errors.New("there is no /dev/nvidia1") })
	r.wantHealth("ok NoCDISpec ok ok")
	r.refused(pod("a", vram(4, 1)), "/dev/nvidia1")
	r.run(pod("b", vram(4, 0)))
	r.sample(func(m *machine) { m.Cards[1].SpecErr = nil })
	r.wantHealth("ok NoCDISpec ok ok")
	r.sample()
	r.sample()
	r.wantHealth("ok ok ok ok")
	equal(t, "the CDI spec", uuids(0, 1, 2, 3), r.specified())
}

func TestTheCDISpecIsPutBackAtOnceAndMadeAnewOnlyWhenItMayDiffer(t *testing.T) {
	r := started(t)
	made := r.now().Spec
	wantNew := func(when string, want bool) {
		t.Helper()
		if got := r.now().Spec; got == nil || (got != made) != want {
			t.Errorf("%s the spec is %p and was %p, want a new one: %t", when, got, made, want)
		}
		made = r.now().Spec
	}
	r.sample(func(m *machine) { m.Spec = nil })
	wantNew("after it was deleted", false)
	r.sample(func(m *machine) { m.Cards[0].Minor = 8 })
	wantNew("with another device number", true)
	r.clock.Step(10 * time.Minute)
	r.sample()
	wantNew("ten minutes on", true)
}
