package webhook

import (
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/test/seeded"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	seeded.Rapid(500)
	m.Run()
}
