package workload_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// damage replaces the first of old in a sample, and gives what the error must say.
type damage struct{ old, with, want string }

func TestDecodeRefusesDamage(t *testing.T) {
	text := sample(t, "claims-managed.json")
	for name, tc := range map[string]damage{
		"empty":            {text, "", "JSON"},
		"cut in half":      {text, text[:len(text)/2], "JSON"},
		"stray bytes":      {text, text + "x", "invalid character"},
		"null":             {text, "null", "version 0"},
		"no version":       {`"version":1,`, "", "version 0"},
		"newer":            {text, `{"version":2,"claims":"in another shape"}`, "version 2"},
		"no claims":        {text, `{"version":1,"claims":[]}`, "0 claims"},
		"null claim":       {text, `{"version":1,"claims":[null]}`, "claim 0"},
		"count as text":    {`"count":1`, `"count":"1"`, "count"},
		"bad unit":         {"3000Mi", "3000MB", "vram is not a quantity"},
		"negative price":   {`"989"`, `"-989"`, "tflops is negative"},
		"price as a share": {`"989"`, `"1%"`, "tflops is not a quantity"},
		"huge exponent":    {`"989"`, `"1e999999999"`, "tflops is not a quantity"},
		"no price":         {`"price"`, `"prize"`, "price"},
		"no limits":        {`"limits"`, `"limit"`, "limit"},
	} {
		if _, err := workload.Decode(strings.Replace(text, tc.old, tc.with, 1), sampleSpec); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got error %v, want one with %q", name, err, tc.want)
		}
	}
}

func TestDecodeRefusesWhatAdmissionCouldNotHaveWritten(t *testing.T) {
	proportional := gpu.Size{Kind: gpu.Proportional}
	for name, tc := range map[string]struct {
		forge func(*workload.GPURequest)
		want  string
	}{
		"no GPUs":                   {func(c *workload.GPURequest) { c.Count = 0 }, "count 0"},
		"negative count":            {func(c *workload.GPURequest) { c.Count = -1 }, "count -1"},
		"129 GPUs":                  {func(c *workload.GPURequest) { c.Count = 129 }, "count 129"},
		"no container":              {func(c *workload.GPURequest) { c.Containers = nil }, "no container"},
		"another pod's container":   {func(c *workload.GPURequest) { c.Containers = []string{"main", "other"} }, `"other"`},
		"no request":                {func(c *workload.GPURequest) { c.Requests = gpu.Sizes{} }, "requests nothing"},
		"each follows the other":    {func(c *workload.GPURequest) { c.Requests = gpu.Sizes{proportional, proportional} }, "requests nothing"},
		"follows a request of 0":    {func(c *workload.GPURequest) { c.Requests = gpu.Sizes{proportional, {}} }, "requests nothing"},
		"a limit's form as request": {func(c *workload.GPURequest) { c.Requests = gpu.Sizes{{Kind: gpu.AtLeast}, {}} }, "requests nothing"},
		"limit of 0":                {func(c *workload.GPURequest) { c.Limits[gpu.TFlops] = gpu.Size{} }, "limit"},
		"free":                      {func(c *workload.GPURequest) { c.Price = workload.Price{} }, "price"},
		"a byte too cheap":          {func(c *workload.GPURequest) { c.Price.Requests[gpu.VRAM]-- }, "price"},
		"limit too cheap":           {func(c *workload.GPURequest) { c.Price.Limits[gpu.TFlops]-- }, "price"},
		"limit priced below request": {func(c *workload.GPURequest) {
			c.Price.Requests[gpu.TFlops] = c.Price.Limits[gpu.TFlops] + 1
		}, "price"},
		"whole cards priced at 0": {func(c *workload.GPURequest) {
			c.Requests, c.Price.Requests = gpu.Sizes{gpu.Whole, gpu.Whole}, gpu.Amounts{}
		}, "price"},
		"unknown resource":  {func(c *workload.GPURequest) { c.Resource = "cpu" }, `"cpu"`},
		"unknown NUMA":      {func(c *workload.GPURequest) { c.NUMA = "near" }, `"near"`},
		"unknown placement": {func(c *workload.GPURequest) { c.Placement = "anywhere" }, `"anywhere"`},
	} {
		set := workload.RequestSet{GPURequests: slices.Clone(managedSample.GPURequests)}
		tc.forge(&set.GPURequests[1])
		if _, err := workload.Decode(encode(t, set), sampleSpec); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got error %v, want one with %q", name, err, tc.want)
		}
	}
}

func TestDecodeBoundsTheNumberOfClaims(t *testing.T) {
	for n, wantErr := range map[int]bool{64: false, 65: true} {
		set := workload.RequestSet{GPURequests: slices.Repeat(countOnlySample.GPURequests, n)}
		if _, err := workload.Decode(encode(t, set), sampleSpec); (err != nil) != wantErr {
			t.Errorf("%d claims: got error %v, want one: %v", n, err, wantErr)
		}
	}
}

func TestFieldsOfALaterReleaseAreSkipped(t *testing.T) {
	extend := strings.NewReplacer("{", `{"later":[{"a":1}],`).Replace
	got, err := workload.Decode(extend(sample(t, "claims-managed.json")), sampleSpec)
	if diff := cmp.Diff(managedSample, got); err != nil || diff != "" {
		t.Errorf("claims: error %v (-want +got):\n%s", err, diff)
	}
	if _, err := workload.DecodeAllocation(extend(sample(t, "allocation.json")), managedSample.GPURequests); err != nil {
		t.Errorf("allocation: %v", err)
	}
}

