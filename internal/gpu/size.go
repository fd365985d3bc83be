package gpu

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxPerGPU bounds every amount on one GPU: a million TFlops and 16Ti.
var MaxPerGPU = Amounts{1e6 * TFlop, 16 << 40}

// WholeShare is the whole card in a Share's unit, parts per million.
const WholeShare int64 = 1e6

// Kind says how a Size turns into an amount.
type Kind int

const (
	// Absolute is Value, in the dimension's unit, on every card.
	Absolute Kind = iota
	// Share is Value parts per million of the card, rounded down.
	Share
	// Proportional is the same share of the card as the request in the other dimension.
	Proportional
	// AtLeast is a limit of Value, or of the request on cards where that is larger.
	AtLeast
	// Slices is Value of the card's MIG compute slices.
	Slices
)

// Size is an amount that may depend on the card.
type Size struct {
	Kind  Kind
	Value int64
}

// Whole is all of the card.
var Whole = Size{Share, WholeShare}

// IsZero reports whether s is 0 on every card.
func (s Size) IsZero() bool { return s.Value == 0 && (s.Kind == Absolute || s.Kind == Share) }

// Parse reads an absolute amount on one GPU. Its errors complete the sentence "the value …".
func (d Dimension) Parse(text string) (int64, error) {
	q, err := ParseQuantity(text)
	if err != nil {
		return 0, err
	}
	v := d.Value(q)
	if v > MaxPerGPU[d] {
		return 0, fmt.Errorf("is above the most that one GPU may be asked for, %s", d.Format(MaxPerGPU[d]))
	}
	return v, nil
}

// ParseSize reads what users write: a quantity, or a percentage of the card. Its errors complete the sentence "the value …".
func (d Dimension) ParseSize(text string) (Size, error) {
	if number, ok := strings.CutSuffix(strings.TrimSpace(text), "%"); ok {
		return ParseShare(number, 100)
	}
	v, err := d.Parse(text)
	return Size{Absolute, v}, err
}

// plainNumber matches a number without a unit: "500m%" and "1k%" are mistakes.
var plainNumber = regexp.MustCompile(`^[-+]?[0-9.]*([eE][-+]?[0-9]+)?$`)

// ParseShare reads a number from 0 to whole as a share of a card, so "25" with a whole of 100 is a quarter.
// It rounds down, so shares that add up to whole always fit.
func ParseShare(text string, whole int64) (Size, error) {
	if !plainNumber.MatchString(strings.TrimSpace(text)) {
		return Size{}, errors.New("is not a number")
	}
	q, err := ParseQuantity(text)
	if err != nil {
		return Size{}, err
	}
	nanos := Scaled(q, -9)
	if nanos > whole*1e9 {
		return Size{}, errors.New("is more than a whole card")
	}
	return Size{Share, Scale(nanos, WholeShare, whole*1e9)}, nil
}

// The stored forms of the kinds that users cannot write.
const (
	proportionalText = "proportional"
	atLeastSuffix    = " or the request"
	slicesSuffix     = " slices"
)

// FormatSize returns s as text. ParseSize reads it back if s is Absolute or a Share.
func (d Dimension) FormatSize(s Size) string {
	switch s.Kind {
	case Share:
		return decimal(s.Value, 4) + "%"
	case Proportional:
		return proportionalText
	case AtLeast:
		return d.Format(s.Value) + atLeastSuffix
	case Slices:
		return strconv.FormatInt(s.Value, 10) + slicesSuffix
	default:
		return d.Format(s.Value)
	}
}

// parseStoredSize reads everything that FormatSize writes.
func (d Dimension) parseStoredSize(text string) (Size, error) {
	if text == proportionalText {
		return Size{Kind: Proportional}, nil
	}
	if amount, ok := strings.CutSuffix(text, atLeastSuffix); ok {
		v, err := d.Parse(amount)
		return Size{AtLeast, v}, err
	}
	if number, ok := strings.CutSuffix(text, slicesSuffix); ok {
		n, err := strconv.ParseInt(number, 10, 64)
		if err != nil || n < 1 || n > maxSlices {
			return Size{}, errors.New("is not a number of MIG slices")
		}
		return Size{Slices, n}, nil
	}
	return d.ParseSize(text)
}

// Sizes holds a Size for each Dimension.
type Sizes [2]Size

// On returns the amounts on one card of model m. A Proportional size follows the other dimension of requests.
func (s Sizes) On(m Model, requests Sizes) Amounts {
	var out Amounts
	for _, d := range Dimensions {
		size, card := s[d], m.Capacity[d]
		switch size.Kind {
		case Absolute, AtLeast:
			out[d] = size.Value
		case Share:
			out[d] = Scale(card, size.Value, WholeShare)
		case Slices:
			out[d] = min(Scale(card, size.Value, m.slices()), card)
		case Proportional:
			of := m.Capacity[d.Other()]
			if other := requests[d.Other()]; other.Kind == Share {
				out[d] = Scale(card, other.Value, WholeShare)
			} else {
				out[d] = min(Scale(card, other.Value, of), card)
			}
		}
	}
	return out
}

// MarshalJSON writes {"tflops":"25%","vram":"8Gi"}.
func (s Sizes) MarshalJSON() ([]byte, error) {
	return json.Marshal(pairJSON{TFlops.FormatSize(s[TFlops]), VRAM.FormatSize(s[VRAM])})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (s *Sizes) UnmarshalJSON(data []byte) error {
	return unmarshalPair(data, func(d Dimension, text string) (err error) {
		s[d], err = d.parseStoredSize(text)
		return err
	})
}
