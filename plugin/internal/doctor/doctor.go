// Package doctor is `kubectl quotient doctor`. It gathers facts about an install, and then judges them with no client or clock.
package doctor

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const (
	// versionTimeout is how long the API server has to report its version.
	versionTimeout = 15 * time.Second
	// totalTimeout bounds the whole command.
	totalTimeout = 2 * time.Minute
)

// NewCommand returns `doctor`.
func NewCommand(env *cmdutil.Env) *cobra.Command {
	var output cmdutil.Output
	var own string
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check the install and the managed nodes, and give a remedy for each fault",
		Long: `Check Quotient's CRDs, webhooks, policies, certificates, controller, scheduler, quotas, teams, prices, ResourceClaims, nodes and agents,
and name the namespaces that use GPUs with neither a quota nor a team.

It changes nothing: it reads, and sends dry runs. What your rights do not allow is shown as not checked.
The exit status is 1 if there is a fault, and 0 if there are only warnings.`,
		Example: `  kubectl quotient doctor
  kubectl quotient doctor -o wide      # every node that has a fault, not only the first three
  kubectl quotient doctor -n team-a    # as a tenant: what can be told from one namespace`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(c *cobra.Command, _ []string) error {
			own = strings.TrimSpace(own)
			if own != "" && len(validation.IsDNS1123Label(own)) > 0 {
				return fmt.Errorf("--quotient-namespace %.64q is not the name of a namespace, such as %s", own, v1alpha1.DefaultNamespace)
			}
			ctx, cancel := context.WithTimeout(c.Context(), totalTimeout)
			defer cancel()
			f := &facts{named: own}
			if err := f.connect(ctx, env); err != nil {
				return err
			}
			r := diagnose(f)
			err := output.Print(env.Out, r, func() error { return r.print(env.Out, output == cmdutil.Wide) })
			if err != nil || r.Faults == 0 {
				return err
			}
			return cmdutil.ErrReported
		},
	}
	output.Bind(command)
	command.Flags().StringVar(&own, "quotient-namespace", "",
		"namespace that Quotient is installed in (default: the one that its webhooks are registered for, else "+v1alpha1.DefaultNamespace+")")
	return command
}

func (f *facts) connect(ctx context.Context, env *cmdutil.Env) error {
	config, err := env.Config()
	if err != nil {
		return err
	}
	if f.home, _, err = env.Namespace(false); err != nil {
		return err
	}
	if f.kubernetes, f.now, err = askServer(ctx, config); err != nil {
		return err
	}
	c, err := env.Connect()
	if err != nil {
		return err
	}
	return f.gather(ctx, c)
}

// askServer returns the API server's version and time. A lease lasts 15 s, so a laptop's clock is not good enough to judge one.
func askServer(ctx context.Context, config *rest.Config) (version string, now time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	clock := &dateReader{date: time.Now()}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		clock.next = next
		return clock
	})
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return "", now, err
	}
	info, err := api.ServerVersionWithContext(ctx)
	if err != nil {
		return "", now, err
	}
	return info.GitVersion, clock.date, nil
}

// dateReader records the Date header of each response.
type dateReader struct {
	next http.RoundTripper
	date time.Time
}

func (d *dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			d.date = date
		}
	}
	return response, err
}

// examination runs the checks on one set of facts. A check may skip what follows from an earlier check's fault.
type examination struct {
	*facts
	*report
	// models is filled in by the first check that needs it.
	models *modelNames
}

func diagnose(f *facts) *report {
	e := examination{f, &report{Namespace: f.own}, &modelNames{}}
	for _, step := range []struct {
		name string
		run  func(*check)
	}{
		{"kubernetes", e.checkKubernetes}, {"crds", e.checkCRDs}, {"webhooks", e.checkWebhooks}, {"policies", e.checkPolicies},
		{"controller", e.checkController}, {"service", e.checkService}, {"certificates", e.checkCertificates}, {"admission", e.checkAdmission},
		{"scheduler", e.checkScheduler}, {"kube-scheduler", e.checkKubeScheduler}, {"quotas", e.checkQuotas},
		{"teams", e.checkTeams}, {"budgets", e.checkBudgets}, {"prices", e.checkPrices}, {"claims", e.checkClaims}, {"nodes", e.checkNodes}, {"agents", e.checkAgents},
	} {
		c := &check{Name: step.name, Status: ok}
		if e.has(crdMissing, crdNotEstablished) {
			c.skip(needsCRDs)
		} else {
			step.run(c)
		}
		e.add(c)
	}
	return e.report
}
