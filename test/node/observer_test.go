//go:build node && linux

package node

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/internal/realnode"
	"quotient.dev/quotient/test/internal/standin"
	"quotient.dev/quotient/test/objects"
)

const observerMetrics = "127.0.0.1:8092"

// The node is given back to a device plugin, observed, and taken over again. At each change both agents run for a while.
func TestAnObserverMeasuresADevicePluginsNode(t *testing.T) {
	others := openDrivers(t)
	observer := startObserver(t)
	labelNode(t, v1alpha1.LabelManaged+"-")
	t.Cleanup(func() {
		labelNode(t, v1alpha1.LabelManaged+"=true")
		must(t, agent.Start(context.Background()))
		if observer.Running() {
			must(t, observer.Stop(syscall.SIGTERM))
		}
	})
	awaitReady(t, true, "Ready")
	must(t, agent.Stop(syscall.SIGTERM))
	card := cards[2]
	remove := servePlugin(t, card.UUID)
	awaitOffered(t, "1")
	awaitWithdrawn(t, nil)

	paying, free := newTeam(t, v1alpha1.LabelWholeGPUs, "count"), newTeam(t)
	paying.addQuota()
	trainer, encoder := paying.apply("trainer", objects.Limits(workload.ResourceGPU, "1")), free.apply("encoder")
	trainerPID, encoderPID := pidOf(t, paying.awaitRunning(trainer)), pidOf(t, free.awaitRunning(encoder))

	t.Run("it is priced without a label", func(t *testing.T) {
		set := workload.Parse(trainer).RequestSet
		must(t, same("the models that it is priced on", []string{card.Name}, set.PricedOn))
		must(t, same("whether that is a guess", false, set.Guessed))
	})
	t.Run("its use reaches its quota, and the other pod's is reported", func(t *testing.T) {
		busy := card
		busy.Processes = []standin.Process{{PID: trainerPID, Memory: 3 << 30, SM: 50}, {PID: encoderPID, Memory: 1 << 30, SM: 10}}
		setCard(t, busy)
		eventually(t, func() error { return same("the use in the quota", new(use("494.5", "3Gi")), paying.quota().Measured) })
		want := []v1alpha1.UnchargedUse{{UID: encoder.UID, Namespace: free.name, Name: "encoder", Container: "main", GPUs: []string{card.UUID}}}
		eventually(t, func() error { return same("the uncharged containers", want, gpuNode(t).Uncharged) })
		awaitEvent(t, encoder, "UnchargedGPUUse", card.UUID)
		series := fmt.Sprintf(`quotient_container_uncharged{container="main",gpu=%q,namespace=%q,node=%q,pod="encoder"} 1`, card.UUID, free.name, realnode.Name)
		if metrics := scrapeObserver(t); !strings.Contains(metrics, series) {
			t.Errorf("the metrics lack %s:\n%s", series, metrics)
		}
	})
	t.Run("it is idle once it stops working", func(t *testing.T) {
		eventually(t, func() error {
			status := gpuNode(t)
			if len(status.Pods) != 1 || status.Pods[0].IdleSince == nil || len(status.Uncharged) > 0 {
				return fmt.Errorf("want one pod, which is idle, got %s", asJSON(status))
			}
			return nil
		})
	})
	t.Run("the driver is closed for its upgrade", func(t *testing.T) {
		const label = "nvidia.com/gpu.deploy.device-plugin"
		eventually(t, func() error { return same("how many have the driver open between two samples", others, openDrivers(t)) })
		labelNode(t, label+"=paused-for-driver-upgrade")
		defer labelNode(t, label+"-")
		awaitReady(t, true, v1alpha1.DriverReasonPaused)
		must(t, same("how many have the driver open during the upgrade", others, openDrivers(t)))
	})

	paying.deletePods()
	free.deletePods()
	remove()
	labelNode(t, v1alpha1.LabelManaged+"=true")
	must(t, agent.Start(t.Context()))
	awaitReady(t, false, "Ready")
	awaitOffered(t, "")
	awaitWithdrawn(t, nil)
	must(t, same("whether the observer still ran", true, observer.Running()))
}

// startObserver runs it with the rights that the chart gives it, and with no capability.
func startObserver(t *testing.T) *realnode.Process {
	t.Helper()
	const health = "127.0.0.1:8091"
	kubeconfig := filepath.Join(root, "observer.kubeconfig")
	must(t, writeAgentKubeconfig(t.Context(), "quotient-observer", kubeconfig))
	observer := node.NewProcess("setpriv", "http://"+health+"/readyz", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs",
		filepath.Join(root, "bin", "quotient-agent"), "--observe", "--node-name="+realnode.Name, "--kubeconfig="+kubeconfig,
		"--health-probe-bind-address="+health, "--metrics-bind-address="+observerMetrics, "--metrics-secure=false",
		"--pod-resources-socket="+realnode.PodResourcesSocket, "--driver-root="+driver.Root, "--sample-interval=500ms", "--report-interval=1s")
	must(t, observer.Start(t.Context()))
	return observer
}

// openDrivers counts the initialisations of NVML that have not been shut down, including those of processes that have ended.
func openDrivers(t *testing.T) int {
	t.Helper()
	opened, err := driver.Calls("nvmlInit_v2", "")
	must(t, err)
	closed, err := driver.Calls("nvmlShutdown", "")
	must(t, err)
	return opened - closed
}

func labelNode(t *testing.T, change string) {
	t.Helper()
	_, err := kubectl("", "label", "--overwrite", "node", realnode.Name, change)
	must(t, err)
}

// awaitReady waits until the GPUNode is an observer's or not, and its condition Ready has this reason.
func awaitReady(t *testing.T, observed bool, reason string) {
	t.Helper()
	eventually(t, func() error {
		status := gpuNode(t)
		if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); status.Observed != observed || ready == nil || ready.Reason != reason {
			return fmt.Errorf("want observed: %t and the reason %s, got %t and %s", observed, reason, status.Observed, asJSON(ready))
		}
		return nil
	})
}

func scrapeObserver(t *testing.T) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+observerMetrics+"/metrics", nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return string(body)
}
