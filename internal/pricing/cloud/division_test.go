package cloud_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/cloud"
)

const (
	partition = "cloud.google.com/gke-gpu-partition-size"
	strategy  = "cloud.google.com/gke-gpu-sharing-strategy"
	clients   = "cloud.google.com/gke-max-shared-clients-per-gpu"
)

func TestDivisionOf(t *testing.T) {
	type labels = map[string]string
	whole := cloud.Division{Tenants: 1}
	shared := func(n int64) cloud.Division { return cloud.Division{Tenants: n, Keys: []string{strategy, clients}} }
	instance := func(profile string) cloud.Division {
		return cloud.Division{MIGProfile: profile, Tenants: 1, Keys: []string{partition}}
	}
	for name, tc := range map[string]struct {
		card   string
		labels labels
		want   cloud.Division
	}{
		"no labels":              {"L4", nil, whole},
		"time-sharing":           {"L4", labels{strategy: "time-sharing", clients: "4"}, shared(4)},
		"MPS":                    {"T4", labels{strategy: "mps", clients: "48"}, shared(48)},
		"a strategy in capitals": {"T4", labels{strategy: "TIME_SHARING", clients: "2"}, shared(2)},
		"MIG":                    {"A100", labels{partition: "1g.5gb"}, instance("1g.5gb")},
		"MIG with media engines": {"RTX PRO 6000", labels{partition: "2g.48gb.me.all"}, instance("2g.48gb")},
		"MIG without them":       {"RTX PRO 6000", labels{partition: "1g.24gb-me"}, instance("1g.24gb")},
		"time-sharing of MIG instances": {
			"H100", labels{partition: "3g.40gb", strategy: "time-sharing", clients: "3"},
			cloud.Division{MIGProfile: "3g.40gb", Tenants: 3, Keys: []string{partition, strategy, clients}},
		},
		"clients without a strategy":        {"L4", labels{clients: "4"}, whole},
		"a strategy without clients":        {"L4", labels{strategy: "mps"}, whole},
		"an unknown strategy":               {"L4", labels{strategy: "turns", clients: "4"}, whole},
		"more clients than GKE allows":      {"L4", labels{strategy: "mps", clients: "49"}, whole},
		"no clients":                        {"L4", labels{strategy: "mps", clients: "0"}, whole},
		"clients that are not a number":     {"L4", labels{strategy: "mps", clients: "4x"}, whole},
		"MIG on a card without it":          {"L4", labels{partition: "1g.5gb"}, whole},
		"a profile that GKE does not have":  {"A100", labels{partition: "1g.1gb"}, whole},
		"an unknown suffix":                 {"A100", labels{partition: "1g.5gb.x"}, whole},
		"an unknown profile beside sharing": {"A100", labels{partition: "small", strategy: "mps", clients: "2"}, shared(2)},
	} {
		t.Run(name, func(t *testing.T) {
			card, err := gpu.ParseModel(tc.card)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(tc.want, cloud.DivisionOf(tc.labels, card)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func FuzzDivisionCanAlwaysBePriced(f *testing.F) {
	f.Add("1g.5gb", "mps", "2")
	f.Add("1g.24gb.gfx", "time-sharing", "99999999999999999999")
	f.Add("-me", "MPS", "-3")
	card, _ := gpu.Lookup("A100")
	f.Fuzz(func(t *testing.T, size, how, tenants string) {
		d := cloud.DivisionOf(map[string]string{partition: size, strategy: how, clients: tenants}, card)
		if _, ok := gpu.MIGProfile("mig-" + d.MIGProfile); ok != (d.MIGProfile != "") {
			t.Errorf("the profile %q has no size", d.MIGProfile)
		}
		if d.Tenants < 1 || d.Tenants > 48 {
			t.Errorf("got %d tenants", d.Tenants)
		}
		for _, key := range d.Keys {
			if !slices.Contains(cloud.DivisionKeys(), key) {
				t.Errorf("DivisionKeys lacks %s", key)
			}
		}
	})
}
