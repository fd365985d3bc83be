// Package expect holds the checks that the suites on a real cluster have in common.
package expect

import (
	"encoding/json"
	"testing"
	"time"
)

// GiveUpAfter only ends a test that is stuck. It is above the ledger's 90 s, and no test measures speed with it.
const GiveUpAfter = 150 * time.Second

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually calls check, less and less often, until it passes.
func Eventually(t *testing.T, check func() error) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(20*time.Millisecond + time.Since(began)/20) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > GiveUpAfter {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}

// JSON returns a value as text, to compare or to show.
func JSON(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		return err.Error()
	}
	return string(data)
}
