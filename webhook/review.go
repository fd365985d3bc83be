package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// startBytes is how much of a review is kept when it is refused unread.
const startBytes = 2 << 10

// The API server sends these fields before the objects.
var (
	requestUID    = regexp.MustCompile(`"request":\s*\{\s*"uid":\s*"([\w-]+)"`)
	requestUpdate = regexp.MustCompile(`"operation":\s*"UPDATE"`)
)

// reviewReader reads admission reviews in bounded memory. admission.Webhook's own reader decodes whatever it is sent, YAML included.
type reviewReader struct {
	// reading holds each review by its length, from before it is read. working then also holds it by what decoding it will take.
	reading, working throttle
}

func newReviewReader() reviewReader { return reviewReader{newThrottle(), newThrottle()} }

// serve passes reviews to a handler. It calls refused with the status of each that does not get that far.
func (rr reviewReader) serve(handle admission.HandlerFunc, refused func(status int)) http.Handler {
	hook := &admission.Webhook{Handler: handle}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A body that stalls must not keep its place. Every real connection can have a deadline.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(answerWithin))
		start, _ := io.ReadAll(io.LimitReader(r.Body, startBytes)) // Reading the rest fails in the same way.
		response, err := rr.decide(r.Context(), hook, r, start)
		if err != nil {
			_, _ = io.Copy(io.Discard, r.Body) // The sender may not look at an answer before it has finished.
			if response = deny(err); errors.Is(err, errOverloaded) {
				response = withRetryAfter(response)
			}
			refused(int(response.Result.Code))
			uid := requestUID.FindSubmatch(start)
			if uid == nil { // The answer is then a plain failure, which also denies.
				http.Error(w, err.Error(), int(response.Result.Code))
				return
			}
			response.UID = types.UID(uid[1])
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{ // It fails only if the sender has gone.
			TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}, Response: &response.AdmissionResponse,
		})
	})
}

// decide returns the hook's answer to a request whose start has been read, or the reason why the hook was not asked.
func (rr reviewReader) decide(ctx context.Context, hook *admission.Webhook, r *http.Request, start []byte) (admission.Response, error) {
	operation, length := admissionv1.Create, r.ContentLength
	if requestUpdate.Match(start) {
		operation = admissionv1.Update
	}
	if length < 0 { // The API server always sends the length.
		return admission.Response{}, errors.New("the request has no Content-Length")
	}
	if err := (size{bytes: length}).check(operation); err != nil {
		return admission.Response{}, err
	}
	doneReading, err := rr.reading.enter(ctx, length)
	if err != nil {
		return admission.Response{}, err
	}
	defer doneReading()
	body := make([]byte, length)
	if _, err := io.ReadFull(io.MultiReader(bytes.NewReader(start), r.Body), body); err != nil {
		return admission.Response{}, fmt.Errorf("the review cannot be read: %w", err)
	}

	measured := measure(body)
	if err := measured.check(operation); err != nil {
		return admission.Response{}, err
	}
	doneWorking, err := rr.working.enter(ctx, measured.weight())
	if err != nil {
		return admission.Response{}, err
	}
	defer doneWorking()
	var review admissionv1.AdmissionReview
	if err := decode(body, &review); err != nil {
		return admission.Response{}, fmt.Errorf("the review cannot be decoded: %w", err)
	} else if review.Request == nil {
		return admission.Response{}, errors.New("the review has no request")
	}
	return hook.Handle(ctx, admission.Request{AdmissionRequest: *review.Request}), nil
}
