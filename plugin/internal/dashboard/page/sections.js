// The overview: totals, quotas and waiting pods. map.js has the nodes.
import { h } from "./dom.js";
import { nodeMap } from "./map.js";
import { age, amount, badge, bar, both, busy, gauge, more, number, plural, severity, sum, table, teamLink, unused, wordsOf } from "./parts.js";

const collator = new Intl.Collator("en", { numeric: true });

// pick gives the items that have every word of the filter, in the chosen order. Ties go by name.
function pick(items, ui, { name, words, ranks }) {
  const wanted = ui.filter.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (item) => {
    const text = [name(item), words(item)].flat(Infinity).join(" ").toLowerCase();
    return wanted.every((word) => text.includes(word));
  };
  const rank = ranks[ui.order] ?? (() => 0);
  return (wanted.length ? items.filter(matches) : [...items]).sort((a, b) => rank(b) - rank(a) || collator.compare(name(a), name(b)));
}

// worst puts faults first, then warnings, then what is idle, each with the fullest first.
const worst = (item) => (severity(item.state) * 2 || (item.idle ? 1 : 0)) * 1000 + (item.percent ?? -1);
const podName = (pod) => `${pod.namespace}/${pod.name}`;

export function overview({ model, hidden = [] }, ui) {
  const unlessHidden = (kind, whenEmpty) => (hidden.includes(kind) ? h("p", `You may not list ${kind}.`) : whenEmpty);
  const allWaiting = model.pods.filter((pod) => pod.state !== "Terminating" && (pod.reason || pod.resizing));
  const podsOn = Map.groupBy(model.pods, (pod) => pod.node);
  const quotas = pick(model.quotas, ui, {
    name: (q) => `${q.namespace}/${q.name ?? ""}`,
    words: (q) => [q.state, wordsOf(q.state), q.idle ? "idle" : "", q.description],
    ranks: { worst, unused: (q) => unused(q.running) },
  });
  const nodes = pick(model.nodes, ui, {
    name: (n) => n.name,
    words: (n) => [n.state, wordsOf(n.state), n.model, n.cards?.map((c) => [c.uuid, c.state]), podsOn.get(n.name)?.map((p) => [podName(p), p.idle ? "idle" : ""])],
    ranks: { worst, unused },
  });
  const waiting = pick(allWaiting, ui, {
    name: podName,
    words: (p) => [p.state, p.reason, p.resizing, p.models, p.description],
    // Times are in whole seconds, within which the queue's order holds.
    ranks: { worst: (p) => -Date.parse(p.created) - (p.place ?? 0) / 1000, unused: (p) => p.tflops.requested },
  });
  return [
    model.notes.length > 0 && h("aside.banner", { key: "notes", "aria-label": "What is not shown" }, h("ul", model.notes.map((note) => h("li", note)))),
    totals(model, allWaiting),
    panel("quotas", "Quotas", quotas, model.quotas, legend(), () => quotaTable(quotas, ui), unlessHidden("GPUResourceQuotas", [
      h("p", "No quota yet. An admin gives a team a budget by applying one:"),
      h("pre", `apiVersion: quotient.dev/v1alpha1\nkind: GPUResourceQuota\nmetadata: {name: budget, namespace: ${model.namespace ?? "team-a"}}\n` +
        'spec: {total: {requests: {tflops: "500", vram: 160Gi}}}'),
    ])),
    panel("nodes", "Nodes and GPUs", nodes, model.nodes, h("p.legend", "Each GPU fills with the larger share of its TFlops or VRAM that is requested"),
      () => nodeMap(nodes, podsOn, ui), unlessHidden("GPUNodes", [
        h("p", "No node has GPUs yet. Hand one to Quotient, and its agent lists the cards here:"),
        h("pre", "kubectl label node NAME quotient.dev/managed=true"),
      ])),
    panel("waiting", "Waiting pods", waiting, allWaiting, null, () => waitingList(waiting, ui), unlessHidden("pods", [
      h("p", "No GPU pod is waiting."),
      h("p", "A pod that a quota refuses is never created. For its workload, try:"),
      h("pre", "kubectl quotient explain deployment/NAME"),
    ])),
  ];
}

function panel(id, title, shown, all, aside, body, whenEmpty) {
  const count = shown.length < all.length ? `${number(shown.length)} of ${number(all.length)}` : number(all.length);
  return h("section.panel", { key: id, id, "aria-labelledby": `${id}-title` },
    h("div.head", h("h2", { id: `${id}-title` }, title, " ", h("span.count", count)), shown.length > 0 && aside),
    shown.length > 0 ? body() : h("div.empty", { key: "empty" }, all.length > 0 ? h("p", "Nothing here matches the filter.") : whenEmpty));
}

const legend = () =>
  h("p.legend", { "aria-hidden": "true" }, [["used", "requested"], ["measured", "measured"], ["mark", "alert threshold"]].map(([kind, words]) => h("span", h("i", { class: kind }), words)));

