// The figures, bars and badges that every section uses.
import { h } from "./dom.js";

const GiB = 2 ** 30;

export const number = (n, places = 0) => n.toLocaleString("en", { maximumFractionDigits: places, roundingMode: "trunc" });
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (list, of) => list.reduce((total, item) => total + (of(item) ?? 0), 0);
export const share = (part, whole) => (part > 0 ? Math.min((100 * part) / whole, 100) : 0);

// amount gives TFlops, bytes or pods by the resource's name, and a dash for what is not known.
export function amount(resource, value) {
  if (value === undefined) return "–";
  if (!resource.endsWith("vram")) return number(value, value >= 100 ? 0 : value >= 1 ? 1 : 3);
  if (value >= 10240 * GiB) return `${number(value / 1024 / GiB, 1)}Ti`;
  return value >= GiB ? `${number(value / GiB, 1)}Gi` : value > 0 ? `${number(value / 2 ** 20, 1)}Mi` : "0";
}

export const both = (tflops, vram) => `${amount("tflops", tflops)} TFlops, ${amount("vram", vram)}`;

// busy is the share of the requested TFlops that is measured, or that of the VRAM where TFlops do not tell.
export function busy({ tflops, vram }) {
  const use = [tflops, vram].find((u) => u.requested > 0 && u.measured !== undefined);
  return use ? `${Math.floor((100 * use.measured) / use.requested)}%` : "–";
}

export const unused = ({ tflops }) => (tflops.measured === undefined ? -1 : Math.max(tflops.requested - tflops.measured, 0));

export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  if (!(minutes >= 1)) return "just now";
  return minutes < 120 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

// bar draws what the text beside it says, so a screen reader skips it.
export const bar = ({ used, cap, measured, threshold, alert }) =>
  h("span.bar", { "aria-hidden": "true", class: cap === undefined ? "open" : alert ? "alert" : undefined },
    cap !== undefined && [
      h("span.used", { "--share": share(used, cap) }),
      measured !== undefined && h("span.measured", { "--share": share(measured, cap) }),
      threshold !== undefined && h("span.mark", { "--share": threshold }),
    ]);

// gauge is a bar under its figures. Without a cap it has the words in noCap instead.
export function gauge(resource, g, threshold, noCap = "no cap") {
  return h("span.gauge",
    h("span.figures",
      h("span", h("b", amount(resource, g.used)), h("span.dim", g.cap === undefined ? ` · ${noCap}` : ` / ${amount(resource, g.cap)}`)),
      g.percent !== undefined && h("span", { class: g.alert ? "warn" : "dim" }, `${g.alert ? "▲ " : ""}${g.percent}%`),
      g.measured !== undefined && h("span.unseen", `, measured ${amount(resource, g.measured)}`)),
    bar({ ...g, threshold }));
}

// Each tone has a sign of its own, so that none depends on its colour.
export const signs = { good: "✓", warn: "▲", bad: "✕", idle: "◔", plain: "" };

const states = new Map(Object.entries({
  OK: ["good", "OK"], Ready: ["good", "Ready"], Running: ["good", "Running"],
  Alert: ["warn", "Alert"], Degraded: ["warn", "Degraded"], Unpublished: ["warn", "No agent yet"], Waiting: ["warn", "Waiting"],
  Full: ["bad", "Full"], Over: ["bad", "Over"], Silent: ["bad", "Agent silent"], NotReady: ["bad", "Not ready"],
  Idle: ["idle", "Idle"], NoQuota: ["plain", "No quota"], DevicePlugin: ["plain", "Device plugin"], OtherOwner: ["plain", "Other owner"],
  Unknown: ["plain", "State not known"],
}));

export const toneOf = (state) => states.get(state)?.[0] ?? "plain";
export const wordsOf = (state) => states.get(state)?.[1] ?? state;
export const severity = (state) => ({ bad: 2, warn: 1 })[toneOf(state)] ?? 0;

export const badge = (state, tone = toneOf(state)) =>
  h("span.badge", { class: tone }, signs[tone] && h("span", { "aria-hidden": "true" }, signs[tone]), wordsOf(state));

// A team keeps its colour for as long as the page is open. Its name is always beside it.
const colours = new Map();
export function colour(team) {
  if (!colours.has(team)) colours.set(team, `var(--team-${colours.size % 8})`);
  return colours.get(team);
}

export const teamLink = (team) =>
  h("button.link", { type: "button", "data-team": team, "aria-haspopup": "dialog" }, h("span.swatch", { "--team": colour(team) }), team);

// more is the button under a list that shows only its start.
export const more = (list, limit, name) =>
  list.length > limit && h("button.more", { key: "more", type: "button", "data-more": name }, `Show more (${number(limit)} of ${number(list.length)} shown)`);

export const table = (name, heads, rows) =>
  h(`table.${name}`, h("thead", h("tr", heads.map((text) => h("th", { scope: "col" }, text)))), h("tbody", rows));
