// Pods: the list of those that wait, and the table in a side panel.
import { h } from "./dom.js";
import { cached, searchable } from "./filter.js";
import { age, amount, number, phrases, plural, tflopsAndVRAM } from "./format.js";
import { badge, busy, showMore, table, teamLink } from "./parts.js";

export const podName = (pod) => `${pod.namespace}/${pod.name}`;
export const isWaiting = (pod) => pod.state !== "Terminating" && Boolean(pod.reason || pod.resizing);

const request = (pod) => phrases(plural(pod.gpus, "GPU"), pod.models?.join(", "), tflopsAndVRAM(pod.tflops.requested, pod.vram.requested));

function badges(pod) {
  // A pod that runs on a broken card or node must not look well.
  const state = pod.place ? badge("Queued") : badge(pod.state, pod.fault ? "plain" : undefined);
  return [state, pod.fault && badge(pod.fault.reasonCode), pod.resizing && badge("Resizing"), pod.idle && badge("Idle"), pod.countOnly && badge("Count-only")];
}

function whyItWaits(pod) {
  if (pod.place) return `Number ${number(pod.place)} in its team's queue. ${pod.reason}`;
  if (pod.reason) return pod.reason;
  return pod.resizing && `It runs, and its resize waits. ${pod.resizing}`;
}

function measuredUse({ tflops, vram }) {
  if (vram.measured === undefined) return null;
  return tflops.measured === undefined ? amount("vram", vram.measured) : tflopsAndVRAM(tflops.measured, vram.measured);
}

function row(pod, name, node) {
  const details = [phrases(request(pod), node), pod.description, whyItWaits(pod), pod.fault?.message];
  return h("tr", { key: name },
    h("th", { scope: "row" }, name, details.map((text) => text && h("small", text))),
    h("td", { "data-label": "Busy" }, busy(pod, pod.state === "Running"), h("small", measuredUse(pod))),
    h("td", badges(pod)));
}

// podTable lists pods under the names that nameOf returns.
export function podTable(pods, limit, nameOf) {
  const rows = pods.slice(0, limit).map((pod) => row(pod, nameOf(pod), pod.node));
  return h("section", { key: "pods" },
    h("h3", "GPU pods ", h("span.count", pods.length)),
    pods.length > 0 && table("pods", ["Pod", "Busy", "State"], rows),
    showMore(pods, limit, "pods"));
}

function waitingItem(pod) {
  return h("li", { key: podName(pod) },
    h("div.figures", h("span", teamLink(pod.namespace), " / ", h("b", pod.name)), h("small", age(pod.created))),
    h("small", request(pod)),
    pod.description && h("small", pod.description),
    h("p.reason", whyItWaits(pod)));
}

export function waitingList(pods, limit) {
  return [
    h("ul.waiting", pods.slice(0, limit).map(waitingItem)),
    showMore(pods, limit, "waiting"),
    h("p.hint", { key: "hint" }, h("code", "kubectl quotient explain POD"), " says what would fit."),
  ];
}

// inQueueOrder returns the list with each team's queued pods in the order of its queue. Other pods keep their positions.
export function inQueueOrder(pods) {
  const queued = pods.filter((pod) => pod.place).sort((a, b) => b.place - a.place);
  const lastFirst = Map.groupBy(queued, (pod) => pod.namespace);
  return pods.map((pod) => (pod.place ? lastFirst.get(pod.namespace).pop() : pod));
}

export const searchablePod = cached((pod) => {
  const codes = [pod.state, pod.reasonCode, pod.fault && [pod.fault.reasonCode, "at risk"]];
  return searchable({ team: pod.namespace }, row(pod, podName(pod)), codes, isWaiting(pod) && ["Waiting pods", waitingItem(pod)]);
});
