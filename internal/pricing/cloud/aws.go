package cloud

import (
	"strings"

	"quotient.dev/quotient/internal/gpu"
)

func awsSeries() []series {
	g5AndG6 := sizes{"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 4, "16xlarge": 1, "24xlarge": 4, "48xlarge": 8}
	g7 := sizes{"2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 2, "24xlarge": 4, "48xlarge": 8}
	l4 := card("L4")
	return []series{
		{"g3.*", card("Tesla M60"), sizes{"4xlarge": 1, "8xlarge": 2, "16xlarge": 4}},
		{"g3s.*", card("Tesla M60"), sizes{"xlarge": 1}},
		{"g4dn.*", card("Tesla T4"), sizes{"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 4, "16xlarge": 1, "metal": 8}},
		{"g5.*", card("A10G"), g5AndG6},
		{"g5g.*", card("T4G"), sizes{"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "16xlarge": 2, "metal": 2}},
		{"g6.*", l4, g5AndG6},
		{"gr6.*", l4, sizes{"4xlarge": 1, "8xlarge": 1}},
		{"g6f.*", vGPU("NVIDIA L4-3Q", l4, 8), sizes{"large": 1, "xlarge": 1}},
		{"g6f.*", vGPU("NVIDIA L4-6Q", l4, 4), sizes{"2xlarge": 1}},
		{"g6f.*", vGPU("NVIDIA L4-12Q", l4, 2), sizes{"4xlarge": 1}},
		{"gr6f.*", vGPU("NVIDIA L4-12Q", l4, 2), sizes{"4xlarge": 1}},
		{"g6e.*", card("L40S"), g5AndG6},
		{"g7.*", card("RTX PRO 4500 Blackwell Server Edition"), g7},
		{"g7e.*", rtxPro6000(), g7},
		{"p2.*", card("Tesla K80"), sizes{"xlarge": 1, "8xlarge": 8, "16xlarge": 16}},
		{"p3.*", card("Tesla V100-SXM2-16GB"), sizes{"2xlarge": 1, "8xlarge": 4, "16xlarge": 8}},
		{"p3dn.*", card("Tesla V100-SXM2-32GB"), sizes{"24xlarge": 8}},
		{"p4d.*", card("A100-SXM4-40GB"), sizes{"24xlarge": 8}},
		{"p4de.*", card("A100-SXM4-80GB"), sizes{"24xlarge": 8}},
		{"p5.*", card("H100 80GB HBM3"), sizes{"4xlarge": 1, "48xlarge": 8}},
		{"p5e.*", card("H200"), sizes{"48xlarge": 8}},
		{"p5en.*", card("H200"), sizes{"48xlarge": 8}},
		{"p6-b200.*", card("B200"), sizes{"48xlarge": 8}},
		{"p6-b300.*", card("B300 SXM6 AC"), sizes{"48xlarge": 8}},
		{"p6e-gb200.*", card("GB200"), sizes{"36xlarge": 4}},
		{"p6e-gb300.*", card("GB300"), sizes{"36xlarge": 4}},
	}
}

// awsFamilies returns the card of each instance family. For a family of vGPUs it is the largest one.
func awsFamilies() map[string]gpu.Model {
	cards := map[string]gpu.Model{}
	for _, s := range awsSeries() {
		family, _, _ := strings.Cut(s.pattern, ".")
		if s.card.Capacity[gpu.VRAM] > cards[family].Capacity[gpu.VRAM] {
			cards[family] = s.card
		}
	}
	return cards
}

// awsGPUNames returns EC2's names of the cards, which Karpenter and EKS Auto Mode write in lower case.
func awsGPUNames() map[string]gpu.Model {
	return map[string]gpu.Model{
		"k80":                 card("Tesla K80"),
		"m60":                 card("Tesla M60"),
		"t4":                  card("Tesla T4"),
		"t4g":                 card("T4G"),
		"v100":                card("Tesla V100-SXM2-32GB"),
		"a10g":                card("A10G"),
		"l4":                  card("L4"),
		"l40s":                card("L40S"),
		"rtx-pro-4500":        card("RTX PRO 4500 Blackwell Server Edition"),
		"rtx-pro-server-6000": rtxPro6000(),
		"a100":                card("A100-SXM4-80GB"),
		"h100":                card("H100 80GB HBM3"),
		"h200":                card("H200"),
		// EC2 also calls the faster GPU of a GB200 a B200. The same is assumed of a GB300.
		"b200": card("GB200"),
		"b300": card("GB300"),
	}
}
