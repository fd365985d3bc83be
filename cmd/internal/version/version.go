// Package version says which release a program is.
package version

import "runtime/debug"

// stamped is set by the Makefile.
var stamped string

// String returns the stamped version, else the module's.
func String() string {
	if info, ok := debug.ReadBuildInfo(); stamped == "" && ok {
		return info.Main.Version
	}
	return stamped
}
