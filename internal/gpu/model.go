package gpu

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// Model is a GPU model, such as an H100.
type Model struct {
	// Name is what NVML calls it.
	Name string
	// Capacity is how much of one card pods can use.
	Capacity Amounts
}

// String names the model with its size, for messages.
func (m Model) String() string {
	return fmt.Sprintf("%s (%s TFlops, %s)", m.Name, TFlops.Describe(m.Capacity[TFlops]), VRAM.Describe(m.Capacity[VRAM]))
}

// ProductLabel returns the value that GPU Feature Discovery puts in a node's nvidia.com/gpu.product label.
func (m Model) ProductLabel() string {
	return strings.Join(strings.Fields(notInLabel.ReplaceAllString(m.Name, "")), "-")
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_. -]`)

// maxSlices is the number of MIG compute slices on most cards.
const maxSlices = 7

func (m Model) slices() int64 {
	switch {
	case Matches("A30", m.Name), Matches("RTX PRO 6000", m.Name):
		return 4
	case Matches("RTX PRO", m.Name):
		return 2
	default:
		return maxSlices
	}
}

// MayHaveMIG is false for the catalogue's models that cannot be split into MIG instances, and for graphics vGPUs.
func (m Model) MayHaveMIG() bool {
	if graphicsVGPU.MatchString(m.Name) {
		return false
	}
	_, known := Find(catalogue, m.Name)
	families := []string{"A30", "A100", "A800", "H100", "H800", "H20", "H200", "GH200", "B200", "GB200", "B300", "GB300", "RTX PRO"}
	return !known || slices.ContainsFunc(families, func(family string) bool { return Matches(family, m.Name) })
}

// graphicsVGPU matches the names of the vGPUs that clouds sell as fractions of a card, such as "NVIDIA A10-4Q".
var graphicsVGPU = regexp.MustCompile(`-[0-9]+Q$`)

// migProfile finds "3g.20gb" in a resource name or a product label, also after a compute instance's "1c.".
var migProfile = regexp.MustCompile(`(?i)mig-(?:[1-7]c\.)?([1-7])g\.([1-9][0-9]{0,3})gb`)

// MIGProfile returns the size of the MIG instance that text names, as in "nvidia.com/mig-3g.20gb".
func MIGProfile(text string) (Sizes, bool) {
	match := migProfile.FindStringSubmatch(text)
	if match == nil {
		return Sizes{}, false
	}
	// The pattern admits only short runs of digits.
	n, _ := strconv.ParseInt(match[1], 10, 64)
	gib, _ := strconv.ParseInt(match[2], 10, 64)
	return Sizes{{Slices, n}, {Absolute, gib * GiB}}, true
}

// Words splits a model's name or pattern into lower-case runs of letters and digits.
func Words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// Matches reports whether every word of pattern is a word of name: "A10" is no A100, and "H100" is every H100.
// "NVIDIA" matches any name, since older cards do not carry it.
func Matches(pattern, name string) bool {
	have := Words(name)
	return !slices.ContainsFunc(Words(pattern), func(w string) bool { return w != "nvidia" && !slices.Contains(have, w) })
}

// ParseModel reads a catalogue model, such as "H100", or a model with its size, such as "MyGPU=100/24Gi".
func ParseModel(text string) (Model, error) {
	name, size, custom := strings.Cut(text, "=")
	name = strings.TrimSpace(name)
	if len(Words(name)) == 0 || len(name) > 63 {
		return Model{}, fmt.Errorf("%q needs a model name of 1 to 63 characters, such as H100", text)
	}
	if !custom {
		if m, ok := Lookup(name); ok {
			return m, nil
		}
		return Model{}, fmt.Errorf("GPU model %q is not in the catalogue: name one such as H100, A100 or T4, or give its TFlops and VRAM, as in MyGPU=100/24Gi", name)
	}
	tflops, vram, _ := strings.Cut(size, "/")
	m := Model{Name: name}
	if len(content.IsLabelValue(m.ProductLabel())) > 0 || m.ProductLabel() == "" {
		return Model{}, fmt.Errorf("GPU model %q cannot be a node's product label: start and end its name with an ASCII letter or digit, as in MyGPU=100/24Gi", text)
	}
	smallest := Amounts{TFlops: 1, VRAM: MiB}
	for d, amount := range [...]string{tflops, vram} {
		v, err := Dimension(d).Parse(amount)
		if err != nil || v < smallest[d] {
			return Model{}, fmt.Errorf("GPU model %q has no valid %s: write NAME=TFLOPS/VRAM, as in MyGPU=100/24Gi", text, Dimension(d))
		}
		m.Capacity[d] = v
	}
	return m, nil
}
