// The list of what waits: workloads that have no node, and pods that have one and are held up there.
import { h } from "./dom.js";
import { cached, searchable } from "./filter.js";
import { age, number, phrases, plural } from "./format.js";
import { badge, showMore, teamLink } from "./parts.js";
import { isWaiting, request, whyItWaits } from "./pods.js";
import { namespaceNoun } from "./words.js";

// asWorkload gives a pod the fields of an item of the model's queue.
const asWorkload = cached((pod) => ({ ...pod, kind: "Pod", pods: [pod.name], since: pod.created, reason: whyItWaits(pod) }));

export const allThatWaits = (model) => [...model.queue, ...model.pods.filter((pod) => pod.node && isWaiting(pod)).map(asWorkload)];

export const workloadName = (workload) => `${workload.namespace}/${workload.name}`;

function size({ kind, pods, gang, gangSize }) {
  if (kind === "Pod") return null;
  if (!gang) return `${kind}, ${plural(pods.length, "pod")}`;
  if (!gangSize) return `${kind}, ${plural(pods.length, "pod")} of a gang`;
  return pods.length === gangSize ? `${kind}, a gang of ${number(gangSize)}` : `${kind}, ${number(pods.length)} of a gang of ${number(gangSize)}`;
}

function heldBy({ heldBy = [], otherHolders }) {
  const names = heldBy.map(({ kind, name }) => (kind === "Pod" ? name : `${kind} ${name}`)).join(", ");
  if (!otherHolders) return names && `Held by ${names}`;
  return names ? `Held by ${names} and ${number(otherHolders)} more` : `Held by ${plural(otherHolders, "pod")}`;
}

function item(workload) {
  const holders = heldBy(workload);
  return h("li", { key: `${workload.namespace}/${workload.pods[0]}` },
    h("div.figures", h("span", teamLink(workload.namespace), " / ", h("b", workload.name)), h("small", age(workload.since))),
    h("small", phrases(size(workload), request(workload))),
    workload.description && h("small", workload.description),
    workload.place && h("p.place", badge(workload.reasonCode, "warn"), `Number ${number(workload.place)} in its ${namespaceNoun()}'s queue`),
    h("p.reason", workload.reason),
    holders && h("small.holders", holders));
}

export function waitingList(workloads, limit) {
  return [
    h("ul.waiting", workloads.slice(0, limit).map(item)),
    showMore(workloads, limit, "waiting"),
    h("p.hint", { key: "hint" }, h("code", "kubectl quotient explain POD"), " says what would fit."),
  ];
}

// inQueueOrder returns the list with each team's queued workloads in the order of its queue. The others keep their positions.
export function inQueueOrder(workloads) {
  const queued = workloads.filter((workload) => workload.place).sort((a, b) => b.place - a.place);
  const lastFirst = Map.groupBy(queued, (workload) => workload.namespace);
  return workloads.map((workload) => (workload.place ? lastFirst.get(workload.namespace).pop() : workload));
}

export const searchableWorkload = cached((workload) => {
  const codes = [workload.reasonCode, workload.place && "Queued", workload.state, workload.fault && [workload.fault.reasonCode, "at risk"]];
  const pods = workload.pods.map((name) => `${workload.namespace}/${name}`);
  return searchable({ team: workload.namespace }, "Waiting pods and workloads", item(workload), workloadName(workload), workload.node, pods, codes);
});
