//go:build node && linux

package install

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/objects"
)

// traffic creates a GPU pod each second, and meanwhile checks that the webhooks can be trusted. The API server keeps its
// connections, so the pods alone would not show a certificate that it would reject.
type traffic struct {
	tm   *team
	stop func()

	mu               sync.Mutex
	faults           []error
	pods, handshakes int
	certificates     sets.Set[string]
}

func startTraffic(t *testing.T) *traffic {
	t.Helper()
	tr := &traffic{tm: newTeam(t), certificates: sets.New[string]()}
	tr.tm.addQuota("1000Gi")
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	tr.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(tr.stop)

	running.Go(func() { wait.NonSlidingUntil(tr.createPod, time.Second, ctx.Done()) })
	running.Go(func() { wait.Until(tr.checkReplicas, 250*time.Millisecond, ctx.Done()) })
	registrations := api.AdmissionregistrationV1()
	for _, open := range []func(context.Context, metav1.ListOptions) (watch.Interface, error){
		registrations.MutatingWebhookConfigurations().Watch, registrations.ValidatingWebhookConfigurations().Watch,
	} {
		changes, err := open(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + manifests.Configuration})
		must(t, err)
		running.Go(func() { tr.checkEveryVersion(ctx, changes) })
	}
	return tr
}

func (tr *traffic) note(count *int, err error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if err != nil {
		tr.faults = append(tr.faults, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
	} else if count != nil {
		*count++
	}
}

// createPod creates a pod that selects no node, since the node could not run them all.
func (tr *traffic) createPod() {
	pod := sleeper("", objects.VRAM("1Gi"))
	pod.GenerateName, pod.Spec.NodeSelector = "steady-", map[string]string{"quotient.test/held": "true"}
	tr.note(&tr.pods, tr.tm.Create(tr.tm.ctx, pod))
}

func (tr *traffic) checkEveryVersion(ctx context.Context, changes watch.Interface) {
	for change := range changes.ResultChan() {
		if change.Type != watch.Added && change.Type != watch.Modified && ctx.Err() == nil {
			tr.note(nil, fmt.Errorf("the watch of a registration gave %s", change.Type))
		}
		for webhook, bundle := range bundlesOf(change.Object) {
			if len(bundle) == 0 {
				tr.note(nil, fmt.Errorf("the CA bundle of %s is empty", webhook))
			}
		}
	}
	if ctx.Err() == nil {
		tr.note(nil, errors.New("the watch of a registration ended early"))
	}
}

func (tr *traffic) checkReplicas() {
	before, err := bundles(tr.tm.ctx)
	tr.note(nil, err)
	addresses, err := replicas(tr.tm.ctx)
	tr.note(nil, err)
	for _, address := range addresses {
		chain, err := served(address)
		if err != nil {
			tr.note(nil, err)
			continue
		}
		// The bundles may have changed since they were read.
		if err = trusted(chain, before); err != nil {
			after, readErr := bundles(tr.tm.ctx)
			err = errors.Join(readErr, trusted(chain, after))
		}
		tr.note(&tr.handshakes, err)
		tr.certificates.Insert(chain[0].SerialNumber.String() + string(chain[0].Signature))
	}
}

// carryOn waits until a few more pods have been tried.
func (tr *traffic) carryOn() {
	tried := func() int {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return tr.pods + len(tr.faults)
	}
	began := tried()
	eventually(tr.tm.t, func() error { return same("whether two more pods were tried", true, tried() >= began+2) })
}

// finish ends the traffic, and checks that nothing failed and that every pod was rewritten and charged.
func (tr *traffic) finish() {
	t := tr.tm.t
	t.Helper()
	tr.carryOn()
	tr.stop()
	t.Logf("%d pods, %d handshakes with %d certificates, %d failures", tr.pods, tr.handshakes, tr.certificates.Len(), len(tr.faults))
	must(t, errors.Join(tr.faults[:min(len(tr.faults), 20)]...))

	var list corev1.PodList
	must(t, tr.tm.List(tr.tm.ctx, &list))
	must(t, same("the number of pods stored", tr.pods, len(list.Items)))
	for _, pod := range list.Items {
		if pod.Spec.SchedulerName != v1alpha1.SchedulerName || pod.Annotations[v1alpha1.AnnotationClaims] == "" {
			t.Errorf("the pod %s was not rewritten", pod.Name)
		}
	}
	tr.tm.awaitCharged(fmt.Sprint(tr.pods, "Gi"))
}

// bundlesOf returns the CA bundle of each webhook in a configuration.
func bundlesOf(object runtime.Object) map[string][]byte {
	found := map[string][]byte{}
	switch configuration := object.(type) {
	case *admissionv1.MutatingWebhookConfiguration:
		for _, webhook := range configuration.Webhooks {
			found[webhook.Name] = webhook.ClientConfig.CABundle
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for _, webhook := range configuration.Webhooks {
			found[webhook.Name] = webhook.ClientConfig.CABundle
		}
	}
	return found
}

// bundles returns the CA bundle of each of Quotient's webhooks.
func bundles(ctx context.Context) (map[string][]byte, error) {
	all := map[string][]byte{}
	for _, configuration := range []client.Object{&admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{}} {
		if err := admin.Get(ctx, client.ObjectKey{Name: manifests.Configuration}, configuration); err != nil {
			return nil, err
		}
		maps.Copy(all, bundlesOf(configuration))
	}
	return all, nil
}

// replicas returns the addresses to which the webhooks' Service sends requests.
func replicas(ctx context.Context) ([]string, error) {
	var list discoveryv1.EndpointSliceList
	if err := admin.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{discoveryv1.LabelServiceName: "quotient-webhook"}); err != nil {
		return nil, err
	}
	var addresses []string
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; ready != nil && *ready {
				addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
			}
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("the webhooks' Service has no ready endpoint")
	}
	return addresses, nil
}

