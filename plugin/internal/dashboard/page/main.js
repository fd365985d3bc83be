// Draws the page whenever a frame comes, and handles the controls.
import { addressOf, readAddress } from "./address.js";
import { budgetName, budgetsOf } from "./budgets.js";
import { detail } from "./detail.js";
import { h, patch } from "./dom.js";
import { phrases } from "./format.js";
import { overview } from "./overview.js";
import { badge } from "./parts.js";
import { Records } from "./records.js";
import { Stream } from "./stream.js";
import { chooseWords } from "./words.js";

const byId = (id) => document.getElementById(id);
const dialog = byId("detail");
const stream = new Stream(draw);
const records = new Records(draw);

// view is what the address holds, and the node's tile that the Tab key leads to.
const view = { focusedTile: null };
let paused = false;
// isPageWhole is false while the page may still grow to the position that it was scrolled to before a reload.
let isPageWhole = false;

function statusBadge() {
  if (paused) return badge("Paused");
  if (stream.state === "lost" || stream.frame.problem) return badge("Out of date", "bad");
  return stream.state === "live" && stream.frame.model ? badge("Live", "good") : badge("Loading");
}

function problemBanner() {
  const { problem, since } = stream.frame;
  const banner = (time, text) => h("p.banner.bad", `Out of date since ${new Date(time).toLocaleTimeString()}${text}`);
  if (stream.state === "lost") {
    return banner(since ?? stream.lastHeard, ": the page has lost the plugin. It picks up again once kubectl quotient dashboard runs and is not suspended.");
  }
  return problem && banner(since, `, and trying again: ${problem}`);
}

function draw() {
  const { model, context } = stream.frame;
  patch(byId("status"), statusBadge());
  patch(byId("pause"), paused ? "Resume" : "Pause");
  patch(byId("problem"), problemBanner());
  if (!model) return;

  // A paused page fetches only a month that the user picks.
  const isFollowing = stream.state === "live" && !paused && !document.hidden;
  if (stream.frame.history && (isFollowing || records.page?.asked !== view.month)) records.follow(view.month, budgetsOf(model).map(budgetName).sort().join());
  chooseWords(model);
  const focused = document.activeElement;
  patch(byId("where"), phrases(context, model.namespace ? `only the pods and quotas of ${model.namespace}` : "all namespaces"));
  patch(byId("content"), overview(stream.frame, view, records.page));
  if (!isPageWhole) restoreScrollPosition();
  isPageWhole = !stream.frame.history || records.page !== undefined || scrollY > 0;
  drawSidePanel(model);
  // A node's button is replaced when the map changes between tiles and details.
  if (!focused.isConnected && focused.dataset.node) {
    document.querySelector(`button[data-node="${CSS.escape(focused.dataset.node)}"]`)?.focus({ preventScroll: true });
  }
}

function drawSidePanel(model) {
  if (!view.team && !view.gputeam && !view.node) {
    dialog.close();
    return;
  }
  patch(dialog, detail(model, view));
  if (!dialog.open) dialog.showModal();
  // A link from one panel to another takes the focus away with it.
  if (!dialog.contains(document.activeElement)) dialog.querySelector("[data-close]").focus();
}

// showPanel opens the side panel of a namespace, a GPUTeam or a node, or closes it if none is named. The Back button undoes that.
function showPanel({ team = "", gputeam = "", node = "" } = {}) {
  if (team === view.team && gputeam === view.gputeam && node === view.node) return;
  Object.assign(view, { team, gputeam, node });
  history.pushState(null, "", addressOf(view));
  draw();
}

// changeView changes the view without adding to the browser's history.
function changeView(changes) {
  Object.assign(view, changes);
  draw();
  history.replaceState(null, "", addressOf(view));
}

function followAddress() {
  Object.assign(view, readAddress());
  byId("search").value = view.filter;
  byId("order").value = view.order;
  draw();
}

// updateStream keeps a stream only while the page is in sight, since a browser allows a site few connections.
function updateStream() {
  if (document.hidden || paused) stream.stop();
  else stream.start();
  draw();
}

function onClick(event) {
  const { team, gputeam, node, more, close } = event.target.closest("[data-team], [data-gputeam], [data-node], [data-more], [data-close]")?.dataset ?? {};
  const isOnBackdrop = event.target === dialog;
  if (isOnBackdrop || close !== undefined) {
    showPanel();
  } else if (more) {
    changeView({ limits: { ...view.limits, [more]: 2 * view.limits[more] } });
  } else if (team || gputeam || node) {
    view.focusedTile = node ?? view.focusedTile;
    showPanel({ team, gputeam, node });
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && event.target !== byId("search") && !dialog.open) {
    event.preventDefault();
    byId("search").focus();
  } else if (event.target.closest(".tiles")) {
    moveAmongTiles(event);
  }
}

function moveAmongTiles(event) {
  const grid = event.target.closest(".tiles");
  const tiles = [...grid.children];
  const at = tiles.indexOf(event.target);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, ArrowUp: at - columns, ArrowDown: at + columns, Home: 0, End: tiles.length - 1 };
  const next = tiles[moves[event.key]];
  if (!next) return;
  event.preventDefault();
  view.focusedTile = next.dataset.node;
  next.focus();
  draw();
}

// unlessForbidden returns the result of a call on the browser's storage, or nothing where the browser forbids that.
function unlessForbidden(call) {
  try {
    return call();
  } catch {
    return undefined;
  }
}

// The browser cannot restore the scroll position by itself, since the page is empty until the first frame comes.
function restoreScrollPosition() {
  const saved = unlessForbidden(() => JSON.parse(sessionStorage.getItem("scroll")));
  if (saved?.address === location.href) scrollTo(0, saved.top);
}

function saveScrollPosition() {
  unlessForbidden(() => sessionStorage.setItem("scroll", JSON.stringify({ address: location.href, top: scrollY })));
}

function setTheme(theme) {
  byId("theme").value = theme;
  document.documentElement.dataset.theme = theme;
}

byId("theme").addEventListener("change", ({ target }) => {
  setTheme(target.value);
  unlessForbidden(() => localStorage.setItem("theme", target.value));
});
byId("search").addEventListener("input", ({ target }) => changeView({ filter: target.value }));
byId("order").addEventListener("input", ({ target }) => changeView({ order: target.value }));
byId("content").addEventListener("input", ({ target }) => {
  if (target.id === "month") changeView({ month: target.selectedIndex > 0 ? target.value : "" });
});
byId("pause").addEventListener("click", () => {
  paused = !paused;
  updateStream();
});
// Escape closes the panel. The browser sends "cancel" at once, but only if the user has touched the page; "close" comes later.
dialog.addEventListener("cancel", () => showPanel());
dialog.addEventListener("close", () => {
  if (!dialog.open) showPanel();
});
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", updateStream);
window.addEventListener("popstate", followAddress);
window.addEventListener("beforeunload", saveScrollPosition); // By "pagehide", the banner about the lost stream has moved the page.
setInterval(draw, 30000); // The ages of waiting pods change with no new frame.

history.scrollRestoration = "manual";
setTheme(unlessForbidden(() => localStorage.getItem("theme")) ?? "system");
followAddress();
updateStream();
