//go:build node && linux

package install

import (
	"testing"

	"quotient.dev/quotient/test/objects"
)

// awaitAdmitting waits until the API server reaches the webhooks.
func awaitAdmitting(t *testing.T) {
	t.Helper()
	tm := newTeam(t)
	eventually(t, func() error { return tm.try(objects.VRAM("1Gi")) })
}

func TestAnExistingIssuerSignsTheCertificate(t *testing.T) {
	withCertManager(t)
	ca := newCA(t, "the company's CA")
	apply(t, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "cert-manager"}}`)
	ca.store(t, "cert-manager", "company", ca)
	apply(t, `{"apiVersion": "cert-manager.io/v1", "kind": "ClusterIssuer", "metadata": {"name": "company"}, "spec": {"ca": {"secretName": "company"}}}`)

	installed(t, fromCertManager, "certificates.issuerRef.kind=ClusterIssuer", "certificates.issuerRef.name=company")
	awaitServed(t, issuedBy("the company's CA"))
	awaitAdmitting(t)
	must(t, same("the chart's own issuers", "", kubectl(t, "get", "issuers", "-n", namespace, "-o", "name")))
}

func TestTheAdminsOwnSecretIsServedAndReloaded(t *testing.T) {
	ca := newCA(t, "the admin's CA")
	apply(t, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "`+namespace+`"}}`)
	ca.issue(t, year).store(t, namespace, "own", ca)

	installed(t)
	deploy(t, "upgrade --force-conflicts", "certificates.source=secret", "certificates.secretName=own")
	awaitSettled(t)
	first := awaitServed(t, issuedBy("the admin's CA"))
	awaitAdmitting(t)

	tr := startTraffic(t)
	ca.issue(t, year).store(t, namespace, "own", ca)
	awaitServed(t, otherThan(first))
	tr.finish()

	deploy(t, "upgrade")
	awaitServed(t, issuedBy("quotient-ca"))
	awaitAdmitting(t)
	kubectl(t, "get", "secret", "own", "-n", namespace)
}
