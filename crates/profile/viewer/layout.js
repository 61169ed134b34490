/* exported Layout */
"use strict";

/**
 * A rectangle in a row: one node, or a run of siblings each too narrow to draw.
 * @typedef {object} Box
 * @property {number} node The node, or the first of the run.
 * @property {number} end The end of the range of nodes that the box stands for. A run includes its descendants.
 * @property {number} left
 * @property {number} right
 * @property {"ancestor" | "frame" | "run"} role
 */

/** A frame narrower than this many CSS pixels joins a run, which bounds the boxes in a row by the graph's width. */
const MIN_FRAME_WIDTH = 1;

/** The boxes of a flame graph in which one node fills the width. */
class Layout {
  #tree;
  #origin;
  #scale;

  /**
   * @param {CallTree} tree
   * @param {number} focus
   * @param {number} width In CSS pixels.
   */
  constructor(tree, focus, width) {
    this.#tree = tree;
    this.#origin = tree.before[focus];
    this.#scale = width / tree.total(focus);
    /** @type {Box[][]} */
    this.rows = tree.ancestors(focus).map((node) => [{ node, end: node + 1, left: 0, right: width, role: "ancestor" }]);
    this.focusRow = this.rows.length;
    if (tree.total(focus) === 0) return;

    /** @type {Box[]} */
    let row = [{ node: focus, end: focus + 1, left: 0, right: width, role: "frame" }];
    while (row.length > 0) {
      this.rows.push(row);
      row = row.flatMap((box) => (box.role === "frame" ? this.#children(box.node) : []));
    }
  }

  /**
   * The node at a point and the box that holds it, if any.
   * @param {number} row
   * @param {number} x
   */
  hit(row, x) {
    const box = this.rows[row]?.find(({ left, right }) => left <= x && x < right);
    if (!box) return null;
    const { end } = this.#tree;
    let { node } = box;
    while (end[node] < box.end && this.#edge(end[node]) <= x) node = end[node];
    return { node, box };
  }

  /** @param {number} parent */
  #children(parent) {
    const { end } = this.#tree;
    /** @type {Box[]} */
    const boxes = [];
    for (let node = parent + 1; node < end[parent]; node = end[node]) {
      const left = this.#edge(node);
      const right = this.#edge(end[node]);
      const last = boxes.at(-1);
      if (right - left >= MIN_FRAME_WIDTH) {
        boxes.push({ node, end: node + 1, left, right, role: "frame" });
      } else if (last?.role === "run" && last.right - last.left < MIN_FRAME_WIDTH) {
        last.end = end[node];
        last.right = right;
      } else {
        boxes.push({ node, end: end[node], left, right, role: "run" });
      }
    }
    return boxes;
  }

  /** @param {number} node */
  #edge(node) {
    return (this.#tree.before[node] - this.#origin) * this.#scale;
  }
}
