package placement_test

import (
	"flag"
	"log"
	"os"
	"testing"
)

// TestMain makes the property tests repeatable. The command line is parsed later, so -rapid.seed still wins.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(m.Run())
}
