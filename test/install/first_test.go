//go:build node && linux

package install

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/internal/standin"
	"quotient.dev/quotient/test/objects"
)

// offer sets the Node's nvidia.com/gpu, as a device plugin would. "null" takes it away.
func offer(t *testing.T, amount string) {
	t.Helper()
	kubectl(t, "patch", "node", realnode.Name, "--subresource=status", "--type=merge",
		fmt.Sprintf(`--patch={"status": {"capacity": {%[1]q: %[2]s}, "allocatable": {%[1]q: %[2]s}}}`, workload.ResourceGPU, amount))
}

func TestPodsThatRanBeforeTheInstallAreCountedAndUndisturbed(t *testing.T) {
	notInstalled(t)
	offer(t, "1")
	t.Cleanup(func() { offer(t, "null") })
	tm := newTeam(t)
	whole, share := tm.run("whole", objects.Limits(workload.ResourceGPU, "1")), tm.run("share", objects.VRAM("4Gi"))

	deploy(t, "install")
	// Nothing is retried here: once Helm has returned, the webhooks answer.
	tm.addQuota("86Gi")
	tm.awaitCharged("85175Mi") // An H100 has 81079Mi.
	must(t, same("the pods counted", 2, int(tm.quota().Status.Used.Workers)))
	must(t, tm.try(objects.VRAM("1Gi")))
	must(t, refused(tm.try(objects.VRAM("4Gi")), "exceeded quota: q"))

	awaitSettled(t)
	expectUndisturbed(t, whole)
	expectUndisturbed(t, share)
}

func TestAShareRunsUnderItsQuotaAndDoctorIsClean(t *testing.T) {
	installed(t)
	expectWorking(t)
	must(t, same("what a pod without a claim has", []string{visibleDevices + "=void"}, gpuView(t, newTeam(t).run("plain"))))
}

// confinement is what the kernel says of a container's first process.
type confinement struct {
	Root, ReadOnly, NoNewPrivileges, Seccomp bool
	// Capabilities is "", "KILL" or "many".
	Capabilities string
}

func confinementOf(t *testing.T, container corev1.ContainerStatus) confinement {
	t.Helper()
	pid := pidOf(t, container)
	// fields gives the rest of the last line that has this word in this column.
	fields := func(file string, column int, word string) (rest []string) {
		text, err := os.ReadFile("/proc/" + pid + "/" + file)
		must(t, err)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > column && f[column] == word {
				rest = f[column+1:]
			}
		}
		return rest
	}
	status := func(key string) string { return fields("status", 0, key+":")[0] }
	capabilities, few := map[string]string{"": "", "20": "KILL"}[strings.TrimLeft(status("CapEff"), "0")]
	if !few {
		capabilities = "many"
	}
	return confinement{
		Root: status("Uid") == "0", NoNewPrivileges: status("NoNewPrivs") == "1", Seccomp: status("Seccomp") == "2",
		Capabilities: capabilities, ReadOnly: slices.Contains(strings.Split(fields("mounts", 1, "/")[1], ","), "ro"),
	}
}

// confinements returns that of each of Quotient's containers, by its account and name.
func confinements(t *testing.T) map[string]confinement {
	t.Helper()
	found := map[string]confinement{}
	for _, pod := range ownPods(t) {
		for _, container := range containersOf(&pod) {
			found[pod.Spec.ServiceAccountName+"/"+container.Name] = confinementOf(t, container)
		}
	}
	return found
}

func TestOnlyTheNodesPodsHavePrivileges(t *testing.T) {
	installed(t)
	restricted := confinement{ReadOnly: true, NoNewPrivileges: true, Seccomp: true}
	must(t, same("each account's containers", map[string]confinement{
		"quotient-controller/controller":    restricted,
		"quotient-scheduler/extender":       restricted,
		"quotient-scheduler/kube-scheduler": restricted,
		"quotient-agent/agent":              {Root: true, ReadOnly: true, Capabilities: "many"},
		"quotient-mps/mps":                  {Root: true, ReadOnly: true, Capabilities: "many"},
	}, confinements(t)))
}

func TestAnUnprivilegedAgentServesTheGPUOperatorsDriver(t *testing.T) {
	const driverRoot, library = "/run/nvidia/driver", standin.LibraryDir + "/libnvidia-ml.so." + standin.Version
	must(t, installDriver(driverRoot, "/usr/local/nvidia/toolkit"))
	installed(t, "agent.driver.source=gpu-operator", "agent.privileged=false")
	must(t, same("the agent", confinement{Root: true, ReadOnly: true, NoNewPrivileges: true, Seccomp: true, Capabilities: "KILL"},
		confinements(t)["quotient-agent/agent"]))

	tm := newTeam(t)
	tm.addQuota("8Gi")
	share := tm.run("share", objects.VRAM("4Gi"))
	expectItsCard(t, share)
	inside, err := os.Stat("/proc/" + pidOf(t, share.Status.ContainerStatuses[0]) + "/root" + library)
	must(t, err)
	operators, err := os.Stat(driverRoot + library)
	must(t, err)
	must(t, same("whether the container has the Operator's library, and not the host's", true, os.SameFile(inside, operators)))
	eventually(t, doctorIsClean)
}
