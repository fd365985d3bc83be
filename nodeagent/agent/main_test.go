package agent_test

import (
	"testing"

	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(200)
	m.Run()
}
