package eviction

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/api/v1alpha1"
)

func jobPod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ml", Name: "a", UID: "u1", ResourceVersion: "1", OwnerReferences: ownedBy("batch/v1", "Job"),
			Finalizers: []string{"example.com/other", batchv1.JobTrackingFinalizer},
		},
		Spec: corev1.PodSpec{NodeName: "n1"},
	}
}

func untracked(mark string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Finalizers, pod.Labels = otherFinalizers(pod), map[string]string{v1alpha1.LabelEvicting: mark}
	}
}

// server is an API server in memory, for a real client. It has one pod, and honours preconditions.
type server struct {
	mu    sync.Mutex
	pod   *corev1.Pod
	calls []string
	// answers and changes each act on the next call of that name. A change comes just before the call.
	answers map[string]int
	changes map[string]func(*corev1.Pod)
}

func (s *server) api(t *testing.T) *API {
	client, err := kubernetes.NewForConfig(&rest.Config{Host: "http://apiserver.invalid", Transport: s, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	if err != nil {
		t.Fatal(err)
	}
	return NewAPI(client)
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	call := map[string]string{http.MethodGet: "get", http.MethodPatch: "patch", http.MethodPost: "evict"}[r.Method]
	if r.URL.Query().Get("labelSelector") == v1alpha1.LabelEvicting {
		call = "list"
	}
	if strings.Contains(r.URL.RawQuery+string(body), "dryRun") {
		call = "dry " + call
	}
	s.calls = append(s.calls, call)
	if change := s.changes[call]; change != nil {
		change(s.pod)
		s.pod.ResourceVersion += "0"
	}
	w, status := httptest.NewRecorder(), s.answers[call]
	delete(s.changes, call)
	delete(s.answers, call)
	w.Header().Set("Content-Type", "application/json")
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "0")
	}
	if status == 0 {
		status = s.apply(call, body)
	}
	w.WriteHeader(status)
	switch {
	case status == http.StatusConflict: // Without a body, a client reads that answer to a POST as AlreadyExists.
		_, _ = w.WriteString(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Conflict", "code": 409}`)
	case status != http.StatusOK:
	case call == "list":
		_ = json.NewEncoder(w).Encode(corev1.PodList{Items: []corev1.Pod{*s.pod}})
	default:
		_ = json.NewEncoder(w).Encode(s.pod)
	}
	return w.Result(), nil
}

func (s *server) apply(call string, body []byte) (status int) {
	next := s.pod.DeepCopy()
	switch call {
	case "patch":
		before, _ := json.Marshal(s.pod)
		after, _ := jsonpatch.MergePatch(before, body)
		next = &corev1.Pod{}
		if json.Unmarshal(after, next) != nil || next.ResourceVersion != s.pod.ResourceVersion {
			return http.StatusConflict
		}
	case "evict":
		var eviction policyv1.Eviction
		_ = json.Unmarshal(body, &eviction)
		only := eviction.DeleteOptions.Preconditions
		if *only.UID != s.pod.UID || only.ResourceVersion != nil && *only.ResourceVersion != s.pod.ResourceVersion {
			return http.StatusConflict
		}
		next.DeletionTimestamp = new(metav1.Now())
	default:
		return http.StatusOK
	}
	next.ResourceVersion += "0"
	s.pod = next
	return http.StatusOK
}

// take returns the calls since it was last called, and the state of the pod.
func (s *server) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := strings.Join(s.calls, ", ") + ":"
	s.calls = nil
	if !slices.Contains(s.pod.Finalizers, "example.com/other") {
		text += " robbed"
	}
	if slices.Contains(s.pod.Finalizers, batchv1.JobTrackingFinalizer) {
		text += " tracked"
	}
	if _, marked := s.pod.Labels[v1alpha1.LabelEvicting]; marked {
		text += " marked"
	}
	if s.pod.DeletionTimestamp != nil {
		text += " deleted"
	}
	return text
}

