package convert

import (
	"fmt"
	"strings"
	"testing"
)

func namedQuota(name string) string {
	return strings.Replace(hard("requests.nvidia.com/gpu: 1"), "name: q", "name: "+name, 1) + "---\n"
}

func TestQuotasOfOneNameCostAboutAsMuchAsThoseOfMany(t *testing.T) {
	const quotas = 1500
	allocations := func(name func(i int) string) float64 {
		var input strings.Builder
		for i := range quotas {
			input.WriteString(namedQuota(name(i)))
		}
		return testing.AllocsPerRun(1, func() {
			if _, _, err := run(input.String(), card, "-ojson"); err != nil {
				t.Fatal(err)
			}
		})
	}
	distinct := allocations(func(i int) string { return fmt.Sprint("q", i) })
	for what, name := range map[string]func(int) string{
		"one name":                             func(int) string { return "q" },
		"pairs whose long names are cut alike": func(i int) string { return fmt.Sprint(strings.Repeat("q", 240), i/2) },
	} {
		if got := allocations(name); got > 1.25*distinct {
			t.Errorf("%s: %.0f allocations, against %.0f for distinct names", what, got, distinct)
		}
	}
}

func TestANewNameIsNeverThatOfAnEarlierQuota(t *testing.T) {
	out, _, err := run(namedQuota("q")+namedQuota("q-3")+namedQuota("q")+namedQuota("q")+namedQuota("q-2")+namedQuota("q"), card)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, object := range objectsIn(t, out) {
		got = append(got, object["metadata"].(map[string]any)["name"].(string))
	}
	if want := "q q-3 q-2 q-4 q-2-2 q-5"; strings.Join(got, " ") != want {
		t.Errorf("got the names %v, want %s", got, want)
	}
}

func TestAQuotaWithTooManyKeysIsRefused(t *testing.T) {
	var keys strings.Builder
	for i := range 1001 {
		fmt.Fprintf(&keys, "requests.nvidia.com/mig-1g.%dgb: 0, ", i+1)
	}
	for path, input := range map[string]string{
		"spec.hard":       hard(keys.String()),
		"metadata.labels": namedQuota("q, labels: {" + keys.String() + "}"),
	} {
		if _, _, err := run(input); !strings.Contains(fmt.Sprint(err), path+" has 1001 keys, which is over the limit of 1000") {
			t.Errorf("%s: got the error %v", path, err)
		}
	}
}
