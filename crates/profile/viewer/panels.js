/* global Matches, ROOT */
/* exported describeSamples, element, showDetails, showHeader */
"use strict";

/** The details' distance from the pointer, and their least distance from the window's edge. */
const POINTER_GAP = 14;
const WINDOW_MARGIN = 8;

// Text from the profile reaches the page as text nodes alone, never as markup.

/** @param {string} id */
function element(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {number} count */
function formatCount(count) {
  return count.toLocaleString("en");
}

/**
 * @param {number} part
 * @param {number} whole
 */
function formatShare(part, whole) {
  if (part === 0) return "0%";
  if (part === whole) return "100%";
  // Rounding must not make some look like none, or most like all.
  const percent = (100 * part) / whole;
  if (percent < 0.01) return "<0.01%";
  return percent > 99.99 ? ">99.99%" : `${percent.toFixed(2)}%`;
}

/** @param {number} seconds */
function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(2)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/**
 * @param {CallTree} tree
 * @param {number} count
 */
function describeSamples(tree, count) {
  return `${formatCount(count)} ${count === 1 ? "sample" : "samples"} (${formatShare(count, tree.total(ROOT))})`;
}

/**
 * @param {ProfileData} data
 * @param {CallTree} tree
 */
function showHeader(data, tree) {
  const title = data.title || "Profile";
  document.title = `${title} · unspool`;
  element("title").textContent = element("title").title = title;

  const samples = tree.total(ROOT);
  const cut = new Matches(tree, (_, kind) => kind === "truncated").samples;
  const totals = [
    ["Samples", formatCount(samples)],
    ["Duration", formatDuration(data.seconds)],
    ["Lost", formatCount(data.lost)],
    ["Truncated", formatShare(cut, samples)],
  ];
  for (const [name, value] of totals) {
    const figure = document.createElement("b");
    figure.textContent = value;
    element("totals").appendChild(document.createElement("li")).append(`${name} `, figure);
  }
  element("empty").hidden = samples > 0;
}

/**
 * Shows a node's figures beside the pointer, or hides them.
 * @param {CallTree} tree
 * @param {number | null} node
 * @param {number} x
 * @param {number} y
 */
function showDetails(tree, node, x, y) {
  const details = element("details");
  details.hidden = node === null;
  if (node === null) return;
  element("details-name").textContent = tree.name(node);
  element("details-total").textContent = describeSamples(tree, tree.total(node));
  element("details-self").textContent = describeSamples(tree, tree.self(node));
  element("details-kind").textContent = node === ROOT ? "every thread" : tree.kind(node);

  const { offsetWidth: width, offsetHeight: height } = details;
  const fitsBelow = y + POINTER_GAP + height + WINDOW_MARGIN <= innerHeight;
  details.style.left = `${Math.min(x + POINTER_GAP, innerWidth - width - WINDOW_MARGIN)}px`;
  details.style.top = `${Math.max(fitsBelow ? y + POINTER_GAP : y - POINTER_GAP - height, WINDOW_MARGIN)}px`;
}
