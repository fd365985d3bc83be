package workload_test

import (
	"testing"

	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	seeded.Rapid(2000)
	m.Run()
}
