package main

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/scope"
	"quotient.dev/quotient/webhook"
)

// controllerFlags holds the flags of `quotient controller` as they were typed.
type controllerFlags struct {
	kubeconfig, namespace                  string
	webhookAddress, healthAddress, certDir string
	wholeGPUs, referenceModel              string
	replaceSchedulers, disabled, pools     []string
	memoryFactor                           int64
	verbosity                              uint8
}

func (f *controllerFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "path of a kubeconfig (default: $KUBECONFIG, ~/.kube/config, or the pod's service account)")
	flags.StringVar(&f.namespace, "namespace", scope.DefaultNamespace, "Quotient's own namespace, which holds the leader's lease and is left alone")
	flags.StringVar(&f.webhookAddress, "webhook-bind-address", ":9443", "address of the admission webhooks")
	flags.StringVar(&f.healthAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz")
	flags.StringVar(&f.certDir, "cert-dir", "/etc/quotient/tls", "folder with the webhooks' tls.crt and tls.key, which are reloaded when they change")
	flags.StringVar(&f.wholeGPUs, "whole-gpus", "count", `who places pods that ask for whole GPUs: "count" leaves them to their own scheduler, "manage" to Quotient`)
	flags.StringSliceVar(&f.replaceSchedulers, "replace-schedulers",
		[]string{corev1.DefaultSchedulerName, "hami-scheduler", "tensor-fusion-scheduler", "kai-scheduler", "volcano"}, "schedulers that Quotient stands in for")
	flags.StringSliceVar(&f.disabled, "disable-dialects", nil, fmt.Sprintf("dialects whose keys are not read, out of %v", dialect.Peers()))
	flags.Int64Var(&f.memoryFactor, "vgpu-memory-factor", 1, "MiB in one unit of HAMi's and Volcano's memory resources")
	flags.StringVar(&f.referenceModel, "reference-model", "H100", "model that prices a pod when none is known: a catalogue name, or NAME=TFLOPS/VRAM")
	flags.StringSliceVar(&f.pools, "pool-models", nil, "models of node pools that may be scaled to zero: catalogue names, or NAME=TFLOPS/VRAM")
	flags.Uint8VarP(&f.verbosity, "v", "v", 0, "log verbosity; 1 logs every pod that is admitted or denied")
}

// controllerConfig is what those flags mean.
type controllerConfig struct {
	server   ctrlwebhook.Options
	pricing  pricing.Config
	webhooks webhook.Options
}

func (f *controllerFlags) parse() (controllerConfig, error) {
	var c controllerConfig
	if problems := validation.IsDNS1123Label(f.namespace); len(problems) > 0 {
		return c, fmt.Errorf("--namespace %q is not a namespace's name, such as %s", f.namespace, scope.DefaultNamespace)
	}
	host, port, err := net.SplitHostPort(f.webhookAddress)
	number, _ := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || strconv.FormatUint(number, 10) != port {
		return c, fmt.Errorf("--webhook-bind-address %q is not HOST:PORT, such as :9443", f.webhookAddress)
	}
	c.server = ctrlwebhook.Options{Host: host, Port: int(number), CertDir: f.certDir}

	c.webhooks.Namespace = f.namespace
	switch strings.ToLower(strings.TrimSpace(f.wholeGPUs)) {
	case "count":
	case "manage":
		c.webhooks.ManageWholeGPUs = true
	default:
		return c, fmt.Errorf(`--whole-gpus %q is neither "count" nor "manage"`, f.wholeGPUs)
	}
	for _, name := range f.replaceSchedulers {
		c.webhooks.ReplaceSchedulers = append(c.webhooks.ReplaceSchedulers, strings.TrimSpace(name))
	}
	for _, text := range f.disabled {
		name, err := dialect.ParsePeer(text)
		if err != nil {
			return c, fmt.Errorf("--disable-dialects: %w", err)
		}
		c.webhooks.Dialects.Disabled = append(c.webhooks.Dialects.Disabled, name)
	}
	if f.memoryFactor < 1 || f.memoryFactor > 1<<20 {
		return c, fmt.Errorf("--vgpu-memory-factor %d is not from 1 to 1048576", f.memoryFactor)
	}
	c.webhooks.Dialects.MemoryFactor = f.memoryFactor

	if c.pricing.Reference, err = gpu.ParseModel(f.referenceModel); err != nil {
		return c, fmt.Errorf("--reference-model: %w", err)
	}
	for _, text := range f.pools {
		m, err := gpu.ParseModel(text)
		if err != nil {
			return c, fmt.Errorf("--pool-models: %w", err)
		}
		c.pricing.Pools = append(c.pricing.Pools, m)
	}
	return c, nil
}
