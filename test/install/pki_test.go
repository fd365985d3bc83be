//go:build node && linux

package install

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"

	"quotient.dev/quotient/internal/manifests"
)

const year = 365 * 24 * time.Hour

// keyPair is a certificate and its key, in PEM.
type keyPair struct{ cert, key []byte }

func newCA(t *testing.T, name string) keyPair {
	t.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	return sign(t, template, 10*year, nil)
}

// issue returns the webhooks a pair from this CA.
func (p keyPair) issue(t *testing.T, life time.Duration) keyPair {
	t.Helper()
	parent, err := tls.X509KeyPair(p.cert, p.key)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{manifests.WebhookHost(namespace)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	return sign(t, template, life, &parent)
}

// sign makes a key and its certificate, which without a parent is self-signed.
func sign(t *testing.T, template *x509.Certificate, life time.Duration, parent *tls.Certificate) keyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(life)
	issuer, issuerKey := template, crypto.PrivateKey(key)
	if parent != nil {
		issuer, issuerKey = parent.Leaf, parent.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return keyPair{cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key: keyPEM}
}

// store puts the pair in a TLS Secret, with the certificate of its CA.
func (p keyPair) store(t *testing.T, namespace, name string, ca keyPair) {
	t.Helper()
	apply(t, asJSON(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Type: corev1.SecretTypeTLS, Data: map[string][]byte{corev1.TLSCertKey: p.cert, corev1.TLSPrivateKeyKey: p.key, "ca.crt": ca.cert},
	}))
}
