package cloud_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing/cloud"
)

const (
	accelerator  = "cloud.google.com/gke-accelerator"
	instanceType = "node.kubernetes.io/instance-type"
)

func cardsOf(t *testing.T, key string) map[string]gpu.Model {
	t.Helper()
	for _, label := range cloud.Labels() {
		if label.Key == key {
			return label.Cards
		}
	}
	t.Fatalf("the label %s is not read", key)
	return nil
}

func TestTheLabelsThatEveryTemplateHasComeFirst(t *testing.T) {
	if labels := cloud.Labels(); labels[0].Key != accelerator || labels[1].Key != instanceType {
		t.Errorf("the first labels are %s and %s", labels[0].Key, labels[1].Key)
	}
}

func TestLabelsNameTheirCards(t *testing.T) {
	awsNames := map[string]string{
		"t4": "Tesla-T4", "t4g": "NVIDIA-T4G", "a10g": "NVIDIA-A10G", "l4": "NVIDIA-L4", "l40s": "NVIDIA-L40S", "v100": "Tesla-V100-SXM2-32GB",
		"a100": "NVIDIA-A100-SXM4-80GB", "h100": "NVIDIA-H100-80GB-HBM3", "h200": "NVIDIA-H200", "b200": "NVIDIA-GB200",
		"rtx-pro-server-6000": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
	}
	awsFamilies := map[string]string{"g4dn": "Tesla-T4", "p4d": "NVIDIA-A100-SXM4-40GB", "p6-b200": "NVIDIA-B200", "g6f": "NVIDIA-L4-12Q"}
	for key, values := range map[string]map[string]string{
		accelerator: {
			"nvidia-tesla-k80": "Tesla-K80", "nvidia-tesla-p4": "Tesla-P4", "nvidia-tesla-p100": "Tesla-P100-PCIE-16GB",
			"nvidia-tesla-v100": "Tesla-V100-SXM2-16GB", "nvidia-tesla-t4": "Tesla-T4", "nvidia-l4": "NVIDIA-L4",
			"nvidia-tesla-a100": "NVIDIA-A100-SXM4-40GB", "nvidia-a100-80gb": "NVIDIA-A100-SXM4-80GB",
			"nvidia-h100-80gb": "NVIDIA-H100-80GB-HBM3", "nvidia-h100-mega-80gb": "NVIDIA-H100-80GB-HBM3", "nvidia-h200-141gb": "NVIDIA-H200",
			"nvidia-b200": "NVIDIA-B200", "nvidia-gb200": "NVIDIA-GB200", "nvidia-gb300": "NVIDIA-GB300",
			"nvidia-rtx-pro-6000": "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition",
		},
		"cloud.google.com/machine-family":     {"g2": "NVIDIA-L4", "a2": "NVIDIA-A100-SXM4-80GB"},
		"karpenter.k8s.aws/instance-gpu-name": awsNames,
		"eks.amazonaws.com/instance-gpu-name": awsNames,
		"karpenter.k8s.aws/instance-family":   awsFamilies,
		"eks.amazonaws.com/instance-family":   awsFamilies,
		"karpenter.azure.com/sku-name":        {"Standard_ND96asr_v4": "NVIDIA-A100-SXM4-40GB"},
		"karpenter.azure.com/sku-gpu-name":    {"T4": "Tesla-T4", "A100": "NVIDIA-A100-SXM4-80GB"},
	} {
		cards := cardsOf(t, key)
		for value, want := range values {
			if got := cards[value].ProductLabel(); got != want {
				t.Errorf("%s=%s is %q, want %q", key, value, got, want)
			}
		}
	}
}

