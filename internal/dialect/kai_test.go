package dialect_test

import (
	"strconv"
	"testing"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/test/objects"
)

func TestKAI(t *testing.T) {
	half := func(pairs ...string) objects.PodOption { return annotated(append(pairs, "gpu-fraction", "0.5")...) }
	halfCard := func(options ...claimOption) claims {
		return claims{asks(dialect.KAI, percent(50), percent(50), append(options, uncappedTFlops)...)}
	}
	cases{
		"a fraction reserves both and caps VRAM": {pod: pod{half()}, want: halfCard()},
		"so does memory":                         {pod: pod{annotated("gpu-memory", " 3000 ")}, want: claims{asks(dialect.KAI, proportional, mi(3000), uncappedTFlops)}},
		"memory with a unit":                     {pod: pod{annotated("gpu-memory", "4Gi")}, want: claims{asks(dialect.KAI, proportional, gi(4), uncappedTFlops)}},
		"the memory factor is not KAI's": {
			pod: pod{annotated("gpu-memory", "3000")}, opts: dialect.Options{MemoryFactor: 10}, want: claims{asks(dialect.KAI, proportional, mi(3000), uncappedTFlops)},
		},
		"its defaults beat the quota's": {pod: pod{half()}, opts: defaults(`defaultRequests: {tflops: "1"}, defaultLimits: {tflops: "2"}`), want: halfCard()},
		"fraction and memory":           {pod: pod{half("gpu-memory", "3000")}, denied: words{"gpu-fraction", "gpu-memory", "example"}},
		"several devices":               {pod: pod{half("gpu-fraction-num-devices", "2")}, want: halfCard(count(2))},
		"no devices":                    {pod: pod{half("gpu-fraction-num-devices", "0")}, denied: words{"gpu-fraction-num-devices", "example"}},
		"devices without an amount":     {pod: pod{annotated("gpu-fraction-num-devices", "2")}, denied: words{"gpu-fraction-num-devices", "example"}},
		"nvidia.com/gpu is the count":   {pod: pod{half(), limits(nvidiaGPU, "2")}, want: halfCard(count(2))},
		"the first app container":       {pod: pod{half(), objects.InitContainer("i"), objects.Container("b")}, want: halfCard()},
		"a named container":             {pod: pod{half("gpu-fraction-container-name", "b"), objects.Container("b")}, want: halfCard(in("b"))},
		"a named init container":        {pod: pod{half("gpu-fraction-container-name", "i"), objects.InitContainer("i")}, want: halfCard(in("i"))},
		"an unknown container":          {pod: pod{half("gpu-fraction-container-name", "x")}, denied: words{"gpu-fraction-container-name", `"x"`, `"main"`}},
		"MIG as an annotation":          {pod: pod{half("nvidia.com/mig-1g.5gb", "1")}, want: halfCard(), warns: words{"nvidia.com/mig-1g.5gb"}},
		"queues, priorities and topology": {
			pod: pod{
				half("mps", "true", "kai.scheduler/topology", "rack"),
				objects.Labelled("kai.scheduler/queue", "q", "priorityClassName", "train", "kai.scheduler/preemptibility", "preemptible"),
			},
			want: halfCard(), warns: words{"mps", "topology", "queue", "priorityClassName", "preemptibility"},
		},
	}.run(t)
}

func TestKAIMalformedAmounts(t *testing.T) {
	for key, texts := range map[string]words{
		"gpu-fraction": {"0", "1", "1.5", "-0.5", "NaN", "50%", "500m", "", "1e-999999999"},
		"gpu-memory":   {"0", "-1", "1.5", "4GB", "", "1e999999999"},
	} {
		for _, text := range texts {
			_, err := dialect.Parse(objects.Pod("p", annotated(key, text)), dialect.Options{})
			wantDenial(t, err, key+": "+strconv.Quote(text), "a valid example")
		}
	}
}
