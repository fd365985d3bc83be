// Fetches a month of the usage records from the plugin, and again every minute.

const refreshMs = 60000;
const retryMs = 5000;

export class Records {
  // page is the last answer, which may be about another month than the one that is asked for now.
  page;

  #onChange;
  #month;
  #budgets;
  #dueAt = 0;
  #requests = 0;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  // follow fetches a month if that is due. The month is "" for the present one, and budgets changes whenever the set of budgets does.
  follow(month, budgets) {
    if (month === this.#month && budgets === this.#budgets && Date.now() < this.#dueAt) return;
    this.#month = month;
    this.#budgets = budgets;
    this.#dueAt = Date.now() + refreshMs;
    this.#fetch(++this.#requests);
  }

  async #fetch(request) {
    const asked = this.#month;
    let page;
    try {
      page = await (await fetch(`usage?${new URLSearchParams({ month: asked })}`)).json();
    } catch {
      page = { months: [], rows: [], problem: "the plugin does not answer" };
    }
    if (request !== this.#requests) return;
    if (page.problem) {
      this.#dueAt = Date.now() + retryMs;
      setTimeout(this.#onChange, retryMs + 100);
      // The figures from before stay, if they are of the same month.
      if (this.page?.asked === asked) page = { ...this.page, problem: page.problem };
    }
    this.page = { ...page, asked };
    this.#onChange();
  }
}
