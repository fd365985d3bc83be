// Package selfsigned gives the webhooks a certificate on a cluster that has no issuer.
package selfsigned

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"quotient.dev/quotient/internal/manifests"
)

// Certificate is the last good key pair that a Secret held.
type Certificate struct {
	secret client.ObjectKey
	pair   atomic.Pointer[tls.Certificate]
}

// Add has a manager keep a CA and a serving certificate in a Secret, and that CA in the webhooks' registrations. The
// Secret must exist, and be mounted at dir.
func Add(ctx context.Context, mgr manager.Manager, secret client.ObjectKey, dir string) (*Certificate, error) {
	if err := mgr.GetAPIReader().Get(ctx, secret, &corev1.Secret{}); err != nil {
		return nil, fmt.Errorf("reading the Secret %s: %w; apply Quotient's manifests again, or upgrade its Helm release", secret, err)
	}
	api, err := kubernetes.NewForConfig(mgr.GetConfig())
	if err != nil {
		return nil, err
	}
	c := &Certificate{secret: secret}
	// The mount follows the Secret up to two minutes late, and the registrations at once.
	informer := coreinformers.NewFilteredSecretInformer(api, secret.Namespace, 0, nil, func(o *metav1.ListOptions) {
		o.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, secret.Name).String()
	})
	if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: c.load, UpdateFunc: func(_, after any) { c.load(after) }}); err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)

	return c, rotator.AddRotator(yielding{mgr}, &rotator.CertRotator{
		SecretKey: secret, CertDir: dir, CAName: "quotient-ca", CAOrganization: "quotient", DNSName: manifests.WebhookHost(secret.Namespace),
		Webhooks: []rotator.WebhookInfo{
			{Name: manifests.Configuration, Type: rotator.Mutating}, {Name: manifests.Configuration, Type: rotator.Validating},
		},
		FieldOwner: "quotient-controller", IsReady: make(chan struct{}),
	})
}

// yielding leaves a registration alone once the chart has given it another source's CA. During that upgrade an old
// replica would otherwise write its own back, and nobody would correct it afterwards.
type yielding struct{ manager.Manager }

func (m yielding) GetClient() client.Client { return yieldingClient{m.Manager.GetClient()} }

type yieldingClient struct{ client.Client }

func (c yieldingClient) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	if object.GetAnnotations()["quotient.dev/certificate-source"] != "" {
		return nil
	}
	return c.Client.Update(ctx, object, options...)
}

func (c *Certificate) load(object any) {
	data := object.(*corev1.Secret).Data
	// The rotator replaces a pair that is missing or damaged.
	if pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey]); err == nil {
		c.pair.Store(&pair)
	}
}

// Get is a tls.Config's GetCertificate.
func (c *Certificate) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if pair := c.pair.Load(); pair != nil {
		return pair, nil
	}
	return nil, fmt.Errorf("the Secret %s holds no certificate yet", c.secret)
}
