package cache

import (
	"errors"
	"maps"
	"testing"

	"k8s.io/utils/clock"

	"quotient.dev/quotient/test/objects"
)

func TestBoundPodsOfAWorkloadShareWhatTheyHaveInCommon(t *testing.T) {
	labels := map[string]string{"app": "train", "example.com/empty": ""}
	read := func(name, cpus string) *Pod {
		pod := objects.Pod(name, objects.Requests("cpu", cpus))
		pod.Labels, pod.Spec.NodeName = maps.Clone(labels), "n"
		return ReadPod(pod)
	}
	a, b, larger := read("a", "1"), read("b", "1"), read("c", "2")
	if a.needs != b.needs || a.needs == larger.needs {
		t.Errorf("equal pods share their needs: %t, and unequal ones: %t", a.needs == b.needs, a.needs == larger.needs)
	}
	if !maps.Equal(a.Labels(), labels) {
		t.Errorf("the labels are %v, want %v", a.Labels(), labels)
	}
}

func TestABoundPodThatTheWatchShowsUnboundAgainIsNotPlacedTwice(t *testing.T) {
	c, pod := New(clock.RealClock{}), objects.Pod("a")
	request, err := NewRequest(pod, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, node := range []string{"n", ""} {
		pod.Spec.NodeName = node
		c.SetPod(ReadPod(pod))
	}
	if _, err := c.Filter(request, nil); !errors.Is(err, ErrBound) {
		t.Errorf("Filter returns %v, want %v", err, ErrBound)
	}
}
