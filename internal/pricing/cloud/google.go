package cloud

import "quotient.dev/quotient/internal/gpu"

func gkeAccelerators() map[string]gpu.Model {
	return map[string]gpu.Model{
		"nvidia-tesla-k80":      card("Tesla K80"),
		"nvidia-tesla-p4":       card("Tesla P4"),
		"nvidia-tesla-p100":     card("Tesla P100-PCIE-16GB"),
		"nvidia-tesla-v100":     card("Tesla V100-SXM2-16GB"),
		"nvidia-tesla-t4":       card("Tesla T4"),
		"nvidia-l4":             card("L4"),
		"nvidia-tesla-a100":     card("A100-SXM4-40GB"),
		"nvidia-a100-80gb":      card("A100-SXM4-80GB"),
		"nvidia-h100-80gb":      card("H100 80GB HBM3"),
		"nvidia-h100-mega-80gb": card("H100 80GB HBM3"),
		"nvidia-h200-141gb":     card("H200"),
		"nvidia-b200":           card("B200"),
		"nvidia-gb200":          card("GB200"),
		"nvidia-gb300":          card("GB300"),
		"nvidia-rtx-pro-6000":   rtxPro6000(),
	}
}

// googleFamilies returns the machine families that have one model of card.
func googleFamilies() map[string]gpu.Model {
	return map[string]gpu.Model{"g2": card("L4"), "g4": rtxPro6000(), "a2": card("A100-SXM4-80GB"), "a4": card("B200")}
}

// googleSeries leaves out N1 machines, to which several models of card can be attached.
func googleSeries() []series {
	upToEight := sizes{"1g": 1, "2g": 2, "4g": 4, "8g": 8}
	eight := sizes{"8g": 8, "8g-nolssd": 8}
	h100 := card("H100 80GB HBM3")
	return []series{
		{"g2-standard-*", card("L4"), sizes{"4": 1, "8": 1, "12": 1, "16": 1, "24": 2, "32": 1, "48": 4, "96": 8}},
		{"g4-standard-*", vGPU("NVIDIA RTX Pro 6000 Blackwell DC-1-12Q", rtxPro6000(), 8), sizes{"6": 1}},
		{"g4-standard-*", rtxPro6000Quarter(), sizes{"12": 1}},
		{"g4-standard-*", rtxPro6000Half(), sizes{"24": 1}},
		{"g4-standard-*", rtxPro6000(), sizes{"48": 1, "96": 2, "192": 4, "384": 8}},
		{"a2-highgpu-*", card("A100-SXM4-40GB"), upToEight},
		{"a2-megagpu-*", card("A100-SXM4-40GB"), sizes{"16g": 16}},
		{"a2-ultragpu-*", card("A100-SXM4-80GB"), upToEight},
		{"a2-ultragpu-*-nolssd", card("A100-SXM4-80GB"), upToEight},
		{"a3-highgpu-*", h100, upToEight},
		{"a3-highgpu-*-nolssd", h100, upToEight},
		{"a3-edgegpu-*", h100, eight},
		{"a3-megagpu-*", h100, eight},
		{"a3-ultragpu-*", card("H200"), eight},
		{"a4-highgpu-*", card("B200"), eight},
		{"a4x-highgpu-*", card("GB200"), sizes{"4g": 4, "4g-nolssd": 4}},
		{"a4x-maxgpu-*", card("GB300"), sizes{"4g-metal": 4}},
	}
}
