/* global changeOf, element, formatShare, functionTitle, make, memoize, watchSize */
/* exported FunctionTable */
"use strict";

const TABLE_ROW_HEIGHT = 24;

/**
 * A column of figures.
 * @typedef {object} Column
 * @property {string} key Its name in the URL.
 * @property {string} title
 * @property {"self" | "total"} tally
 * @property {(cost: Cost) => number} value
 * @property {(cost: Cost, whole: Cost) => HTMLElement} cell
 */

/**
 * @param {Model} model
 * @param {Units} units
 * @param {"self" | "total"} tally
 * @returns {Column[]}
 */
function columnsOf(model, units, tally) {
  const name = tally === "self" ? "Self" : "Total";
  /** @type {(key: string, title: string, value: Column["value"], cell: Column["cell"]) => Column} */
  const column = (key, title, value, cell) => ({ key: tally + key, title: `${name} ${title}`, tally, value, cell });
  /** @type {Column["value"]} */
  const after = (cost) => cost.after;
  /** @type {Column["cell"]} */
  const amount = (cost) => make("span", "", units.short(cost.after));
  if (model.isComparison) {
    return [
      column("-before", "before", (cost) => cost.before, (cost) => make("span", "", units.short(cost.before))),
      column("-after", "after", after, amount),
      column("", "change", changeOf, (cost) => make("span", units.trend(cost), units.change(cost))),
    ];
  }
  const share = column("", "%", after, (cost, whole) => {
    const cell = make("span", "bar", formatShare(cost.after, whole.after));
    cell.style.setProperty("--share", `${(100 * cost.after) / whole.after}%`);
    return cell;
  });
  const columns = [share, column("-amount", model.data.heap.length > 0 ? "" : units.noun, after, amount)];
  if (units.hasCpuTime) {
    columns.push(column("-cpu", "CPU", after, (cost) => make("span", "", units.cpuTime(cost.after))));
  }
  return columns;
}

/** Every function's self and total cost. Only the rows in view exist. */
class FunctionTable {
  #store;
  #model;
  #columns;
  #reveal;
  #scroller = element("table");
  #sort = memoize(this.#sorted.bind(this));
  /** @type {{costs: Costs, rows: number[], selected: number} | null} */
  #shown = null;

  /**
   * @param {Store} store
   * @param {Model} model
   * @param {Units} units
   * @param {() => void} reveal Shows the selected function in the graph.
   */
  constructor(store, model, units, reveal) {
    this.#store = store;
    this.#model = model;
    this.#reveal = reveal;
    this.#columns = [...columnsOf(model, units, "self"), ...columnsOf(model, units, "total")];
    this.#scroller.style.setProperty("--columns", String(this.#columns.length));

    const unit = model.isComparison && units.noun ? ` (figures in ${units.noun})` : "";
    for (const { key, title } of [{ key: "name", title: `Function${unit}` }, ...this.#columns]) {
      const button = make("button", "", title);
      button.addEventListener("click", () => {
        const isSorted = key === this.#sortKey(store.state.sort) && store.state.order === "usual";
        store.update({ sort: key, order: isSorted ? "reversed" : "usual" });
      });
      const heading = element("headings").appendChild(make("span", "", button));
      Object.assign(heading, { id: `sort-${key}`, role: "columnheader", title });
    }
    // The second click of a pair lands on a new element, so `dblclick` is not to be relied on.
    element("rows").addEventListener("click", ({ clientY, detail }) => {
      const { top } = element("rows").getBoundingClientRect();
      const fn = this.#shown?.rows[Math.floor((clientY - top) / TABLE_ROW_HEIGHT)];
      if (fn === undefined) return;
      store.update({ fn });
      if (detail === 2) reveal();
    });
    this.#scroller.addEventListener("scroll", () => this.#fill());
    watchSize(this.#scroller, () => this.#fill());
  }

  hide() {
    this.#scroller.hidden = true;
    this.#shown = null;
  }

  /**
   * @param {Costs} costs
   * @param {Matches | null} matches
   * @param {State} state
   */
  show(costs, matches, { sort, order, fn }) {
    const scroller = this.#scroller;
    const rows = this.#sort(costs, matches, this.#sortKey(sort), order);
    scroller.hidden = false;
    scroller.ariaRowCount = String(rows.length + 1);
    element("rows").style.height = `${rows.length * TABLE_ROW_HEIGHT}px`;
    if (rows !== this.#shown?.rows) scroller.scrollTop = 0;
    if (fn !== this.#shown?.selected && rows.includes(fn)) {
      const top = rows.indexOf(fn) * TABLE_ROW_HEIGHT;
      const room = scroller.clientHeight - element("headings").offsetHeight;
      scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + TABLE_ROW_HEIGHT - room));
    }
    this.#shown = { costs, rows, selected: fn };
    this.#fill();
  }

  /**
   * Says whether the key meant anything.
   * @param {string} key
   */
  press(key) {
    if (!this.#shown?.rows.length) return false;
    const { rows, selected } = this.#shown;
    const page = Math.floor(this.#scroller.clientHeight / TABLE_ROW_HEIGHT) - 2;
    /** @type {Record<string, number>} */
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    if (key in moves) {
      const row = Math.max(0, Math.min(rows.indexOf(selected) + moves[key], rows.length - 1));
      this.#scroller.focus();
      this.#store.update({ fn: rows[row] }, "arrows");
    } else if (key === "Enter") {
      this.#reveal();
    }
    return key in moves || key === "Enter";
  }

  /** @param {string} sort */
  #sortKey(sort) {
    return sort === "name" || this.#columns.some(({ key }) => key === sort) ? sort : "self";
  }

  /**
   * @param {Costs} costs
   * @param {Matches | null} matches
   * @param {string} key
   * @param {string} order `usual` or `reversed`.
   */
  #sorted(costs, matches, key, order) {
    const isReversed = order === "reversed";
    const column = this.#columns.find((column) => column.key === key);
    for (const heading of element("headings").children) heading.ariaSort = null;
    // Figures usually fall, and names rise.
    const isAscending = column ? isReversed : !isReversed;
    element(`sort-${key}`).ariaSort = isAscending ? "ascending" : "descending";

    const entries = costs.total.keys
      .filter((fn) => !matches || matches.functions[fn])
      .map((fn) => ({
        fn,
        value: column ? column.value(costs[column.tally].get(fn)) : 0,
        total: column ? column.value(costs.total.get(fn)) : 0,
        name: this.#model.functionName(fn),
      }))
      .sort((a, b) => b.value - a.value || b.total - a.total || (a.name < b.name ? -1 : 1));
    return (isReversed ? entries.reverse() : entries).map(({ fn }) => fn);
  }

  #fill() {
    if (!this.#shown) return;
    const { costs, rows, selected } = this.#shown;
    const first = Math.max(0, Math.floor(this.#scroller.scrollTop / TABLE_ROW_HEIGHT));
    const inView = rows.slice(first, first + Math.ceil(this.#scroller.clientHeight / TABLE_ROW_HEIGHT) + 1);
    const made = inView.map((fn, at) => {
      const figures = this.#columns.map(({ cell, tally }) => cell(costs[tally].get(fn), costs.weights.whole));
      const row = make("div", "row", functionTitle(this.#model, fn), ...figures);
      for (const cell of row.children) cell.role = "gridcell";
      row.style.top = `${(first + at) * TABLE_ROW_HEIGHT}px`;
      return Object.assign(row, { role: "row", ariaRowIndex: first + at + 2, ariaSelected: fn === selected });
    });
    element("rows").replaceChildren(...made);
  }
}
