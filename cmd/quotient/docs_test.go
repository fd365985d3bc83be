package main

import (
	"testing"

	"quotient.dev/quotient/test/docs"
)

func TestTheFlagsPageMatchesTheCommands(t *testing.T) {
	docs.CheckFlags(t, newControllerCommand().Flags(), "Common flags", "`quotient controller`")
	docs.CheckFlags(t, newSchedulerCommand().Flags(), "Common flags", "`quotient scheduler`")
}
