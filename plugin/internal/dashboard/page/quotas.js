// The table of quotas.
import { h } from "./dom.js";
import { cached, searchable } from "./filter.js";
import { amount, number, phrases, plural, sum } from "./format.js";
import { gpuCell, gpuResource, modelNames, modelUses } from "./gpus.js";
import { badge, busy, gauge, gpuTeamLink, showMore, table, teamLink } from "./parts.js";
import { namespaceHeading } from "./words.js";

const gaugeColumns = [["requests.tflops", "TFlops"], ["requests.vram", "VRAM"], ["workers", "Workers"]];
const headings = () => [namespaceHeading(), ...gaugeColumns.map(([, label]) => label), "GPUs", "Busy", "State"];

// faultPlaces says where a pod with each fault is.
const faultPlaces = {
  UnhealthyGPUs: "on an unhealthy GPU",
  AgentSilent: "on a node whose agent is silent",
  NodeNotReady: "on a node that is not ready",
  GPUNodeNotReady: "on a node whose GPUs are not ready",
};

export const podsAtRisk = (quota) => sum(Object.values(quota.faults ?? {}), (pods) => pods);

export function quotaBadges(quota) {
  const atRisk = podsAtRisk(quota);
  const looksWell = quota.state === "OK" || quota.state === "Member";
  return [
    !(looksWell && atRisk > 0) && badge(quota.state),
    atRisk > 0 && badge(`${plural(atRisk, "pod")} at risk`, "bad"),
    quota.idle && badge("Idle"),
    quota.enforcement === "Warn" && badge("Warns only"),
    quota.queued && badge(`${number(quota.queued.workers)} queued`),
  ];
}

// quotaRemarks returns a line for each thing that the badges do not explain.
export function quotaRemarks(quota) {
  const drawn = [...gaugeColumns.map(([resource]) => resource), quota.gpus.keys && gpuResource(quota.gpus.keys[0])];
  const alertHasNoColumn = quota.alert && quota.fullest && !drawn.includes(quota.fullest);
  const lines = [
    alertHasNoColumn && `${quota.fullest} at ${quota.percent}%`,
    quota.message,
    ...Object.entries(quota.faults ?? {}).map(([code, pods]) => `${number(pods)} ${faultPlaces[code]}`),
    quota.queued?.head && `Next: ${quota.queued.head}. ${quota.queued.message ?? ""}`,
  ];
  return lines.map((text) => text && h("small", text));
}

export const memberOf = (quota) => (quota.team ? ["in team ", gpuTeamLink(quota.team)] : "in a team");

// useAlone stands in for a gauge in a membership, whose caps are those of the team.
export function useAlone(resource, { used, measured }) {
  return [h("b", amount(resource, used)), measured !== undefined && h("span.dim", ` · ${amount(resource, measured)} measured`)];
}

function row(quota) {
  const { membership, resources, gpus } = quota;
  const use = (resource) => (membership ? useAlone(resource, resources[resource]) : gauge(resource, resources[resource], quota.thresholdPercent));
  return h("tr", { key: `${quota.namespace}/${quota.name}` },
    h("th", { scope: "row" }, teamLink(quota.namespace), membership ? h("small", memberOf(quota)) : h("small.clip", phrases(quota.name, quota.description))),
    gaugeColumns.map(([resource, label]) => h("td", { "data-label": label }, use(resource))),
    h("td", { "data-label": "GPUs" }, membership ? [useAlone("gpus", gpus), h("small.clip", { title: modelUses(quota) }, modelUses(quota))] : gpuCell(quota)),
    h("td", { "data-label": "Busy" }, busy(quota, quota.resources.workers.used > 0)),
    h("td", quotaBadges(quota), quotaRemarks(quota)));
}

export function quotaTable(quotas, limit) {
  return [table("quotas", headings(), quotas.slice(0, limit).map(row)), showMore(quotas, limit, "quotas")];
}

export const searchableQuota = cached((quota) => {
  // A quota that is Full or Over is on alert too, and the totals count it so.
  const codes = [quota.state !== "OK" && quota.state, quota.alert && "on alert", quota.queued?.reason, Object.keys(quota.faults ?? {})];
  return searchable({ team: quota.namespace }, "Quotas of teams", headings(), `${quota.namespace}/${quota.name ?? ""}`, row(quota), modelNames(quota), codes);
});
