// The page's main view. It filters and orders the teams, the quotas, the nodes, what waits and the claims, and lays out their panels.
import { budgetLegend, budgetList, budgetName, budgetsOf, searchableBudget } from "./budgets.js";
import { claimName, claimTable, searchableClaim } from "./claims.js";
import { h } from "./dom.js";
import { matches, parseFilter } from "./filter.js";
import { number, share } from "./format.js";
import { historyPanel } from "./history.js";
import { findOnNode, nodeMap } from "./map.js";
import { toneOf } from "./parts.js";
import { podsAtRisk, quotaTable, searchableQuota } from "./quotas.js";
import { searchableTeam, teamLegend, teamTable } from "./teams.js";
import { totals } from "./totals.js";
import { highestBelow, inTreeOrder, treeOf, withAncestors } from "./tree.js";
import { allThatWaits, inQueueOrder, searchableWorkload, waitingList, workloadName } from "./waiting.js";
import { namespaceNoun } from "./words.js";

const collator = new Intl.Collator("en", { numeric: true });

// sorted returns the items with the highest rank first. Those of equal rank, or all if there is none, go by name.
function sorted(items, nameOf, rank = () => 0) {
  return items.toSorted((a, b) => rank(b) - rank(a) || collator.compare(nameOf(a), nameOf(b)));
}

// severity puts a quota that is over its cap first, then faults, then warnings, then what is idle.
function severity(item) {
  const tone = toneOf(item.state);
  if (item.state === "Over") return 4;
  if (tone === "bad" || podsAtRisk(item) > 0) return 3;
  if (tone === "warn") return 2;
  return item.idle ? 1 : 0;
}

// worst ranks a quota or a node by severity, and then by how full it is. No percentage is above 999.
const worst = (item) => severity(item) * 1001 + (item.percent ?? -1);

// unused ranks by the TFlops that are requested and not measured. It is -1 where that is not known.
const unused = ({ tflops }) => (tflops.measured === undefined ? -1 : Math.max(tflops.requested - tflops.measured, 0));

export function overview({ model, hidden = [], history }, view, records) {
  const namespaces = new Set([...model.quotas, ...model.pods, ...model.claims, ...model.queue, ...(records?.rows ?? [])].map((item) => item.namespace));
  const filter = parseFilter(view.filter, namespaces, treeOf(model));
  const unlessHidden = (kind, content) => (hidden.includes(kind) ? h("p", `You may not list ${kind}.`) : content);
  return [
    model.notes.length > 0 && h("aside.banner", { key: "notes", "aria-label": "What is not shown" }, h("ul", model.notes.map((note) => h("li", note)))),
    totals(model),
    model.teams.length > 0 && teamPanel(model, view, filter),
    quotaPanel(model, view, filter, unlessHidden("GPUResourceQuotas", noQuotas(model))),
    nodePanel(model, view, filter, unlessHidden("GPUNodes", noNodes)),
    waitingPanel(model, view, filter, unlessHidden("pods", noWaitingPods)),
    model.claims.length > 0 && claimPanel(model, view, filter),
    budgetsOf(model).length > 0 && budgetPanel(model, view, filter, records),
    history && historyPanel(records, view, filter),
  ];
}

// matching returns the items that the filter finds.
function matching(items, filter, searchableOf) {
  return filter.length > 0 ? items.filter((item) => matches(filter, searchableOf(item))) : items;
}

// teamPanel keeps the tree: the order is that among the teams of one parent, and a team that the filter finds has those above it shown too.
function teamPanel(model, view, filter) {
  const tree = treeOf(model);
  const found = matching(model.teams, filter, (team) => searchableTeam(team, tree));
  const trouble = (team) => Math.max(severity(team), ...(team.problems ?? []).map(({ kind }) => severity({ state: kind })));
  const idleShare = (team) => Math.max(0, ...team.amounts.map((use) => share(use.lent + use.unused, use.guaranteed)));
  const ranks = { worst: highestBelow(found, tree, trouble), unused: idleShare };
  const shown = inTreeOrder(sorted(withAncestors(found, tree), (team) => team.name, ranks[view.order]));
  return panel({ id: "teams", title: "Teams", shown, all: model.teams, legend: teamLegend }, teamTable(shown, tree, view.limits.teams));
}

