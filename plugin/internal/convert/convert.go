// Package convert implements `kubectl quotient convert`. It turns other systems' quotas and queues into GPUResourceQuotas and GPUTeams.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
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
	// modelKey is the key of total.gpus that counts go under.
	modelKey string
	// flavorModels holds the keys that --flavor gives, and queueNamespaces the namespaces that --queue gives.
	flavorModels    map[string]string
	queueNamespaces map[string][]string
	// teamsWanted is true if the queues that lend and borrow become teams.
	teamsWanted bool
}

// NewCommand returns `convert`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var source manifest.Source
	var output cmdutil.Output
	var model, queuesAs string
	var flavors, queues []string
	var fromCluster bool
	var o options
	command := &cobra.Command{
		Use:   "convert (-f FILE | --from-cluster)",
		Short: "Turn ResourceQuotas, and the quotas and queues of TensorFusion, Kueue and KAI, into GPUResourceQuotas and GPUTeams",
		Long: `Turn these into GPUResourceQuotas: ResourceQuotas on nvidia.com/gpu, on NVIDIA's DeviceClasses or on HAMi's
resources, TensorFusion's quotas, and Kueue's ClusterQueues that have no cohort.

Turn these into GPUTeams, which lend and borrow: KAI's Queues, and Kueue's cohorts with their ClusterQueues.

A comment says wherever the meaning changes, and what was left out. It changes nothing, and with -f it needs no cluster.`,
		Example: `  kubectl quotient convert --from-cluster > budgets.yaml
  kubectl quotient convert -f quotas.yaml --model A100
  kubectl quotient convert -f kueue.yaml --flavor large=H100 --queue research=team-a
  kubectl quotient convert -f kai.yaml --queues-as quotas
  kubectl get resourcequota -A -o yaml | kubectl quotient convert -f - --model MyGPU=100/24Gi
  kubectl get gpuresourcequotas.tensor-fusion.ai -A -o yaml | kubectl quotient convert -f - | kubectl apply -f -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("convert takes no argument; to read a file, pass -f %.200s", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(c *cobra.Command, _ []string) error {
			if output == cmdutil.Wide {
				return errors.New("-o wide is for tables; pass -o yaml or -o json")
			}
			if fromCluster == (len(source.Paths) > 0) {
				return errors.New("pass either -f FILE, with - for standard input, or --from-cluster")
			}
			oneNamespace := fromCluster && ptr.Deref(env.Flags.Namespace, "") != ""
			if err := cmp.Or(o.readQueuesAs(queuesAs, oneNamespace), o.complete(model), o.readFlavors(flavors), o.readQueues(queues)); err != nil {
				return err
			}
			var r *result
			var err error
			if fromCluster {
				r, err = convertCluster(c.Context(), env, o)
			} else {
				r, err = convertFiles(&source, env, o)
			}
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
	flags.StringVar(&model, "model", "", "GPU model that counts and percentages refer to: a catalogue name, or NAME=TFLOPS/VRAM (default any model for counts, and else "+gpu.DefaultReference+", with a warning)")
	flags.BoolVar(&fromCluster, "from-cluster", false, "read the quotas and queues of the cluster instead of files")
	flags.StringSliceVar(&flavors, "flavor", nil, "GPU model of one of Kueue's ResourceFlavors, as NAME=MODEL; may be repeated")
	flags.StringSliceVar(&queues, "queue", nil, "namespace that submits to a queue of Kueue or KAI, as NAME=NAMESPACE; may be repeated")
	flags.StringVar(&queuesAs, "queues-as", "", "what KAI's Queues and the ClusterQueues in a cohort become: teams or quotas (default teams, and quotas with --from-cluster --namespace)")
	flags.Int64Var(&o.memoryFactor, "vgpu-memory-factor", 1, "MiB in one unit of HAMi's nvidia.com/gpumem")
	flags.Int64Var(&o.replicas, "gpu-replicas", 1, "number of nvidia.com/gpu.shared that make one card, as in the nodes' label nvidia.com/gpu.replicas")
	var labels []string
	for _, m := range gpu.Catalogue() {
		labels = append(labels, strings.TrimPrefix(m.ProductLabel(), "NVIDIA-"))
	}
	// It fails only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("model", cobra.FixedCompletions(labels, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("queues-as", cobra.FixedCompletions([]string{asTeams, asQuotas}, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func convertFiles(source *manifest.Source, env *cmdutil.Env, o options) (*result, error) {
	documents, err := source.Read(env.In)
	if err != nil {
		return nil, err
	}
	o.namespace = ptr.Deref(env.Flags.Namespace, "")
	return convert(documents, o)
}

// convertCluster converts all that the cluster has. --namespace only chooses among the results.
func convertCluster(ctx context.Context, env *cmdutil.Env, o options) (*result, error) {
	c, err := env.Connect()
	if err != nil {
		return nil, err
	}
	documents, err := readCluster(ctx, c, o.teamsWanted)
	if err != nil {
		return nil, err
	}
	r, err := convert(documents, o)
	if namespace := ptr.Deref(env.Flags.Namespace, ""); err == nil && namespace != "" {
		err = r.keepOnly(namespace)
	}
	return r, err
}

// The values of --queues-as.
const asTeams, asQuotas = "teams", "quotas"

// readQueuesAs chooses between teams and quotas. One namespace of a cluster cannot have a team apart from the others.
func (o *options) readQueuesAs(value string, oneNamespace bool) error {
	switch {
	case value != "" && value != asTeams && value != asQuotas:
		return fmt.Errorf("--queues-as %.64q is not known; pass %s or %s", value, asTeams, asQuotas)
	case value == asTeams && oneNamespace:
		return errors.New("teams are for the whole cluster; leave out --namespace, or pass --queues-as=quotas")
	}
	o.teamsWanted = value != asQuotas && !oneNamespace
	return nil
}

func (o *options) readFlavors(pairs []string) error {
	o.flavorModels = map[string]string{}
	for _, pair := range pairs {
		name, model, _ := strings.Cut(pair, "=")
		model = strings.TrimSpace(model)
		if err := checkKey(model); err != nil {
			return fmt.Errorf("--flavor %.140q is not NAME=MODEL: %w", pair, err)
		}
		if strings.EqualFold(model, gpu.AnyModel) {
			model = gpu.AnyModel
		}
		o.flavorModels[strings.TrimSpace(name)] = model
	}
	return nil
}

func (o *options) readQueues(pairs []string) error {
	o.queueNamespaces = map[string][]string{}
	for _, pair := range pairs {
		name, namespace, _ := strings.Cut(pair, "=")
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("--queue %.140q is not NAME=NAMESPACE; write it as in research=team-a", pair)
		}
		o.queueNamespaces[name] = append(o.queueNamespaces[name], namespace)
	}
	return nil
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
	// A name that comes with a size need not be the one that the nodes report, and would then match no card.
	o.modelKey = gpu.AnyModel
	if o.fromCatalogue && !o.modelAssumed {
		o.modelKey = strings.ToUpper(strings.Join(gpu.Words(model), " "))
	}
	return nil
}
