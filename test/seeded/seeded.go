// Package seeded makes property tests repeatable.
package seeded

import (
	"flag"
	"log"
	"strconv"
)

// Rapid fixes rapid's seed and its number of cases. Call it from TestMain: the command line is parsed later, so -rapid.seed still wins.
func Rapid(checks int) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks), "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
}
