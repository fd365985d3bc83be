// The table of pods in a side panel.
import { h } from "./dom.js";
import { cached, searchable } from "./filter.js";
import { amount, number, phrases, plural, tflopsAndVRAM } from "./format.js";
import { badge, busy, showMore, table } from "./parts.js";
import { namespaceNoun } from "./words.js";

export const podName = (pod) => `${pod.namespace}/${pod.name}`;
export const isWaiting = (pod) => pod.state !== "Terminating" && Boolean(pod.reason || pod.resizing);

export const request = (pod) => {
  if (pod.gpus === 0) return "GPUs by ResourceClaims";
  return phrases(plural(pod.gpus, "GPU"), pod.models?.join(", "), tflopsAndVRAM(pod.tflops.requested, pod.vram.requested));
};

function badges(pod) {
  // A pod that runs on a broken card or node must not look well.
  const state = pod.place ? badge("Queued") : badge(pod.state, pod.fault ? "plain" : undefined);
  return [
    state, pod.borrowing && badge("Borrowing"), pod.fault && badge(pod.fault.reasonCode),
    pod.resizing && badge("Resizing"), pod.idle && badge("Idle"), pod.countOnly && badge("Count-only"),
  ];
}

export function whyItWaits(pod) {
  if (pod.place) return `Pod ${number(pod.place)} in its ${namespaceNoun()}'s queue. ${pod.reason}`;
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

export const searchablePod = cached((pod) => {
  const codes = [pod.state, pod.reasonCode, pod.fault && [pod.fault.reasonCode, "at risk"]];
  return searchable({ team: pod.namespace }, row(pod, podName(pod)), codes, isWaiting(pod) && "Waiting pods");
});
