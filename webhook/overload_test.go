package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"quotient.dev/quotient/internal/reason"
)

func TestAnOverloadedReplicaSaysTryAgainAndLargePodsHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var working, refused atomic.Int64
		finish := make(chan struct{})
		handler := newReviewReader().serve(func(context.Context, admission.Request) admission.Response {
			working.Add(1)
			<-finish
			return admission.Allowed("")
		}, func(int) { refused.Add(1) })
		send := func(n, size int) (last *httptest.ResponseRecorder) {
			body, _ := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{UID: "0b6d-1c1e", Operation: admissionv1.Update, UserInfo: authenticationv1.UserInfo{Username: strings.Repeat("x", size)}}})
			for range n {
				last = httptest.NewRecorder()
				go handler.ServeHTTP(last, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(body)))
				synctest.Wait()
			}
			return last
		}
		want := func(when string, wantWorking, wantRefused int64) {
			t.Helper()
			if synctest.Wait(); working.Load() != wantWorking || refused.Load() != wantRefused {
				t.Fatalf("%s, %d have started and %d are refused; want %d and %d", when, working.Load(), refused.Load(), wantWorking, wantRefused)
			}
		}

		answer := send(5, 1500_000)
		want("with five large pods", 2, 0)
		send(1030, 100)
		want("with many small ones too", 2+1024, 0)
		<-time.After(throttleWait)
		want("after a second", 2+1024, 3+6)

		var review admissionv1.AdmissionReview
		if err := json.Unmarshal(answer.Body.Bytes(), &review); err != nil {
			t.Fatal(err)
		}
		if r := review.Response; review.Kind != "AdmissionReview" || r.UID != "0b6d-1c1e" || r.Allowed || r.Result.Code != http.StatusServiceUnavailable || !strings.HasSuffix(r.Result.Message, reason.TryAgain.Tag("try again")) {
			t.Errorf("got %s, want a 503 for the request that says to try again", answer.Body)
		} else if r.Result.Details == nil || r.Result.Details.RetryAfterSeconds == 0 {
			t.Errorf("got %s, want it to say when", answer.Body)
		}

		send(1, 6<<20)
		want("with one that is larger than its pool", 2+1024, 9)
		close(finish)
		want("once there is room", 2+1024+1, 9)
	})
}
