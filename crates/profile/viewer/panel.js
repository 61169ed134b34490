/* global NONE, Neighbours, changeOf, describeCost, element, entryButton, entryHeading, explainCut, functionTitle,
   make, reasonOf, tallyValues, valueTitle, withFilter */
/* exported SidePanel */
"use strict";

const FIRST_ENTRIES = 8;
const MORE_ENTRIES = 50;

/**
 * What an entry of a list says, apart from its figures, and what a click on it does.
 * @typedef {{choose: () => void, title: HTMLElement, note?: HTMLElement}} Entry
 */

/** Shows an overview of the profile, or the selected function. */
class SidePanel {
  #store;
  #costs;
  #units;
  #model;
  #group;

  /**
   * @param {Store} store
   * @param {Units} units
   * @param {Costs} costs
   * @param {Label | undefined} group
   */
  constructor(store, units, costs, group) {
    this.#group = group;
    this.#store = store;
    this.#units = units;
    this.#costs = costs;
    this.#model = costs.weights.model;
  }

  /** @param {number} fn */
  show(fn) {
    const panel = element("panel");
    if (panel.contains(document.activeElement)) panel.focus();
    element("selection").hidden = fn === NONE;
    element("lists").replaceChildren(...(fn === NONE ? this.#overview() : this.#details(fn)).flat());
    panel.scrollTop = 0;
  }

  #overview() {
    const { self, total, lines } = this.#costs;
    const { isComparison, functionKinds } = this.#model;
    const markers = total.keys.filter((fn) => functionKinds[fn] === "truncated");
    /** @param {number} sign */
    const changed = (sign) => self.keys.filter((fn) => sign * this.#model.clearChange(self.get(fn)) > 0);
    const functions = isComparison
      ? [
          this.#list("grew", "Grew most, self", self, changed(1), this.#functionEntry),
          this.#list("shrank", "Shrank most, self", self, changed(-1), this.#functionEntry, -1),
        ]
      : [this.#list("hottest", "Hottest functions, self", self, self.keys, this.#functionEntry)];
    const isQuiet = isComparison && functions.flat().length === 0;
    return [
      this.#values(this.#costs.weights.samples),
      ...functions,
      isQuiet ? [make("p", "", "No function's own cost changed by more than noise.")] : [],
      this.#list("lines", "Hottest lines, self", lines, this.#withSource(lines.keys), this.#lineEntry),
      this.#list("cuts", "Cut stacks", total, markers, this.#cutEntry),
    ];
  }

  /** @param {number} fn */
  #details(fn) {
    const { weights, self, total, lines } = this.#costs;
    const { callers, callees, lines: totals, samples } = new Neighbours(weights, fn);
    element("selection-name").replaceChildren(functionTitle(this.#model, fn, this.#model.functionName(fn)));
    element("selection-figures").replaceChildren(...describeCost(weights, this.#units, total.get(fn), self.get(fn)));

    const isMarker = this.#model.functionKinds[fn] === "truncated";
    const own = lines.keys.filter((line) => this.#model.data.lines[line][0] === fn);
    const calling = totals.keys.filter((line) => {
      const all = totals.get(line);
      const alone = lines.get(line);
      return all.after > alone.after || all.before > alone.before;
    });
    return [
      isMarker ? [make("p", "", explainCut(this.#model.functionName(fn)))] : [],
      this.#values(samples),
      this.#list("lines", "Hot lines, self", lines, this.#withSource(own), this.#lineEntry),
      this.#list("callers", "Callers", callers, callers.keys, this.#functionEntry),
      this.#list("callees", isMarker ? "Cut at" : "Callees", callees, callees.keys, this.#functionEntry),
      this.#list("calls", "Lines with calls, total", totals, this.#withSource(calling), this.#lineEntry),
    ];
  }

  /**
   * The cost of some samples by the label that the graphs are grouped by. A click makes a value a filter.
   * @param {Iterable<number>} samples
   */
  #values(samples) {
    const label = this.#group;
    if (!label) return [];
    const store = this.#store;
    const tally = tallyValues(this.#costs.weights, label, samples);
    return this.#list("values", `By ${label.name}`, tally, tally.keys, (value) => ({
      choose: () => store.update({ where: withFilter(store.state.where, label.name, label.values[value]) }),
      title: valueTitle(label, value),
    }));
  }

  /** @param {number} fn */
  #selecting(fn) {
    return () => this.#store.update({ fn });
  }

  /**
   * These lines, or none if not even a file is known for any. A comparison has no lines.
   * @param {number[]} keys
   */
  #withSource(keys) {
    const { data, isComparison } = this.#model;
    return !isComparison && keys.some((line) => data.lines[line][1] !== null) ? keys : [];
  }

  /** @type {(fn: number) => Entry} */
  #functionEntry = (fn) => ({ choose: this.#selecting(fn), title: functionTitle(this.#model, fn) });

  /** @type {(fn: number) => Entry} */
  #cutEntry = (fn) => {
    const marker = this.#model.functionName(fn);
    const title = make("span", "name swatch truncated", reasonOf(marker));
    return { choose: this.#selecting(fn), title, note: make("span", "note", explainCut(marker)) };
  };

  /** @type {(line: number) => Entry} */
  #lineEntry = (line) => {
    const { lines, files } = this.#model.data;
    const [fn, file, number, text] = lines[line];
    const path = file === null ? "" : files[file];
    let end = `:${number}`;
    if (number === null) end = path ? ", line unknown" : "line unknown";
    const title = make("span", "name", `${path.split("/").at(-1)}${end}`);
    title.title = `${path}${end}\n${this.#model.functionName(fn)}`;
    if (fn !== this.#store.state.fn) title.append(make("small", "", ` ${this.#model.shortName(fn)}`));
    const note = text ? Object.assign(make("code", "note", text), { title: text }) : undefined;
    return { choose: this.#selecting(fn), title, note };
  };

  /**
   * A section, largest cost or growth first, or none if there are no keys.
   * @param {string} id
   * @param {string} heading
   * @param {Tally} tally
   * @param {number[]} keys
   * @param {(key: number) => Entry} entryOf
   * @param {number} direction -1 puts the largest fall first.
   */
  #list(id, heading, tally, keys, entryOf, direction = 1) {
    if (keys.length === 0) return [];
    const ranked = keys.map((key) => ({ key, rank: direction * changeOf(tally.get(key)) }));
    ranked.sort((a, b) => b.rank - a.rank || a.key - b.key);

    const list = Object.assign(make("div", ""), { id });
    const more = make("button", "more");
    const extend = (/** @type {number} */ count) => {
      const next = ranked.slice(list.childElementCount, list.childElementCount + count);
      list.append(...next.map(({ key }) => this.#row(entryOf(key), tally.get(key))));
      more.textContent = `${(ranked.length - list.childElementCount).toLocaleString("en")} more`;
      more.hidden = ranked.length === list.childElementCount;
    };
    more.addEventListener("click", () => extend(MORE_ENTRIES));
    extend(FIRST_ENTRIES);
    return [make("section", "", entryHeading(this.#model, this.#units, heading), list, more)];
  }

  /**
   * @param {Entry} entry
   * @param {Cost} cost
   */
  #row({ choose, title, note }, cost) {
    const row = entryButton(this.#costs.weights, this.#units, title, cost);
    if (note) row.append(note);
    row.addEventListener("click", choose);
    return row;
  }
}