func TestDecodeAllocationRefusesDamage(t *testing.T) {
	const firstGPU = `{"uuid":"GPU-a","tflops":"0","vram":"3000Mi"}`
	text := sample(t, "allocation.json")
	for name, tc := range map[string]damage{
		"cut in half":       {text, text[:len(text)/2], "JSON"},
		"newer":             {`"version":1`, `"version":2`, "version 2"},
		"no claims":         {text, `{"version":1}`, "not those of the pod's claims"},
		"another container": {`"setup"`, `"main"`, "not those of the pod's claims"},
		"a GPU too few":     {firstGPU, "", "not those of the pod's claims"},
		"null GPU":          {firstGPU, "null", "no uuid"},
		"no UUID":           {`"uuid":"GPU-a",`, "", "no uuid"},
		"one card twice":    {"GPU-b", "GPU-a", `"GPU-a" twice`},
		"no amount":         {`,"vram":"3000Mi"`, "", "vram is empty"},
		"negative":          {"3000Mi", "-3000Mi", "vram is negative"},
		"a share":           {"3000Mi", "10%", "vram is not a quantity"},
	} {
		_, err := workload.DecodeAllocation(strings.Replace(text, tc.old, tc.with, 1), managedSample.GPURequests)
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got error %v, want one with %q", name, err, tc.want)
		}
	}
}

func TestDecodeAllocationRefusesADamagedCardSet(t *testing.T) {
	for set, want := range map[string]string{
		`["GPU-b","GPU-c"]`:    `without its GPU "GPU-a"`,
		`["GPU-a","GPU-a"]`:    "repeated",
		`["GPU-b","GPU-a"]`:    "out of order",
		`["","GPU-a","GPU-b"]`: "empty",
		`["GPU-a"` + strings.Repeat(`,"GPU-b"`, 128) + `]`: "129 GPUs",
	} {
		text := strings.Replace(sample(t, "allocation-card-set.json"), `["GPU-a","GPU-b"]`, set, 1)
		if _, err := workload.DecodeAllocation(text, managedSample.GPURequests); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got error %v, want one with %q", set, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for name := range claimSamples {
		f.Add(sample(f, name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := workload.Decode(text, sampleSpec)
		if err != nil {
			return
		}
		if total := workload.PodCost(sampleSpec, set.GPURequests).Total; total.Workers != 1 || total.Limits == (gpu.Amounts{}) || !total.Limits.Covers(total.Requests) {
			t.Errorf("the pod costs %+v", total)
		}
		again, err := workload.Decode(encode(t, set), sampleSpec)
		if diff := cmp.Diff(set, again, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("round trip: error %v (-first +second):\n%s", err, diff)
		}
	})
}

func FuzzDecodeAllocation(f *testing.F) {
	f.Add(sample(f, "allocation.json"))
	f.Add(sample(f, "allocation-card-set.json"))
	f.Add(strings.Replace(sample(f, "allocation.json"), "GPU-b", "GPU-a", 1))
	f.Fuzz(func(t *testing.T, text string) {
		allocation, err := workload.DecodeAllocation(text, managedSample.GPURequests)
		if err != nil {
			return
		}
		for i, c := range managedSample.GPURequests {
			cards := map[string]bool{}
			for _, g := range allocation.Assignments[i].GPUs {
				cards[g.UUID] = true
				if server := allocation.Assignments[i].ServerCards(); !slices.IsSorted(server) || !slices.Contains(server, g.UUID) {
					t.Errorf("claim %d has the GPU %q and the server of %q", i, g.UUID, server)
				}
				if g.UUID == "" || !g.Requests.Covers(gpu.Amounts{}) || !gpu.MaxPerGPU.Covers(g.Requests) {
					t.Errorf("claim %d has the GPU %+v", i, g)
				}
			}
			if len(cards) != c.Count {
				t.Errorf("claim %d has %d distinct cards, want %d", i, len(cards), c.Count)
			}
		}
	})
}

func encode(t *testing.T, set workload.RequestSet) string {
	t.Helper()
	text, err := set.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestChangingADecodedSetChangesNoLaterOne(t *testing.T) {
	const text = `{"version":1,"claims":[{"containers":["main"],"dialect":"quotient","count":1,"models":["T4"],"numa":"prefer","placement":"pack",
		"requests":{"tflops":"1","vram":"1Gi"},"limits":{"tflops":"1","vram":"1Gi"},
		"price":{"requests":{"tflops":"1","vram":"1Gi"},"limits":{"tflops":"1","vram":"1Gi"}}}],"pricedOn":["T4"]}`
	for range 3 {
		set, err := workload.DecodeAlone(text)
		if err != nil {
			t.Fatal(err)
		}
		r := &set.GPURequests[0]
		if r.Count != 1 || r.Containers[0] != "main" || r.Models[0] != "T4" || set.PricedOn[0] != "T4" {
			t.Fatalf("got %+v", set)
		}
		r.Count, r.Containers[0], r.Models[0], set.PricedOn[0] = 2, "other", "H100", "H100"
	}
}
