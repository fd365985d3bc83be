package apiproxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/scheduler/internal/parking"
	"quotient.dev/quotient/test/objects"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type message interface{ Marshal() ([]byte, error) }

func marshal(t testing.TB, m message) []byte {
	data, err := m.Marshal()
	must(t, err)
	return data
}

func enveloped(t testing.TB, apiVersion, kind string, object message) []byte {
	return append([]byte(magic), marshal(t, &runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: marshal(t, object)})...)
}

func podEvent(t testing.TB, pod *corev1.Pod) []byte {
	event := marshal(t, &metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Raw: enveloped(t, "v1", "Pod", pod)}})
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

// waitingPods returns a parked pod and one that has been woken.
func waitingPods() (parked, woken *corev1.Pod) {
	parked = objects.Pod("p", objects.Scheduler(v1alpha1.SchedulerName))
	parked.TypeMeta = metav1.TypeMeta{}
	parked.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: parking.Mark(parked, "vram")}}
	woken = parked.DeepCopy()
	objects.Annotated(v1alpha1.AnnotationRetry, parking.Wake())(woken)
	return parked, woken
}

func wantPod(t *testing.T, got, want *corev1.Pod, gates ...corev1.PodSchedulingGate) {
	t.Helper()
	want = want.DeepCopy()
	want.Spec.SchedulingGates = gates
	if diff := cmp.Diff(want.String(), got.String()); diff != "" {
		t.Errorf("the pod (-want +got):\n%s", diff)
	}
}

// through returns a client with this token, which reaches the handler through a proxy that has a token of its own.
func through(t *testing.T, token string, handler http.HandlerFunc) kubernetes.Interface {
	apiServer := httptest.NewServer(handler)
	t.Cleanup(apiServer.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- Serve(ctx, listener, &rest.Config{Host: apiServer.URL, BearerToken: "the-extenders"}) }()
	t.Cleanup(func() {
		stop()
		must(t, <-done)
	})
	api, err := kubernetes.NewForConfig(&rest.Config{Host: "https://" + listener.Addr().String(), BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	must(t, err)
	return api
}

func answer(body []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_, _ = w.Write(body) // The client reports it.
	}
}

func TestAListComesInPagesAndShowsParkedPodsAsGated(t *testing.T) {
	parked, woken := waitingPods()
	page := answer(enveloped(t, "v1", "PodList", &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "more"}, Items: []corev1.Pod{*parked, *woken}}))
	api := through(t, "", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "limit=500" {
			t.Errorf("the query is %q, want only a limit", r.URL.RawQuery)
		}
		page(w, r)
	})
	list, err := api.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	must(t, err)
	if len(list.Items) != 2 || list.Continue != "more" {
		t.Fatalf("the list is %v", list)
	}
	wantPod(t, &list.Items[0], parked, corev1.PodSchedulingGate{Name: gate})
	wantPod(t, &list.Items[1], woken)
}

func TestAWatchShowsEachEventAsItComes(t *testing.T) {
	parked, woken := waitingPods()
	events := make(chan []byte, 1)
	api := through(t, "", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				_, _ = w.Write(event) // The flush reports it.
			case <-r.Context().Done():
				return
			}
		}
	})
	watch, err := api.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	defer watch.Stop()
	next := func(sent *corev1.Pod) *corev1.Pod {
		events <- podEvent(t, sent)
		pod, _ := (<-watch.ResultChan()).Object.(*corev1.Pod)
		return pod
	}
	wantPod(t, next(parked), parked, corev1.PodSchedulingGate{Name: gate})
	wantPod(t, next(woken), woken)
}

func TestOnlyTheResourcesThatQuotientServesAreHiddenFromDeviceClasses(t *testing.T) {
	var classes resourcev1.DeviceClassList
	for _, name := range []*string{new("nvidia.com/gpu"), new("example.com/nic"), nil} {
		classes.Items = append(classes.Items, resourcev1.DeviceClass{Spec: resourcev1.DeviceClassSpec{
			Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: "true"}}}, ExtendedResourceName: name,
		}})
	}
	api := through(t, "", answer(enveloped(t, "resource.k8s.io/v1", "DeviceClassList", &classes)))
	got, err := api.ResourceV1().DeviceClasses().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	classes.Items[0].Spec.ExtendedResourceName = new("")
	if diff := cmp.Diff(classes.Items, got.Items); diff != "" {
		t.Errorf("the classes (-want +got):\n%s", diff)
	}
}

func TestACallerHasOnlyItsOwnRights(t *testing.T) {
	for token, want := range map[string]string{"": "", "the-callers": "Bearer the-callers"} {
		api := through(t, token, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, r.Header.Get("Authorization")) // The client reports it.
		})
		got, err := api.CoreV1().RESTClient().Get().Resource("secrets").DoRaw(t.Context())
		if err != nil || string(got) != want {
			t.Errorf("the API server saw %q (%v), want %q", got, err, want)
		}
	}
}

// Editing a stream never panics, and leaves one that can be read again.
func FuzzEditedWatch(f *testing.F) {
	parked, woken := waitingPods()
	f.Add(append(podEvent(f, parked), podEvent(f, woken)...))
	f.Add(enveloped(f, "v1", "PodList", &corev1.PodList{Items: []corev1.Pod{*parked}}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, _ = editMessage(stream) // Most input is an error.
		out, _ := io.ReadAll(&editedWatch{ReadCloser: io.NopCloser(bytes.NewReader(stream))})
		_, err := io.ReadAll(&editedWatch{ReadCloser: io.NopCloser(bytes.NewReader(out))})
		must(t, err)
	})
}
