package sandbox

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// authority is the sandbox's one CA. It lasts as long as the directory, and what it issues is written anew at each start.
type authority struct {
	certFile string
	certPEM  []byte
	cert     *x509.Certificate
	key      crypto.Signer
}

func loadAuthority(dir string) (*authority, error) {
	key, err := loadOrMakeKey(filepath.Join(dir, "ca.key"))
	if err != nil {
		return nil, err
	}
	a := &authority{certFile: filepath.Join(dir, "ca.crt"), key: key}
	switch certs, err := cert.CertsFromFile(a.certFile); {
	case err == nil:
		a.cert = certs[0]
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	default:
		if a.cert, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "quotient-sandbox", NotBefore: time.Now().Add(-time.Hour)}, key); err != nil {
			return nil, err
		}
	}
	if a.certPEM, err = cert.EncodeCertificates(a.cert); err != nil {
		return nil, err
	}
	return a, replaceFile(a.certFile, a.certPEM)
}

func loadOrMakeKey(path string) (crypto.Signer, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = keyutil.MakeEllipticPrivateKeyPEM(); err == nil {
			err = replaceFile(path, data)
		}
	}
	if err != nil {
		return nil, err
	}
	key, _ := keyutil.ParsePrivateKeyPEM(data) // It gives nil for what is not a key.
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("%q does not hold a private key; remove its folder to get new keys", path)
	}
	return signer, nil
}

// issue returns a certificate and its key, for a client of this name or a server on loopback and on these hosts.
func (a *authority) issue(name string, groups, hosts []string) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: groups}, NotBefore: a.cert.NotBefore, NotAfter: a.cert.NotAfter,
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = cert.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}

// keyPair is a folder that holds tls.crt and tls.key.
type keyPair string

func (p keyPair) cert() string { return filepath.Join(string(p), "tls.crt") }
func (p keyPair) key() string  { return filepath.Join(string(p), "tls.key") }

func (a *authority) writeKeyPair(pair keyPair, name string, hosts ...string) error {
	certPEM, keyPEM, err := a.issue(name, nil, hosts)
	if err != nil {
		return err
	}
	return errors.Join(replaceFile(pair.key(), keyPEM), replaceFile(pair.cert(), certPEM))
}

// writeKubeconfig writes a kubeconfig with one user.
func (a *authority) writeKubeconfig(path, server, user string, groups ...string) error {
	const name = "quotient-sandbox"
	certPEM, keyPEM, err := a.issue(user, groups, nil)
	if err != nil {
		return err
	}
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: a.certPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: certPEM, ClientKeyData: keyPEM}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return replaceFile(path, data)
}
