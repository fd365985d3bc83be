package gpu

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/api/v1alpha1"
)

// WholeCard is one GPU in the unit of Cards, which is thousandths.
const WholeCard int64 = 1000

// UnknownModel stands for the model of a card that nothing identifies. It counts against every Key.
const UnknownModel = "unknown"

// PartOf returns the larger of the two parts of a card that these amounts are, rounded down, from 1 to WholeCard. The parts
// of amounts that fit on one card together add up to at most WholeCard.
func PartOf(requests, capacity Amounts) int64 {
	part := int64(1)
	for _, d := range Dimensions {
		// A percentage has been rounded down to an amount, and 25% must not come back as 0.249.
		amount := min(requests[d], MaxPerGPU[d])
		if amount > 0 {
			part = max(part, Scale((amount+1)*WholeCard-1, 1, capacity[d]))
		}
	}
	return min(part, WholeCard)
}

// FormatCards returns a number of GPUs as people write it, such as "2" or "0.25".
func FormatCards(amount int64) string { return decimal(amount, 3) }

// ModelSet names the models that a GPU may be of: their names, sorted and joined by " or ".
type ModelSet string

const modelSeparator = " or "

// SetOf returns the set of these models. With none, the model is unknown.
func SetOf(names ...string) ModelSet {
	if len(names) == 0 {
		return UnknownModel
	}
	plain := make([]string, len(names))
	for i, name := range names {
		words := strings.Fields(name)
		for j, word := range words {
			if word == "or" { // Keys ignore case, so the name matches as before.
				words[j] = "OR"
			}
		}
		plain[i] = cmp.Or(strings.Join(words, " "), UnknownModel)
	}
	slices.Sort(plain)
	return ModelSet(strings.Join(slices.Compact(plain), modelSeparator))
}

// Names returns those of the set's models, sorted.
func (s ModelSet) Names() []string { return strings.Split(string(s), modelSeparator) }

// Label returns the set as a metric's label. All sets of several models have the same, since tenants choose those and could make a series of each.
func (s ModelSet) Label() string {
	if strings.Contains(string(s), modelSeparator) {
		return "undecided"
	}
	return string(s)
}

// Cards is a number of GPUs for each set of models. A GPU that is held has a set of one model. One that is still to be
// chosen has all the models that it may turn out to be.
//
// It is text, so that a Usage can be copied and compared. Each line is a set, a tab and an amount above 0, in the order of the sets.
type Cards string

// CardsOf returns an amount of one set.
func CardsOf(set ModelSet, amount int64) Cards { return Cards(appendCards(nil, set, amount)) }

func appendCards(text []byte, set ModelSet, amount int64) []byte {
	if amount <= 0 {
		return text
	}
	text = append(append(text, set...), '\t')
	return append(strconv.AppendInt(text, amount, 10), '\n')
}

// first returns the first line, and the others. c must not be empty.
func (c Cards) first() (set ModelSet, amount int64, rest Cards) {
	line, others, _ := strings.Cut(string(c), "\n")
	name, number, _ := strings.Cut(line, "\t")
	amount, _ = strconv.ParseInt(number, 10, 64) // appendCards wrote it.
	return ModelSet(name), amount, Cards(others)
}

// All yields each set with its amount, in order.
func (c Cards) All() iter.Seq2[ModelSet, int64] {
	return func(yield func(ModelSet, int64) bool) {
		for c != "" {
			set, amount, rest := c.first()
			if !yield(set, amount) {
				return
			}
			c = rest
		}
	}
}

// combine applies an operation to the two amounts of each set.
func (c Cards) combine(other Cards, operation func(a, b int64) int64) Cards {
	text := make([]byte, 0, 256)
	for c != "" || other != "" {
		left, a, afterLeft := c.first()
		right, b, afterRight := other.first()
		switch {
		case other == "" || c != "" && left < right:
			text = appendCards(text, left, operation(a, 0))
			c = afterLeft
		case c == "" || right < left:
			text = appendCards(text, right, operation(0, b))
			other = afterRight
		default:
			text = appendCards(text, left, operation(a, b))
			c, other = afterLeft, afterRight
		}
	}
	return Cards(text)
}

// Add returns the sum for each set, which stops at Overflow.
func (c Cards) Add(other Cards) Cards {
	if c == "" || other == "" {
		return c + other
	}
	return c.combine(other, Sum)
}

// Subtract returns the difference for each set, which stops at 0.
func (c Cards) Subtract(other Cards) Cards {
	if c == "" || other == "" {
		return c
	}
	return c.combine(other, func(a, b int64) int64 { return a - b })
}

// Max returns the larger amount for each set. That counts at least as much as either against every Key.
func (c Cards) Max(other Cards) Cards {
	if c == "" || other == "" {
		return c + other
	}
	return c.combine(other, func(a, b int64) int64 { return max(a, b) })
}

// Above returns what c adds to an earlier count of the same GPUs. An amount is already paid for by one of a set that includes its own.
func (c Cards) Above(before Cards) Cards {
	more, spare := c.Subtract(before), before.Subtract(c)
	for set, amount := range more.All() {
		for wider, left := range spare.All() {
			if wider.includes(set) {
				paid := min(amount, left)
				amount -= paid
				more = more.Subtract(CardsOf(set, paid))
				spare = spare.Subtract(CardsOf(wider, paid))
			}
		}
	}
	return more
}

// includes reports whether s counts against every Key that other does.
func (s ModelSet) includes(other ModelSet) bool {
	names := s.Names()
	return slices.Contains(names, UnknownModel) || !slices.ContainsFunc(other.Names(), func(name string) bool { return !slices.Contains(names, name) })
}

// Total returns the number of GPUs of all models.
func (c Cards) Total() (total int64) {
	for _, amount := range c.All() {
		total = Sum(total, amount)
	}
	return total
}

// Models returns the set of all the models that c names.
func (c Cards) Models() ModelSet {
	var names []string
	for set := range c.All() {
		names = append(names, set.Names()...)
	}
	return SetOf(names...)
}

// CardsFromAPI converts GPUs as API objects hold them.
func CardsFromAPI(gpus v1alpha1.GPUCounts) (c Cards) {
	for set, count := range gpus {
		c = c.Add(CardsOf(SetOf(ModelSet(set).Names()...), Scaled(count.Quantity, resource.Milli)))
	}
	return c
}

// API returns c as API objects hold it, which is never nil. Sets that an object has no room for are counted as unknown.
func (c Cards) API() v1alpha1.GPUCounts {
	amounts := map[ModelSet]int64{}
	for set, amount := range c.All() {
		if len(amounts) >= v1alpha1.MaxGPUCounts-1 {
			set = UnknownModel
		}
		amounts[set] = Sum(amounts[set], amount)
	}
	gpus := make(v1alpha1.GPUCounts, len(amounts))
	for set, amount := range amounts {
		gpus[string(set)] = v1alpha1.GPUCount{Quantity: *resource.NewMilliQuantity(amount, resource.DecimalSI)}
	}
	return gpus
}
