// Package intern lets equal values share their memory, where package unique cannot: they are used through a pointer, or are not comparable.
package intern

import (
	"runtime"
	"sync"
	"weak"
)

// Table holds one value for each key, for as long as anything else holds it. Its zero value is ready, and it is safe for concurrent use.
type Table[K comparable, V any] struct{ values sync.Map }

// Share returns the value that the Table has for a key, which must not be changed. If it has none, that becomes this one.
func (t *Table[K, V]) Share(key K, value *V) *V {
	if known, ok := t.values.Load(key); ok {
		if shared := known.(weak.Pointer[V]).Value(); shared != nil {
			return shared
		}
	}
	pointer := weak.Make(value)
	t.values.Store(key, pointer)
	runtime.AddCleanup(value, func(key K) { t.values.CompareAndDelete(key, pointer) }, key)
	return value
}
