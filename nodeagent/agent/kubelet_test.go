package agent_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/host"
	"quotient.dev/quotient/test/objects"
)

func nvidia(card int) host.Device { return host.Device{Resource: workload.ResourceGPU, ID: uuid(card)} }

// offers sets the devices of the kubelet's plugins.
func offers(devices ...host.Device) func(*machine) {
	return func(m *machine) { m.Kubelet.Allocatable.Devices = devices }
}

// holds has the kubelet list a container with these devices.
func holds(pod, container string, devices ...host.Device) func(*machine) {
	return pins(pod, container, host.Resources{Devices: devices})
}

func pins(pod, container string, given host.Resources) func(*machine) {
	return func(m *machine) {
		m.Kubelet.Containers = append(slices.Clone(m.Kubelet.Containers), host.KubeletContainer{Namespace: "ml", Pod: pod, Name: container, Resources: given})
	}
}

func TestCardsThatTheKubeletHandsOutAreWithdrawn(t *testing.T) {
	const none, second, all = "ok ok ok ok", "ok OtherOwner ok ok", "OtherOwner OtherOwner OtherOwner OtherOwner"
	for name, test := range map[string]struct{ resource, id, want string }{
		"NVIDIA's plugin":        {"nvidia.com/gpu", uuid(1), second},
		"time-sliced":            {"nvidia.com/gpu.shared", uuid(1) + "::3", second},
		"renamed":                {"nvidia.com/a100", uuid(1), second},
		"HAMi":                   {"nvidia.com/gpu", uuid(1) + "-7", second},
		"Volcano":                {"volcano.sh/vgpu-number", uuid(1) + "-0", second},
		"GKE":                    {"nvidia.com/gpu", "nvidia1", second},
		"GKE, shared":            {"nvidia.com/gpu", "nvidia1/vgpu2", second},
		"GKE, a longer number":   {"nvidia.com/gpu", "nvidia10", none},
		"an ID that tells none":  {"nvidia.com/gpu", "1", all},
		"DRA":                    {"gpu.nvidia.com", "gpu-1", all},
		"a MIG instance":         {"nvidia.com/mig-1g.10gb", "MIG-0f5c", none},
		"NVIDIA's network cards": {"nvidia.com/hostdev", "0000:3b:00.2", none},
		"NVIDIA's IMEX channels": {"compute-domain.nvidia.com", "channel-0", none},
	} {
		t.Run(name, func(t *testing.T) {
			d := host.Device{Resource: test.resource, ID: test.id}
			for _, change := range []func(*machine){offers(d), holds("theirs", "main", d)} {
				r := started(t, change)
				if r.wantHealth(test.want); test.want == none {
					r.run(pod("a", vram(4, 1)))
				} else {
					r.refused(pod("a", vram(4, 1)), test.resource, "take that plugin off the node")
				}
			}
		})
	}
}

func TestACardStaysAPluginsThroughAKubeletRestart(t *testing.T) {
	r := started(t, offers(nvidia(0)))
	r.machine.With(func(m *machine) { m.KubeletErr = errAway })
	r.clock.Step(time.Hour)
	r.sample()
	r.sample(offers(), func(m *machine) { m.KubeletErr = nil })
	r.clock.Step(time.Minute - 3*sampleInterval)
	r.sample()
	r.wantHealth("OtherOwner ok ok ok")
	r.sample()
	r.wantHealth("ok ok ok ok")
	r.wantEvents("GPUUnhealthy n1", "GPURestored n1")
}

func TestACardStaysAPluginsWhileTheNodeStillCountsIt(t *testing.T) {
	r := started(t, offers(nvidia(0), nvidia(1)))
	counts := func(gpus string) {
		node := r.node.DeepCopy()
		node.Status.Capacity = objects.ResourceList(workload.ResourceGPU, gpus)
		r.SetNode(node)
		r.clock.Step(2 * time.Minute)
	}
	counts("2")
	r.sample(offers())
	r.wantHealth("OtherOwner OtherOwner ok ok")
	counts("1")
	r.sample(offers(nvidia(1)))
	r.wantHealth("ok OtherOwner ok ok")
}

func TestACardStaysAPluginsForTenMinutesAfterAReboot(t *testing.T) {
	r := started(t, offers(nvidia(0)))
	r.machine.With(offers())
	r.restart()
	r.clock.Step(9 * time.Minute)
	r.sample()
	r.wantHealth("OtherOwner ok ok ok")
	r.clock.Step(time.Minute)
	r.sample()
	r.wantHealth("ok ok ok ok")
}

