// Each key of each budget in hours as a burn-down: what is left over its period, its alert threshold, and when it runs out.
import { h } from "./dom.js";
import { cached, searchable } from "./filter.js";
import { hours, utcDay, utcTime } from "./format.js";
import { badge, gpuTeamLink, showMore, teamLink } from "./parts.js";

const dayMs = 86400000;

// budgetsOf returns an item for each key. Its owner is a team's name, or a quota's as NAMESPACE/NAME.
export const budgetsOf = cached((model) => [
  ...model.teams.flatMap((team) => (team.hours ?? []).map((use) => ({ ...use, owner: team.name, team }))),
  ...model.quotas.flatMap((quota) => (quota.hours ?? []).map((use) => ({ ...use, owner: `${quota.namespace}/${quota.name}`, quota }))),
]);

export const budgetName = ({ owner, key }) => `${owner} ${key}`;

const daysByBudget = cached((burns) => new Map(burns.map((burn) => [`${budgetName(burn)} ${burn.start}`, burn.days])));

function outlook({ allowed, spent, end, runsOutAt, quota }) {
  if (allowed === 0) return "It allows no hours of these GPUs.";
  if (spent) return `Spent. It opens again on ${utcTime(end)}.${quota?.enforcement === "Warn" ? " The quota only warns." : ""}`;
  if (runsOutAt) return `With the GPUs held now, it runs out on ${utcTime(runsOutAt)}.`;
  return `With the GPUs held now, it lasts until it starts again on ${utcDay(end)}.`;
}

// chart has the period from left to right, and the whole budget at the top. Without records, only the ends of the line are known.
function chart(budget, days) {
  const [start, end, countedAt] = [budget.start, budget.end, budget.countedAt].map(Date.parse);
  const percent = (part, whole) => Math.round(10 * Math.min(Math.max(whole > 0 ? (100 * part) / whole : 100, 0), 100)) / 10;
  const point = (time, used) => `${percent(time - start, end - start)},${percent(used, budget.allowed)}`;
  const points = [point(start, 0)];
  let used = 0;
  for (const [i, amount] of (days ?? []).entries()) {
    const time = start + (i + 1) * dayMs;
    used += amount;
    if (time < countedAt) points.push(point(time, Math.min(used, budget.used)));
  }
  const now = point(countedAt, budget.used);
  points.push(now);
  const line = (kind, ...through) => h("polyline", { key: kind, class: kind, points: through.join(" ") });
  return h("svg.burn", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    line("area", "0,100", ...points, point(countedAt, Infinity)),
    line("pace", "0,0", "100,100"),
    budget.threshold !== undefined && line("threshold", point(start, budget.threshold), point(end, budget.threshold)),
    budget.runsOutAt && line("forecast", now, point(Date.parse(budget.runsOutAt), budget.allowed)),
    line(days ? "left" : "left guessed", ...points));
}

function stateBadge({ allowed, used, spent, alert, runsOutAt }) {
  if (allowed === 0 && used === 0) return badge("Closed");
  if (spent) return badge("Spent");
  if (alert) return badge("Alert");
  return runsOutAt ? badge("Runs out early", "warn") : badge("OK");
}

function card(budget, days) {
  const { team, quota, key, allowed, used, threshold } = budget;
  return h("li", { key: budgetName(budget), class: budget.spent ? "spent" : "" },
    h("div.about", team ? gpuTeamLink(team.name) : teamLink(quota.namespace), h("span.dim", team ? "team" : `quota ${quota.name}`), stateBadge(budget)),
    h("p.figures",
      h("span.clip.name", { title: key }, key),
      h("span", h("b", hours(Math.max(allowed - used, 0))), h("span.dim", ` left of ${hours(allowed)}`)),
      threshold !== undefined && allowed > 0 && h("small", `alert at ${hours(allowed - threshold)} left`)),
    chart(budget, days),
    h("p.figures", { "aria-hidden": "true" }, h("small", utcDay(budget.start)), h("small", utcDay(budget.end))),
    h("p.outlook", outlook(budget)));
}

const keys = [["left", "hours left"], ["forecast", "forecast"], ["threshold", "alert threshold"], ["pace", "even pace"]];
export const budgetLegend = h("p.legend", { "aria-hidden": "true" }, keys.map(([kind, label]) => h("span", h("i.stroke", { class: kind }), label)));

export function budgetList(budgets, burns, limit) {
  const daysOf = (budget) => burns && daysByBudget(burns).get(`${budgetName(budget)} ${budget.start}`);
  const shown = budgets.slice(0, limit);
  return [
    h("ul.budgets", shown.map((budget) => card(budget, daysOf(budget)))),
    showMore(budgets, limit, "budgets"),
    !shown.every(daysOf) && h("p.hint", { key: "hint" }, "A dotted line joins the start of the period to the present, where this page has no records of the days in between."),
  ];
}

export const searchableBudget = cached((budget, tree) => {
  const names = budget.team && [...tree.paths.get(budget.team.name), ...(budget.team.namespaces ?? [])];
  return searchable({ team: budget.quota?.namespace, names }, "Budgets in GPU-hours", card(budget), budget.alert && "on alert");
});