const tile = (title, figure, of, detail, drawing) => h("div.tile", h("dt", title), h("dd", h("b", figure), of && h("span.dim", ` / ${of}`), drawing, h("small", detail)));

function totals(model, waiting) {
  const cards = model.nodes.flatMap((n) => n.cards ?? []).filter((c) => c.tflops.requested !== undefined);
  const devices = model.nodes.flatMap((n) => n.devices ?? []);
  // Only all pods can be set against all cards.
  const whole = cards.length > 0 && !model.nodes.some((n) => n.partial);
  const bound = model.pods.filter((pod) => pod.node);
  const dimension = (title, name) => {
    const parts = (whole ? cards : bound).map((item) => item[name]);
    const used = sum(parts, (u) => u.requested);
    const cap = whole ? sum(parts, (u) => u.capacity) : undefined;
    const measured = parts.some((u) => u.measured !== undefined) ? sum(parts, (u) => u.measured) : undefined;
    return tile(title, amount(name, used), whole && amount(name, cap), measured === undefined ? "no measurements" : `${amount(name, measured)} measured`, bar({ used, cap, measured }));
  };
  const held = cards.filter((c) => c.holders).length;
  const faulty = cards.filter((c) => c.faulty).length;
  const counted = sum(bound, (pod) => (pod.countOnly ? pod.gpus : 0));
  const quotas = model.quotas.filter((q) => q.name);
  const alerts = quotas.filter((q) => Object.values(q.resources).some((g) => g.alert)).length;
  const idle = new Set(model.quotas.filter((q) => q.idle).map((q) => q.namespace)).size;
  const remarks = [faulty > 0 && `${number(faulty)} unhealthy`, (counted > 0 || devices.length > 0) && `${number(counted)} more by device plugins`].filter(Boolean);
  return h("dl.totals", { key: "totals" },
    tile("GPUs in use", number(held), whole && number(cards.length), remarks.join(", ") || `by ${plural(bound.length, "pod")}`, bar({ used: held, cap: whole ? cards.length : undefined })),
    dimension("TFlops requested", "tflops"),
    dimension("VRAM requested", "vram"),
    tile("Quotas on alert", number(alerts), number(quotas.length), idle > 0 ? `${plural(idle, "team")} idle` : "", bar({ used: alerts, cap: quotas.length || undefined, alert: true })),
    tile("Waiting pods", number(waiting.length), number(model.pods.length), waiting.length > 0 ? `for ${plural(sum(waiting, (p) => p.gpus), "GPU")}` : "",
      bar({ used: waiting.length, cap: model.pods.length || undefined, alert: true })));
}

export const quotaBadges = (q) => [badge(q.state), q.idle && badge("Idle"), q.enforcement === "Warn" && badge("Warns only"), q.queued && badge(`${number(q.queued.workers)} queued`)];

function quotaTable(quotas, ui) {
  const columns = [["requests.tflops", "TFlops"], ["requests.vram", "VRAM"], ["workers", "Workers"]];
  const row = (q) =>
    h("tr", { key: `${q.namespace}/${q.name}` },
      h("th", { scope: "row" }, teamLink(q.namespace), h("small.clip", [q.name, q.description].filter(Boolean).join(" · "))),
      columns.map(([resource, label]) => h("td", { "data-label": label }, gauge(resource, q.resources[resource], q.thresholdPercent))),
      h("td", { "data-label": "Busy" }, busy(q.running)),
      h("td", quotaBadges(q), q.fullest?.startsWith("limits.") && q.resources[q.fullest].alert && h("small", `${q.fullest} at ${q.percent}%`), q.message && h("small", q.message),
        q.queued && h("small", `Next: ${q.queued.head}. ${q.queued.message}`)));
  return [
    table("quotas", ["Team", ...columns.map(([, label]) => label), "Busy", "State"], quotas.slice(0, ui.limits.quotas).map(row)),
    more(quotas, ui.limits.quotas, "quotas"),
  ];
}

export const asks = (pod) => [plural(pod.gpus, "GPU"), pod.models?.join(", "), both(pod.tflops.requested, pod.vram.requested)].filter(Boolean).join(" · ");

function waitingList(pods, ui) {
  const item = (pod) =>
    h("li", { key: podName(pod) },
      h("div.figures", h("span", teamLink(pod.namespace), " / ", h("b", pod.name)), h("small", age(pod.created))),
      h("small", asks(pod)),
      pod.description && h("small", pod.description),
      h("p.reason", pod.place ? `Number ${number(pod.place)} in its team's queue. ` : "", pod.reason ?? `It runs, and its resize waits. ${pod.resizing}`));
  return [
    h("ul.waiting", pods.slice(0, ui.limits.waiting).map(item)),
    more(pods, ui.limits.waiting, "waiting"),
    h("p.hint", { key: "hint" }, h("code", "kubectl quotient explain POD"), " says what would fit."),
  ];
}
