package agent_test

import (
	"slices"
	"testing"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/test/metricstest"
)

type series = metricstest.Series

const gibibyte = float64(gpu.GiB)

func scrape(t *testing.T, r *rig) series {
	t.Helper()
	return metricstest.Collect(t, agent.NewCollector(slices.Values([]*agent.Agent{r.Agent})))
}

// wantOnCard checks the sums of a metric's series about one card.
func wantOnCard(t *testing.T, r *rig, card int, want series, metric string, by ...string) {
	t.Helper()
	equal(t, metric, want, metricstest.Sum(metricstest.Where(scrape(t, r), "gpu", uuid(card)), metric, by...))
}

func TestACardsUseIsSplitAmongItsPodsAndTheUnattributedRest(t *testing.T) {
	r := started(t)
	r.run(pod("a", vram(6, 0)))
	r.run(pod("b", vram(2, 0)))
	r.sample(work(uses("a/main", 0, 2, 1), uses("a/main", 0, 3, 2), uses("b/main", 0, 1, 4), uses("", 0, 2, 8)))
	wantOnCard(t, r, 0, series{"n1 ml a main": 5 * gibibyte, "n1 ml b main": gibibyte}, "quotient_container_measured_vram_bytes", "node", "namespace", "pod", "container")
	wantOnCard(t, r, 0, series{"a": 3, "b": 4}, "quotient_container_measured_tflops", "pod")
	wantOnCard(t, r, 0, series{"a": 6, "b": 2}, "quotient_container_requested_tflops", "pod")
	for metric, want := range (series{
		"unattributed_vram_bytes": 2 * gibibyte, "measured_vram_bytes": 8 * gibibyte, "measured_tflops": 15,
		"allocated_vram_bytes": 8 * gibibyte, "allocated_tflops": 8, "capacity_vram_bytes": 24 * gibibyte, "capacity_tflops": 100,
	}) {
		wantOnCard(t, r, 0, series{nodeName: want}, "quotient_gpu_"+metric, "node")
	}
}

func TestAFinishedPodLeavesNoSeriesAndFreesItsCard(t *testing.T) {
	r, a := started(t), pod("a", vram(4, 0))
	r.run(a)
	r.run(pod("b", vram(1, 0)))
	r.sample(work(uses("a/main", 0, 2, 1)))
	equal(t, "the pod's series", 5, len(metricstest.Where(scrape(t, r), "pod", "a")))
	wantOnCard(t, r, 0, series{"": 5 * gibibyte}, "quotient_gpu_allocated_vram_bytes")
	r.stop(a)
	equal(t, "the pod's series", nil, metricstest.Where(scrape(t, r), "pod", "a"))
	wantOnCard(t, r, 0, series{"": 5*gibibyte - 4294967296}, "quotient_gpu_allocated_vram_bytes")
}

func TestASharedClaimIsRequestedOnceAndMeasuredByContainerAndCard(t *testing.T) {
	r, main := started(t), pod("a", vram(8, 0, 1).in("main", "side"))
	r.run(sibling(main, "side"))
	r.run(main)
	r.sample(work(uses("a/main", 0, 1, 0), uses("a/main", 1, 2, 0), uses("a/side", 1, 4, 0)))
	wantOnCard(t, r, 0, series{"main": gibibyte, "side": 0}, "quotient_container_measured_vram_bytes", "container")
	wantOnCard(t, r, 1, series{"main": 2 * gibibyte, "side": 4 * gibibyte}, "quotient_container_measured_vram_bytes", "container")
	wantOnCard(t, r, 1, series{"main": 8 * gibibyte}, "quotient_container_requested_vram_bytes", "container")
	wantOnCard(t, r, 1, series{"": 8 * gibibyte}, "quotient_gpu_allocated_vram_bytes")
}

func TestAPodAndItsReplacementOfTheSameNameShareTheirSeries(t *testing.T) {
	r, old, next := started(t), pod("a", vram(4, 0)), pod("next", vram(2, 0))
	next.Pod.Name = old.Pod.Name
	r.run(old)
	r.run(next)
	r.sample(work(uses(old.ID, 0, 3, 0), uses(next.ID, 0, 1, 0)))
	wantOnCard(t, r, 0, series{"a": 6 * gibibyte}, "quotient_container_requested_vram_bytes", "pod")
	wantOnCard(t, r, 0, series{"a": 4 * gibibyte}, "quotient_container_measured_vram_bytes", "pod")
}

func TestUseThatIsUnknownHasNoSeries(t *testing.T) {
	r := started(t, func(m *machine) { m.Cards[0].Unlisted, m.Cards[1].Untimed = true, true })
	r.run(pod("a", vram(4, 0, 1, 2)))
	r.sample(work(uses("a/main", 0, 1, 1), uses("a/main", 1, 2, 1), uses("a/main", 2, device.Unknown, 1)))
	for metric, want := range map[string]series{
		"quotient_container_measured_vram_bytes": {uuid(1): 2 * gibibyte},
		"quotient_container_measured_tflops":     {uuid(2): 1},
		"quotient_gpu_unattributed_vram_bytes":   {uuid(1): 0, uuid(3): 0},
	} {
		equal(t, metric, want, metricstest.Sum(scrape(t, r), metric, "gpu"))
	}
}

func TestACardHasOneSeriesOfHealthWithItsReason(t *testing.T) {
	r := started(t)
	wantOnCard(t, r, 2, series{r.now().Cards[2].Model + " 1": 1}, "quotient_gpu_info", "model", "numa_node")
	r.Xid(device.Xid{UUID: uuid(2), Code: 13})
	wantOnCard(t, r, 2, series{"": 1}, "quotient_gpu_healthy", "reason")
	r.Xid(device.Xid{UUID: uuid(2), Code: 79})
	r.sample(func(m *machine) { m.Cards[2].Lost = true })
	wantOnCard(t, r, 2, series{"Xid": 0}, "quotient_gpu_healthy", "reason")
	wantOnCard(t, r, 2, series{"": 1}, "quotient_gpu_application_xids_total")
	wantOnCard(t, r, 2, nil, "quotient_gpu_measured_vram_bytes")
	wantOnCard(t, r, 2, nil, "quotient_gpu_unattributed_vram_bytes")
}

func TestReadinessAndRefusalsAreReportedFromTheStart(t *testing.T) {
	const ready, refusals = `quotient_agent_ready{node="n1"}`, `quotient_agent_refusals_total{node="n1"}`
	r := newRig(t)
	r.settings.Limits = agent.LimitsOff
	r.relaunch()
	equal(t, "the series at the start", series{ready: 0, refusals: 0}, scrape(t, r))
	r.connect()
	r.run(pod("a", vram(20, 0)))
	r.refused(pod("b", vram(20, 0)))
	r.refused(pod("b", vram(20, 0)))
	equal(t, "the node's own series", series{ready: 1, refusals: 2}, metricstest.Where(scrape(t, r), "gpu", ""))
}
