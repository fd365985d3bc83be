package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const (
	teamWebhook = "validate-team.quotient.dev"
	// counting is how long a team may take to be counted. It covers the rebuilding of a lost ledger.
	counting = 2 * time.Minute
	// podsPerPage bounds the memory that counting a cluster's GPU pods takes.
	podsPerPage = 500
)

// teamFacts is the teams, and what tells which namespaces need one.
type teamFacts struct {
	all        seen[v1alpha1.GPUTeamList]
	namespaces seen[corev1.NamespaceList]
	// gpuPods counts those that have not ended, by namespace.
	gpuPods seen[map[string]int]
}

func readTeams(r *reader, home string) (f teamFacts) {
	f.all.forbidden = r.list(&f.all.value)
	f.namespaces.forbidden = r.list(&f.namespaces.value)
	f.gpuPods.value = map[string]int{}
	if countGPUPods(r, "", f.gpuPods.value) {
		f.gpuPods.forbidden = countGPUPods(r, home, f.gpuPods.value)
		f.gpuPods.onlyHome = !f.gpuPods.forbidden
	}
	return f
}

func countGPUPods(r *reader, namespace string, counts map[string]int) (forbidden bool) {
	resources := cmdutil.DefaultDialects().WholeGPUResources
	for next := ""; ; {
		var page corev1.PodList
		if r.list(&page, client.InNamespace(namespace), client.Limit(podsPerPage), client.Continue(next)) {
			return true
		}
		for i := range page.Items {
			if pod := &page.Items[i]; !workload.Finished(pod) && dialect.MayAsk(pod, resources...) {
				counts[pod.Namespace]++
			}
		}
		if next = page.Continue; next == "" {
			return false
		}
	}
}

func (e examination) checkTeams(c *check) {
	switch {
	case !e.servesTeams():
		c.skip("they need their CRD")
	case e.has(controllerDown):
		c.skip("their status is stale without a controller")
	case !visible(c, e.teams.all, "GPUTeams"):
		e.checkReportedTeams(c)
	default:
		teams := e.teams.all.value.Items
		ready := 0
		for i := range teams {
			if e.checkTeam(c, &teams[i]) {
				ready++
			}
			e.checkKeysOf(c, "team "+teams[i].Name, teams[i].Spec.Guaranteed.GPUs, teams[i].Spec.Max.GPUs)
		}
		if c.Summary = fmt.Sprintf("%d of %d are Ready, and healthy GPUs back every guarantee", ready, len(teams)); len(teams) == 0 {
			c.Summary = "there is none"
		}
	}
}

// checkTeam reads a team's conditions, and reports whether it is Ready.
func (e examination) checkTeam(c *check, t *v1alpha1.GPUTeam) bool {
	ready := meta.FindStatusCondition(t.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case ready == nil:
		if e.now.Sub(t.CreationTimestamp.Time) >= settling {
			c.found(teamNotCounted, t.Name, "it was created "+e.age(t.CreationTimestamp.Time)+" ago")
		}
	case ready.Reason == v1alpha1.ReasonBeingCounted:
		if e.now.Sub(ready.LastTransitionTime.Time) >= counting {
			c.found(teamNotCounted, t.Name, "it has not been Ready for "+e.age(ready.LastTransitionTime.Time))
		}
	case ready.Reason == v1alpha1.ReasonSelectorsOverlap:
		c.found(teamsOverlap, t.Name, ready.Message)
	case ready.Status != metav1.ConditionTrue && ready.Reason != v1alpha1.ReasonAncestorNotReady: // That ancestor has a finding of its own.
		c.found(teamNotReady, t.Name, ready.Message)
	}
	if backed := meta.FindStatusCondition(t.Status.Conditions, v1alpha1.ConditionGuaranteeBacked); backed != nil && backed.Status == metav1.ConditionFalse {
		c.found(teamNotBacked, t.Name, backed.Message)
	}
	return ready != nil && ready.Status == metav1.ConditionTrue
}

// checkReportedTeams judges the teams by what their namespaces are told, for someone who may not read GPUTeams.
func (e examination) checkReportedTeams(c *check) {
	judged := map[string]bool{}
	for i := range e.quotas.value.Items {
		for _, report := range e.quotas.value.Items[i].Status.Teams {
			if judged[report.Name] {
				continue
			}
			judged[report.Name] = true
			if !slices.Contains([]string{"", v1alpha1.ReasonBeingCounted, v1alpha1.ReasonAncestorNotReady}, report.NotReady) {
				c.found(teamNotReady, report.Name, "the reason is "+report.NotReady)
			}
			if report.NotBacked {
				c.found(teamNotBacked, report.Name, "")
			}
		}
	}
}

// checkBudgets finds the namespaces whose use of GPUs nothing limits.
func (e examination) checkBudgets(c *check) {
	if !visible(c, e.teams.gpuPods, "pods") || !visible(c, e.quotas, "quotas") {
		return
	}
	pods, claims := e.teams.gpuPods.value, map[string]int{}
	config, _ := e.pricingConfig()
	for i := range e.dra.claims.value.Items {
		if claim := &e.dra.claims.value.Items[i]; config.IsGPUClaim(&claim.Spec) {
			claims[claim.Namespace]++
		}
	}
	covered := e.coveredNamespaces()
	users := maps.Clone(pods)
	maps.Copy(users, claims)
	for _, name := range slices.Sorted(maps.Keys(users)) {
		if covered[name] || e.quotas.onlyHome && name != e.home || routing.Ignored(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, e.own) {
			continue
		}
		counts := []string{english.Plural(pods[name], "GPU pod", ""), english.Plural(claims[name], "ResourceClaim", "")}
		c.found(noBudget, name, "it has "+strings.Join(slices.DeleteFunc(counts, func(count string) bool { return count[0] == '0' }), " and "))
	}
	if c.Summary = "every namespace that uses GPUs has a quota or a team"; c.ownOnly {
		c.Summary = "no GPU is used without a quota or a team"
	}
}

// coveredNamespaces returns those that have a quota or a team, or that an admin has had Quotient ignore.
// A team's own quota may not have been created yet, so the selectors count too.
func (e examination) coveredNamespaces() map[string]bool {
	covered, tree := map[string]bool{}, team.TreeOf(e.teams.all.value.Items)
	for i := range e.quotas.value.Items {
		covered[e.quotas.value.Items[i].Namespace] = true
	}
	for _, namespace := range append(slices.Clip(e.teams.namespaces.value.Items), e.homeNamespace) {
		if routing.Ignored(&namespace, e.own) || tree.TeamOf(&namespace, e.own) != nil {
			covered[namespace.Name] = true
		}
	}
	return covered
}