func TestAJobsPodIsEvictedWithoutItsFinalizerOrStaysWithIt(t *testing.T) {
	type answers = map[string]int
	type changes = map[string]func(*corev1.Pod)
	succeeds := func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }
	notSent := func(err error) bool { return errors.Is(err, errNotSent) }
	for name, tc := range map[string]struct {
		dryRun  bool
		answers answers
		changes changes
		want    string
		wantErr func(error) bool
		doubts  bool
	}{
		"evicted":   {want: "get, patch, evict: marked deleted"},
		"a dry run": {dryRun: true, want: "get, dry patch, dry evict: tracked"},
		"a pod of no Job": {
			changes: changes{"get": func(pod *corev1.Pod) { pod.OwnerReferences = nil }}, want: "get, evict: tracked deleted"},
		"a static pod": {
			changes: changes{"get": func(pod *corev1.Pod) { pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"} }},
			want:    "get: tracked", wantErr: func(err error) bool { return errors.Is(err, ErrStaticPod) }},
		"a budget refuses": {
			answers: answers{"evict": http.StatusTooManyRequests}, want: "get, patch, evict, get, patch: tracked", wantErr: apierrors.IsTooManyRequests},
		"the eviction gets no answer": {
			answers: answers{"evict": http.StatusGatewayTimeout}, want: "get, patch, evict, get, patch: tracked", wantErr: apierrors.IsTimeout, doubts: true},
		"the finalizer may not be taken off": {answers: answers{"patch": http.StatusForbidden}, want: "get, patch, get: tracked", wantErr: notSent},
		"taking it off gets no answer": {
			answers: answers{"patch": http.StatusInternalServerError}, want: "get, patch, get: tracked", wantErr: notSent, doubts: true},
		"it succeeds before the finalizer is off": {changes: changes{"patch": succeeds}, want: "get, patch, get, get: tracked", wantErr: apierrors.IsNotFound},
		"it succeeds while the finalizer is off": {
			changes: changes{"evict": succeeds}, want: "get, patch, evict, get, get, patch: tracked", wantErr: apierrors.IsNotFound},
		"another leader puts the finalizer back": {
			changes: changes{"evict": func(pod *corev1.Pod) { pod.Finalizers, pod.Labels = jobPod().Finalizers, nil }},
			want:    "get, patch, evict, get, patch, evict: marked deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &server{pod: jobPod(), answers: tc.answers, changes: tc.changes}
			api := s.api(t)
			err := api.EvictPod(t.Context(), &jobPod().ObjectMeta, tc.dryRun)
			if tc.wantErr == nil && err != nil || tc.wantErr != nil && !tc.wantErr(err) {
				t.Errorf("got the error %v", err)
			}
			if got, doubts := s.take(), len(api.doubts) > 0; got != tc.want || doubts != tc.doubts {
				t.Errorf("got  %q and doubts %t,\nwant %q and %t", got, doubts, tc.want, tc.doubts)
			}
		})
	}
}

func TestABorrowerIsNeverEvictedOnceItHasLostItsMark(t *testing.T) {
	promoted, touched := func(pod *corev1.Pod) { pod.Annotations = nil }, func(*corev1.Pod) {}
	for _, tc := range []struct {
		ofJob  bool
		before string
		change func(*corev1.Pod)
		want   string
	}{
		{false, "get", touched, "get, evict: tracked deleted"},
		{false, "get", promoted, "get: tracked"},
		{false, "evict", touched, "get, evict, get, evict: tracked deleted"},
		{false, "evict", promoted, "get, evict, get: tracked"},
		{true, "patch", promoted, "get, patch, get, get: tracked"},
		{true, "evict", promoted, "get, patch, evict, get, get, patch: tracked"},
	} {
		s := &server{pod: jobPod(), changes: map[string]func(*corev1.Pod){tc.before: tc.change}}
		s.pod.Annotations = map[string]string{v1alpha1.AnnotationBorrowed: "true"}
		if !tc.ofJob {
			s.pod.OwnerReferences = nil
		}
		err := s.api(t).EvictBorrower(t.Context(), &jobPod().ObjectMeta, false)
		if got := s.take(); got != tc.want || errors.Is(err, ErrNotBorrowing) == strings.HasSuffix(got, "deleted") {
			t.Errorf("with a change before %s: got %q and %v, want %q", tc.before, got, err, tc.want)
		}
	}
}

func TestALeaderRestoresOnlyAFinalizerThatWasTakenOffThatPod(t *testing.T) {
	for want, change := range map[string]func(*corev1.Pod){
		"list, get, patch: tracked": untracked("u1"),
		"list: marked":              untracked("another-pod"),
		"list: marked deleted": func(pod *corev1.Pod) {
			untracked("u1")(pod)
			pod.DeletionTimestamp = new(metav1.Now())
		},
	} {
		s := &server{pod: jobPod()}
		change(s.pod)
		if err, got := s.api(t).restoreAll(t.Context()), s.take(); got != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

func TestALeaderLooksAgainForLateWritesAndThenRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{pod: jobPod(), answers: map[string]int{"list": http.StatusForbidden}}
		api := s.api(t)
		after := func(d time.Duration, want string) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if got := s.take(); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		go api.RestoreFinalizers(t.Context())
		after(firstRetry, "list, list: tracked")
		s.mu.Lock()
		untracked("u1")(s.pod)
		s.mu.Unlock()
		after(lateWritesWithin, "list, get, patch: tracked")
		after(time.Hour, ": tracked")
		api.doubt()
		after(time.Hour, "list, list: tracked")
	})
}
