//go:build faults

package faults

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/config"
	"quotient.dev/quotient/internal/workload"
)

var lastRelease = flag.String("release", "", "the folder that hack/build-release.sh prints for the last release; without it no seed upgrades")

const (
	// Every upgradeEvery-th seed starts on the last release.
	upgradeEvery = 3
	// That release alone meets faultsBeforeUpgrade faults, and faultsPerStep follow each step of the upgrade.
	faultsBeforeUpgrade, faultsPerStep = 8, 2
)

var replicas = []string{"controller-0", "controller-1", "scheduler-0", "scheduler-1"}

// startOnLastRelease has each replica run the last release's program until it is replaced, and returns that release's manifests.
func (w *world) startOnLastRelease() (manifests string) {
	for _, name := range replicas {
		w.outdated.Store(name, true)
	}
	return filepath.Join(*lastRelease, "config")
}

// useLastRelease changes the command of a replica that has not been replaced yet.
func (w *world) useLastRelease(name string, cmd *exec.Cmd) {
	if _, outdated := w.outdated.Load(name); outdated {
		cmd.Path = filepath.Join(*lastRelease, "quotient")
		// That release has no such flag, and manages those shares anyway.
		cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return arg == "--peer-shares=manage" })
	}
}

// withUpgrade returns the faults with the steps of an upgrade among them. Those that need teams come after it.
func withUpgrade(random *rand.Rand, faults []event) (all []event) {
	steps := []event{
		{do: upgradeTypes}, {do: upgradeAdmission},
		{do: replace(replicas[0])}, {do: replace(replicas[2])}, {do: replace(replicas[1])}, {do: replace(replicas[3])},
	}
	// Helm writes the registrations just after the Deployments, and does not wait for their pods in between.
	if random.IntN(2) == 0 {
		steps[1], steps[2] = steps[2], steps[1]
	}
	faults = slices.Clone(faults)
	strike := func(times int) {
		for range times {
			i := slices.IndexFunc(faults, func(e event) bool { return !e.needsTeams })
			all = append(all, faults[i])
			faults = slices.Delete(faults, i, i+1)
		}
	}
	strike(faultsBeforeUpgrade)
	for _, step := range steps {
		all = append(all, step)
		strike(faultsPerStep)
	}
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return slices.Concat(all, []event{{do: finishUpgrade}}, faults)
}

// upgradeTypes first makes sure that the last release leaves something behind.
func upgradeTypes(w *world, _ *rand.Rand) (string, error) {
	eventually(w.t, func() error {
		if c := w.replay().Counts; min(c.Bound, c.Lifted) == 0 {
			return errors.New("the last release has not both released and bound a pod")
		}
		return nil
	})
	what := fmt.Sprintf("upgrade the CRDs and roles, after %d admitted pods", w.state.Counts.Admitted)
	return what, w.Apply(w.t.Context(), config.Manifests, "crd", "rbac")
}

func upgradeAdmission(w *world, _ *rand.Rand) (string, error) {
	return "upgrade the webhook registrations and policies", w.Apply(w.t.Context(), config.Manifests, "admission")
}

func replace(name string) action {
	return func(w *world, _ *rand.Rand) (string, error) {
		resume := w.Suspend(name)
		w.outdated.Delete(name)
		return "upgrade " + name, resume(w.t.Context())
	}
}

// finishUpgrade does what the changelog allows only once every replica has been upgraded.
func finishUpgrade(w *world, _ *rand.Rand) (string, error) {
	// A replica that is frozen or held up would not know the new quotas when their first pods come.
	w.thawed.Wait()
	link := w.links["quotient-controller"]
	time.Sleep(link.left(&link.held))
	w.addNewerFeatures()
	for _, namespace := range []string{tenants[len(tenants)-1].name, members[len(members)-1]} {
		w.awaitGate(namespace)
	}
	w.startNewerTenants()
	return fmt.Sprintf("start the tenants that need this release, after %d admitted pods", w.replay().Counts.Admitted), nil
}

// awaitGate waits until the replicas, which take turns, all queue a namespace's pods. Their watches then have all that was created before.
func (w *world) awaitGate(namespace string) {
	const inARow = 8
	eventually(w.t, func() error {
		for range inARow {
			probe := resizable(10, 1).pod(namespace, "probe")
			if err := w.api.Create(w.t.Context(), probe, client.DryRunAll); err != nil {
				return err
			}
			if !workload.Gated(probe) {
				return fmt.Errorf("a replica does not queue the pods of %s", namespace)
			}
		}
		return nil
	})
}
