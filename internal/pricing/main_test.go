package pricing

import (
	"testing"

	"quotient.dev/quotient/internal/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(1000)
	m.Run()
}
