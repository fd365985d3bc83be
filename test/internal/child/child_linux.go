package child

import "syscall"

// dieWithParent ties the child to the thread that starts it. Go ends a thread only when a goroutine that is locked to it returns.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
