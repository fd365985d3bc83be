package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/scope"
)

// clusterFlags holds the flags of every command that runs against a cluster.
type clusterFlags struct {
	kubeconfig, namespace, healthAddress string
	verbosity                            uint8
}

func (f *clusterFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "path of a kubeconfig (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	flags.StringVar(&f.namespace, "namespace", scope.DefaultNamespace, "Quotient's own namespace, which holds the leader's lease and is left alone")
	flags.StringVar(&f.healthAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz")
	flags.Uint8VarP(&f.verbosity, "v", "v", 0, "log verbosity; 1 logs the decision on every pod")
}

// run sets up logging, finds the cluster and runs a component on it.
func (f *clusterFlags) run(ctx context.Context, component func(context.Context, *rest.Config) error) error {
	if problems := validation.IsDNS1123Label(f.namespace); len(problems) > 0 {
		return fmt.Errorf("--namespace %q is not a namespace's name, such as %s", f.namespace, scope.DefaultNamespace)
	}
	if _, _, err := splitAddress("--health-probe-bind-address", f.healthAddress); err != nil {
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
	config.QPS = -1 // Pods wait for these calls, and the API server has its own fair queuing.
	err = component(ctx, config)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%w; install Quotient's CRDs first, from config/crd", err)
	}
	return err
}

func splitAddress(flag, address string) (host string, port int, err error) {
	host, text, _ := net.SplitHostPort(address) // It gives no port for what is no address.
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return "", 0, fmt.Errorf("%s %q is not HOST:PORT, such as 127.0.0.1:9443 or :9443", flag, address)
	}
	return host, int(number), nil
}
