// The bars, badges and buttons that every section uses.
import { h } from "./dom.js";
import { amount, distinctAmounts, number, share } from "./format.js";

// bar draws what the text beside it says, so a screen reader skips it. A partial bar marks its remainder as not known.
export function bar({ used, cap, measured, threshold, alert, partial }) {
  if (cap === undefined) return h("span.bar.uncapped", { "aria-hidden": "true" });
  return h("span.bar", { "aria-hidden": "true", class: classes({ alert, partial }) },
    h("span.used", { "--share": share(used, cap) }),
    measured !== undefined && h("span.measured", { "--share": share(measured, cap) }),
    threshold !== undefined && h("span.mark", { "--share": threshold }));
}

// classes returns the names whose values are true.
export const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");

// gauge is a bar under its figures. Without a cap it shows the words in noCap instead. use.name says what is counted.
export function gauge(resource, use, threshold, noCap = "no cap") {
  // Shares that fill a card can leave a few bytes over, which are not worth showing.
  const isFull = use.percent === 100 && !use.over;
  const [used, cap] = isFull ? [amount(resource, use.used), amount(resource, use.cap)] : distinctAmounts(resource, use.used, use.cap);
  const percent = use.over && use.percent === 100 ? ">100%" : `${use.percent}%`;
  return h("span.gauge",
    h("span.figures",
      use.name && h("span.clip.name", { title: use.name }, use.name),
      h("span", use.partial && use.used > 0 && "at least ", h("b", use.partial && use.used === 0 ? "not known" : used), h("span.dim", use.cap === undefined ? ` · ${noCap}` : ` / ${cap}`)),
      use.percent !== undefined && (use.alert ? h("span.warn", `▲ ${percent}`) : h("span.dim", percent)),
      use.measured !== undefined && h("span.unseen", `, measured ${amount(resource, use.measured)}`)),
    bar({ ...use, threshold }));
}

// busy says how much of its request a pod or a team uses. It is a dash if nothing runs.
export function busy({ busyPercent }, runs) {
  if (busyPercent !== undefined) return `${busyPercent}%`;
  return runs ? h("span.dim", "unknown") : "–";
}

// Each tone has a sign of its own, so that none depends on its colour.
export const signs = { good: "✓", warn: "▲", bad: "✕", idle: "◔", borrow: "+", plain: "" };

// states holds the tone and the label of the model's states and reason codes. Any other is shown as it is.
const states = new Map(Object.entries({
  OK: { tone: "good", label: "OK" },
  Ready: { tone: "good", label: "Ready" },
  Running: { tone: "good", label: "Running" },
  Allocated: { tone: "good", label: "Allocated" },
  Pending: { tone: "warn", label: "Pending" },
  Alert: { tone: "warn", label: "Alert" },
  Degraded: { tone: "warn", label: "Degraded" },
  Unpublished: { tone: "warn", label: "No agent yet" },
  Waiting: { tone: "warn", label: "Waiting" },
  Queued: { tone: "warn", label: "Queued" },
  Full: { tone: "bad", label: "Full" },
  Spent: { tone: "bad", label: "Spent" },
  Over: { tone: "bad", label: "Over" },
  Silent: { tone: "bad", label: "Agent silent" },
  NotReady: { tone: "bad", label: "Not ready" },
  AgentSilent: { tone: "bad", label: "Agent silent" },
  UnhealthyGPUs: { tone: "bad", label: "Unhealthy GPU" },
  NodeNotReady: { tone: "bad", label: "Node not ready" },
  GPUNodeNotReady: { tone: "bad", label: "GPUs not ready" },
  NotBacked: { tone: "bad", label: "Not backed" },
  Overlap: { tone: "warn", label: "Selectors overlap" },
  Borrowing: { tone: "borrow", label: "Borrowing" },
  Idle: { tone: "idle", label: "Idle" },
  NoQuota: { tone: "plain", label: "No quota" },
  DevicePlugin: { tone: "plain", label: "Device plugin" },
  OtherOwner: { tone: "plain", label: "Other owner" },
  Unknown: { tone: "plain", label: "State not known" },
}));

export const toneOf = (state) => states.get(state)?.tone ?? "plain";
export const labelOf = (state) => states.get(state)?.label ?? state;
export const stateLabels = [...states.values()].map(({ label }) => label);

export function badge(state, tone = toneOf(state)) {
  return h("span.badge", { class: tone }, signs[tone] && h("span", { "aria-hidden": "true" }, signs[tone]), labelOf(state));
}

// A team keeps its colour for as long as the page is open. Its name is always beside it.
const colours = new Map();
const colourCount = 8;

export function colour(team) {
  if (!colours.has(team)) colours.set(team, `var(--team-${colours.size % colourCount})`);
  return colours.get(team);
}

export function teamLink(team) {
  return h("button.link", { type: "button", "data-team": team, "aria-haspopup": "dialog" }, h("span.swatch", { "--team": colour(team) }), team);
}

export function gpuTeamLink(name) {
  return h("button.link", { type: "button", "data-gputeam": name, "aria-haspopup": "dialog" }, name);
}

// showMore is the button under a list of which only the start is shown.
export function showMore(list, limit, name) {
  if (list.length <= limit) return null;
  return h("button.more", { key: "more", type: "button", "data-more": name }, `Show more (${number(limit)} of ${number(list.length)} shown)`);
}

export function table(name, headings, rows) {
  return h(`table.${name}`, h("thead", h("tr", headings.map((text) => h("th", { scope: "col" }, text)))), h("tbody", rows));
}
