package cloud

import "quotient.dev/quotient/internal/gpu"

const gkeAccelerator = "cloud.google.com/gke-accelerator"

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
		"nvidia-rtx-pro-6000":   card("RTX PRO 6000 Blackwell Server Edition"),
	}
}

// googleSeries leaves out N1 machines, to which several kinds of card can be attached.
func googleSeries() []series {
	return []series{
		{"g2-standard-*", card("L4"), sizes{"4": 1, "8": 1, "12": 1, "16": 1, "24": 2, "32": 1, "48": 4, "96": 8}},
		{"a2-highgpu-*", card("A100-SXM4-40GB"), sizes{"1g": 1, "2g": 2, "4g": 4, "8g": 8}},
		{"a2-ultragpu-*", card("A100-SXM4-80GB"), sizes{"1g": 1, "2g": 2, "4g": 4, "8g": 8}},
		{"a3-highgpu-*", card("H100 80GB HBM3"), sizes{"1g": 1, "2g": 2, "4g": 4, "8g": 8}},
		{"a4-highgpu-*", card("B200"), sizes{"8g": 8}},
	}
}
