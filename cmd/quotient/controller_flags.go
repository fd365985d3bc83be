package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"quotient.dev/quotient/cmd/internal/cli"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/usage"
	"quotient.dev/quotient/quota/autoscaler"
	"quotient.dev/quotient/webhook"
)

// controllerFlags holds the flags of `quotient controller` as they were typed.
type controllerFlags struct {
	cli.ClusterFlags
	webhookAddress, certDir, secret                  string
	shutdownDelay, takeBackAfter                     time.Duration
	scaleUpPods                                      string
	wholeGPUs, peerShares, referenceModel            string
	replaceSchedulers, disabled, pools, gpuResources []string
	deviceClasses, userKeys                          []string
	memoryFactor                                     int64
}

func (f *controllerFlags) bind(flags *pflag.FlagSet) {
	f.Bind(flags)
	flags.StringVar(&f.webhookAddress, "webhook-bind-address", ":9443", "address of the admission webhooks")
	flags.StringVar(&f.certDir, "cert-dir", "/etc/quotient/tls", "folder with the webhooks' tls.crt and tls.key, which are reloaded when they change")
	flags.StringVar(&f.secret, "self-signed-secret", "", "Secret, mounted at --cert-dir, in which to create and renew a self-signed certificate for the webhooks; its CA is added to the webhook configurations")
	flags.DurationVar(&f.shutdownDelay, "shutdown-delay", 0, "how long to keep serving after SIGTERM, while the readiness probe fails")
	flags.StringVar(&f.wholeGPUs, "whole-gpus", "count", `who places pods that ask for whole GPUs: "count" leaves them to their own scheduler, "manage" to Quotient`)
	flags.StringVar(&f.peerShares, "peer-shares", "count", `who places pods that ask for a share in HAMi's, TensorFusion's, KAI's or Volcano's keys: "count" leaves them to that system, "manage" to Quotient`)
	flags.StringSliceVar(&f.gpuResources, "gpu-resources", nil, "extra resource names that each count one whole GPU per unit, such as nvidia.com/A100; the webhooks' match conditions must list them too (the chart does that)")
	flags.StringSliceVar(&f.deviceClasses, "device-classes", pricing.DefaultDeviceClasses(), "DeviceClasses whose ResourceClaims are charged as GPUs, or none to charge no claims; the webhooks' match conditions must list the same (the chart does that)")
	flags.StringSliceVar(&f.replaceSchedulers, "replace-schedulers", dialect.Schedulers(), "scheduler names that Quotient replaces with its own on the pods that it places")
	flags.StringSliceVar(&f.disabled, "disable-dialects", nil, fmt.Sprintf("other systems whose GPU annotations and resources are ignored, out of %v", dialect.Peers()))
	flags.Int64Var(&f.memoryFactor, "vgpu-memory-factor", 1, "MiB in one unit of HAMi's and Volcano's memory resources")
	flags.StringVar(&f.referenceModel, "reference-model", gpu.DefaultReference, "GPU model that an unknown card is charged as, unless the cluster has a more expensive one: a catalogue name, or NAME=TFLOPS/VRAM")
	flags.StringSliceVar(&f.pools, "pool-models", nil, "GPU models of node pools that may be scaled to zero: catalogue names, or NAME=TFLOPS/VRAM")
	flags.StringSliceVar(&f.userKeys, "usage-user-keys", usage.DefaultUserKeys(), "annotations and labels of a pod, the first of which names the user that its GPU-hours are reported under")
	flags.DurationVar(&f.takeBackAfter, "take-back-after", 15*time.Minute, "how long a released pod may stay unbound in the way of one that could run, before it is evicted if a controller will replace it; 0 means never")
	flags.StringVar(&f.scaleUpPods, "scale-up-pods", autoscaler.Auto, fmt.Sprintf(
		"how many queued pods of a namespace that lack only a node are released anyway, or else its first gang, so that an autoscaler sees them; %q means %d with the Cluster Autoscaler, Karpenter or --pool-models, and else 0",
		autoscaler.Auto, autoscaler.AutoPods))
}

// controllerConfig holds those flags once they are parsed.
type controllerConfig struct {
	healthAddress, pprofAddress, secret string
	shutdownDelay, takeBackAfter        time.Duration
	scaleUp                             autoscaler.Setting
	userKeys                            []string
	metrics                             metrics.Endpoint
	server                              ctrlwebhook.Options
	pricing                             pricing.Config
	webhooks                            webhook.Options
}

func (f *controllerFlags) parse() (controllerConfig, error) {
	c := controllerConfig{healthAddress: f.HealthAddress, pprofAddress: f.PprofAddress(), metrics: f.Metrics(), secret: f.secret, shutdownDelay: f.shutdownDelay}
	if f.shutdownDelay < 0 || f.shutdownDelay > time.Hour {
		return c, fmt.Errorf("--shutdown-delay %s is not from 0s to an hour", f.shutdownDelay)
	}
	host, port, err := cli.SplitAddress("--webhook-bind-address", f.webhookAddress)
	if err != nil {
		return c, err
	}
	c.server = ctrlwebhook.Options{Host: host, Port: port, CertDir: f.certDir}

	c.webhooks.Namespace = f.Namespace
	if c.webhooks.ManageWholeGPUs, err = routing.ParseMode(f.wholeGPUs); err != nil {
		return c, fmt.Errorf("--whole-gpus %w", err)
	}
	if c.webhooks.ManagePeerShares, err = routing.ParseMode(f.peerShares); err != nil {
		return c, fmt.Errorf("--peer-shares %w", err)
	}
	if c.pricing.WholeGPUResources, err = dialect.ParseWholeGPUResources(f.gpuResources); err != nil {
		return c, fmt.Errorf("--gpu-resources: %w", err)
	}
	for _, name := range f.deviceClasses {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return c, fmt.Errorf("--device-classes: %q is not the name of a DeviceClass, such as gpu.nvidia.com; kubectl get deviceclasses lists them", name)
		}
	}
	c.pricing.DeviceClasses = f.deviceClasses
	c.webhooks.Dialects.WholeGPUResources = slices.Concat(c.pricing.WholeGPUResources, dialect.ClassResources(f.deviceClasses))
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

	for _, key := range f.userKeys {
		if key = strings.TrimSpace(key); len(validation.IsQualifiedName(key)) > 0 {
			return c, fmt.Errorf("--usage-user-keys: %q is not the key of a label or an annotation, such as example.com/owner", key)
		}
		c.userKeys = append(c.userKeys, key)
	}

	if f.takeBackAfter < 0 {
		return c, fmt.Errorf("--take-back-after %s is negative; give a time such as 15m, or 0 for never", f.takeBackAfter)
	}
	c.takeBackAfter = f.takeBackAfter
	if c.scaleUp, err = autoscaler.ParseSetting(f.scaleUpPods, len(f.pools) > 0); err != nil {
		return c, fmt.Errorf("--scale-up-pods %w", err)
	}
	return c, nil
}
