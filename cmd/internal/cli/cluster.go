// Package cli holds the flags and the start-up that Quotient's commands have in common.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/metrics"
)

// ClusterFlags holds the flags of every command that runs against a cluster.
type ClusterFlags struct {
	Namespace, HealthAddress       string
	kubeconfig                     string
	verbosity                      uint8
	metricsAddress, metricsCertDir string
	pprofAddress                   string
	metricsSecure                  bool
}

// Bind adds the flags to a command's.
func (f *ClusterFlags) Bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "path of a kubeconfig (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	flags.StringVar(&f.Namespace, "namespace", v1alpha1.DefaultNamespace, "namespace that Quotient runs in; it holds the leases, and its pods are not checked against quotas")
	flags.StringVar(&f.HealthAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz")
	flags.StringVar(&f.metricsAddress, "metrics-bind-address", "0", `address of /metrics, such as :8443; "0" turns metrics off`)
	flags.BoolVar(&f.metricsSecure, "metrics-secure", true, "serve metrics over HTTPS, only to users whom RBAC allows to get /metrics; --metrics-secure=false serves plain HTTP to anyone")
	flags.StringVar(&f.metricsCertDir, "metrics-cert-dir", "", "folder with the metrics' tls.crt and tls.key, which are reloaded when they change (default: a self-signed certificate)")
	flags.StringVar(&f.pprofAddress, "pprof-bind-address", "", "address of /debug/pprof/, such as 127.0.0.1:6060; it has no authentication, so keep it on loopback (default: none)")
	flags.Uint8VarP(&f.verbosity, "v", "v", 0, "log verbosity; 1 logs the decision on every pod")
}

// Metrics returns the endpoint that the flags ask for. Run checks it.
func (f *ClusterFlags) Metrics() metrics.Endpoint {
	address := optionalAddress(f.metricsAddress)
	if address == "" {
		return metrics.Endpoint{}
	}
	return metrics.Endpoint{Address: address, Insecure: !f.metricsSecure, CertDir: f.metricsCertDir}
}

// PprofAddress returns the address for Go's profiles, which is empty if they are off. Run checks it.
func (f *ClusterFlags) PprofAddress() string { return optionalAddress(f.pprofAddress) }

// optionalAddress returns the value of an address flag, or "" for "0", which turns the server off.
func optionalAddress(value string) string {
	address := strings.TrimSpace(value)
	if address == "0" {
		return ""
	}
	return address
}

// validate returns an error for the first flag that has a bad value.
func (f *ClusterFlags) validate() error {
	if problems := validation.IsDNS1123Label(f.Namespace); len(problems) > 0 {
		return fmt.Errorf("--namespace %q is not a namespace's name, such as %s", f.Namespace, v1alpha1.DefaultNamespace)
	}
	if _, _, err := SplitAddress("--health-probe-bind-address", f.HealthAddress); err != nil {
		return err
	}
	endpoint := f.Metrics()
	if endpoint.Insecure && endpoint.CertDir != "" {
		return errors.New("--metrics-secure=false serves plain HTTP, which has no use for --metrics-cert-dir; leave one of them out")
	}
	return cmp.Or(CheckOptionalAddress("--metrics-bind-address", endpoint.Address), CheckOptionalAddress("--pprof-bind-address", f.PprofAddress()))
}

// Run checks the flags, sets up logging, loads the cluster's configuration and runs a component with it.
func (f *ClusterFlags) Run(ctx context.Context, component func(context.Context, *rest.Config) error) error {
	if err := f.validate(); err != nil {
		return err
	}
	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: -slog.Level(f.verbosity)}))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return fmt.Errorf("finding the cluster (pass --kubeconfig, or run in a pod): %w", err)
	}
	// Turn off client-side rate limiting: pods wait for these calls, and the API server has its own fair queuing.
	config.QPS = -1
	// Inside a cluster, compressing a long list costs the API server more time than sending it does.
	config.DisableCompression = true
	err = component(ctx, config)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%w; install Quotient's CRDs first, from config/crd", err)
	}
	return err
}

// CheckOptionalAddress returns an error unless the value of a flag is empty or HOST:PORT.
func CheckOptionalAddress(flag, address string) error {
	if address == "" {
		return nil
	}
	_, _, err := SplitAddress(flag, address)
	return err
}

// SplitAddress reads the value of a flag that is HOST:PORT.
func SplitAddress(flag, address string) (host string, port int, err error) {
	host, text, _ := net.SplitHostPort(address) // If this fails the port is empty, which is reported below.
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return "", 0, fmt.Errorf("%s %q is not HOST:PORT, such as 127.0.0.1:9443 or :9443", flag, address)
	}
	return host, int(number), nil
}
