// The side panel of one namespace, one GPUTeam or one node.
import { claimSection } from "./claims.js";
import { h } from "./dom.js";
import { amount, phrases, tflopsAndVRAM } from "./format.js";
import { gpuLabels, modelList } from "./gpus.js";
import { devicesOf, deviceUse, gpusInUse } from "./map.js";
import { badge, gauge, gpuTeamLink, showMore, teamLink } from "./parts.js";
import { podName, podTable } from "./pods.js";
import { memberOf, quotaBadges, quotaRemarks, useAlone } from "./quotas.js";
import { amountGauges, teamBadges, teamLegend, teamRemarks, teamTable } from "./teams.js";
import { treeOf } from "./tree.js";

const resourceLabels = {
  "requests.tflops": "TFlops requests",
  "requests.vram": "VRAM requests",
  "limits.tflops": "TFlops limits",
  "limits.vram": "VRAM limits",
  workers: "Workers",
};

export function detail(model, { team, gputeam, node, limits }) {
  const sheet = (title, body) => h("div.sheet",
    h("div.head", h("h2", { id: "detail-title" }, title), h("button", { type: "button", "data-close": "" }, "Close")),
    body);
  if (team) return sheet(team, teamDetail(model, team, limits));
  return gputeam ? sheet(`Team ${gputeam}`, gpuTeamDetail(model, gputeam, limits)) : sheet(node, nodeDetail(model, node, limits));
}

function labelledGauge(label, resource, use, threshold, noCap) {
  return h("div",
    h("small", label),
    gauge(resource, use, threshold, noCap),
    h("small", { "aria-hidden": "true" }, use.measured !== undefined && `${amount(resource, use.measured)} measured`),
    use.reserved > 0 && h("small", `${amount(resource, use.reserved)} more reserved`));
}

function teamDetail(model, team, limits) {
  const quotas = model.quotas.filter((quota) => quota.namespace === team);
  const pods = model.pods.filter((pod) => pod.namespace === team);
  const claims = model.claims.filter((claim) => claim.namespace === team);
  if (quotas.length + pods.length + claims.length === 0) {
    return h("p", "This page knows of no quota and no GPU pod in that namespace.", treeOf(model).byName.has(team) && [" There is a team ", gpuTeamLink(team), "."]);
  }
  const sections = quotas.map((quota) => (quota.membership ? membershipSection(quota, treeOf(model).byName.get(quota.team)) : quotaSection(quota)));
  return [sections, claimSection(claims, limits.claims), podTable(pods, limits.pods, (pod) => pod.name)];
}

function membershipSection(quota, team) {
  const use = (resource) => h("div", h("small", resourceLabels[resource]), useAlone(resource, quota.resources[resource]));
  return h("section", { key: "membership" },
    h("h3", "This namespace is ", memberOf(quota), " ", quotaBadges(quota)),
    h("p", quotaRemarks(quota)),
    h("div.pairs", use("requests.tflops"), use("requests.vram")),
    modelList(quota),
    team && h("div.whole-team", h("h3", "The whole team ", teamBadges(team)), teamRemarks(team), amountGauges(team), teamLegend));
}

function gpuTeamDetail(model, name, limits) {
  const tree = treeOf(model);
  const team = tree.byName.get(name);
  if (!team) return h("p", "This page knows of no team of that name.");
  const below = model.teams.filter((other) => other !== team && tree.paths.get(other.name).includes(name));
  const isOwn = ({ namespace }) => tree.namespacePaths.get(namespace)?.includes(name);
  const pods = model.pods.filter(isOwn).sort((a, b) => Boolean(b.borrowing) - Boolean(a.borrowing));
  const namespaces = team.namespaces ?? [];
  return [
    h("p", teamBadges(team), team.parent && h("span.dim", "in ", gpuTeamLink(team.parent))),
    h("p", h("small", team.description), teamRemarks(team), h("small", phrases(team.weight && `Weight ${team.weight}`, team.next && `Next: ${team.next}`))),
    h("section", { key: "amounts" }, amountGauges(team), teamLegend),
    below.length > 0 && h("section", { key: "below" }, h("h3", "Teams below it ", h("span.count", below.length)), teamTable(below, tree, limits.teams)),
    namespaces.length > 0 && h("section", { key: "namespaces" },
      h("h3", "Namespaces ", h("span.count", namespaces.length)),
      h("p.members", namespaces.slice(0, limits.quotas).map(teamLink)),
      showMore(namespaces, limits.quotas, "quotas")),
    claimSection(model.claims.filter(isOwn), limits.claims),
    podTable(pods, limits.pods, podName),
  ];
}

function quotaSection(quota) {
  const labels = [...gpuLabels(quota), ...Object.entries(resourceLabels)];
  const gauges = labels.map(([resource, label]) => labelledGauge(label, resource, quota.resources[resource], quota.thresholdPercent));
  return h("section", { key: `quota ${quota.name}` },
    h("h3", quota.name, " ", quotaBadges(quota)),
    h("p",
      quota.description && h("small", quota.description),
      quotaRemarks(quota),
      quota.name && h("small", `The alert comes on at ${quota.thresholdPercent}% of a cap.`)),
    h("div.pairs", gauges),
    modelList(quota));
}

function nodeDetail(model, name, limits) {
  const node = model.nodes.find((candidate) => candidate.name === name);
  if (!node) return h("p", "This page knows of no GPU node of that name.");
  return [
    h("p", badge(node.state), gpusInUse(node), devicesOf(node).map((device) => h("small", deviceUse(node, device)))),
    node.message && h("p.reason", node.message),
    node.cards?.map((card) => cardSection(node, card)),
    claimSection(model.claims.filter((claim) => claim.node === name), limits.claims),
    podTable(model.pods.filter((pod) => pod.node === name), limits.pods, podName),
  ];
}

function cardSection(node, card) {
  const cardGauge = (label, resource) => {
    const use = card[resource];
    const partial = node.partial && use.requested !== undefined;
    return labelledGauge(label, resource, { ...use, used: use.requested, cap: use.capacity, partial }, undefined, "size not known");
  };
  const holderLine = (holder) => h("li.figures", h("span", podName(holder)), h("span.dim", tflopsAndVRAM(holder.tflops, holder.vram)));
  return h("section", { key: card.uuid },
    h("h3", card.model ?? "GPU", " ", badge(card.state, card.faulty ? "bad" : undefined)),
    h("small", card.uuid),
    card.message && h("p.reason", card.message),
    h("div.pairs", cardGauge("TFlops", "tflops"), cardGauge("VRAM", "vram")),
    h("ul", card.holders?.map(holderLine)));
}