func TestInstanceTypesHaveTheirCardsAndCounts(t *testing.T) {
	// Each entry is TYPE:CARDS.
	for product, entries := range map[string]string{
		"Tesla-K80":             "p2.xlarge:1 p2.16xlarge:16 Standard_NC6:1 Standard_NC24r:4 Standard_NC12_Promo:2",
		"Tesla-M60":             "g3s.xlarge:1 g3.16xlarge:4 Standard_NV12:2 Standard_NV12s_v2:2 Standard_NV12s_v3:1 Standard_NV48s_v3:4",
		"Tesla-P40":             "Standard_ND6s:1 Standard_ND24rs:4",
		"Tesla-P100-PCIE-16GB":  "Standard_NC12s_v2:2",
		"Tesla-V100-PCIE-16GB":  "Standard_NC6s_v3:1 Standard_NC24rs_v3:4",
		"Tesla-V100-SXM2-16GB":  "p3.2xlarge:1 p3.8xlarge:4 p3.16xlarge:8",
		"Tesla-V100-SXM2-32GB":  "p3dn.24xlarge:8 Standard_ND40rs_v2:8",
		"Tesla-T4":              "g4dn.xlarge:1 g4dn.12xlarge:4 g4dn.16xlarge:1 g4dn.metal:8 Standard_NC16as_T4_v3:1 Standard_NC64as_T4_v3:4",
		"NVIDIA-T4G":            "g5g.8xlarge:1 g5g.16xlarge:2 g5g.metal:2",
		"NVIDIA-A10G":           "g5.xlarge:1 g5.12xlarge:4 g5.16xlarge:1 g5.24xlarge:4 g5.48xlarge:8",
		"NVIDIA-A10":            "Standard_NV36ads_A10_v5:1 Standard_NV36adms_A10_v5:1 Standard_NV72ads_A10_v5:2 Standard_NC32ads_A10_v4:2",
		"NVIDIA-L4":             "g6.xlarge:1 g6.48xlarge:8 gr6.8xlarge:1 g2-standard-4:1 g2-standard-24:2 g2-standard-32:1 g2-standard-96:8",
		"NVIDIA-L40S":           "g6e.xlarge:1 g6e.12xlarge:4",
		"NVIDIA-A100-SXM4-40GB": "p4d.24xlarge:8 a2-highgpu-1g:1 a2-megagpu-16g:16 Standard_ND96asr_v4:8",
		"NVIDIA-A100-SXM4-80GB": "p4de.24xlarge:8 a2-ultragpu-4g:4 a2-ultragpu-2g-nolssd:2 Standard_ND96amsr_A100_v4:8",
		"NVIDIA-A100-80GB-PCIe": "Standard_NC24ads_A100_v4:1 standard_nc24ads_a100_v4:1 Standard_NC96ads_A100_v4:4",
		"NVIDIA-H100-NVL":       "Standard_NC40ads_H100_v5:1 Standard_NC80adis_H100_v5:2 Standard_NCC40ads_H100_v5:1",
		"NVIDIA-H100-80GB-HBM3": "p5.4xlarge:1 p5.48xlarge:8 a3-highgpu-2g:2 a3-edgegpu-8g:8 a3-megagpu-8g:8 Standard_ND96isr_H100_v5:8",
		"NVIDIA-H200":           "p5e.48xlarge:8 p5en.48xlarge:8 a3-ultragpu-8g:8 Standard_ND96isr_H200_v5:8",
		"NVIDIA-B200":           "p6-b200.48xlarge:8 a4-highgpu-8g:8",
		"NVIDIA-B300-SXM6-AC":   "p6-b300.48xlarge:8",
		"NVIDIA-GB200":          "p6e-gb200.36xlarge:4 a4x-highgpu-4g:4 Standard_ND128isr_NDR_GB200_v6:4",
		"NVIDIA-GB300":          "p6e-gb300.36xlarge:4 a4x-maxgpu-4g-metal:4 Standard_ND128isr_GB300_v6:4",

		"NVIDIA-RTX-PRO-4500-Blackwell-Server-Edition": "g7.2xlarge:1 g7.12xlarge:2",
		"NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition": "g7e.24xlarge:4 g4-standard-48:1 g4-standard-384:8 Standard_NC288ds_xl_RTXPRO6000BSE_v6:2",
	} {
		for entry := range strings.FieldsSeq(entries) {
			name, count, _ := strings.Cut(entry, ":")
			if got, n := cardsOf(t, instanceType)[name].ProductLabel(), cloud.GPUCount(name); got != product || strconv.Itoa(n) != count {
				t.Errorf("%s has %d of %q, want %s of %q", name, n, got, count, product)
			}
		}
	}
}

