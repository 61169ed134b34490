/* global element, formatCount, formatDuration, formatShare, make */
/* exported showMatched, showTitle, showTotals */
"use strict";

/**
 * Shows what no filter changes: the title and the legend.
 * @param {Model} model
 */
function showTitle({ data, isComparison }) {
  const after = data.title || "Profile";
  const title = data.baseline ? `${data.baseline.title || "Baseline"} → ${after}` : after;
  document.title = `${title} · unspool`;
  element("title").textContent = title;
  element("title").title = title;
  element("caveats").replaceChildren(...data.caveats.map((caveat) => make("li", "", caveat)));
  element("caveats").hidden = data.caveats.length === 0;

  /** @type {Set<string>} */
  const colors = new Set(isComparison ? ["growth", "unchanged", "shrinkage"] : data.captions.map(([, kind]) => kind));
  for (const item of element("legend").querySelectorAll("li")) {
    item.hidden = ![...item.classList].some((name) => colors.has(name));
  }
}

/**
 * @param {Costs} costs
 * @param {Units} units
 */
function showTotals({ weights: { model, whole, isOfRange }, total }, units) {
  const { seconds, lost, baseline } = model.data;
  const list = element("totals");
  list.replaceChildren();
  /** @type {(name: string, value: string) => void} */
  const add = (name, value) => list.append(make("li", "", `${name} `, make("b", "", value)));
  if (baseline) {
    add("Before", units.long(whole.before));
    add("After", units.long(whole.after));
    add("Change", units.describeChange(whole));
    if (baseline.scale !== 1) add("Baseline scaled", `×${Number(baseline.scale.toPrecision(3))}`);
  } else {
    const all = model.after.reduce((a, b) => a + b, 0);
    const markers = total.keys.filter((fn) => model.functionKinds[fn] === "truncated");
    const cut = markers.reduce((sum, fn) => sum + total.get(fn).after, 0);
    // What is held at one time is no part of what is held at the end.
    const isOtherLevel = isOfRange && model.data.timeline?.isLevel;
    const part = whole.after === all || isOtherLevel ? "" : `${units.short(whole.after)} of `;
    const shown = isOtherLevel ? whole.after : all;
    const amount = part + (units.noun === units.name ? units.short(shown) : units.long(shown));
    add(units.name === "samples" ? "Samples" : units.name, amount);
    if (units.hasCpuTime) add("CPU time", units.cpuTime(whole.after));
    if (seconds > 0) add("Duration", formatDuration(seconds));
    if (lost > 0) add("Lost samples", formatCount(lost));
    add("Cut", formatShare(cut, whole.after));
  }
}

/**
 * @param {Weights} weights
 * @param {Units} units
 * @param {string} text What was searched for.
 * @param {Matches | null} matches
 */
function showMatched(weights, units, text, matches) {
  const isInvalid = text !== "" && !matches;
  element("search").ariaInvalid = String(isInvalid);
  if (!matches) {
    element("matched").textContent = isInvalid ? "Not a valid regular expression" : "";
    return;
  }
  const cost = matches.cost(weights);
  const { whole, model } = weights;
  /** @type {(side: "before" | "after") => string} */
  const amount = (side) => `${units.long(cost[side])} (${formatShare(cost[side], whole[side])})`;
  const outcome = model.isComparison ? `${amount("before")} → ${amount("after")}` : amount("after");
  element("matched").textContent = `Matched ${outcome}`;
}
