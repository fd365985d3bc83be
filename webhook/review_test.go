package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func reviewOf(operation admissionv1.Operation, object string) string {
	return fmt.Sprintf(`{"kind":"AdmissionReview","request":{"uid":"0b6d","operation":%q,"object":%s}}`, operation, object)
}

// listOf returns a pod with a list of n empty entries.
func listOf(n int) string { return `{"spec":{"containers":[{}` + strings.Repeat(",{}", n-1) + `]}}` }

func post(t *testing.T, handler http.Handler, body string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body)))
	return answer
}

func TestAReviewOverALimitIsDeniedUndecodedWithTheLimitNamed(t *testing.T) {
	text := func(n int) string { return `{"x":"` + strings.Repeat(",", n) + `"}` }
	fields := func(n int) string { return `{"x":1` + strings.Repeat(`,"x":1`, n-1) + `}` }
	const create, update = admissionv1.Create, admissionv1.Update
	for name, c := range map[string]struct{ body, want string }{
		"entries at the limit":    {reviewOf(create, listOf(10_000)), ""},
		"entries":                 {reviewOf(create, listOf(10_001)), "10001 list entries"},
		"entries of an update":    {reviewOf(update, listOf(25_001)), "limit is 25000"},
		"an update of a full pod": {reviewOf(update, listOf(20_000)), ""},
		"fields":                  {reviewOf(create, fields(50_000)), "limit is 50000"},
		"fields of an update":     {reviewOf(update, fields(125_000)), "limit is 125000"},
		"a long text":             {reviewOf(create, text(2<<20)), ""},
		"bytes":                   {reviewOf(create, text(3<<20)), "limit is 3 MiB"},
		"bytes of an update":      {reviewOf(update, text(7<<20)), "limit is 7 MiB"},
		"YAML":                    {"request: {uid: &a x, name: *a}", "cannot be decoded"},
		"no request":              {"{}", "has no request"},
	} {
		t.Run(name, func(t *testing.T) {
			handled, status := false, 0
			answer := post(t, newReviewReader().serve(func(context.Context, admission.Request) admission.Response {
				handled = true
				return admission.Allowed("")
			}, func(s int) { status = s }), c.body).Body.String()
			if strings.Contains(c.body, "0b6d") != strings.Contains(answer, `"uid":"0b6d"`) {
				t.Errorf("the answer is not for the request: %s", answer)
			}
			if passes := c.want == ""; handled != passes || strings.Contains(answer, `"allowed":true`) != passes || !strings.Contains(answer, c.want) {
				t.Errorf("handled: %t, with the answer %s; want %q", handled, answer, c.want)
			} else if !passes && status != http.StatusForbidden {
				t.Errorf("it was counted with status %d", status)
			}
		})
	}
}

func TestShortReviewsThatDecodeToMuchAreWorkedOnAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var working atomic.Int64
		finish := make(chan struct{})
		defer close(finish)
		handler := newReviewReader().serve(func(context.Context, admission.Request) admission.Response {
			working.Add(1)
			<-finish
			return admission.Allowed("")
		}, func(int) {})
		for range 100 {
			go post(t, handler, reviewOf(admissionv1.Create, listOf(10_000)))
		}
		if synctest.Wait(); working.Load() != 4 {
			t.Errorf("%d reviews of 30 KB and 10,000 containers are worked on at once, want 4", working.Load())
		}
		go post(t, handler, reviewOf(admissionv1.Create, listOf(1)))
		if synctest.Wait(); working.Load() != 5 {
			t.Error("they hold up an ordinary review")
		}
	})
}

// FuzzMeasure compares the counts with those of encoding/json's tokens.
func FuzzMeasure(f *testing.F) {
	for _, seed := range []string{`{}`, `[ ]`, `[[],[[1, 2]],{"a":{}}]`, `{"a\\":"[,:\"{", "b" : [ "x" , {"c":[null]} ] }`, `"\`, `:::`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got, want := measure(text), size{bytes: int64(len(text))}
		if !json.Valid(text) {
			return
		}
		var open []json.Delim
		var inObjects int64
		tokens := json.NewDecoder(strings.NewReader(string(text)))
		tokens.UseNumber()
		for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
			delimiter, _ := token.(json.Delim)
			switch {
			case delimiter == ']' || delimiter == '}':
				open = open[:len(open)-1]
				continue
			case len(open) == 0:
			case open[len(open)-1] == '[':
				want.entries++
			default:
				inObjects++
			}
			if delimiter != 0 {
				open = append(open, delimiter)
			}
		}
		if want.fields = inObjects / 2; got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	})
}
