package cloud

func azureSeries() []series {
	return []series{
		{"Standard_NC*_v3", card("Tesla V100-PCIE-16GB"), sizes{"6s": 1, "12s": 2, "24s": 4, "24rs": 4}},
		{"Standard_NC*as_T4_v3", card("Tesla T4"), sizes{"4": 1, "8": 1, "16": 1, "64": 4}},
		{"Standard_NC*ads_A100_v4", card("A100 80GB PCIe"), sizes{"24": 1, "48": 2, "96": 4}},
		{"Standard_NC*_H100_v5", card("H100 NVL"), sizes{"40ads": 1, "80adis": 2}},
		{"Standard_ND*_H100_v5", card("H100 80GB HBM3"), sizes{"96isr": 8}},
	}
}
