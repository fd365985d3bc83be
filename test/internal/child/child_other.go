//go:build !linux

package child

import "syscall"

// dieWithParent does nothing: only Linux can end a child whose parent was killed.
func dieWithParent(*syscall.SysProcAttr) {}
