package convert

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"quotient.dev/quotient/internal/gpu"
)

// maxKeys bounds the labels, annotations and resources of one quota. Real ones have a few dozen.
const maxKeys = 1000

// field is a value in a document, with its path. Reading one that is absent or invalid returns the zero value, and err keeps the
// first error. A typed decoder would not name the field, and can take minutes over a quantity such as 1e-999999999.
type field struct {
	path  string
	value any
	err   *error
}

func (f field) present() bool { return f.value != nil }

func (f field) fail(format string, args ...any) {
	if *f.err == nil {
		*f.err = fmt.Errorf("%.200s %s", f.path, fmt.Sprintf(format, args...))
	}
}

func (f field) at(key string) field {
	fields, _ := f.value.(map[string]any)
	return field{strings.TrimPrefix(f.path+"."+key, "."), fields[key], f.err}
}

func (f field) keys() []string {
	fields, ok := f.value.(map[string]any)
	if !ok && f.present() {
		f.fail("is not a set of keys with values; check its indentation")
	}
	if len(fields) > maxKeys {
		f.fail("has %d keys, which is over the limit of %d; remove those that the quota does not need", len(fields), maxKeys)
		return nil
	}
	return slices.Sorted(maps.Keys(fields))
}

// items returns the entries of a list.
func (f field) items() []field {
	list, ok := f.value.([]any)
	if !ok && f.present() {
		f.fail("is not a list; start each item with a dash")
	}
	if len(list) > maxKeys {
		f.fail("has %d items, which is over the limit of %d; remove those that the quota does not need", len(list), maxKeys)
		return nil
	}
	items := make([]field, len(list))
	for i, value := range list {
		items[i] = field{fmt.Sprintf("%s[%d]", f.path, i), value, f.err}
	}
	return items
}

// pairs reads labels.
func (f field) pairs() map[string]string {
	pairs := map[string]string{}
	for _, key := range f.keys() {
		pairs[key] = f.at(key).text()
	}
	return pairs
}

// only records an error for any key that is not a known one, since a misspelt cap would be lost silently.
func (f field) only(known ...string) field {
	for _, key := range f.keys() {
		if !slices.Contains(known, key) {
			f.at(key).fail("is not a known field; check its spelling and indentation against %s", strings.Join(known, ", "))
		}
	}
	return f
}

func (f field) text() string {
	switch v := f.value.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case map[string]any, []any:
		f.fail("is not a single value; check its indentation")
		return ""
	}
	return fmt.Sprint(f.value)
}

func (f field) quantity(example string) resource.Quantity {
	q, err := gpu.ParseQuantity(f.text())
	if err != nil {
		f.fail("is %.40q, which %v; a valid example is %s", f.text(), err, example)
	}
	return q
}

// thousandths reads a number of GPUs, rounded down. One that is too large for a cap stands for no cap, and becomes the largest.
func (f field) thousandths() int64 {
	q := f.quantity(`"4"`)
	n := min(gpu.Scaled(q, resource.Milli), maxGPUs)
	if q.Cmp(*resource.NewMilliQuantity(n, resource.DecimalSI)) < 0 {
		n--
	}
	return n
}

// number reads one that need not be exact, such as a weight.
func (f field) number() float64 {
	q := f.quantity("2")
	return q.AsApproximateFloat64()
}

// whole reads a whole number from 0 to most. It accepts quantities, since the API server returns 3000 as "3k".
func (f field) whole(most int64, example string) int64 {
	q := f.quantity(example)
	n := gpu.Scaled(q, 0)
	if n > most || q.CmpInt64(n) != 0 {
		f.fail("is %.40q, which is not a whole number from 0 to %d; a valid example is %s", f.text(), most, example)
		return 0
	}
	return n
}

func (f field) optional(most int64, example string) *int64 {
	if !f.present() {
		return nil
	}
	return new(f.whole(most, example))
}
