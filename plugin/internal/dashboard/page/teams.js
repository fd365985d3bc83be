// The table of GPUTeams, with a bar for each amount: the guarantee in a frame, and after it what is borrowed.
import { h } from "./dom.js";
import { cached, searchable } from "./filter.js";
import { amount, distinctAmounts, number, phrases, plural, share } from "./format.js";
import { badge, gpuTeamLink, showMore, table } from "./parts.js";

// maxAmounts is how many of a team's amounts the overview draws.
const maxAmounts = 3;

const parts = [["inside", "used of the guarantee"], ["lent", "lent"], ["unused", "unused"], ["borrowed", "borrowed"]];

export const teamLegend = h("p.legend", { "aria-hidden": "true" }, parts.map(([kind, label]) => h("span", h("i.part", { class: kind }), label)));

// teamBar draws what the text beside it says. Its length is the max, or else the sum of its parts.
function teamBar({ guaranteed = 0, max = 0, used, inside, lent, unused, borrowed }) {
  if (used === undefined) return h("span.team-bar.partial", { "aria-hidden": "true" });
  const sizes = { inside, lent, unused, borrowed };
  const length = Math.max(inside + lent + unused + borrowed, max);
  return h("span.team-bar", { "aria-hidden": "true" },
    parts.map(([kind]) => sizes[kind] > 0 && h("i.part", { key: kind, class: kind, "--share": share(sizes[kind], length) })),
    guaranteed > 0 && h("i.frame", { key: "frame", "--share": share(guaranteed, length) }));
}

function amountName({ resource, name }) {
  if (!resource.startsWith("gpus.")) return name === "vram" ? "VRAM" : "TFlops";
  if (name === "any") return "GPUs";
  return name === "other" ? "Other GPUs" : name;
}

function amountGauge(use) {
  const text = (value) => amount(use.resource, value);
  const [used, max] = use.max === undefined ? [text(use.used)] : distinctAmounts(use.resource, use.used, use.max);
  const ifAny = (word) => use[word] > 0 && `${text(use[word])} ${word}`;
  const name = amountName(use);
  return h("div.gauge", { key: use.resource },
    h("span.figures",
      h("span.clip.name", { title: name }, name),
      h("span", h("b", used), h("span.dim", use.guaranteed === undefined ? " used" : ` used · ${text(use.guaranteed)} guaranteed`)),
      max && h("span.dim", `max ${max}`)),
    teamBar(use),
    h("small", phrases(ifAny("borrowed"), ifAny("lent"), ifAny("unused"), ifAny("queued"))));
}

// amountGauges draws the amounts in their order. If it must leave some out, those in use come first.
export function amountGauges(team, limit = Infinity) {
  const more = team.amounts.length - limit;
  const isInUse = (use) => use.used > 0 || use.queued > 0;
  const amounts = more > 0 ? team.amounts.toSorted((a, b) => isInUse(b) - isInUse(a)) : team.amounts;
  return [h("div.amounts", amounts.slice(0, limit).map(amountGauge)), more > 0 && h("small", `and ${number(more)} more, in the team's panel`)];
}

export const isOnAlert = (team) => ["Alert", "Full", "Spent", "Over"].includes(team.state);

export function teamBadges(team) {
  const problems = (team.problems ?? []).filter(({ kind }) => kind !== team.state);
  return [
    !(team.state === "OK" && problems.length > 0) && badge(team.state),
    problems.map(({ kind }) => badge(kind)),
    team.queuedPods > 0 && badge(`${number(team.queuedPods)} queued`),
  ];
}

export function teamRemarks(team) {
  const lines = [
    ...(team.problems ?? []).map(({ message }) => message),
    ...(team.hours ?? []).filter((use) => use.used > 0 && (use.alert || use.spent)).map((use) => `${use.resource} at ${use.percent}%`),
    team.queuedInGuarantee && `The guarantee has room for ${plural(team.queuedInGuarantee, "queued pod")}.`,
  ];
  return lines.map((text) => text && h("small", text));
}

function row(team, path) {
  const depth = path.length - 1;
  return h("tr", { key: team.name },
    h("th", { scope: "row", "--depth": depth, class: depth > 0 ? "child" : "" },
      gpuTeamLink(team.name),
      team.parent && h("span.unseen", ` in ${team.parent}`),
      h("small.clip", team.description ?? team.namespaces?.join(", "))),
    h("td", amountGauges(team, maxAmounts)),
    h("td", teamBadges(team), teamRemarks(team)));
}

export function teamTable(teams, tree, limit) {
  const rows = teams.slice(0, limit).map((team) => row(team, tree.paths.get(team.name)));
  return [table("teams", ["Team", "Guarantee and use", "State"], rows), showMore(teams, limit, "teams")];
}

export const searchableTeam = cached((team, tree) => {
  const path = tree.paths.get(team.name);
  const any = (word) => team.amounts.some((use) => use[word] > 0);
  const codes = [
    team.state !== "OK" && team.state, team.problems?.map(({ kind, reason }) => [kind, reason]),
    isOnAlert(team) && "on alert", any("borrowed") && "borrowing", any("lent") && "lending",
  ];
  return searchable({ names: [...path, ...(team.namespaces ?? [])] }, "Teams", row(team, path), amountGauges(team), team.namespaces, codes);
});
