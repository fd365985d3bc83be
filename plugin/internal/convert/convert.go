// Package convert implements `kubectl quotient convert`. It turns other systems' quotas into GPUResourceQuotas, and needs no cluster.
package convert

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/manifest"
)

// options holds the parsed flags.
type options struct {
	model gpu.Model
	// modelAssumed is true if --model was not given.
	modelAssumed bool
	// fromCatalogue is true unless --model gave the card's size.
	fromCatalogue          bool
	memoryFactor, replicas int64
	namespace              string
}

// NewCommand returns `convert`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var source manifest.Source
	var output cmdutil.Output
	var model string
	var o options
	command := &cobra.Command{
		Use:   "convert -f FILE",
		Short: "Turn TensorFusion quotas and ResourceQuotas on GPUs into GPUResourceQuotas",
		Long: `Turn TensorFusion's quotas, and ResourceQuotas on nvidia.com/gpu or HAMi's resources, into GPUResourceQuotas.

A comment says wherever the meaning changes, and what was left out. It needs no cluster, and changes nothing.`,
		Example: `  kubectl quotient convert -f quotas.yaml --model A100 > budgets.yaml
  kubectl get resourcequota -A -o yaml | kubectl quotient convert -f - --model MyGPU=100/24Gi
  kubectl get gpuresourcequotas.tensor-fusion.ai -A -o yaml | kubectl quotient convert -f - | kubectl apply -f -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("convert takes no argument; to read a file, pass -f %.200s", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			if output == cmdutil.Wide {
				return errors.New("-o wide is for tables; pass -o yaml or -o json")
			}
			o.namespace = ptr.Deref(env.Flags.Namespace, "")
			if err := o.complete(model); err != nil {
				return err
			}
			documents, err := source.Read(env.In)
			if err != nil {
				return err
			}
			r, err := convert(documents, o)
			if err != nil {
				return err
			}
			if output == cmdutil.JSON {
				return r.writeJSON(env.Out, env.ErrOut)
			}
			return r.writeYAML(env.Out, env.ErrOut)
		},
	}
	source.Bind(command)
	output.Bind(command)
	flags := command.Flags()
	flags.Lookup("output").Usage = "output format: yaml with the notes as comments (default), or json with the notes on standard error"
	flags.StringVar(&model, "model", "", "GPU model to convert counts and percentages with: a catalogue name, or NAME=TFLOPS/VRAM (default "+gpu.DefaultReference+", with a warning)")
	flags.Int64Var(&o.memoryFactor, "vgpu-memory-factor", 1, "MiB in one unit of HAMi's nvidia.com/gpumem")
	flags.Int64Var(&o.replicas, "gpu-replicas", 1, "number of nvidia.com/gpu.shared that make one card, as in the nodes' label nvidia.com/gpu.replicas")
	var labels []string
	for _, m := range gpu.Catalogue() {
		labels = append(labels, strings.TrimPrefix(m.ProductLabel(), "NVIDIA-"))
	}
	// It fails only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("model", cobra.FixedCompletions(labels, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func (o *options) complete(model string) (err error) {
	if o.memoryFactor < 1 || o.memoryFactor > 1<<20 {
		return fmt.Errorf("--vgpu-memory-factor %d is not from 1 to 1048576", o.memoryFactor)
	}
	if o.replicas < 1 || o.replicas > 1024 {
		return fmt.Errorf("--gpu-replicas %d is not from 1 to 1024", o.replicas)
	}
	o.modelAssumed = model == ""
	o.fromCatalogue = !strings.Contains(model, "=")
	if o.modelAssumed {
		model = gpu.DefaultReference
	}
	if o.model, err = gpu.ParseModel(model); err != nil {
		return fmt.Errorf("--model: %w", err)
	}
	return nil
}
