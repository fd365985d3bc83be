package top

import (
	"strings"
	"testing"
	"time"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/view"
)

func TestAnIdlePodSaysForHowLong(t *testing.T) {
	for want, since := range map[string]time.Time{
		"Running,Idle(3h)": time.Now().Add(-3 * time.Hour), "Running,Idle(0s)": time.Now().Add(time.Hour), "Running,Idle": {},
	} {
		if got := podState(&view.Pod{State: view.PodRunning, Activity: view.Activity{Idle: true}, IdleSince: since}, options{}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnObservedNodeNamesItsUnchargedContainersAsText(t *testing.T) {
	var out strings.Builder
	node := view.Node{
		Name: "n", State: view.NodeDevicePlugin, Observed: true, Cards: []view.Card{{UUID: "GPU-1"}},
		Uncharged: []v1alpha1.UnchargedUse{{Namespace: "ml", Name: "free", Container: "main\x1b[2J", GPUs: []string{"GPU-1"}}},
	}
	if err := printNodes(&out, []view.Node{node}, options{name: "n"}); err != nil {
		t.Fatal(err)
	}
	if got := out.String(); !strings.Contains(got, "DevicePlugin,Observed,Uncharged(1)") || !strings.Contains(got, "ml/free, container main") || strings.Contains(got, "\x1b") {
		t.Errorf("got %q", got)
	}
}
