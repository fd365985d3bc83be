package pricing

import (
	"testing"

	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(1000)
	m.Run()
}
