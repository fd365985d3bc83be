// The map of nodes. A few are drawn with the teams on each card, and many as small tiles.
import { h } from "./dom.js";
import { badge, colour, more, number, plural, share, signs, sum, toneOf, wordsOf } from "./parts.js";

const maxDetailed = 12;
// maxUnits is the most of a device plugin's units that are drawn one by one.
const maxUnits = 16;

export function nodeMap(nodes, podsOn, ui) {
  if (nodes.length <= maxDetailed) return h("ul.nodes", { key: "detailed" }, nodes.map((n) => detailed(n, podsOn.get(n.name) ?? [])));
  const shown = nodes.slice(0, ui.limits.nodes);
  // The tiles are one stop for the Tab key, and the arrow keys move among them.
  const stop = shown.find((n) => n.name === ui.tile) ?? shown[0];
  const states = [...Map.groupBy(nodes, (n) => n.state)].map(([state, list]) => h("span", { key: state }, badge(state), number(list.length)));
  return [
    h("p.states", { key: "states" }, states),
    h("div.tiles", { key: "tiles", role: "toolbar", "aria-label": "Nodes; the arrow keys move among them" }, shown.map((n) => compact(n, n === stop))),
    more(nodes, ui.limits.nodes, "nodes"),
  ];
}

export const inUse = (n) => `${n.partial ? "at least " : ""}${n.gpusInUse} of ${n.gpus === undefined ? "its GPUs" : plural(n.gpus, "GPU")} in use`;

// fullest names the dimension of which a card has least left.
const fullest = (c) => (share(c.tflops.requested, c.tflops.capacity) > share(c.vram.requested, c.vram.capacity) ? "tflops" : "vram");
const fill = (c, held = c[fullest(c)].requested) => share(held, c[fullest(c)].capacity ?? c[fullest(c)].requested);

// ownCards leaves out those that the device plugin's units stand for.
const ownCards = (n) => (n.cards ?? []).filter((c) => !n.devices || c.tflops.requested !== undefined);

function compact(n, isStop) {
  const label = `${n.name}: ${wordsOf(n.state)}, ${inUse(n)}${n.percent === undefined ? "" : `, ${n.percent}% requested`}`;
  const tone = toneOf(n.state);
  const units = (d) => {
    const count = Math.min(d.allocatable, maxUnits);
    return Array.from({ length: count }, (_, i) => h("i", { "--share": i < (count * d.requested) / d.allocatable ? 100 : 0 }));
  };
  return h("button", { key: n.name, class: tone, type: "button", "data-node": n.name, tabindex: isStop ? 0 : -1, title: label, "aria-label": label },
    h("span.clip", tone !== "good" && signs[tone] && `${signs[tone]} `, n.name),
    h("span.minis", ownCards(n).map((c) => (c.faulty ? h("i.faulty", "✕") : h("i", { "--share": Math.ceil(fill(c)) }))), n.devices?.map(units)));
}

function detailed(n, pods) {
  return h("li", { key: n.name },
    h("div.about",
      h("button.link", { type: "button", "data-node": n.name, "aria-haspopup": "dialog" }, n.name),
      h("span.dim", [n.model, inUse(n)].filter(Boolean).join(" · ")),
      badge(n.state)),
    h("ul.cards", { "data-node": n.name, class: n.state === "Silent" ? "lapsed" : undefined }, ownCards(n).map((c) => card(n, c)), n.devices?.map((d) => device(d, pods))),
    n.message && toneOf(n.state) === "bad" && h("small", n.message));
}

function teamNames(teams) {
  return [h("span.clip", teams[0]), teams.length > 1 && [h("span", { "aria-hidden": "true" }, `+${teams.length - 1}`), h("span.unseen", teams.slice(1).join(", "))]];
}

function card(n, c) {
  const holders = c.holders ?? [];
  const teams = [...Map.groupBy(holders, (holder) => holder.namespace)]
    .map(([team, parts]) => [team, sum(parts, (part) => part[fullest(c)])]).sort((a, b) => b[1] - a[1]);
  const usable = c.state === "Ready" || c.state === "Unknown";
  const percent = Math.max(c.tflops.percent ?? -1, c.vram.percent ?? -1);
  const state = c.faulty ? `✕ ${c.state}` : usable ? "" : wordsOf(c.state);
  return h("li", { key: c.uuid, class: c.faulty ? "faulty" : holders.length ? undefined : "free", title: holders.map((p) => `${p.namespace}/${p.name}`).join("\n") || undefined },
    h("span.who", holders.length ? teamNames(teams.map(([team]) => team)) : h("span.clip", state || (n.partial ? "–" : "free"))),
    h("small.clip", holders.length > 0 && [state, percent >= 0 && `${percent}%`, plural(holders.length, "pod")].filter(Boolean).join(" · ")),
    c.vram.capacity
      ? h("span.stack", { "aria-hidden": "true" }, teams.map(([team, held]) => h("i", { "--share": fill(c, held), "--team": colour(team) })))
      : h("small.clip", "size not known"));
}

function device(d, pods) {
  const teams = [...new Set(pods.filter((pod) => pod.countOnly).map((pod) => pod.namespace))];
  return h("li.device", { key: d.resource },
    h("span.who", h("span.clip", `${d.resource}: ${d.requested} of ${d.allocatable}`)),
    h("small.clip", teams.join(", ")),
    h("span.stack", { "aria-hidden": "true" }, h("i", { "--share": share(d.requested, d.allocatable), "--team": teams.length === 1 ? colour(teams[0]) : "var(--dim)" })));
}
