// The panel of GPU-hours in a month: by day, and by team and model, with what was reserved beside what was measured.
import { h } from "./dom.js";
import { cached, matches, searchable } from "./filter.js";
import { hours, monthName, number, phrases, share, utcTime } from "./format.js";
import { showMore, table } from "./parts.js";

const collator = new Intl.Collator("en", { numeric: true });
const nothing = () => ({ reserved: 0, observed: 0, measured: 0, idle: 0 });

function addDay(total, [, reserved, observed, measured, idle]) {
  total.reserved += reserved;
  total.observed += observed;
  total.measured += measured;
  total.idle += idle;
}

// tally adds up rows, in all and for each day of the month.
function tally(rows, length) {
  const total = { ...nothing(), days: Array.from({ length }, nothing) };
  for (const day of rows.flatMap((row) => row.days)) {
    addDay(total, day);
    addDay(total.days[day[0] - 1], day);
  }
  return total;
}

const searchableRow = cached(({ namespace, teams = [], model }) => searchable({ team: namespace, names: teams }, "GPU-hours", namespace, teams, model));

// linesOf has a line for each team and model. A namespace that had no team has lines of its own.
function linesOf(rows, length) {
  const groups = Map.groupBy(rows, ({ namespace, teams, model }) => JSON.stringify([teams?.[0], !teams && namespace, model]));
  return [...groups].map(([key, members]) => {
    const [{ namespace, teams, model }] = members;
    return { key, name: teams?.[0] ?? namespace, isTeam: Boolean(teams), model, ...tally(members, length) };
  });
}

const ifObserved = (use, measure) => (use.observed > 0 ? hours(use[measure]) : "unknown");
const describe = (use) => phrases(`${hours(use.reserved)} reserved`, use.observed > 0 && `${hours(use.measured)} measured`, use.observed > 0 && `${hours(use.idle)} idle`);

// column draws one day. Its top is what nobody observed, so that such hours do not look unused.
function column(use, most) {
  const part = (kind, value) => value > 0 && h("i", { key: kind, class: kind, "--share": share(value, use.reserved) });
  return h("span.column", { "--share": share(use.reserved, most) },
    part("partial", use.reserved - use.observed), part("idle-hours", use.idle), h("i.used", { key: "used" }), part("measured", use.measured));
}

const mostInADay = (total) => Math.max(...total.days.map((day) => day.reserved));

function dayChart(total, month) {
  const most = mostInADay(total);
  return h("figure.days",
    h("figcaption", h("small", `GPU-hours on each day. The highest is ${hours(most)}.`)),
    h("ol", total.days.map((use, i) => {
      const text = `${i + 1} ${monthName(month)}: ${describe(use)}`;
      return h("li", { title: text }, h("span.plot", { "aria-hidden": "true" }, use.reserved > 0 && column(use, most)), h("small", { "aria-hidden": "true" }, i + 1), h("span.unseen", text));
    })));
}

function row(line, hasTeams) {
  const most = mostInADay(line);
  const cell = (label, ...content) => h("td", { "data-label": label }, content);
  const ofObserved = (measure) => line.observed > 0 && h("span.dim", ` · ${number((100 * line[measure]) / line.observed, 0, "halfExpand")}%`);
  return h("tr", { key: line.key },
    h("th", { scope: "row" }, line.name, hasTeams && !line.isTeam && h("small", "a namespace in no team")),
    cell("Model", h("span.clip", { title: line.model }, line.model)),
    cell("Reserved", h("b", hours(line.reserved)), line.observed > 0 && line.observed < 0.995 * line.reserved && h("small", `${hours(line.observed)} observed`)),
    cell("Measured", ifObserved(line, "measured"), ofObserved("measured")),
    cell("Idle", ifObserved(line, "idle"), ofObserved("idle")),
    h("td", h("span.spark", { "aria-hidden": "true" }, line.days.map((use) => h("span.plot", use.reserved > 0 && column(use, most))))));
}

function monthPicker(page, chosen) {
  const shown = page.months.includes(chosen) ? chosen : page.months[0];
  return h("select", { key: "month", id: "month", "aria-label": "Month", "data-value": shown },
    page.months.map((month) => h("option", { key: month, value: month }, monthName(month))));
}

const keys = [["used", "reserved"], ["measured", "of that, measured work"], ["idle-hours", "idle"], ["partial", "not observed"]];
const legend = h("p.legend", { key: "legend", "aria-hidden": "true" }, keys.map(([kind, label]) => h("span", h("i", { class: kind }), label)));

// summarise keeps its last result, since the page is drawn every second and the records change once a minute.
let last;
function summarise(page, view, filter) {
  if (last?.rows !== page.rows || last.filter !== view.filter) {
    const found = filter.length > 0 ? page.rows.filter((item) => matches(filter, searchableRow(item))) : page.rows;
    last = { rows: page.rows, filter: view.filter, total: tally(found, page.days), lines: linesOf(found, page.days) };
  }
  return last;
}

function body(page, view, filter) {
  const empty = (...content) => h("div.empty", { key: "empty" }, content);
  if (page?.asked !== view.month) return empty(h("p", "Reading the records…"));
  if (page.unavailable) return empty(h("p", `There is no history here, since ${page.unavailable}. Budgets in hours are shown without it.`));
  if (page.rows.length === 0) {
    const isPresent = page.month === page.months[0];
    return !page.problem && empty(h("p", `No use of GPUs is recorded for ${monthName(page.month)}.`, isPresent && " A pod's hours show here within about five minutes."));
  }
  const { total, lines } = summarise(page, view, filter);
  if (lines.length === 0) return empty(h("p", "Nothing here matches the filter."));
  const ranks = { worst: (line) => line.reserved, unused: (line) => (line.observed > 0 ? line.observed - line.measured : -1), name: () => 0 };
  const rank = ranks[view.order];
  const shown = lines.toSorted((a, b) => rank(b) - rank(a) || collator.compare(a.name, b.name) || collator.compare(a.model, b.model));
  const hasTeams = page.rows.some((item) => item.teams);
  const figure = (label, value) => h("div", h("dt", label), h("dd", h("b", value)));
  return [
    h("div.head", { key: "sums" },
      h("dl.sums", figure("Reserved", hours(total.reserved)), figure("Observed", hours(total.observed)), figure("Measured", ifObserved(total, "measured")), figure("Idle", ifObserved(total, "idle"))),
      legend),
    dayChart(total, page.month),
    table("history", ["Team", "Model", "Reserved", "Measured", "Idle", "By day"], shown.slice(0, view.limits.history).map((line) => row(line, hasTeams))),
    showMore(shown, view.limits.history, "history"),
    h("p.hint", { key: "hint" }, page.countedUntil && `Counted up to ${utcTime(page.countedUntil)}. `,
      "Measured and idle hours, and their percentages, are of the hours that an agent observed. ", h("code", "kubectl quotient usage"), " adds users, prices and CSV."),
  ];
}

export function historyPanel(page, view, filter) {
  return h("section.panel", { key: "history", id: "history", "aria-labelledby": "history-title" },
    h("div.head", h("h2", { id: "history-title" }, "GPU-hours"), page?.months.length > 0 && !page.unavailable && monthPicker(page, view.month)),
    h("div", { key: "warnings" },
      page?.problem && h("p.reason", `The records cannot be read just now: ${page.problem}. The page tries again.`),
      page?.warnings?.map((text) => h("p.reason", text))),
    body(page, view, filter));
}
