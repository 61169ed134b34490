/* global NO_VALUE, formatShare, make */
/* exported entryButton, entryHeading, valueTitle */
"use strict";

/**
 * The heading of a list of entries, with the names of its columns.
 * @param {Model} model
 * @param {Units} units
 * @param {string} heading
 */
function entryHeading({ isComparison }, { noun }, heading) {
  const columns = isComparison ? ["before", "after", "change"] : [noun];
  const title = make("span", "name", isComparison && noun ? `${heading} (${noun})` : heading);
  return make("h3", "", title, ...columns.map((column) => make("span", "figure", column)));
}

/**
 * A row of a list: a title, and the figures of its cost.
 * @param {Weights} weights
 * @param {Units} units
 * @param {HTMLElement} title
 * @param {Cost} cost
 */
function entryButton({ model, whole }, units, title, cost) {
  const row = make("button", "entry bar", title);
  /** @type {(text: string, className?: string) => void} */
  const figure = (text, className = "") => row.append(make("span", `figure ${className}`, text));
  if (model.isComparison) {
    figure(units.short(cost.before));
    figure(units.short(cost.after));
    figure(units.change(cost), units.trend(cost));
  } else {
    figure(formatShare(cost.after, whole.after), "share");
    figure(units.short(cost.after));
    row.style.setProperty("--share", `${(100 * cost.after) / whole.after}%`);
  }
  return row;
}

/**
 * @param {Label} label
 * @param {number} value
 */
function valueTitle(label, value) {
  const title = make("span", value === NO_VALUE ? "name lacking" : "name", label.shortText(value));
  title.title = label.text(value);
  return title;
}
