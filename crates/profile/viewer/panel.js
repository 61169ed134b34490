/* global NONE, Neighbours, changeOf, describeCost, element, explainCut, formatShare, functionTitle, make,
   reasonOf */
/* exported SidePanel */
"use strict";

const FIRST_ENTRIES = 8;
const MORE_ENTRIES = 50;

/**
 * What an entry of a list says, apart from its figures.
 * @typedef {{fn: number, title: HTMLElement, note?: HTMLElement}} Entry
 */

/** Shows an overview of the profile, or the selected function. */
class SidePanel {
  #store;
  #costs;
  #units;
  #model;

  /**
   * @param {Store} store
   * @param {Units} units
   * @param {Costs} costs
   */
  constructor(store, units, costs) {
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
      ...functions,
      isQuiet ? [make("p", "", "No function's own cost changed by more than noise.")] : [],
      this.#list("lines", "Hottest lines, self", lines, this.#withSource(lines.keys), this.#lineEntry),
      this.#list("cuts", "Cut stacks", total, markers, this.#cutEntry),
    ];
  }

  /** @param {number} fn */
  #details(fn) {
    const { weights, self, total, lines } = this.#costs;
    const { callers, callees, lines: totals } = new Neighbours(weights, fn);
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
      this.#list("lines", "Hot lines, self", lines, this.#withSource(own), this.#lineEntry),
      this.#list("callers", "Callers", callers, callers.keys, this.#functionEntry),
      this.#list("callees", isMarker ? "Cut at" : "Callees", callees, callees.keys, this.#functionEntry),
      this.#list("calls", "Lines with calls, total", totals, this.#withSource(calling), this.#lineEntry),
    ];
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
  #functionEntry = (fn) => ({ fn, title: functionTitle(this.#model, fn) });

  /** @type {(fn: number) => Entry} */
  #cutEntry = (fn) => {
    const marker = this.#model.functionName(fn);
    const title = make("span", "name swatch truncated", reasonOf(marker));
    return { fn, title, note: make("span", "note", explainCut(marker)) };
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
    return { fn, title, note: text ? Object.assign(make("code", "note", text), { title: text }) : undefined };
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

    const { noun } = this.#units;
    const columns = this.#model.isComparison ? ["before", "after", "change"] : [noun];
    const title = make("span", "name", this.#model.isComparison && noun ? `${heading} (${noun})` : heading);
    return [make("section", "", make("h3", "", title, ...columns.map((it) => make("span", "figure", it))), list, more)];
  }

  /**
   * @param {Entry} entry
   * @param {Cost} cost
   */
  #row({ fn, title, note }, cost) {
    const units = this.#units;
    const { whole } = this.#costs.weights;
    const row = make("button", "entry bar", title);
    /** @type {(text: string, className?: string) => void} */
    const figure = (text, className = "") => row.append(make("span", `figure ${className}`, text));
    if (this.#model.isComparison) {
      figure(units.short(cost.before));
      figure(units.short(cost.after));
      figure(units.change(cost), units.trend(cost));
    } else {
      figure(formatShare(cost.after, whole.after), "share");
      figure(units.short(cost.after));
      row.style.setProperty("--share", `${(100 * cost.after) / whole.after}%`);
    }
    if (note) row.append(note);
    row.addEventListener("click", () => this.#store.update({ fn }));
    return row;
  }
}