func TestAPluginThatComesLateCannotHandOutACardThatSharesHold(t *testing.T) {
	r, share := started(t), pod("share", vram(20, 0))
	r.run(share)
	r.sample(offers(nvidia(0), nvidia(1)), holds("late", "main", nvidia(0)), holds("lucky", "main", nvidia(1)))
	r.refused(exposed(countOnly("late", "main")), uuid(0), "take the plugin off")
	equal(t, "the grant of another card", agent.Grant{Untouched: true}, r.run(exposed(countOnly("lucky", "main"))))
	r.stop(share)
	equal(t, "the grant once the share has gone", agent.Grant{Untouched: true}, r.run(exposed(countOnly("late", "main"))))
}

func TestADebugContainerInAnOldPodGetsNoGPU(t *testing.T) {
	r, debugger := started(t, holds("old", "main", nvidia(0))), exposed(sibling(pod("old"), "debugger"))
	debugger.All = true
	equal(t, "the grant", agent.Grant{}, r.run(debugger))
}

func TestOnlyAContainerWithTheKubeletsGPUsKeepsItsVariables(t *testing.T) {
	type changes = []func(*machine)
	for name, test := range map[string]struct {
		container agent.Container
		changes   changes
		untouched bool
	}{
		"no request":                   {pod("a"), changes{offers(nvidia(0)), holds("a", "main")}, false},
		"a plugin's GPU":               {pod("a"), changes{holds("a", "main", nvidia(0))}, true},
		"a GPU through DRA":            {pod("a"), changes{holds("a", "main", host.Device{Resource: "gpu.nvidia.com", ID: "gpu-0"})}, true},
		"another kind of device":       {pod("a"), changes{holds("a", "main", host.Device{Resource: "nvidia.com/hostdev", ID: "7"})}, false},
		"its sibling's GPU":            {pod("a"), changes{holds("a", "train", nvidia(0)), holds("a", "main")}, false},
		"another pod's GPU":            {pod("a"), changes{holds("b", "main", nvidia(0))}, false},
		"its namesake's GPU":           {within("other", pod("a")), changes{holds("a", "main", nvidia(0))}, false},
		"init container of an old pod": {sibling(pod("a"), "init"), changes{holds("a", "main", nvidia(0))}, true},
		"init container that asks":     {sibling(countOnly("a", "init"), "init"), changes{offers(nvidia(0)), holds("a", "main")}, true},
		"one that asks of no plugin":   {sibling(countOnly("a", "init"), "init"), nil, false},
		"one that does not ask":        {sibling(countOnly("a", "main"), "init"), changes{offers(nvidia(0)), holds("a", "main", nvidia(0))}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t)
			for _, change := range test.changes { // The pod is admitted after the last sample.
				r.machine.With(change)
			}
			equal(t, "the grant", agent.Grant{Untouched: test.untouched}, r.run(exposed(test.container)))
			r.wantProblems()
		})
	}
}

func TestAPodDoesNotInheritTheGPUsOfAnEarlierOneOfItsName(t *testing.T) {
	r := started(t, holds("a", "main", nvidia(0)))
	r.machine.With(func(m *machine) { m.Kubelet.Containers = nil })
	equal(t, "the grant", agent.Grant{}, r.run(exposed(pod("a"))))
}

func TestAKubeletTooSlowForOneContainerIsNotReportedAsAway(t *testing.T) {
	r := started(t, offers(nvidia(0)))
	r.machine.With(func(m *machine) { m.KubeletErr = context.DeadlineExceeded })
	equal(t, "the grant, by the last sample", agent.Grant{Untouched: true}, r.run(exposed(countOnly("a", "main"))))
	r.wantProblems(withdrawn)
}

func TestANodeIsNotReadyBeforeThePluginsCardsAreWithdrawn(t *testing.T) {
	r := started(t, offers(nvidia(0)), func(m *machine) { m.KubeletErr = errAway })
	r.machine.With(func(m *machine) { m.KubeletErr = nil })
	r.run(exposed(pod("a")))
	r.wantProblems("Ready=NoKubelet", "KubeletConnected=NoKubelet")
	r.sample()
	r.wantProblems(withdrawn)
}
