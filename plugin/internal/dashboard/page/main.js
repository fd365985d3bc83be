// Follows the plugin's stream of frames, and handles the controls.
import { detail } from "./detail.js";
import { h, patch } from "./dom.js";
import { badge } from "./parts.js";
import { overview } from "./sections.js";

const byId = (id) => document.getElementById(id);
const dialog = byId("detail");

// limits says how much of each list is drawn. Each "Show more" doubles one.
const ui = { filter: "", order: "worst", limits: { quotas: 8, nodes: 96, waiting: 5, pods: 50 }, open: null, tile: null, paused: false };
let frame = {};
let lost = false;
let stream = null;

function status() {
  if (ui.paused) return badge("Paused");
  if (lost || frame.problem) return badge("Out of date", "bad");
  return frame.model ? badge("Live", "good") : badge("Loading");
}

function problem() {
  if (lost) return "The page has lost the plugin. It picks up again once kubectl quotient dashboard runs.";
  return frame.problem && `Out of date since ${new Date(frame.since).toLocaleTimeString()}, and trying again: ${frame.problem}`;
}

function draw() {
  const { model } = frame;
  patch(byId("status"), status());
  patch(byId("pause"), ui.paused ? "Resume" : "Pause");
  patch(byId("problem"), problem() && h("p.banner.bad", problem()));
  if (!model) return;
  patch(byId("where"), [frame.context, model.namespace ? `only the pods and quotas of ${model.namespace}` : "all namespaces"].filter(Boolean).join(" · "));
  const focused = document.activeElement;
  patch(byId("content"), overview(frame, ui));
  if (ui.open) patch(dialog, detail(model, ui));
  // A node's button is replaced when the map changes its form.
  if (!focused.isConnected && focused.dataset.node) {
    document.querySelector(`button[data-node="${CSS.escape(focused.dataset.node)}"]`)?.focus({ preventScroll: true });
  }
}

// follow keeps a stream only while the page is in sight, since a browser allows a site few connections.
function follow() {
  stream?.close();
  if (document.hidden || ui.paused) return;
  const opened = (stream = new EventSource("events"));
  opened.onmessage = (event) => {
    const next = JSON.parse(event.data);
    frame = { ...next, model: next.model ?? frame.model };
    lost = false;
    draw();
  };
  opened.onerror = () => {
    // The browser's own retries stop for good after some errors.
    opened.close();
    setTimeout(() => stream === opened && follow(), 2000);
    lost = true;
    draw();
  };
}

function onClick(event) {
  if (event.target === dialog) return dialog.close();
  const { team, node, more, close } = event.target.closest("[data-team], [data-node], [data-more], [data-close]")?.dataset ?? {};
  if (close !== undefined) return dialog.close();
  if (more) ui.limits[more] *= 2;
  else if (team || node) ui.open = { team, node };
  else return;
  ui.tile = node ?? ui.tile;
  draw();
  if (!more && !dialog.open) dialog.showModal();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && event.target !== byId("search") && !dialog.open) {
    event.preventDefault();
    return byId("search").focus();
  }
  const grid = event.target.closest(".tiles");
  if (!grid) return;
  const tiles = [...grid.children];
  const at = tiles.indexOf(event.target);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const to = tiles[{ ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - columns, ArrowDown: at + columns, Home: 0, End: tiles.length - 1 }[event.key]];
  if (!to) return;
  event.preventDefault();
  ui.tile = to.dataset.node;
  to.focus();
  draw();
}

// stored gives what a call on localStorage does, or nothing where the browser forbids storage.
function stored(call) {
  try {
    return call(localStorage);
  } catch {
    return undefined;
  }
}

const theme = byId("theme");
theme.value = document.documentElement.dataset.theme = stored((s) => s.getItem("theme")) ?? "system";
theme.addEventListener("change", () => {
  document.documentElement.dataset.theme = theme.value;
  stored((s) => s.setItem("theme", theme.value));
});
for (const [id, field] of [["search", "filter"], ["order", "order"]]) {
  ui[field] = byId(id).value; // A browser may restore it on a reload.
  byId(id).addEventListener("input", () => {
    ui[field] = byId(id).value;
    draw();
  });
}
byId("pause").addEventListener("click", () => {
  ui.paused = !ui.paused;
  follow();
  draw();
});
dialog.addEventListener("close", () => {
  if (!dialog.open) ui.open = null;
});
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", follow);
setInterval(draw, 30000); // Ages move on.
follow();
draw();
