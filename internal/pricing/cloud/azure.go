package cloud

import "quotient.dev/quotient/internal/gpu"

func azureSeries() []series {
	const rtx = "Standard_NC*_xl_RTXPRO6000BSE_v6"
	ncV1 := sizes{"6": 1, "12": 2, "24": 4, "24r": 4}
	nvV1 := sizes{"6": 1, "12": 2, "24": 4}
	premium := sizes{"6s": 1, "12s": 2, "24s": 4, "24rs": 4}
	hopper := sizes{"96is": 8, "96isr": 8, "96isf": 8, "96isrf": 8}
	a10, m60 := card("A10"), card("Tesla M60")
	return []series{
		{"Standard_NC*", card("Tesla K80"), ncV1},
		{"Standard_NC*_Promo", card("Tesla K80"), ncV1},
		{"Standard_NC*_v2", card("Tesla P100-PCIE-16GB"), premium},
		{"Standard_NC*_v3", card("Tesla V100-PCIE-16GB"), premium},
		{"Standard_NC*as_T4_v3", card("Tesla T4"), sizes{"4": 1, "8": 1, "16": 1, "64": 4}},
		{"Standard_NC*ads_A10_v4", a10, sizes{"8": 1, "16": 1, "32": 2}},
		{"Standard_NC*ads_A100_v4", card("A100 80GB PCIe"), sizes{"24": 1, "48": 2, "96": 4}},
		{"Standard_NC*_H100_v5", card("H100 NVL"), sizes{"40ads": 1, "80adis": 2}},
		{"Standard_NCC*_H100_v5", card("H100 NVL"), sizes{"40ads": 1}},
		// The sizes of 24, 36, 72, 144 and 288 CPUs follow those of the preview.
		{rtx, rtxPro6000Quarter(), sizes{"16lds": 1, "32ds": 1, "32lds": 1, "32mds": 1, "24lds": 1, "36ds": 1, "36lds": 1}},
		{rtx, rtxPro6000Half(), sizes{"64ds": 1, "64lds": 1, "64mds": 1, "72ds": 1, "72lds": 1}},
		{rtx, rtxPro6000(), sizes{"128ds": 1, "128lds": 1, "128mds": 1, "144ds": 1, "144lds": 1}},
		{rtx, rtxPro6000(), sizes{"256ds": 2, "256lds": 2, "320ds": 2, "320lds": 2, "288ds": 2, "288lds": 2}},

		{"Standard_ND*", card("Tesla P40"), premium},
		{"Standard_ND*_v2", card("Tesla V100-SXM2-32GB"), sizes{"40rs": 8}},
		{"Standard_ND*_v4", card("A100-SXM4-40GB"), sizes{"96asr": 8}},
		{"Standard_ND*_A100_v4", card("A100-SXM4-80GB"), sizes{"96ams": 8, "96amsr": 8, "96amsf": 8, "96amsrf": 8}},
		{"Standard_ND*_H100_v5", card("H100 80GB HBM3"), hopper},
		{"Standard_ND*_H200_v5", card("H200"), hopper},
		{"Standard_ND*_NDR_GB200_v6", card("GB200"), sizes{"128isr": 4}},
		{"Standard_ND*_GB300_v6", card("GB300"), sizes{"128isr": 4}},

		{"Standard_NV*", m60, nvV1},
		{"Standard_NV*_Promo", m60, nvV1},
		{"Standard_NV*s_v2", m60, nvV1},
		{"Standard_NV*s_v3", m60, sizes{"12": 1, "24": 2, "48": 4}},
		{"Standard_NV*_A10_v5", vGPU("NVIDIA A10-4Q", a10, 6), sizes{"6ads": 1}},
		{"Standard_NV*_A10_v5", vGPU("NVIDIA A10-8Q", a10, 3), sizes{"12ads": 1}},
		{"Standard_NV*_A10_v5", vGPU("NVIDIA A10-12Q", a10, 2), sizes{"18ads": 1}},
		{"Standard_NV*_A10_v5", a10, sizes{"36ads": 1, "36adms": 1, "72ads": 2}},
	}
}

// azureSKUNames returns the card of each size, in Azure's own spelling, which is the only one that Karpenter uses.
func azureSKUNames() map[string]gpu.Model {
	cards := map[string]gpu.Model{}
	for _, s := range azureSeries() {
		for size := range s.sizes {
			cards[s.name(size)] = s.card
		}
	}
	return cards
}

// azureGPUNames returns the names that Karpenter takes from a size's name.
//
// It leaves out H100. That is an SXM card, which has more TFlops, or an NVL card, which has more memory, so neither bounds the other.
func azureGPUNames() map[string]gpu.Model {
	return map[string]gpu.Model{
		"M60":           card("Tesla M60"),
		"T4":            card("Tesla T4"),
		"V100":          card("Tesla V100-SXM2-32GB"),
		"A10":           card("A10"),
		"RTXPRO6000BSE": rtxPro6000(),
		"A100":          card("A100-SXM4-80GB"),
		"H200":          card("H200"),
		"GB200":         card("GB200"),
		"GB300":         card("GB300"),
	}
}