func TestFractionalSizesAreThatFractionOfTheCard(t *testing.T) {
	part := func(name string, milliTFlops, mib int64) gpu.Model {
		return gpu.Model{Name: name, Capacity: gpu.Amounts{milliTFlops, mib * gpu.MiB}}
	}
	for name, want := range map[string]gpu.Model{
		"g6f.xlarge":                           part("NVIDIA L4-3Q", 15_125, 2879),
		"g6f.2xlarge":                          part("NVIDIA L4-6Q", 30_250, 5758),
		"gr6f.4xlarge":                         part("NVIDIA L4-12Q", 60_500, 11517),
		"Standard_NV6ads_A10_v5":               part("NVIDIA A10-4Q", 20_833, 3838),
		"Standard_NV12ads_A10_v5":              part("NVIDIA A10-8Q", 41_666, 7676),
		"Standard_NV18ads_A10_v5":              part("NVIDIA A10-12Q", 62_500, 11514),
		"g4-standard-6":                        part("NVIDIA RTX Pro 6000 Blackwell DC-1-12Q", 62_500, 12235),
		"Standard_NC36lds_xl_RTXPRO6000BSE_v6": part("NVIDIA RTX Pro 6000 Blackwell DC-1-24Q", 125_000, 24471),
		"g4-standard-24":                       part("NVIDIA RTX Pro 6000 Blackwell DC-2-48Q", 250_000, 48943),
	} {
		if got := cardsOf(t, instanceType)[name]; got != want || cloud.GPUCount(name) != 1 {
			t.Errorf("%s has %d of %v, want one %v", name, cloud.GPUCount(name), got, want)
		}
	}
}

func TestUnknownValuesNameNoCard(t *testing.T) {
	values := []string{
		"", "nvidia", "nvidia-l5", "NVIDIA-L4", "G4DN.XLARGE", "g4dn.3xlarge", "g4dn.*", "m5.large",
		"n1-standard-8", "n1", "a3", "a4x", "H100", // Each of these can be several cards.
		"g4ad.xlarge", "radeon-pro-v520", "Standard_NV8as_v4", "Standard_ND96isr_MI300X_v5", "Standard_NV12ads_V710_v5", // AMD's.
	}
	for _, value := range values {
		for _, label := range cloud.Labels() {
			if card, ok := label.Cards[value]; ok {
				t.Errorf("%s=%s is %v, want no card", label.Key, value, card)
			}
		}
		if n := cloud.GPUCount(value); n != 0 {
			t.Errorf("%q has %d cards, want 0", value, n)
		}
	}
}

func TestEveryValueIsValidAndEveryWholeCardIsInTheCatalogue(t *testing.T) {
	for _, label := range cloud.Labels() {
		for value, card := range label.Cards {
			if problems := content.IsLabelValue(value); len(problems) > 0 {
				t.Errorf("%s=%s: %v", label.Key, value, problems)
			}
			if isVGPU := strings.HasSuffix(card.Name, "Q"); !isVGPU && !slices.Contains(gpu.Catalogue(), card) {
				t.Errorf("%s=%s is %v, which is not in the catalogue", label.Key, value, card)
			}
		}
	}
}

// A node costs the lowest that any of its labels says, so no label may say less than the instance type does.
func TestCoarseLabelsNeverUndercutTheInstanceType(t *testing.T) {
	for _, tc := range []struct{ key, value, types string }{
		{accelerator, "nvidia-rtx-pro-6000", "g4-standard-6 g4-standard-48"},
		{"cloud.google.com/machine-family", "a2", "a2-highgpu-1g a2-ultragpu-1g"},
		{"karpenter.k8s.aws/instance-family", "g6f", "g6f.large g6f.4xlarge"},
		{"karpenter.k8s.aws/instance-gpu-name", "l4", "g6f.large g6.xlarge"},
		{"karpenter.k8s.aws/instance-gpu-name", "v100", "p3.2xlarge p3dn.24xlarge"},
		{"karpenter.k8s.aws/instance-gpu-name", "a100", "p4d.24xlarge p4de.24xlarge"},
		{"karpenter.k8s.aws/instance-gpu-name", "b200", "p6-b200.48xlarge p6e-gb200.36xlarge"},
		{"karpenter.k8s.aws/instance-gpu-name", "b300", "p6-b300.48xlarge p6e-gb300.36xlarge"},
		{"karpenter.azure.com/sku-gpu-name", "V100", "Standard_NC6s_v3 Standard_ND40rs_v2"},
		{"karpenter.azure.com/sku-gpu-name", "A10", "Standard_NV6ads_A10_v5 Standard_NV72ads_A10_v5"},
		{"karpenter.azure.com/sku-gpu-name", "A100", "Standard_NC24ads_A100_v4 Standard_ND96asr_v4 Standard_ND96amsr_A100_v4"},
	} {
		bound := cardsOf(t, tc.key)[tc.value]
		for name := range strings.FieldsSeq(tc.types) {
			card, known := cardsOf(t, instanceType)[name]
			if !known || card.Capacity[gpu.TFlops] > bound.Capacity[gpu.TFlops] || card.Capacity[gpu.VRAM] > bound.Capacity[gpu.VRAM] {
				t.Errorf("%s=%s is %v, but %s has %v", tc.key, tc.value, bound, name, card)
			}
		}
	}
}
