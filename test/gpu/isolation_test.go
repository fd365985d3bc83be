//go:build gpu && linux && cgo

package gpu

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"quotient.dev/quotient/nodeagent/driverfiles"
	"quotient.dev/quotient/nodeagent/mps"
)

// quitTime is how long MPS is given to act on an order to stop that it should have refused.
const quitTime = 3 * time.Second

func (n *node) needMounts() {
	if !canMount() {
		n.skip(noMounts)
	}
}

// namedSharedMemory returns the files in /dev/shm that a process has mapped, and that another could still open by name.
func (n *node) namedSharedMemory(pid int) (paths []string) {
	process, err := procfs.NewProc(pid)
	n.must(err)
	mappings, err := process.ProcMaps()
	n.must(err)
	for _, m := range mappings {
		if strings.HasPrefix(m.Pathname, "/dev/shm/") && !strings.HasSuffix(m.Pathname, "(deleted)") {
			paths = append(paths, m.Pathname)
		}
	}
	return paths
}

func checkSharedMemory(n *node) {
	// This part needs no mounts.
	p := n.withMPS().start(neighbour).working()
	ofServer := n.namedSharedMemory(n.server().PID)
	common := slices.DeleteFunc(n.namedSharedMemory(p.pid()), func(path string) bool { return !slices.Contains(ofServer, path) })
	n.record("Files in /dev/shm that a client and its server both map", "none", len(common) == 0, "%q", common)

	n.needMounts()
	private := n.start(container{name: "private", percent: 25, gib: 4, ownShm: true})
	private.expectCapped("An allocation past the cap, with a private /dev/shm")
	p.expectUnharmed("Its neighbour")
}

// checkContainer gives a tenant all the isolation of a real container at once.
func checkContainer(n *node) {
	n.needMounts()
	isolated := container{name: "isolated", percent: 25, gib: 4, mounted: true, ownShm: true, ownPIDs: true}
	p := n.withMPS().start(isolated).working()
	p.expectUnharmed("A client with its own pids, its own /dev/shm and the read-only folder")
	p.end()
	n.start(isolated).expectCapped("Its allocation past the cap")
}

// tellMPS runs NVIDIA's control program in a container, and returns its answer.
func (n *node) tellMPS(c container, command string) string {
	program, err := driverfiles.Program(*driverRoot, "nvidia-cuda-mps-control")
	n.must(err)
	cmd := n.command(n.ctx, c, program)
	cmd.Stdin = strings.NewReader(command + "\n")
	answer, err := output(n.ctx, cmd, c, n.clientFolder())
	if err != nil && answer == "" { // A refusal may come with a status other than 0.
		n.fatal("%s: %v", command, err)
	}
	return answer
}

// checkClientSocket judges each order by what it did, since the words of a refusal differ between drivers.
func checkClientSocket(n *node) {
	root := container{name: "share", percent: 25, gib: 4, mounted: canMount()}
	if !root.mounted {
		n.addRow(notRun, "Making the folder read-only: "+noMounts)
	}
	user := root
	user.user = ordinaryUser
	entries, err := os.ReadDir(n.withMPS().clientFolder())
	n.must(err)
	n.record("A share's folder", "only "+mps.ClientSocket, len(entries) == 1 && entries[0].Name() == mps.ClientSocket, "%v", entries)
	p := n.start(root)
	p.expectCapped("An allocation past the cap, through that folder")

	for _, sender := range []container{user, root} {
		n.expectRefused(sender, "set_default_active_thread_percentage", n.canSet(sender, "default_active_thread_percentage"))
	}
	// Root may give the orders that follow, which the docs say. It goes last, since they take effect.
	server := n.server().PID
	for _, sender := range []container{user, root} {
		n.expectRefusedUnlessRoot(sender, "set_active_thread_percentage", n.canSet(sender, fmt.Sprint("active_thread_percentage ", server)))
		n.tellMPS(sender, fmt.Sprintf("terminate_client %d %d", server, p.pid())) // It is idle, so this faults nothing.
		_, err = p.try("launch", 1)
		n.expectRefusedUnlessRoot(sender, "terminate_client", err != nil)
	}
	p.end() // A daemon or a server that does stop waits for its clients first.
	for _, sender := range []container{user, root} {
		n.expectRefused(sender, "quit", n.canStopServer(sender, "quit"))
		n.expectRefusedUnlessRoot(sender, "shutdown_server", n.canStopServer(sender, fmt.Sprint("shutdown_server ", server)))
	}
}

func (n *node) expectRefused(sender container, command string, obeyed bool) {
	n.record(fmt.Sprintf("Whether MPS obeys %s from user %d", command, sender.user), "false", !obeyed, "%t", obeyed)
}

func (n *node) expectRefusedUnlessRoot(sender container, command string, obeyed bool) {
	if sender.user == 0 {
		n.addRow(figure, fmt.Sprintf("Whether MPS obeys %s from user 0: %t", command, obeyed))
	} else {
		n.expectRefused(sender, command, obeyed)
	}
}

// canSet reports whether a container can change a number that MPS has the commands get_ and set_ for.
func (n *node) canSet(c container, setting string) bool {
	before := n.tellMPS(c, "get_"+setting)
	_, err := strconv.ParseFloat(before, 64)
	n.must(err)
	n.tellMPS(c, "set_"+setting+" 5")
	return n.tellMPS(c, "get_"+setting) != before
}

// canStopServer reports whether a container's command ends a server that has no clients.
func (n *node) canStopServer(c container, command string) bool {
	before := n.tellMPS(c, "get_server_list")
	_, err := strconv.Atoi(before)
	n.must(err)
	n.tellMPS(c, command)
	n.sleep(quitTime)
	return n.tellMPS(c, "get_server_list") != before
}