function quotaPanel(model, view, filter, whenEmpty) {
  const ranks = { worst, unused: (quota) => unused(quota.running) };
  const shown = sorted(matching(model.quotas, filter, searchableQuota), (quota) => `${quota.namespace}/${quota.name ?? ""}`, ranks[view.order]);
  const title = model.teams.length > 0 ? "Namespaces and their quotas" : "Quotas";
  const keys = [["used", "requested"], ["measured", "measured"], ["mark", "alert threshold"]];
  const legend = h("p.legend", { "aria-hidden": "true" }, keys.map(([kind, label]) => h("span", h("i", { class: kind }), label)));
  const hasBars = model.quotas.some((quota) => !quota.membership);
  return panel({ id: "quotas", title, shown, all: model.quotas, legend: hasBars && legend, whenEmpty }, quotaTable(shown, view.limits.quotas));
}

function nodePanel(model, view, filter, whenEmpty) {
  const podsOn = Map.groupBy(model.pods, (pod) => pod.node);
  const claimsOn = Map.groupBy(model.claims, (claim) => claim.node);
  const found = model.nodes.map((node) => findOnNode(node, podsOn.get(node.name) ?? [], claimsOn.get(node.name) ?? [], filter)).filter(Boolean);
  const ranks = { worst: ({ node }) => worst(node), unused: ({ node }) => unused(node) };
  const shown = sorted(found, ({ node }) => node.name, ranks[view.order]);
  const legend = model.nodes.some((node) => node.partial)
    ? h("p.legend", h("span", h("i.partial"), "not known: other namespaces' pods may hold it"))
    : h("p.legend", "Each GPU fills with the larger share of its TFlops or VRAM that is requested");
  return panel({ id: "nodes", title: "Nodes and GPUs", shown, all: model.nodes, legend, whenEmpty }, nodeMap(shown, view));
}

function waitingPanel(model, view, filter, whenEmpty) {
  const all = allThatWaits(model);
  const ranks = { worst: (workload) => -Date.parse(workload.since), unused: (workload) => workload.tflops.requested ?? 0 };
  const shown = inQueueOrder(sorted(matching(all, filter, searchableWorkload), workloadName, ranks[view.order]));
  return panel({ id: "waiting", title: "Waiting workloads", shown, all, whenEmpty }, waitingList(shown, view.limits.waiting));
}

function claimPanel(model, view, filter) {
  const size = (claim) => claim.tflops.requested ?? 0;
  const ranks = { worst: size, unused: (claim) => (claim.pods ? -1 : size(claim)) };
  const shown = sorted(matching(model.claims, filter, searchableClaim), claimName, ranks[view.order]);
  const legend = h("p.legend", "Each is charged once, however many pods share it, and also while none does");
  return panel({ id: "claims", title: "ResourceClaims", shown, all: model.claims, legend }, claimTable(shown, view.limits.claims));
}

function budgetPanel(model, view, filter, records) {
  const all = budgetsOf(model);
  const found = matching(all, filter, (budget) => searchableBudget(budget, treeOf(model)));
  const ranks = { worst: (budget) => budget.percent, unused: (budget) => budget.allowed - budget.used };
  const shown = sorted(found, budgetName, ranks[view.order]);
  return panel({ id: "budgets", title: "Budgets in GPU-hours", shown, all, legend: budgetLegend }, budgetList(shown, records?.burns, view.limits.budgets));
}

function panel({ id, title, shown, all, legend, whenEmpty }, body) {
  const count = shown.length < all.length ? `${number(shown.length)} of ${number(all.length)}` : number(all.length);
  const empty = h("div.empty", { key: "empty" }, all.length > 0 ? h("p", "Nothing here matches the filter.") : whenEmpty);
  return h("section.panel", { key: id, id, "aria-labelledby": `${id}-title` },
    h("div.head", h("h2", { id: `${id}-title` }, title, " ", h("span.count", count)), shown.length > 0 && legend),
    shown.length > 0 ? body : empty);
}

const noQuotas = (model) => [
  h("p", `No quota yet. An admin gives a ${namespaceNoun()} a budget by applying one:`),
  h("pre", [
    "apiVersion: quotient.dev/v1alpha1",
    "kind: GPUResourceQuota",
    `metadata: {name: budget, namespace: ${model.namespace ?? "team-a"}}`,
    'spec: {total: {requests: {tflops: "500", vram: 160Gi}}}',
  ].join("\n")),
];

const noNodes = [
  h("p", "No node has GPUs yet. Hand one to Quotient, and its agent lists the cards here:"),
  h("pre", "kubectl label node NAME quotient.dev/managed=true"),
];

const noWaitingPods = [
  h("p", "No GPU pod is waiting."),
  h("p", "A pod that a quota refuses is never created. For its workload, try:"),
  h("pre", "kubectl quotient explain deployment/NAME"),
];
