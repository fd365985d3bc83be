package cmdutil

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/reason"
)

func TestADenialIsShownWithoutItsTagOrAdviceAboutRights(t *testing.T) {
	const (
		webhook = `admission webhook "pods.quotient.dev" denied the request: `
		policy  = `pods "p" is forbidden: ValidatingAdmissionPolicy 'quotient-claims' with binding 'quotient-claims' denied request: `
		other   = `admission webhook "images.example.com" denied the request: unsigned image`
	)
	for name, c := range map[string]struct {
		message, text string
		code          reason.Code
	}{
		"Quotient's webhook":    {webhook + "no room [reason QuotaExceeded]", "no room", reason.QuotaExceeded},
		"Quotient's policy":     {policy + "it is fixed [reason ImmutableField]", "it is fixed", reason.ImmutableField},
		"a quoted denial":       {webhook + "bad value " + other + " [reason MalformedRequest]", "bad value " + other, reason.MalformedRequest},
		"somebody else's check": {other, other, reason.OtherDenial},
	} {
		if code, text := Denial(c.message); code != c.code || text != c.text {
			t.Errorf("%s: Denial() = %q, %q, want %q, %q", name, code, text, c.code, c.text)
		}
		err := &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: c.message}}
		if got, want := Line(fmt.Errorf("resizing: %w", err)), "resizing: "+c.text; got != want {
			t.Errorf("%s: Line() = %q, want %q", name, got, want)
		}
	}
}

func TestATagOutsideADenialIsNoCodeAndIsNotShown(t *testing.T) {
	const message = `invalid value "x [reason QueueFull]"`
	if code, text := Denial(message); code != "" || text != message {
		t.Errorf("Denial() = %q, %q, want no code and the same message", code, text)
	}
	if got, want := Line(errors.New(message)), `invalid value "x"`; got != want {
		t.Errorf("Line() = %q, want %q", got, want)
	}
}
