package cmdutil

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"quotient.dev/quotient/internal/reason"
)

func TestTextCannotActOnATerminal(t *testing.T) {
	for in, want := range map[string]string{
		"équipe 日本 <b>'x'": "équipe 日本 <b>'x'", "a\x1b[2Jb": `a\x1b[2Jb`, "a\nb\tc\r": `a b c\r`, "a\u202eb\u009b": `a\u202eb\u009b`,
	} {
		if got := Text(in); got != want {
			t.Errorf("Text(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestAClustersFaultIsOneLineWithARemedy(t *testing.T) {
	for want, err := range map[string]error{
		"the cluster at https://k8s:6443 cannot be reached: refused; check": &url.Error{Op: "Get", URL: "https://k8s:6443/api?x=1", Err: errors.New("refused")},
		"lacks Quotient's CRDs":       &meta.NoKindMatchError{},
		"log in again":                apierrors.NewUnauthorized(""),
		"ask an admin for that right": apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "", errors.New("no")),
		"listing: two lines":          errors.New("two\nlines"),
	} {
		if got := Line(fmt.Errorf("listing: %w", err)); !strings.Contains(got, want) {
			t.Errorf("got %q, want it to have %q", got, want)
		}
	}
}

func TestASchedulersTallyIsTakenApart(t *testing.T) {
	got := fmt.Sprintf("%q", Refusals("0/6 nodes are available: 1 needs 4 GPUs to itself, at most 1 empty, 2 needs 4 GPUs of model T4, 0 installed, "+
		"3 node(s) were unschedulable. no new claims to deallocate, preemption: 0/6 nodes are available: 6 No victims."))
	want := `["1 node: needs 4 GPUs to itself, at most 1 empty" "2 nodes: needs 4 GPUs of model T4, 0 installed" "3 node(s) were unschedulable"]`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzRefusals(f *testing.F) {
	f.Add("0/3 nodes are available: 1 this, 2 that, 0 installed. preemption: no.")
	f.Fuzz(func(t *testing.T, message string) {
		refusals := Refusals(message)
		if len(refusals) == 0 {
			t.Fatal("no refusal")
		}
		for _, r := range refusals {
			quoted := r.Code != "" || strings.Contains(reason.StripParkingMarks(message), r.Reason)
			if !quoted || strings.ContainsFunc(Text(r.String()), unicode.IsControl) {
				t.Errorf("%q gives %q", message, r)
			}
		}
	})
}
