package agent_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/device"
)

func TestEachMissingPrerequisiteGivesAConditionUntilItIsMet(t *testing.T) {
	for name, test := range map[string]struct {
		breaks   func(*machine)
		problems []string
		words    []string
		// served is true if a container with a plain share still starts.
		served bool
	}{
		"no driver": {
			breaks:   func(m *machine) { m.DriverErr = fmt.Errorf("%w; install it", device.ErrNoDriver) },
			problems: []string{"Ready=NoDriver", "DriverReady=NoDriver"}, words: []string{"does not answer; install it"},
		},
		"no GPU": {
			breaks:   func(m *machine) { m.Cards = nil },
			problems: []string{"Ready=NoGPU", "DriverReady=NoGPU"}, words: []string{"nvidia-smi", "quotient.dev/managed"},
		},
		"no GPU that tells its name": {
			breaks: func(m *machine) {
				for i := range m.Cards {
					m.Cards[i].Lost = true
				}
			},
			problems: []string{"Ready=NoGPU", "DriverReady=NoGPU", withdrawn}, words: []string{"card 3: GPU is lost", "reset or replace"},
		},
		"no CDI spec": {
			breaks:   func(m *machine) { m.SpecErr = errors.New("no libcuda; set --driver-root") },
			problems: []string{"Ready=NoCDISpec", "DriverReady=NoCDISpec"}, words: []string{"--driver-root"},
		},
		"a read-only CDI folder": {
			breaks:   func(m *machine) { m.CDIDirErr = syscall.EROFS },
			problems: []string{"Ready=NoCDISpec", "DriverReady=NoCDISpec"}, words: []string{"read-only", "--cdi-dir"},
		},
		"a full disk": {
			breaks:   func(m *machine) { m.DiskErr = syscall.ENOSPC },
			problems: []string{"Ready=CheckpointNotSaved", "CheckpointSaved=CheckpointNotSaved"}, words: []string{"no space left", "some space"},
		},
		"no kubelet": {
			breaks:   func(m *machine) { m.KubeletErr = errAway },
			problems: []string{"Ready=NoKubelet", "KubeletConnected=NoKubelet"}, words: []string{"--pod-resources-socket"}, served: true,
		},
		"unreadable sysfs": {
			breaks:   func(m *machine) { m.SysfsErr = fs.ErrPermission },
			problems: []string{"TopologyKnown=TopologyUnknown"}, words: []string{"permission denied", "--sys-root"}, served: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, test.breaks)
			says(t, r.wantProblems(test.problems...), test.words...)
			r.publish()
			equal(t, "the published reason", r.Ready().Reason, r.storedReady().Reason)
			equal(t, "the grant of a plain container", agent.Grant{}, r.run(exposed(pod("plain"))))
			if test.served {
				r.run(pod("a", vram(4, 0)))
			} else {
				r.refused(pod("a", vram(4, 0)), test.words...)
			}

			r.clock.Step(r.settings.ReportInterval)
			r.sample(func(m *machine) { *m = newRig(t).now() })
			r.wantProblems()
			equal(t, "the grant", agent.Grant{GPUs: uuids(1)}, r.run(pod("b", vram(4, 1))))
		})
	}
}

func TestANodeIsReadyOnlyWithARuntimeThatCanHandOutGPUs(t *testing.T) {
	noNRI := []string{"Ready=NoNRI", "RuntimeConnected=NoNRI"}
	r := newRig(t)
	r.relaunch()
	says(t, r.wantProblems("Ready=Starting", "DriverReady=Starting", "RuntimeConnected=NoNRI"), "nvidia-smi")
	r.sample()
	r.wantProblems(noNRI...)
	r.connect()
	r.run(pod("a", vram(4, 0)))

	r.Disconnected(errors.New("no socket; switch NRI on"))
	says(t, r.wantProblems(noNRI...), "switch NRI on")
	r.Synchronize(r.running, errors.New("it ignores devices; upgrade it"))
	says(t, r.wantProblems(noNRI...), "upgrade it")
	r.refused(pod("b", vram(4, 0)), "upgrade it")
	r.wantHeld(4)
}

func TestADriverThatGoesAwayCostsNoEntryAndNoContainer(t *testing.T) {
	r := started(t)
	r.run(pod("a", vram(4, 0)))
	r.sample(func(m *machine) { m.DriverErr = device.ErrNoDriver })
	r.restart()
	r.wantHealth("Missing Missing Missing Missing")
	r.wantProblems("Ready=NoDriver", "DriverReady=NoDriver", withdrawn)
	for range 3 {
		r.sample(func(m *machine) { m.DriverErr = nil })
	}
	r.wantProblems()
	r.wantHeld(4)
	equal(t, "killed", nil, r.now().Killed)
}

func TestNoMessageIsTooLongForTheAPI(t *testing.T) {
	long := errors.New("\xff" + strings.Repeat("é", 2000))
	r := started(t, func(m *machine) { m.Cards[0].Problem, m.Cards[1].SpecErr, m.KubeletErr = long, long, long })
	r.publish()
	status := r.Status()
	messages := []string{status.GPUs[0].Message, status.GPUs[1].Message, r.events[0].Note, r.Ready().Message}
	for i, message := range messages {
		if len(message) < 900 || len(message) > 1024 || !utf8.ValidString(message) {
			t.Errorf("message %d has %d bytes: %q", i, len(message), message)
		}
	}
}
