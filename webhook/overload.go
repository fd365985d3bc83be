package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"time"

	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// These bound the bodies that each lane works on at a time. One takes up to ten times its size in memory.
	smallLane, largeLane = 8 << 20, 4 << 20
	// A request counts as at least leastBytes, and above largeBytes has a lane in which it holds up no ordinary one.
	leastBytes, largeBytes = 8 << 10, 64 << 10
	// lanePatience is how long a request waits for its turn.
	lanePatience = time.Second
)

var errOverloaded = unavailable(errors.New("this replica of Quotient's webhooks has more pods to check than it can hold"))

// throttle bounds the memory that requests take, by refusing those that it has no room for.
type throttle struct{ small, large *semaphore.Weighted }

func newThrottle() throttle {
	return throttle{semaphore.NewWeighted(smallLane), semaphore.NewWeighted(largeLane)}
}

// guard has a request wait before its body is read, and calls refused for each that has waited in vain.
func (t throttle) guard(next http.Handler, refused func()) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A body that stalls must not keep its place. Every real connection can have a deadline.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(answerWithin))
		lane, weight := t.small, min(max(r.ContentLength, leastBytes), largeLane)
		if r.ContentLength < 0 { // The API server always gives the length.
			lane, weight = t.large, largeLane
		} else if weight > largeBytes {
			lane = t.large
		}
		if !lane.TryAcquire(weight) {
			ctx, cancel := context.WithTimeout(r.Context(), lanePatience)
			defer cancel()
			if lane.Acquire(ctx, weight) != nil {
				refused()
				refuseUnread(w, r)
				return
			}
		}
		defer lane.Release(weight)
		next.ServeHTTP(w, r)
	})
}

// requestUID finds what an answer must repeat. The API server sends it first.
var requestUID = regexp.MustCompile(`"request":\s*\{\s*"uid":\s*"([\w-]+)"`)

// refuseUnread answers "try again" without keeping the body.
func refuseUnread(w http.ResponseWriter, r *http.Request) {
	start, _ := io.ReadAll(io.LimitReader(r.Body, 512)) // Without a UID the answer is a plain failure, which also denies.
	_, _ = io.Copy(io.Discard, r.Body)                  // The sender may not look at an answer before it has finished.
	match := requestUID.FindSubmatch(start)
	if match == nil {
		http.Error(w, errOverloaded.Error(), http.StatusServiceUnavailable)
		return
	}
	response := withRetryAfter(deny(errOverloaded)).AdmissionResponse
	response.UID = types.UID(match[1])
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{ // It fails only if the sender has gone.
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}, Response: &response,
	})
}
