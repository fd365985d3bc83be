//go:build linux && cgo

package main

import (
	"testing"

	"github.com/spf13/pflag"

	"quotient.dev/quotient/test/docs"
)

func TestTheFlagsPageMatchesTheCommands(t *testing.T) {
	var f flags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.bindMachine(set)
	f.bindService(set)
	docs.CheckFlags(t, set, "Common flags", "`quotient-agent`")
	docs.CheckFlags(t, newMPSCommand(&f).Flags(), "`quotient-agent mps`")
}
