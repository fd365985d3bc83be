// The row of totals at the top of the page.
import { h } from "./dom.js";
import { amount, number, plural, sum } from "./format.js";
import { bar } from "./parts.js";
import { isWaiting } from "./pods.js";
import { isOnAlert } from "./teams.js";
import { namespaceNoun } from "./words.js";

function tile({ title, figure, outOf, drawing, remark }) {
  return h("div.tile", h("dt", title), h("dd", h("b", figure), outOf && h("span.dim", ` / ${outOf}`), bar(drawing), h("small", remark)));
}

export function totals(model) {
  const cards = model.nodes.flatMap((node) => node.cards ?? []).filter((card) => card.tflops.requested !== undefined);
  const boundPods = model.pods.filter((pod) => pod.node);
  // What is requested can be set against the cards only if every namespace's pods are known.
  const complete = cards.length > 0 && !model.nodes.some((node) => node.partial);
  const allocated = model.claims.filter((claim) => claim.devices && !claim.chargedToPod);
  const counted = complete ? cards : [...boundPods, ...allocated];
  return h("dl.totals", { key: "totals" },
    gpuTile(cards, boundPods, allocated, complete),
    amountTile("TFlops requested", "tflops", counted, complete),
    amountTile("VRAM requested", "vram", counted, complete),
    alertTile(model),
    waitingTile(model));
}

function gpuTile(cards, boundPods, claims, complete) {
  const held = cards.filter((card) => card.holders).length;
  const faulty = cards.filter((card) => card.faulty).length;
  const atRisk = boundPods.filter((pod) => pod.fault).length;
  const countOnly = sum(boundPods, (pod) => (pod.countOnly ? pod.gpus : 0));
  const claimed = sum(claims, (claim) => claim.gpus ?? claim.devices.length);
  const remarks = [
    countOnly > 0 && `${number(countOnly)} more by device plugins`,
    claimed > 0 && `${amount("gpus", claimed)} more by ResourceClaims`,
    faulty > 0 && `${number(faulty)} unhealthy`,
    atRisk > 0 && `${plural(atRisk, "pod")} at risk`,
  ];
  return tile({
    title: "GPUs in use",
    figure: number(held),
    outOf: complete && number(cards.length),
    drawing: { used: held, cap: complete ? cards.length : undefined },
    remark: remarks.filter(Boolean).join(", ") || `by ${plural(boundPods.length, "pod")}`,
  });
}

// amountTile adds up one resource over cards or over pods.
function amountTile(title, resource, items, complete) {
  const used = sum(items, (item) => item[resource].requested);
  const isPriced = (item) => item[resource].requested !== undefined;
  const cap = complete ? sum(items, (item) => item[resource].capacity) : undefined;
  const isMeasured = (item) => item[resource].measured !== undefined;
  let measured;
  let remark = "no measurements";
  if (items.some(isMeasured)) {
    measured = sum(items, (item) => item[resource].measured);
    remark = `${items.every(isMeasured) ? "" : "at least "}${amount(resource, measured)} measured`;
  }
  if (!items.every(isPriced)) remark = "and more by ResourceClaims";
  return tile({ title, figure: amount(resource, used), outOf: complete && amount(resource, cap), drawing: { used, cap, measured }, remark });
}

function alertTile(model) {
  const quotas = model.quotas.filter((quota) => quota.name && !quota.membership);
  const alerts = quotas.filter((quota) => quota.alert).length + model.teams.filter(isOnAlert).length;
  const all = quotas.length + model.teams.length;
  const idleTeams = new Set(model.quotas.filter((quota) => quota.idle).map((quota) => quota.namespace)).size;
  return tile({
    title: model.teams.length > 0 ? "Teams and quotas on alert" : "Quotas on alert",
    figure: number(alerts),
    outOf: number(all),
    drawing: { used: alerts, cap: all || undefined, alert: true },
    remark: idleTeams > 0 && `${plural(idleTeams, namespaceNoun())} idle`,
  });
}

function waitingTile(model) {
  const waiting = model.pods.filter(isWaiting);
  return tile({
    title: "Waiting pods",
    figure: number(waiting.length),
    outOf: number(model.pods.length),
    drawing: { used: waiting.length, cap: model.pods.length || undefined, alert: true },
    remark: waiting.length > 0 && `for ${plural(sum(waiting, (pod) => pod.gpus), "GPU")}`,
  });
}
