package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

// refusals returns kube-scheduler's message on each of the team's pods that has no node.
func (tm *team) refusals() map[string]string {
	messages := map[string]string{}
	for _, pod := range tm.pods() {
		if pod.Spec.NodeName == "" && len(pod.Status.Conditions) > 0 {
			messages[pod.Name] = pod.Status.Conditions[0].Message
		}
	}
	return messages
}

// A message counts the cluster's nodes. So once a node has joined, each attempt at a pod shows in its message.
func TestABacklogIsNotTriedAgainUntilThereIsRoomForIt(t *testing.T) {
	const backlog = 40
	tm, other := newTeam(t), newBareTeam(t)
	high := tm.priority(1000, corev1.PreemptLowerPriority)
	tm.awaitRunning(tm.admit("half-1", objects.VRAM("12Gi"), high))
	tm.awaitRunning(tm.admit("half-2", objects.VRAM("12Gi"), high))
	must(t, errors.Join(concurrently(8, backlog, func(i int) error {
		return tm.Create(tm.ctx, tm.pod(fmt.Sprint("p-", i), objects.VRAM(fmt.Sprint(8000+i, "Mi")), high))
	})...))
	t.Cleanup(func() { must(t, tm.DeleteAllOf(context.Background(), &corev1.Pod{}, client.GracePeriodSeconds(0))) })
	eventually(t, func() error {
		if tried := len(tm.refusals()); tried < backlog {
			return fmt.Errorf("%d pods have been tried", tried)
		}
		return nil
	})

	started := 0
	runOthers := func() {
		for _, option := range []objects.PodOption{objects.Limits("cpu", "10m"), objects.VRAM("1Gi"), objects.Limits("cpu", "10m"), objects.VRAM("1Gi")} {
			started++
			pod := other.awaitRunning(other.admit(fmt.Sprint("other-", started), option))
			must(t, other.Delete(other.ctx, pod))
		}
	}
	wantNoAttempt := func(after string, do func()) {
		t.Helper()
		before := tm.refusals()
		other.addManagedNode(after, 1, gpu.Model{Name: "Small", Capacity: objects.Card.Capacity})
		do()
		runOthers()
		tried := tm.refusals()
		maps.DeleteFunc(tried, func(name, message string) bool { return before[name] == message })
		if len(tried) > 0 {
			t.Fatalf("%d of %d waiting pods were tried again after %s", len(tried), len(before), after)
		}
	}
	other.addManagedNode("first", 1, objects.Card)
	runOthers() // The first few were refused before there was a backlog, and are parked at their next attempt.
	wantNoAttempt("events", func() {})
	wantNoAttempt("failover", func() { whileDown(t, extenders, func() {}) })

	must(t, tm.Delete(tm.ctx, tm.pod("half-1")))
	eventually(t, func() error {
		if waiting := len(tm.refusals()); waiting != backlog-1 {
			return fmt.Errorf("%d pods wait", waiting)
		}
		return nil
	})
	must(t, tm.Patch(tm.ctx, tm.pod(firstKey(tm.refusals())), merge(`{"metadata":{"annotations":{%q:"1Gi",%q:"1Gi",%q:"1"}}}`,
		v1alpha1.AnnotationVRAMRequest, v1alpha1.AnnotationVRAMLimit, v1alpha1.AnnotationTFlopsRequest)))
	tm.awaitBound(3)
}

func firstKey(m map[string]string) string { return slices.Min(slices.Collect(maps.Keys(m))) }

func TestLeasesAndEventsEachHaveAFlowOfTheirOwn(t *testing.T) {
	t.Parallel()
	for account, lease := range map[string]string{"quotient-controller": v1alpha1.ControllerLease, "quotient-scheduler": v1alpha1.SchedulerLease} {
		config := cluster.Config()
		config.Impersonate.UserName = "system:serviceaccount:" + v1alpha1.DefaultNamespace + ":" + account
		api, err := rest.HTTPClientFor(config)
		must(t, err)
		for _, call := range []struct{ method, path, flow string }{
			{http.MethodPut, "/apis/coordination.k8s.io/v1/namespaces/" + v1alpha1.DefaultNamespace + "/leases/" + lease, "quotient-leases"},
			{http.MethodPost, "/apis/events.k8s.io/v1/namespaces/default/events", "quotient-events"},
		} {
			var flow flowcontrolv1.FlowSchema
			must(t, admin.Get(t.Context(), client.ObjectKey{Name: call.flow}, &flow))
			// The API server names the flow of any request, also of one whose body it refuses.
			request, err := http.NewRequestWithContext(t.Context(), call.method, config.Host+call.path+"?dryRun=All", strings.NewReader("{}"))
			must(t, err)
			response, err := api.Do(request)
			must(t, err)
			must(t, response.Body.Close())
			if got := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID); got != string(flow.UID) {
				t.Errorf("%s %s by %s is in the flow %q, want that of %s", call.method, call.path, account, got, call.flow)
			}
		}
	}
}
