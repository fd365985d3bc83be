// The side panel of one team or one node.
import { h } from "./dom.js";
import { inUse } from "./map.js";
import { amount, badge, both, busy, gauge, more, table } from "./parts.js";
import { asks, quotaBadges } from "./sections.js";

export function detail(model, ui) {
  const { team, node } = ui.open;
  return h("div.sheet",
    h("div.head", h("h2", { id: "detail-title" }, team ?? node), h("button", { type: "button", "data-close": "" }, "Close")),
    team ? teamDetail(model, team, ui) : nodeDetail(model, node, ui));
}

const labelled = (label, resource, g, threshold, noCap) =>
  h("div", h("small", label), gauge(resource, g, threshold, noCap),
    h("small", { "aria-hidden": "true" }, g.measured !== undefined && `${amount(resource, g.measured)} measured`),
    g.reserved > 0 && h("small", `${amount(resource, g.reserved)} more reserved`));

function teamDetail(model, team, ui) {
  const labels = { "requests.tflops": "TFlops requests", "requests.vram": "VRAM requests", "limits.tflops": "TFlops limits", "limits.vram": "VRAM limits", workers: "Workers" };
  const quota = (q) =>
    h("section", { key: `quota ${q.name}` },
      h("h3", q.name, " ", quotaBadges(q)),
      h("p.dim", [q.description, q.message, q.name && `The alert comes on at ${q.thresholdPercent}% of a cap.`].filter(Boolean).map((text) => h("small", text))),
      h("div.pairs", Object.entries(labels).map(([resource, label]) => labelled(label, resource, q.resources[resource], q.thresholdPercent))));
  return [model.quotas.filter((q) => q.namespace === team).map(quota), podTable(model.pods.filter((pod) => pod.namespace === team), ui, (pod) => pod.name)];
}

function nodeDetail(model, name, ui) {
  const n = model.nodes.find((node) => node.name === name);
  if (!n) return h("p", "The node is gone.");
  const use = (label, resource, u) => labelled(label, resource, { ...u, used: u.requested, cap: u.capacity }, undefined, "size not known");
  const card = (c) =>
    h("section", { key: c.uuid },
      h("h3", c.model ?? "GPU", " ", badge(c.state, c.faulty ? "bad" : undefined)),
      h("small", c.uuid),
      c.message && h("p.reason", c.message),
      h("div.pairs", use("TFlops", "tflops", c.tflops), use("VRAM", "vram", c.vram)),
      h("ul", c.holders?.map((p) => h("li.figures", h("span", `${p.namespace}/${p.name}`), h("span.dim", both(p.tflops, p.vram))))));
  return [
    h("p", badge(n.state), inUse(n), n.devices?.map((d) => h("small", `${d.resource}: ${d.requested} of ${d.allocatable}`))),
    n.message && h("p.reason", n.message),
    n.cards?.map(card),
    podTable(model.pods.filter((pod) => pod.node === name), ui, (pod) => `${pod.namespace}/${pod.name}`),
  ];
}

function podTable(pods, ui, nameOf) {
  const row = (pod) =>
    h("tr", { key: nameOf(pod) },
      h("th", { scope: "row" }, nameOf(pod), [[asks(pod), pod.node].filter(Boolean).join(" · "), pod.description, pod.reason].map((text) => text && h("small", text))),
      h("td", busy(pod), pod.vram.measured !== undefined && h("small", both(pod.tflops.measured, pod.vram.measured))),
      h("td", badge(pod.state), pod.idle && badge("Idle"), pod.countOnly && badge("Count-only")));
  return h("section", { key: "pods" },
    h("h3", "GPU pods ", h("span.count", pods.length)),
    pods.length > 0 && table("pods", ["Pod", "Busy", "State"], pods.slice(0, ui.limits.pods).map(row)),
    more(pods, ui.limits.pods, "pods"));
}
