package dialect_test

import (
	"testing"

	"quotient.dev/quotient/internal/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(2000)
	m.Run()
}
