package podstream

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/test/objects"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encode(t testing.TB, object runtime.Object) []byte {
	data, err := runtime.Encode(scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion), object)
	must(t, err)
	return data
}

func serve(t *testing.T, handle http.HandlerFunc) *Client {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	c, err := New(&rest.Config{Host: server.URL, QPS: -1}, server.Client())
	must(t, err)
	return c
}

// essentials returns a pod that has only what is kept of any pod.
func essentials() *corev1.Pod {
	pod := objects.Pod("p", objects.Limits("nvidia.com/gpu", "1"), objects.Sidecar("side"), objects.OnNode("n1"),
		objects.Labelled("tensor-fusion.ai/enabled", "true"), objects.Annotated("note", strings.Repeat("x", 2*largeBytes)))
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{}}
	pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{TerminationGracePeriodSeconds: new(int64(60))}
	pod.Spec.SchedulingGates = slices.Repeat([]corev1.PodSchedulingGate{{Name: "a-gate"}}, 10_000)
	pod.Spec.Priority, pod.Spec.NodeSelector, pod.Spec.HostNetwork = new(int32(7)), map[string]string{"pool": "a"}, true
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: "10.0.0.2"}}}
	return pod
}

func bloated() *corev1.Pod {
	const n = 50_000
	pod := essentials()
	for i := range n {
		pod.Labels[fmt.Sprint("l", i)] = ""
	}
	main := &pod.Spec.Containers[0]
	main.Command, main.Args, main.Ports = make([]string, n), make([]string, n), make([]corev1.ContainerPort, n)
	main.Env, main.EnvFrom = make([]corev1.EnvVar, n), make([]corev1.EnvFromSource, n)
	main.VolumeMounts, main.VolumeDevices = make([]corev1.VolumeMount, n), make([]corev1.VolumeDevice, n)
	pod.ManagedFields, pod.Spec.Volumes, pod.Spec.Tolerations = make([]metav1.ManagedFieldsEntry, n), make([]corev1.Volume, n), make([]corev1.Toleration, n)
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, n)},
	}}
	pod.Status.ContainerStatuses = make([]corev1.ContainerStatus, n)
	return pod
}

func TestALargePodKeepsWhatDecidesItsCostAndAnOrdinaryOneStaysWhole(t *testing.T) {
	ordinary := objects.Pod("ordinary", objects.Labelled("app", "web"))
	sent, want := []*corev1.Pod{ordinary, bloated()}, []*corev1.Pod{ordinary, essentials()}
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		if !r.URL.Query().Has("watch") {
			_, _ = w.Write(encode(t, &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: []corev1.Pod{*sent[0], *sent[1]}}))
			return
		}
		for _, pod := range sent {
			event, _ := (&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: encode(t, pod.DeepCopy())}}).Marshal()
			_, _ = protobuf.LengthDelimitedFramer.NewFrameWriter(w).Write(event)
		}
	})
	var listed, watched []*corev1.Pod
	_, err := c.List(t.Context(), "", "", func(pod *corev1.Pod) { listed = append(listed, pod) })
	must(t, err)
	events, err := c.Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	for event := range events.ResultChan() {
		pod := event.Object.(*corev1.Pod)
		pod.TypeMeta, watched = metav1.TypeMeta{}, append(watched, pod)
	}
	for how, got := range map[string][]*corev1.Pod{"listed": listed, "watched": watched} {
		if !slices.EqualFunc(want, got, func(a, b *corev1.Pod) bool { return a.Size() == b.Size() }) {
			t.Fatalf("the %d %s pods do not have the sizes that are wanted", len(got), how)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%.2000s", how, diff)
		}
	}
}

func TestAListIsWholeAndItsPagesAreSizedByItsPods(t *testing.T) {
	for _, c := range []struct {
		pods, bytes int
		want        []int
	}{{1000, 0, []int{8, 500, 500}}, {24, 1500_000, []int{8, 12, 12}}} {
		var limits []int
		client := serve(t, func(w http.ResponseWriter, r *http.Request) {
			query := r.URL.Query()
			if r.URL.Path != "/api/v1/namespaces/team/pods" || query.Get("fieldSelector") != "a=b" {
				t.Errorf("got a request for %s", r.URL)
			}
			from, _ := strconv.Atoi(query.Get("continue"))
			limit, _ := strconv.Atoi(query.Get("limit"))
			page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
			page.Items = slices.Repeat([]corev1.Pod{{Status: corev1.PodStatus{Message: strings.Repeat("x", c.bytes)}}}, min(limit, c.pods-from))
			if limits = append(limits, limit); from+limit < c.pods {
				page.Continue = strconv.Itoa(from + limit)
			}
			_, _ = w.Write(encode(t, page))
		})
		pods := 0
		version, err := client.List(t.Context(), "team", "a=b", func(*corev1.Pod) { pods++ })
		if err != nil || version != "7" || pods != c.pods || !slices.Equal(limits, c.want) {
			t.Errorf("got %d pods at version %q in pages of %v (%v), want %d at 7 in pages of %v", pods, version, limits, err, c.pods, c.want)
		}
	}
}

func threePods(t testing.TB) []byte {
	return encode(t, &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: slices.Repeat([]corev1.Pod{*objects.Pod("p")}, 3)})
}

func TestAListThatIsCutShortIsAnError(t *testing.T) {
	whole := threePods(t)
	for length := range len(whole) + 1 {
		pods := 0
		err := (&page{visit: func(*corev1.Pod) { pods++ }}).read(bytes.NewReader(whole[:length]))
		if err == nil && pods != 3 || err != nil && length == len(whole) {
			t.Errorf("with %d of %d bytes: got %d pods and %v", length, len(whole), pods, err)
		}
	}
}

// FuzzReadPage checks that no input panics, and that reducing a pod twice is the same as doing it once.
func FuzzReadPage(f *testing.F) {
	f.Add(threePods(f))
	pod, err := objects.Pod("p", objects.Limits("cpu", "1")).Marshal()
	must(f, err)
	f.Add(pod)
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = (&page{visit: func(*corev1.Pod) {}}).read(bytes.NewReader(data))
		if once, err := rewrite(data, reducePod); err == nil {
			if twice, err := rewrite(once, reducePod); err != nil || !bytes.Equal(once, twice) {
				t.Errorf("%x became %x, and then %x (%v)", data, once, twice, err)
			}
		}
	})
}
