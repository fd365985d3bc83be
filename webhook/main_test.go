package webhook

import (
	"testing"

	"quotient.dev/quotient/internal/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(500)
	m.Run()
}