// served returns the certificates that a replica shows, unverified.
func served(address string) ([]*x509.Certificate, error) {
	connection, err := tls.DialWithDialer(&net.Dialer{Timeout: manifests.Timeout}, "tcp", address, &tls.Config{InsecureSkipVerify: true})
	if err != nil {
		return nil, fmt.Errorf("shaking hands with %s: %w", address, err)
	}
	defer connection.Close()
	return connection.ConnectionState().PeerCertificates, nil
}

// trusted checks a chain as the API server would, against every bundle.
func trusted(chain []*x509.Certificate, bundles map[string][]byte) error {
	for webhook, bundle := range bundles {
		options := x509.VerifyOptions{DNSName: manifests.WebhookHost(namespace), Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		options.Roots.AppendCertsFromPEM(bundle)
		for _, intermediate := range chain[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := chain[0].Verify(options); err != nil {
			return fmt.Errorf("the CA bundle of %s rejects a served certificate: %w", webhook, err)
		}
	}
	return nil
}

// awaitServed waits until both replicas serve a certificate that every bundle verifies and that passes a check, and gives it.
func awaitServed(t *testing.T, check func(*x509.Certificate) error) (certificate *x509.Certificate) {
	t.Helper()
	eventually(t, func() error {
		all, err := bundles(t.Context())
		must(t, err)
		addresses, err := replicas(t.Context())
		if err != nil || len(addresses) != 2 {
			return errors.Join(err, fmt.Errorf("want two replicas, got %q", addresses))
		}
		for _, address := range addresses {
			chain, err := served(address)
			if err != nil {
				return err
			}
			if err := errors.Join(trusted(chain, all), check(chain[0])); err != nil {
				return err
			}
			certificate = chain[0]
		}
		return nil
	})
	return certificate
}

func issuedBy(name string) func(*x509.Certificate) error {
	return func(c *x509.Certificate) error {
		return same("the served certificate's issuer", name, c.Issuer.CommonName)
	}
}

func otherThan(old *x509.Certificate) func(*x509.Certificate) error {
	return func(c *x509.Certificate) error {
		return same("whether the old certificate is served", false, c.Equal(old))
	}
}
