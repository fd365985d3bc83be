package gpu

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
)

// maxValueLength bounds the text of one amount.
const maxValueLength = 32

// quantityForm is the part of Kubernetes' quantity syntax that is quick to evaluate. The library's parser also reads
// "Gi" and "." as 0, and takes minutes over an exponent such as 1e-999999999.
var quantityForm = regexp.MustCompile(`^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]{1,2})?$`)

// ParseQuantity reads a Kubernetes quantity that is not negative. Its errors complete the sentence "the value …".
func ParseQuantity(text string) (resource.Quantity, error) {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return resource.Quantity{}, errors.New("is empty")
	case len(text) > maxValueLength:
		return resource.Quantity{}, fmt.Errorf("is longer than %d characters", maxValueLength)
	case strings.HasPrefix(text, "-"):
		return resource.Quantity{}, errors.New("is negative")
	case !quantityForm.MatchString(text):
		return resource.Quantity{}, errors.New("is not a quantity")
	}
	return resource.ParseQuantity(text)
}

// Scaled returns q in units of 10^scale, rounded up, and kept between 0 and Overflow.
func Scaled(q resource.Quantity, scale resource.Scale) int64 {
	// An exact comparison is slow for a large exponent, so it is made only when the value is close to Overflow.
	rough := q.AsApproximateFloat64() / math.Pow10(int(scale))
	switch {
	case q.Sign() <= 0:
		return 0
	case rough > 1e19, rough > 1e18 && q.Cmp(*resource.NewScaledQuantity(Overflow, scale)) >= 0:
		return Overflow
	}
	return q.ScaledValue(scale)
}

// Value returns q in the dimension's unit, rounded up, and kept between 0 and Overflow.
func (d Dimension) Value(q resource.Quantity) int64 {
	if d == TFlops {
		return Scaled(q, resource.Milli)
	}
	return Scaled(q, 0)
}

// Quantity returns v as API objects hold it.
func (d Dimension) Quantity(v int64) resource.Quantity {
	switch {
	case d == TFlops:
		return *resource.NewMilliQuantity(v, resource.DecimalSI)
	case v%MiB != 0 && v%1e6 == 0:
		return *resource.NewQuantity(v, resource.DecimalSI)
	}
	return *resource.NewQuantity(v, resource.BinarySI)
}

// Format returns v as a quantity that reads back to v, with TFlops as a plain decimal: "247.25", not "247250m".
func (d Dimension) Format(v int64) string {
	if d == TFlops {
		return decimal(v, 3)
	}
	q := d.Quantity(v)
	return q.String()
}

// Describe returns v for a message. Unlike Format it rounds VRAM that is not a whole number of MiB or MB down to 0.01Gi or 0.01Mi.
func (d Dimension) Describe(v int64) string {
	switch {
	case d == TFlops || v < MiB || v%MiB == 0 || v%1e6 == 0:
		return d.Format(v)
	case v >= GiB:
		return d.Abbreviate(v)
	}
	return decimal(Scale(v, 100, MiB), 2) + "Mi"
}

// Abbreviate returns v for a table, rounded down to two decimals of a TFlop or a GiB.
func (d Dimension) Abbreviate(v int64) string {
	switch {
	case d == TFlops && v >= TFlop:
		return decimal(v/10, 2)
	case d == VRAM && v >= GiB:
		return decimal(Scale(v, 100, GiB), 2) + "Gi"
	}
	return d.Describe(v)
}

// decimal returns v / 10^places without trailing zeros.
func decimal(v int64, places int) string {
	digits := strconv.FormatInt(v, 10)
	digits = strings.Repeat("0", max(places+1-len(digits), 0)) + digits
	point := len(digits) - places
	return strings.TrimSuffix(digits[:point]+"."+strings.TrimRight(digits[point:], "0"), ".")
}

// Of returns the dimension's part of r, or nil where it is left out.
func (d Dimension) Of(r v1alpha1.Resources) *resource.Quantity {
	if d == TFlops {
		return r.TFlops
	}
	return r.VRAM
}

// AmountsFromAPI converts amounts as API objects hold them.
func AmountsFromAPI(a v1alpha1.Amounts) Amounts {
	return Amounts{TFlops.Value(a.TFlops), VRAM.Value(a.VRAM)}
}

// API returns a as API objects hold it.
func (a Amounts) API() v1alpha1.Amounts {
	return v1alpha1.Amounts{TFlops: TFlops.Quantity(a[TFlops]), VRAM: VRAM.Quantity(a[VRAM])}
}

// UsageFromAPI converts usage as API objects hold it.
func UsageFromAPI(u v1alpha1.Usage) Usage {
	return Usage{AmountsFromAPI(u.Requests), AmountsFromAPI(u.Limits), max(int64(u.Workers), 0), CardsFromAPI(u.GPUs)}
}

// API returns u as API objects hold it.
func (u Usage) API() v1alpha1.Usage {
	return v1alpha1.Usage{Requests: u.Requests.API(), Limits: u.Limits.API(), Workers: int32(min(u.Workers, math.MaxInt32)), GPUs: u.Cards.API()}
}

// pairJSON is the stored form of both Amounts and Sizes.
type pairJSON struct {
	TFlops string `json:"tflops"`
	VRAM   string `json:"vram"`
}

// unmarshalPair decodes a pairJSON, and calls read with the text of each dimension.
func unmarshalPair(data []byte, read func(Dimension, string) error) error {
	var pair pairJSON
	if err := jsonv2.Unmarshal(data, &pair); err != nil {
		return err
	}
	for d, text := range [...]string{pair.TFlops, pair.VRAM} {
		if err := read(Dimension(d), text); err != nil {
			return fmt.Errorf("%s %w", Dimension(d), err)
		}
	}
	return nil
}

// MarshalJSON writes {"tflops":"40","vram":"8Gi"}.
func (a Amounts) MarshalJSON() ([]byte, error) {
	return json.Marshal(pairJSON{TFlops.Format(a[TFlops]), VRAM.Format(a[VRAM])})
}

// UnmarshalJSON reads what MarshalJSON writes, for one GPU.
func (a *Amounts) UnmarshalJSON(data []byte) error {
	return unmarshalPair(data, func(d Dimension, text string) (err error) {
		a[d], err = d.Parse(text)
		return err
	})
}
