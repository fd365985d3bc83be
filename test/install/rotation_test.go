//go:build node && linux

package install

import (
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

const fromCertManager = "certificates.source=cert-manager"

func TestTheBuiltInCertificateIsRenewedUnderTraffic(t *testing.T) {
	installed(t)
	first := awaitServed(t, issuedBy("quotient-ca"))
	tr := startTraffic(t)
	tr.carryOn()

	// Time cannot be moved on, so the Secret gets a certificate from its own CA that has a day left.
	var secret corev1.Secret
	must(t, admin.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "quotient-self-signed"}, &secret))
	aged := keyPair{cert: secret.Data["ca.crt"], key: secret.Data["ca.key"]}.issue(t, 24*time.Hour)
	secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey] = aged.cert, aged.key
	must(t, admin.Update(t.Context(), &secret))

	awaitServed(t, func(c *x509.Certificate) error {
		return same("whether a new certificate with months to live is served", true, !c.Equal(first) && time.Until(c.NotAfter) > year/2)
	})
	tr.finish()
}

// expectVersion checks that each container of Quotient's own images has this tag, but for that of MPS.
func expectVersion(t *testing.T, tag string) {
	t.Helper()
	var got []string
	for _, pod := range ownPods(t) {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if name, ours := strings.CutPrefix(c.Image, "quotient.local/"); ours && pod.DeletionTimestamp == nil && c.Name != "mps" {
				got = append(got, name)
			}
		}
	}
	slices.Sort(got)
	must(t, same("the images", []string{"quotient-agent:" + tag, "quotient:" + tag}, slices.Compact(got)))
}

func TestNothingFailsDuringUpgradesARollbackAndARotation(t *testing.T) {
	withCertManager(t)
	installed(t, fromCertManager)
	first := awaitServed(t, issuedBy("quotient-ca"))
	tm := newTeam(t)
	tm.addQuota("1000Gi") // doctor names a namespace whose GPU pods have none.
	eventually(t, func() error { return tm.try(objects.VRAM("4Gi")) })
	share, server := tm.run("share", objects.VRAM("4Gi")), mpsServers(t)
	tr := startTraffic(t)

	deploy(t, "upgrade", fromCertManager, "image.tag="+nextVersion)
	expectVersion(t, nextVersion)

	renew(t, "quotient-webhook")
	awaitServed(t, otherThan(first))

	deploy(t, "upgrade", fromCertManager, "controller.wholeGPUs=manage")
	expectVersion(t, version)
	awaitSettled(t)
	must(t, same("the scheduler of a whole GPU", v1alpha1.SchedulerName, tm.schedulerOfAWholeGPU()))

	helm(t, "rollback", release)
	expectVersion(t, nextVersion)
	awaitSettled(t)
	must(t, same("the scheduler of a whole GPU", corev1.DefaultSchedulerName, tm.schedulerOfAWholeGPU()))

	tr.finish()
	expectUndisturbed(t, share)
	expectItsCard(t, share)
	must(t, same("the MPS servers", server, mpsServers(t)))
	expectWorking(t)
}

func (tm *team) schedulerOfAWholeGPU() string {
	tm.t.Helper()
	pod := sleeper("whole", objects.Limits(workload.ResourceGPU, "1"))
	must(tm.t, tm.Create(tm.ctx, pod, client.DryRunAll))
	return pod.Spec.SchedulerName
}
