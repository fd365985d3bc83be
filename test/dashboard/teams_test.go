package dashboard

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/plugin/view"
	"quotient.dev/quotient/test/objects"
)

const gpuTeamNames = "#teams tbody [data-gputeam]"

func teamRow(name string) string { return fmt.Sprintf("#teams tr:has([data-gputeam=%s]) ", name) }

// barOf returns an expression for the parts of a team's bars, each with its percentage of the bar's width on the screen.
func barOf(name string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.classList[e.classList.length - 1] + " " +
		Math.round(100 * e.getBoundingClientRect().width / e.parentNode.getBoundingClientRect().width)).join(", ")`, teamRow(name)+".team-bar i")
}

func describedTeam(name, description, spec string) *v1alpha1.GPUTeam {
	object := objects.Team(name, spec)
	object.Annotations = map[string]string{"kubernetes.io/description": description}
	return object
}

func gpusOf(model string, count int64) gpu.Usage {
	return gpu.Usage{Workers: count, Cards: gpu.CardsOf(gpu.SetOf(objects.Model(model).Name), 1000*count)}
}

// reportTeams writes the statuses of the scene's teams, and the quota of each namespace in members, which names their teams.
// uses has what each team borrows and waits for. What it uses comes from the scene's pods.
func (s *scene) reportTeams(members map[string]string, uses map[string]team.Use) {
	tree, byTeam := team.TreeOf(s.Teams), map[*team.Team]team.Use{}
	for name, use := range uses {
		byTeam[tree.Team(name)] = use
	}
	for namespace, name := range members {
		for t := range tree.Team(name).AndAncestors() {
			use := byTeam[t]
			use.Used = use.Used.Add(s.used[namespace])
			byTeam[t] = use
		}
	}
	var healthy gpu.Usage
	for i := range s.GPUNodes {
		for _, card := range s.GPUNodes[i].Status.GPUs {
			healthy.Cards = healthy.Add(gpu.Usage{Cards: gpu.CardsOf(gpu.SetOf(card.Model), 1000)}).Cards
		}
	}
	ready := []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
	figures, reports := tree.Figures(byTeam, healthy), map[string]v1alpha1.TeamReport{}
	for i := range s.Teams {
		t := tree.Team(s.Teams[i].Name)
		use := byTeam[t]
		status := v1alpha1.GPUTeamStatus{Used: new(use.Used.API()), Borrowed: new(use.Borrowed.API()), Queued: &v1alpha1.QueueStatus{Usage: use.Queued.API()}, Conditions: slices.Clone(ready)}
		for _, f := range figures[t] {
			status.Amounts = append(status.Amounts, f.API())
		}
		s.Teams[i].Status = status
		reports[t.Name] = v1alpha1.TeamReport{Name: t.Name, Amounts: status.Amounts, QueuedPods: status.Queued.Workers}
	}
	s.Quotas = slices.DeleteFunc(s.Quotas, func(quota v1alpha1.GPUResourceQuota) bool { return budget.IsTeamQuota(&quota) })
	for namespace, name := range members {
		quota := budget.NewTeamQuota(namespace)
		quota.Status.Used, quota.Status.Conditions = new(s.used[namespace].API()), ready
		for _, above := range tree.Team(name).Path {
			quota.Status.Teams = append(quota.Status.Teams, reports[above])
		}
		s.Add(quota)
	}
}

func (s *scene) gpuTeam(name string) *v1alpha1.GPUTeam {
	return &s.Teams[slices.IndexFunc(s.Teams, func(t v1alpha1.GPUTeam) bool { return t.Name == name })]
}

var lendingMembers = map[string]string{"pretraining": "language", "detection": "vision", "serving": "product"}

// lendingCluster has a department in which one team borrows what its sibling and another team leave idle, and a namespace with only a quota.
func lendingCluster(t *testing.T) *scene {
	s := newScene(t)
	s.addNode("h100-0", 8, "H100")
	s.addNode("h100-1", 8, "H100")
	s.addNode("t4-0", 4, "T4")
	whole, borrowed := objects.VRAM("100%"), objects.Annotated(v1alpha1.AnnotationBorrowed, "true")
	for i := range 6 {
		s.run("pretraining", fmt.Sprintf("pretrain-%d", i), fmt.Sprintf("h100-%d", i/4), i%4+i/4*4, 88, whole, objects.MadeByJob("pretrain"))
	}
	for i := range 6 {
		s.run("pretraining", fmt.Sprintf("sweep-%d", i), fmt.Sprintf("h100-%d", i/4), 7-i%4, 80, whole, objects.MadeByJob("sweep"), borrowed)
	}
	s.run("detection", "detect", "h100-1", 0, 65, objects.VRAM("50%"))
	s.run("serving", "guard", "h100-1", 0, 45, objects.VRAM("50%"))
	s.run("serving", "chat-0", "h100-1", 1, 60, whole)
	s.run("serving", "chat-1", "h100-1", 2, 55, whole)
	s.run("serving", "rerank", "h100-1", 3, 50, objects.VRAM("50%"))
	s.run("detection", "label", "h100-1", 3, 70, objects.VRAM("50%"))
	s.run("serving", "embed", "t4-0", 0, 40, whole)
	s.run("notebooks", "ada", "t4-0", 1, 0, objects.VRAM("50%"))
	s.run("notebooks", "grace", "t4-0", 2, 1, objects.VRAM("75%"))
	for i := range 4 {
		s.queue("pretraining", fmt.Sprintf("ablation-%d", i), "100%", 0, 25, objects.MadeByJob("ablation"), objects.Annotated(v1alpha1.AnnotationGangSize, "4"))
	}
	s.addQuota("notebooks", "Interactive work", `total: {requests: {tflops: "130", vram: 30Gi}, gpus: {T4: 2}, maxWorkers: 10}`)

	s.Add(describedTeam("research", "The research department", `guaranteed: {gpus: {H100: 10}}, max: {gpus: {H100: 20}}`))
	s.Add(describedTeam("language", "LLM pre-training", `parent: research, guaranteed: {gpus: {H100: 6}}, max: {gpus: {H100: 15}}`))
	s.Add(describedTeam("vision", "Detection models", `parent: research, guaranteed: {gpus: {H100: 4}}`))
	s.Add(describedTeam("product", "Production inference", `guaranteed: {gpus: {H100: 6, T4: 2}}`))
	s.reportTeams(lendingMembers, map[string]team.Use{
		"language": {Borrowed: gpusOf("H100", 6), Queued: gpusOf("H100", 4)},
		"research": {Borrowed: gpusOf("H100", 3), Queued: gpusOf("H100", 4)},
	})
	waiting := &s.Quotas[slices.IndexFunc(s.Quotas, func(quota v1alpha1.GPUResourceQuota) bool { return quota.Namespace == "pretraining" })]
	waiting.Status.Queued = &v1alpha1.QueueStatus{
		Usage: gpusOf("H100", 4).API(),
		Waits: []v1alpha1.QueueWait{{Pod: "ablation-0", Reason: string(reason.QuotaExceeded), Message: "It waits for room under the max of team language.", GangSize: 4}},
	}
	return s
}

func TestATeamsBarHasItsGuaranteeAndWhatIsLentAndBorrowed(t *testing.T) {
	s := lendingCluster(t)
	address, send := serveModels(t)
	send(&s.Objects)
	p := open(t, address)
	p.expectAll(gpuTeamNames, "product", "research", "language", "vision")
	p.expectAll(teamRow("language")+".gauge > :not(.team-bar)", "H10012 used · 6 guaranteedmax 15", "6 borrowed · 4 queued")
	p.expect(barOf("language"), "inside 40, borrowed 40, frame 40")
	p.expectAll(teamRow("product")+".gauge small", "3 lent", "1 unused")
	p.expect(barOf("product"), "inside 50, lent 50, frame 100, inside 50, unused 50, frame 100")
	// Without their colours, the four fills still differ.
	p.expect(`["inside", "lent", "unused", "borrowed"].map(kind => getComputedStyle(document.querySelector(".team-bar ." + kind)).backgroundImage.split("(")[0])`,
		"none,radial-gradient,none,repeating-linear-gradient")

	p.expectAll(quotaRow("detection")+":is(th small, [data-label=Workers], .badge)", "in team vision", "2", "Member")
	p.expectAll(quotaRow("detection") + ".bar")
	p.expectAll("#quotas thead th:first-child", "Namespace")
	p.awaitText("#waiting", "Number 1 in its namespace's queue")
	p.look("teams")

	// No guarantee of vision names this model.
	s.run("detection", "segment", "t4-0", 3, 70, objects.VRAM("100%"))
	s.reportTeams(lendingMembers, map[string]team.Use{"vision": {Borrowed: gpusOf("T4", 1)}})
	send(&s.Objects)
	p.awaitText(teamRow("vision"), "Other GPUs1 used1 borrowed")
}

func TestWithoutTeamsThePageHasNoSignOfThem(t *testing.T) {
	s := everydayCluster(t)
	s.Hidden = []view.Kind{view.Teams}
	p := s.open("")
	p.expectAll("#teams, aside.banner")
	p.expectAll("#quotas :is(h2, thead th:first-child), .tile:nth-child(4) dt", "Quotas on alert", "Quotas 4", "Team")
}

func TestTheFilterAndThePanelsLeadFromATeamToItsBorrowers(t *testing.T) {
	p := lendingCluster(t).open("")
	p.filter("research")
	p.expectAll(gpuTeamNames, "research", "language", "vision")
	p.expectAll(teamNames, "detection", "pretraining")
	p.expectAll(waitingNames, "ablation")
	p.filter("detection")
	p.expectAll(gpuTeamNames, "research", "vision")
	p.filter("borrowing")
	p.expectAll(gpuTeamNames, "research", "language")
	p.expectAll(markedCards, slices.Repeat([]string{"pretraining"}, 6)...)

	p.click("#teams [data-gputeam=research]")
	p.expect("location.hash", "#gputeam=research&filter=borrowing")
	p.expectAll("dialog .teams [data-gputeam]", "language", "vision")
	p.look("teams-department")
	p.click("dialog [data-gputeam=language]")
	p.expectAll("dialog h2", "Team language")
	p.expect("document.activeElement.textContent", "Close")
	p.expectAll("dialog .pods tbody tr:nth-child(-n + 7) td:last-child", append(slices.Repeat([]string{"✓Running+Borrowing"}, 6), "✓Running")...)
	p.click("dialog [data-team=pretraining]")
	p.awaitText("dialog", "This namespace is in team language", "6 borrowed")
	p.expect(`document.querySelector("dialog").textContent.includes("no cap")`, "false")
	p.look("teams-namespace")
	p.do(chromedp.KeyEvent(kb.Escape))
	p.await("location.hash", "#filter=borrowing")
	p.eval(`location.hash = "gputeam=gone"`)
	p.awaitText("dialog[open]", "no team of that name")
}

func TestOneNamespaceShowsItsTeamAndThoseAboveIt(t *testing.T) {
	s := lendingCluster(t)
	s.Namespace = "pretraining"
	s.Pods = slices.DeleteFunc(s.Pods, func(pod corev1.Pod) bool { return pod.Namespace != s.Namespace })
	s.Quotas = slices.DeleteFunc(s.Quotas, func(quota v1alpha1.GPUResourceQuota) bool { return quota.Namespace != s.Namespace })
	s.open("").expectAll(gpuTeamNames, "research", "language")

	s.Teams, s.GPUNodes, s.Nodes, s.Hidden = nil, nil, nil, []view.Kind{view.Teams, view.GPUNodes, view.Nodes}
	s.Quotas[0].Status.Teams[1].NotReady = v1alpha1.ReasonChildrenExceed
	p := s.open("")
	p.expectAll(gpuTeamNames, "research", "language")
	p.expect(barOf("language"), "inside 40, borrowed 40, frame 40")
	p.awaitText(teamRow("research"), "Not ready", "kubectl describe gputeam research")
	p.awaitText("aside.banner", "You may not list GPUTeams")
	p.look("teams-tenant")
}

func TestThePageFollowsARealTeamForAnAdminAndATenant(t *testing.T) {
	prepare(t)
	newTeam(t, "member", objects.Card)
	letTenantView(t, "member")
	address, _ := serve(t)
	asAdmin := open(t, address)
	address, _ = serve(t, "--as=tenant", "-n", "member")
	asTenant := open(t, address)

	// The next test may expect a cluster without quotas.
	t.Cleanup(func() {
		must(t, admin.DeleteAllOf(context.Background(), &v1alpha1.GPUTeam{}))
		asTenant.await(`document.querySelector("#teams")`, "null")
	})
	must(t, admin.Create(t.Context(), objects.Team("other", `guaranteed: {vram: 42Gi}`)))
	must(t, admin.Create(t.Context(), objects.Team("own", `guaranteed: {vram: 6Gi}, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: member}}`)))
	asTenant.awaitText(teamRow("own"), "0 used · 6Gi guaranteed", "OK")
	create(t, "member", objects.Pod("inside", objects.VRAM("6Gi")))
	asAdmin.awaitText(teamRow("own"), "6Gi used")
	create(t, "member", objects.Pod("outside", objects.VRAM("12Gi"), objects.Annotated(v1alpha1.AnnotationBorrow, "true")))
	asAdmin.awaitText(teamRow("other"), "12Gi lent · 30Gi unused")
	for _, p := range []*tab{asAdmin, asTenant} {
		p.await(barOf("own"), "inside 33, borrowed 67, frame 33")
		p.click("#teams [data-gputeam=own]")
		p.awaitText("dialog .pods tbody tr", "member/outside", "Borrowing")
		p.do(chromedp.KeyEvent(kb.Escape))
	}
	asTenant.expectAll(gpuTeamNames, "own")
	asAdmin.look("teams-real")
}

func TestAThousandTeamsStayUsable(t *testing.T) {
	s := newScene(t)
	for i := range 1000 {
		spec := fmt.Sprintf(`parent: team-%d, guaranteed: {gpus: {H100: 8}}`, i/10*10)
		if i%10 == 0 {
			spec = `guaranteed: {gpus: {H100: 72, T4: 4, L4: 2, A100: 1}}, max: {vram: 100Ti}`
		}
		s.Add(objects.Team(fmt.Sprintf("team-%d", i), spec))
	}
	s.reportTeams(nil, map[string]team.Use{"team-770": {Queued: gpusOf("T4", 1)}})
	const markup = "<mark>too few</mark>"
	troubled := &s.gpuTeam("team-777").Status
	troubled.Conditions = append(troubled.Conditions, metav1.Condition{Type: v1alpha1.ConditionGuaranteeBacked, Status: metav1.ConditionFalse, Message: markup})
	s.gpuTeam("team-5").Status = v1alpha1.GPUTeamStatus{}
	p := s.open("")
	p.awaitText("#teams", "12 of 1,000 shown", "and 2 more")
	p.expectAll("#teams tr:is(:nth-child(-n + 3), :nth-child(n + 11)) [data-gputeam]", "team-0", "team-5", "team-1", "team-770", "team-777")
	p.expectAll(teamRow("team-777")+"td:last-child > *", "✕Not backed", markup)
	p.expectAll(teamRow("team-5")+".figures", "H100– used · 8 guaranteed")
	p.expect(barOf("team-5"), "")
	p.expectAll(teamRow("team-770")+".name", "T4", "A100", "H100")
	p.look("teams-large")

	p.click("[data-more=teams]")
	p.expect(`document.querySelectorAll("#teams tbody tr").length`, "24")
	p.filter("team-43")
	p.expectAll(gpuTeamNames, "team-40", "team-43")
	p.click("[data-gputeam=team-40]")
	p.expectAll("dialog section:first-of-type .name", "A100", "H100", "L4", "T4", "VRAM")
}
