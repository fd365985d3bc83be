package doctor

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// run runs the command. The server that tells the version has a clock that is far from this machine's.
func (c *cluster) run(args ...string) (string, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", now.Format(http.TimeFormat))
		fmt.Fprintf(w, `{"gitVersion": %q}`, c.facts.kubernetes)
	}))
	defer server.Close()
	var out strings.Builder
	env := cmdutil.NewEnv(genericiooptions.IOStreams{Out: &out})
	env.Flags.KubeConfig, env.Flags.APIServer, env.Flags.Namespace = new(os.DevNull), &server.URL, &c.facts.home
	env.Connect = func() (client.WithWatch, error) { return c.client(), nil }
	command := NewCommand(env)
	command.SetArgs(append([]string{}, args...))
	command.SetOut(io.Discard)
	command.SetErr(io.Discard)
	err := command.ExecuteContext(c.t.Context())
	return out.String(), err
}

func TestOnlyAFaultFailsTheCommand(t *testing.T) {
	c := newCluster(t)
	c.fail(v1alpha1.ConditionTopologyKnown, "NoSysfs", false)
	if out, err := c.run(); err != nil || !strings.HasSuffix(out, "\n0 faults, 1 warning.\n") {
		t.Errorf("with a warning: %v\n%s", err, out)
	}
	c = newCluster(t)
	c.lapse("quotient-scheduler")
	for format, want := range map[string]string{"": "Remedy: Bring `quotient scheduler` back: see `kubectl -n gpu-system get pods`", "json": `"code": "SchedulerDown"`, "yaml": "faults: 1"} {
		if out, err := c.run("-o", format); !errors.Is(err, cmdutil.ErrReported) || !strings.Contains(out, want) {
			t.Errorf("with a fault, want a failure and %q: %v\n%s", want, err, out)
		}
	}
}

func TestAClusterWithoutQuotientGivesOneFaultAndOneLineForTheRest(t *testing.T) {
	c := newCluster(t)
	c.objects = nil
	if out, err := c.run(); !errors.Is(err, cmdutil.ErrReported) || strings.Count(out, "not checked") != 1 || !strings.Contains(out, "1 fault, 0 warnings; 15 of 17") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAThousandNodesWithOneFaultAreOneLineUnlessWide(t *testing.T) {
	c := newCluster(t)
	for i := range 1000 {
		name := fmt.Sprintf("gpu-%03d", i)
		c.addNode(name)
		c.lapse("agent." + name)
	}
	r := c.examine()
	var plain, wide strings.Builder
	c.must(errors.Join(r.print(&plain, false), r.print(&wide, true)))
	if out := plain.String(); r.Faults != 1 || strings.Count(out, "\n") > 22 || !strings.Contains(out, "gpu-000, gpu-001, gpu-002 and 997 more: it was last heard 5m ago") {
		t.Errorf("got %d faults:\n%s", r.Faults, out)
	}
	if n := strings.Count(wide.String(), "it was last heard"); n != 1000 {
		t.Errorf("-o wide names %d nodes", n)
	}
}

func TestWhatMayNotBeReadIsNotCheckedAndNeverFine(t *testing.T) {
	for kind, want := range map[string][]string{
		"CustomResourceDefinition":         {"crds"},
		"ValidatingWebhookConfiguration":   {"webhooks", "service", "certificates"},
		"ValidatingAdmissionPolicy":        {"policies"},
		"ValidatingAdmissionPolicyBinding": {"policies"},
		"Lease":                            {"controller", "scheduler", "agents"},
		"Service":                          {"service"},
		"EndpointSlice":                    {"service"},
		"Pod":                              {"kube-scheduler", "budgets"},
		"GPUResourceQuota":                 {"quotas", "budgets"},
		"GPUTeam":                          {"teams"},
		"Node":                             {"prices", "nodes", "agents"},
		"ResourceSlice":                    {"claims"},
		"DeviceClass":                      {"claims"},
		"GPUNode":                          {"agents"},
	} {
		c := newCluster(t)
		c.facts.named = own
		c.refusal = func(asked, _ string) error { return map[string]error{kind: errForbidden}[asked] }
		var got []string
		for _, check := range c.examine().Checks {
			if check.Status == unchecked && check.Summary == "" {
				got = append(got, check.Name)
			} else if check.Status != ok {
				t.Errorf("without the right to read a %s: %v", kind, recast[any](check))
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("not checked without the right to read a %s (-want +got):\n%s", kind, diff)
		}
	}
}

func TestATenantLearnsWhatItsNamespaceShows(t *testing.T) {
	c := newCluster(t)
	c.refusal, c.answers[guards[2]], c.answers[guards[3]] = asTenant, errForbidden, errors.New("a policy of the site's said no")
	c.answers[teamWebhook] = errForbidden
	c.addPod("p", day)
	out, err := c.run()
	for _, want := range []string{
		"PodsNotPickedUp", "in your namespace, ", "you may read only your own namespace's quotas", "you may not send the dry runs for validate-quota.quotient.dev, validate-team.quotient.dev; those for mutate-pod",
		"something else refused the dry run for quotient-bindings in team-a: a policy", "1 fault, 0 warnings; 16 of 17 checks were not made in full.",
	} {
		if !errors.Is(err, cmdutil.ErrReported) || !strings.Contains(out, want) {
			t.Errorf("want a failure and %q: %v\n%s", want, err, out)
		}
	}
}

func TestDryRunsGoWhereQuotientActs(t *testing.T) {
	const elsewhere = corev1.NamespaceNodeLease
	for home, want := range map[string]string{"team-a": "team-a", "ignored": elsewhere, own: elsewhere, "absent": elsewhere} {
		c := newCluster(t)
		c.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: own}},
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ignored", Labels: map[string]string{v1alpha1.LabelIgnore: "true"}}})
		c.facts.home = home
		c.examine()
		if diff := cmp.Diff([5]string{want, "team-a", want, want, ""}, c.dryRuns); diff != "" {
			t.Errorf("from %s (-want +got):\n%s", home, diff)
		}
	}
}

func TestAFailedReadOrABadFlagGivesAnErrorAndNoReport(t *testing.T) {
	c := newCluster(t)
	c.refusal = func(kind, _ string) error { return map[string]error{"Node": errors.New("etcd is away")}[kind] }
	for want, args := range map[string][]string{"etcd is away": nil, "not the name of a namespace": {"--quotient-namespace=a/b"}} {
		if out, err := c.run(args...); out != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want only an error with %q: %v\n%s", want, err, out)
		}
	}
}

func TestAnAgentsMessageCannotActOnTheTerminal(t *testing.T) {
	c := newCluster(t)
	c.fail(v1alpha1.ConditionDriverReady, "\x1b[2J\nagents ok", true)
	for _, format := range []string{"", "wide"} {
		if out, _ := c.run("-o", format); !strings.Contains(out, `says \x1b[2J agents ok.`) {
			t.Errorf("got:\n%s", out)
		}
	}
}
