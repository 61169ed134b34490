/* global NO_VALUE, element, entryButton, entryHeading, fillLabelMenu, formatCount, heaviestValues, make, parseWhere,
   tallyValues, valueTitle, withFilter */
/* exported LabelPicker */
"use strict";

/** Typing finds the rest. */
const MOST_LISTED_VALUES = 100;

/** The dialog in which a label and one of its values are chosen as a filter, and the buttons that remove filters. */
class LabelPicker {
  #store;
  #model;
  #units;
  #weigh;
  #dialog = /** @type {HTMLDialogElement} */ (element("picker"));
  #menu = /** @type {HTMLSelectElement} */ (element("picker-label"));
  #text = /** @type {HTMLInputElement} */ (element("picker-text"));
  /** @type {{label: Label, weights: Weights, tally: Tally, ranked: number[]} | null} */
  #listed = null;

  /**
   * @param {Store} store
   * @param {Model} model
   * @param {Units} units
   * @param {(where: string) => Weights} weigh What the selection would be with these filters by label.
   */
  constructor(store, model, units, weigh) {
    this.#store = store;
    this.#model = model;
    this.#units = units;
    this.#weigh = weigh;
    element("filter").hidden = model.labels.size === 0;
    element("filter").addEventListener("click", () => this.#open());
    this.#menu.addEventListener("change", () => this.#rank());
    this.#text.addEventListener("input", () => this.#list());
    this.#dialog.addEventListener("keydown", (event) => this.#press(event));
    // The contents cover the dialog, so a click on the element itself is on its backdrop.
    this.#dialog.addEventListener("click", ({ target }) => {
      if (target === this.#dialog) this.#dialog.close();
    });
  }

  /** @param {string} where */
  showFilters(where) {
    const buttons = [];
    for (const [name, text] of parseWhere(where)) {
      const caption = text === "" ? `[no ${name}]` : `${name}=${text}`;
      const button = make("button", "", make("span", "", caption), "×");
      button.title = `Remove the filter ${caption}`;
      button.addEventListener("click", () => this.#store.update({ where: withFilter(where, name, null) }));
      buttons.push(button);
    }
    element("filters").replaceChildren(...buttons);
    element("filters").hidden = buttons.length === 0;
  }

  #open() {
    const [first] = this.#model.labels.keys();
    fillLabelMenu(this.#menu, this.#model, this.#store.state.group || this.#menu.value || first);
    this.#dialog.showModal();
    this.#rank();
    this.#text.focus();
  }

  #rank() {
    const label = this.#model.labels.get(this.#menu.value);
    if (!label) return;
    // The choice will replace this label's filter, which would hide every other value.
    const weights = this.#weigh(withFilter(this.#store.state.where, label.name, null));
    const tally = tallyValues(weights, label, weights.samples);
    this.#listed = { label, weights, tally, ranked: heaviestValues(tally) };
    this.#text.value = "";
    this.#list();
  }

  #list() {
    if (!this.#listed) return;
    const { label, weights, tally, ranked } = this.#listed;
    const values = matchingValues(label, ranked, this.#text.value);
    const rows = [];
    for (const value of values.slice(0, MOST_LISTED_VALUES)) {
      const row = entryButton(weights, this.#units, valueTitle(label, value), tally.get(value));
      row.addEventListener("click", () => {
        this.#dialog.close();
        this.#store.update({ where: withFilter(this.#store.state.where, label.name, label.values[value]) });
      });
      rows.push(row);
    }
    element("picker-heading").replaceChildren(entryHeading(this.#model, this.#units, "Value"));
    element("picker-values").replaceChildren(...rows);
    element("picker-values").scrollTop = 0;

    let note = "";
    if (rows.length === 0) note = "No value in this selection matches.";
    if (rows.length < values.length) note = `${formatCount(values.length - rows.length)} more. Type to find one.`;
    element("picker-note").textContent = note;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.target === this.#menu) return;
    const stops = [this.#text, ...element("picker-values").querySelectorAll("button")];
    const at = stops.findIndex((stop) => stop === event.target);
    if (event.key === "ArrowDown") stops[at + 1]?.focus();
    else if (event.key === "ArrowUp") stops[at - 1]?.focus();
    else if (event.key === "Enter" && at === 0) stops[1]?.click();
    else if (event.key === "Escape") this.#dialog.close();
    else return;
    event.preventDefault();
  }
}

/**
 * The values that hold some text, in either case. One that is exactly that text comes first, even if it has no cost.
 * @param {Label} label
 * @param {number[]} ranked
 * @param {string} typed
 */
function matchingValues(label, ranked, typed) {
  if (typed === "") return ranked;
  const exact = label.values.indexOf(typed);
  const values = exact > NO_VALUE ? [exact] : [];
  const part = typed.trim().toLowerCase();
  for (const value of ranked) {
    if (value === exact || value === NO_VALUE) continue;
    if (label.shortText(value).toLowerCase().includes(part)) values.push(value);
  }
  return values;
}
