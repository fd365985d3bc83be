// A quota's use in GPUs: against each of its caps, and by model.
import { h } from "./dom.js";
import { amount, phrases } from "./format.js";
import { gauge } from "./parts.js";

export const gpuResource = (key) => `gpus.${key}`;
const keysOf = (quota) => quota.gpus.keys ?? [];
const modelsOf = (quota) => quota.gpus.models ?? [];

function keyUse(quota, key) {
  const { used, cap } = quota.resources[gpuResource(key)];
  return `${key}: ${amount("gpus", used)} / ${amount("gpus", cap)}`;
}

const modelUse = ({ model, used }) => `${amount("gpus", used)} × ${model}`;

export const modelUses = (quota) => phrases(...modelsOf(quota).map(modelUse));

// gpuCell draws the fullest cap in GPUs. Under it are the other caps, and the models that have none.
export function gpuCell(quota) {
  const [fullest, ...others] = keysOf(quota);
  const uncapped = modelsOf(quota).filter((use) => !use.keys);
  const rest = phrases(...others.map((key) => keyUse(quota, key)), ...uncapped.map(modelUse));
  const drawing = fullest === undefined
    ? gauge("gpus", { used: quota.gpus.used })
    : gauge("gpus", { ...quota.resources[gpuResource(fullest)], name: fullest }, quota.thresholdPercent);
  return [drawing, rest && h("small.clip", { title: rest }, rest)];
}

// gpuLabels returns the resource and the label of each cap in GPUs.
export const gpuLabels = (quota) => keysOf(quota).map((key) => [gpuResource(key), `GPUs: ${key}`]);

export function modelList(quota) {
  const item = ({ model, used, keys }) => h("li.figures", { key: model },
    h("span", model, " ", h("span.dim", keys ? `counts against ${keys.join(", ")}` : !quota.membership && "no cap")),
    h("b", amount("gpus", used)));
  return modelsOf(quota).length > 0 && [h("small", "GPUs by model"), h("ul.models", modelsOf(quota).map(item))];
}

export const modelNames = (quota) => modelsOf(quota).map((use) => use.model);
