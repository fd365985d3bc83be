package scheduler

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

var verbs = list("/filter", "/prioritize", "/preempt", "/bind")

const somePod = `"Pod":{"metadata":{"namespace":"ml","name":"a","uid":"u"}}`

func TestMalformedRequestGetsAnErrorReply(t *testing.T) {
	c := newCluster(t, "n1")
	check := func(path, body, want string) {
		w := serve(c.handler, http.MethodPost, path, []byte(body))
		var got failure
		must(t, json.Unmarshal(w.Body.Bytes(), &got))
		equal(t, "the status of "+path, http.StatusBadRequest, w.Code)
		contains(t, got.Error, "malformed", want)
	}
	for _, path := range verbs {
		for _, body := range list("", "{", "null", "{}", "[]", `{"Pod":7,"PodName":7}`, `{"Pod":{},"NodeNames":["n1"]}`) {
			check(path, body, "")
		}
	}
	check("/filter", "{"+somePod+`,"Nodes":{"items":[]}}`, "nodeCacheCapable")
	check("/filter", `{"Pod":"`+strings.Repeat("x", maxRequest), "too large")
	check("/preempt", "{"+somePod+`,"NodeNameToMetaVictims":{"n1":null}}`, "null")
	check("/preempt", "{"+somePod+`,"NodeNameToMetaVictims":{"n1":{"Pods":[null]}}}`, "null")
	check("/bind", `{"PodName":"a","PodNamespace":"ml","Node":"n1"}`, "PodUID")
}

func FuzzRoutes(f *testing.F) {
	setUp := func(t testing.TB) *cluster {
		c := newCluster(t, "n1")
		c.run("low", "16Gi", "n1")
		c.create("fits", "4Gi")
		c.create("preempts", "16Gi", priority(1))
		c.create("plain", "")
		return c
	}
	c := setUp(f)
	victims := map[string]*extenderv1.MetaVictims{"n1": {Pods: []*extenderv1.MetaPod{{UID: string(c.api.pod("low").UID)}}}, "unknown": {}}
	foreign := c.api.pod("fits").DeepCopy()
	foreign.UID, foreign.Spec.SchedulerName = "foreign", ""
	for verb := range uint8(len(verbs)) {
		f.Add(verb, []byte("{"+somePod+`,"NodeNames":[]}`))
		for _, pod := range append(c.api.unfinished(), foreign) {
			f.Add(verb, encode(f, extenderv1.ExtenderArgs{Pod: pod, NodeNames: &[]string{"n1", "n1", ""}}))
			f.Add(verb, encode(f, extenderv1.ExtenderPreemptionArgs{Pod: pod, NodeNameToMetaVictims: victims}))
			f.Add(verb, encode(f, bindingArgs(pod, "n1")))
		}
	}
	f.Fuzz(func(t *testing.T, verb uint8, body []byte) {
		c := setUp(t)
		before, changes := c.cache.Inspect(""), len(c.api.changes)
		w := serve(c.handler, http.MethodPost, verbs[int(verb)%len(verbs)], body)
		equal(t, "the reply is JSON", true, json.Valid(w.Body.Bytes()))
		if w.Code != http.StatusOK {
			equal(t, "the status", http.StatusBadRequest, w.Code)
			equal(t, "the nodes after a bad request", before, c.cache.Inspect(""))
			equal(t, "the writes", changes, len(c.api.changes))
		}

		c.delete("low", "fits", "preempts", "plain")
		for range 3 {
			c.woken(time.Hour)
			must(t, c.audit(t.Context()))
		}
		equal(t, "the nodes at rest", newCluster(t, "n1").cache.Inspect(""), c.cache.Inspect(""))
		var sent struct{ Pod *corev1.Pod }
		if json.Unmarshal(body, &sent) == nil && sent.Pod != nil && c.cache.Request(sent.Pod.UID) != nil {
			t.Error("the cache still has the pod of the request")
		}
	})
}

func TestNodesShowsEveryCardAndItsPods(t *testing.T) {
	c := newCluster(t, "n1")
	c.publish(objects.DevicePluginNode("plugin", 1, objects.Card), nil)
	c.run("a", "6Gi", "n1")
	c.run("plain", "", "n1")
	c.api.create(objects.Pod("counted", objects.OnNode("plugin"), objects.Limits("nvidia.com/gpu", "1")))
	c.sync()
	c.create("b", "12Gi")
	c.fits("b")

	const capacity, used, none = `{"tflops":"100","vram":"24Gi"}`, `{"tflops":"75","vram":"18Gi"}`, `{"tflops":"0","vram":"0"}`
	var want struct{ Nodes []map[string]any }
	must(t, json.Unmarshal([]byte(`{"nodes":[
		{"name":"n1","runningPods":2,"gpuPods":1,"capacity":`+capacity+`,"used":`+used+`,"gpus":[
			{"uuid":"`+c.hardware["n1"].gpus.Status.GPUs[0].UUID+`","model":"TestGPU","healthy":true,"capacity":`+capacity+`,"used":`+used+`,"pods":[
				{"namespace":"ml","name":"a","state":"bound","holds":{"tflops":"25","vram":"6Gi"}},
				{"namespace":"ml","name":"b","state":"held","holds":{"tflops":"50","vram":"12Gi"}}]}]},
		{"name":"plugin","runningPods":0,"gpuPods":1,"capacity":`+none+`,"used":`+none+`,"gpus":[]}]}`), &want))
	got := ask[map[string][]map[string]any](c, http.MethodGet, "/nodes", nil)["nodes"]
	equal(t, "the number of nodes", 2, len(got))
	closed, _ := got[1]["closed"].(string)
	contains(t, closed, v1alpha1.LabelManaged)
	delete(got[1], "closed")
	equal(t, "/nodes", want.Nodes, got)
	equal(t, "/nodes/n1", want.Nodes[0], ask[map[string]any](c, http.MethodGet, "/nodes/n1", nil))
	equal(t, "the status of an unknown node", http.StatusNotFound, serve(c.handler, http.MethodGet, "/nodes/n9", nil).Code)
}
