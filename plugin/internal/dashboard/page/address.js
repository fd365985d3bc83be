// Keeps the view in the page's address, as in #team=vision&filter=idle, so that a reload or a link leads to the same view.

const orders = ["worst", "unused", "name"];
// defaultLimits says how much of each list is drawn. Each "Show more" doubles one.
const defaultLimits = { teams: 12, quotas: 8, nodes: 96, waiting: 5, pods: 50, claims: 8, budgets: 8, history: 10 };

// readAddress returns the view that the address names. Whatever it cannot read has its default.
export function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const limits = {};
  for (const [list, least] of Object.entries(defaultLimits)) {
    const limit = Number(fields.get(`max-${list}`));
    limits[list] = Number.isSafeInteger(limit) ? Math.max(limit, least) : least;
  }
  const order = fields.get("order");
  return {
    team: fields.get("team") ?? "",
    gputeam: fields.get("gputeam") ?? "",
    node: fields.get("node") ?? "",
    month: fields.get("month") ?? "",
    filter: fields.get("filter") ?? "",
    order: orders.includes(order) ? order : orders[0],
    limits,
  };
}

// addressOf returns the address of a view, without the fields that have their defaults.
export function addressOf(view) {
  const fields = new URLSearchParams();
  for (const name of ["team", "gputeam", "node", "month", "filter"]) {
    if (view[name]) fields.set(name, view[name]);
  }
  if (view.order !== orders[0]) fields.set("order", view.order);
  for (const [list, limit] of Object.entries(view.limits)) {
    if (limit !== defaultLimits[list]) fields.set(`max-${list}`, limit);
  }
  return fields.size > 0 ? `#${fields}` : location.pathname;
}
