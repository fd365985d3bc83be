package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
)

// share is a part of one card, read from a pod without any of the product's code.
type share struct {
	UUID         string
	TFlops, VRAM resource.Quantity
}

func cardsOf(t *testing.T, pod *corev1.Pod) []share {
	t.Helper()
	var allocation struct{ Claims []struct{ GPUs []share } }
	if text, ok := pod.Annotations[v1alpha1.AnnotationAllocation]; ok {
		must(t, json.Unmarshal([]byte(text), &allocation))
	}
	var all []share
	for _, c := range allocation.Claims {
		all = append(all, c.GPUs...)
	}
	return all
}

// awaitBound waits until this many of the team's pods are bound, and fails as soon as more are, or a card of 100 TFlops and 24Gi is over.
func (tm *team) awaitBound(want int) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		bound, milliTFlops, bytes := 0, map[string]int64{}, map[string]int64{}
		for _, pod := range tm.pods() {
			if pod.Spec.NodeName != "" {
				bound++
			}
			for _, s := range cardsOf(tm.t, &pod) {
				milliTFlops[s.UUID] += s.TFlops.MilliValue()
				if bytes[s.UUID] += s.VRAM.Value(); bytes[s.UUID] > 24<<30 || milliTFlops[s.UUID] > 100_000 {
					tm.t.Fatalf("card %s is promised twice: %d milli-TFlops and %d bytes", s.UUID, milliTFlops[s.UUID], bytes[s.UUID])
				}
			}
		}
		if bound > want {
			tm.t.Fatalf("%d pods are bound, want %d", bound, want)
		} else if bound < want {
			return fmt.Errorf("%d pods are bound, want %d", bound, want)
		}
		return nil
	})
}

// awaitWaiting waits until kube-scheduler has given up on a pod for now, with these texts in its reason.
func (tm *team) awaitWaiting(pod *corev1.Pod, texts ...string) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		if must(tm.t, tm.Get(tm.ctx, client.ObjectKeyFromObject(pod), pod)); pod.Spec.NodeName != "" {
			tm.t.Fatalf("pod %s was bound to %s", pod.Name, pod.Spec.NodeName)
		}
		return contains(asJSON(pod.Status.Conditions), append(texts, corev1.PodReasonUnschedulable)...)
	})
}

// callExtender returns the status and body of the leader's reply.
func callExtender(t *testing.T, method, path, body string) (int, string) {
	t.Helper()
	url, err := os.ReadFile(filepath.Join(clusterDir, "extender-url"))
	must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), method, strings.TrimSpace(string(url))+path, strings.NewReader(body))
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

// awaitNodeUse waits until the extender's JSON for one of the team's nodes has these parts.
func (tm *team) awaitNodeUse(short string, parts ...string) {
	tm.t.Helper()
	eventually(tm.t, func() error {
		_, text := callExtender(tm.t, http.MethodGet, "/nodes/"+tm.nodeName(short), "")
		return contains(text, parts...)
	})
}

func (tm *team) awaitCardUse(short, vram string) {
	tm.t.Helper()
	tm.awaitNodeUse(short, `"vram":"`+vram+`"},"pods":`)
}

func (tm *team) editGPUNode(short string, edit func(*v1alpha1.GPUNodeStatus)) {
	tm.t.Helper()
	var gpuNode v1alpha1.GPUNode
	must(tm.t, admin.Get(tm.ctx, client.ObjectKey{Name: tm.nodeName(short)}, &gpuNode))
	edit(&gpuNode.Status)
	must(tm.t, admin.Status().Update(tm.ctx, &gpuNode))
}
