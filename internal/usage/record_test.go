package usage

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
)

func TestPastTheLimitUsersAreSummedAndNoHourIsDropped(t *testing.T) {
	for name, c := range map[string]struct{ users, models, wantUsers int }{"users": {1000, 1, MaxUsers + 1}, "models": {1, 1000, 2}} {
		r := NewRecord("ml", monthEnd)
		for i := range 1000 {
			r.Add(NewKey(nil, fmt.Sprint("m", i%c.models), fmt.Sprint("u", i%c.users)), monthEnd, Amounts{GPUs: 7})
		}
		sum, users := int64(0), map[string]bool{}
		for key, days := range r.Series {
			sum, users[key.User] = sum+days[0][GPUs], true
		}
		if sum != 7000 || len(users) != c.wantUsers || !users[Other] || len(r.Series) > maxSeries+1 {
			t.Errorf("many %s: %d in %d series of %d users", name, sum, len(r.Series), len(users))
		}
	}
}

func TestTheLargestRealRecordFitsEtcd(t *testing.T) {
	const etcdLimit = 1536 << 10
	r, team := NewRecord("ml", monthEnd.AddDate(0, 1, 0)), strings.Repeat("t", 63)
	// Each series holds a thousand H100s all month.
	day := Amounts{1e6, 1e9, 8e7, 1e6, 1e6, 1e6, 1e9, 8e7}.Times(24 * 3600)
	for i := range 1000 {
		for d := range 31 {
			r.Add(NewKey([]string{team, team, team, team}, fmt.Sprint("NVIDIA H100 80GB HBM3 ", i), strings.Repeat("u", MaxUserLength)), r.Month.AddDate(0, 0, d), day)
		}
	}
	if text, err := json.Marshal(r.Encode()); err != nil || len(text) > etcdLimit {
		t.Errorf("it has %d bytes (%v)", len(text), err)
	}
}

func stored(days ...string) *v1alpha1.GPUUsage {
	object := NewRecord("ml", monthEnd).Encode()
	for i, text := range days {
		object.Spec.Series = append(object.Spec.Series, v1alpha1.UsageSeries{Model: fmt.Sprint("m", i), Days: text})
	}
	return object
}

func TestTheStoredFormOfDaysIsFrozen(t *testing.T) {
	r, err := Decode(stored("1 3600000 7200000 3686400;30 1 2 3 4 5 6 7 8"))
	if err != nil {
		t.Fatal(err)
	}
	days := r.Series[NewKey(nil, "m0", "")]
	if got := []float64{days[0].Hours(GPUs), days[0].Hours(TFlops), days[0].Hours(VRAM)}; !reflect.DeepEqual(got, []float64{1, 2, 1}) {
		t.Errorf("the first day has %v hours", got)
	}
	if want := (Amounts{GPUs: 1, TFlops: 2, VRAM: 3, ObservedGPUs: 4, IdleGPUs: 5, MeasuredGPUs: 6, MeasuredTFlops: 7, MeasuredVRAM: 8}); days[29] != want {
		t.Errorf("the last day has %v", days[29])
	}
}

func TestADamagedSeriesLeavesTheOthers(t *testing.T) {
	for _, text := range []string{"31 5", "2 5;1 5", "1 -5", "1 x", "1", "1 1 2 3 4 5 6 7 8 9", "1 5;", fmt.Sprint("1 ", uint64(math.MaxUint64))} {
		r, err := Decode(stored("1 5", text))
		if _, damaged := errors.AsType[*DamagedError](err); !damaged || len(r.Series) != 1 {
			t.Errorf("%q: got %d series and %v", text, len(r.Series), err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("1 3600000 7200000;30 1 2 3 4 5 6 7 8", "2026-11-02T10:00:00.25Z")
	f.Fuzz(func(t *testing.T, days, until string) {
		object := stored(days)
		object.Spec.CountedUntil = until
		r, err := Decode(object)
		if err != nil {
			return
		}
		again, err := Decode(r.Encode())
		if err != nil || !reflect.DeepEqual(again.Series, r.Series) || !again.CountedUntil.Equal(r.CountedUntil) {
			t.Errorf("%q until %q does not survive a write: %v", days, until, err)
		}
	})
}

func TestAPodsUserIsTheFirstKeyThatItHas(t *testing.T) {
	const own, hub = v1alpha1.AnnotationUser, "hub.jupyter.org/username"
	type keys = map[string]string
	for want, pod := range map[string]metav1.ObjectMeta{
		"":                      {Labels: keys{"user": "ada"}},
		"ada":                   {Labels: keys{own: "ada"}, Annotations: keys{hub: "bo"}},
		"bo@example.com":        {Labels: keys{hub: "bo-40example-2ecom"}, Annotations: keys{hub: "bo@example.com", own: " "}},
		strings.Repeat("語", 42): {Annotations: keys{own: strings.Repeat("語", 100)}},
	} {
		if got := UserOf(&pod, DefaultUserKeys()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
