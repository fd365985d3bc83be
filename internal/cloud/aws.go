package cloud

import (
	"strings"

	"quotient.dev/quotient/internal/gpu"
)

func awsSeries() []series {
	g := sizes{"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 4, "16xlarge": 1, "24xlarge": 4, "48xlarge": 8}
	return []series{
		{"g4dn.*", card("Tesla T4"), sizes{"xlarge": 1, "2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 4, "16xlarge": 1, "metal": 8}},
		{"g5.*", card("A10G"), g},
		{"g6.*", card("L4"), g},
		{"g6e.*", card("L40S"), g},
		{"p4d.*", card("A100-SXM4-40GB"), sizes{"24xlarge": 8}},
		{"p4de.*", card("A100-SXM4-80GB"), sizes{"24xlarge": 8}},
		{"p5.*", card("H100 80GB HBM3"), sizes{"4xlarge": 1, "48xlarge": 8}},
	}
}

// awsFamilies returns the card with the most memory of each instance family.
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

func awsGPUNames() map[string]gpu.Model {
	return map[string]gpu.Model{
		"t4":   card("Tesla T4"),
		"a10g": card("A10G"),
		"l4":   card("L4"),
		"l40s": card("L40S"),
		"a100": card("A100-SXM4-80GB"),
		"h100": card("H100 80GB HBM3"),
	}
}
