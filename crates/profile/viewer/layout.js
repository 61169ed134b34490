/* exported Layout */
"use strict";

/**
 * A rectangle in a row: one node, or a run of siblings each too narrow to draw.
 * @typedef {object} Box
 * @property {TreeNode} node The node, or the widest of the run.
 * @property {TreeNode[] | null} run
 * @property {number} left
 * @property {number} right
 */

/** A frame narrower than this many CSS pixels joins a run, which bounds the boxes in a row by the graph's width. */
const MIN_FRAME_WIDTH = 1;

/** The boxes of a flame graph in which one node fills the width. A node's row is its depth. */
class Layout {
  #scale;
  /** @type {Box[][]} */
  rows = [];

  /**
   * @param {CallTree} tree
   * @param {TreeNode} focus
   * @param {number} width In CSS pixels.
   */
  constructor(tree, focus, width) {
    this.tree = tree;
    this.focus = focus;
    this.#scale = width / tree.width(focus);
    if (tree.width(focus) === 0) return;

    /** @type {(node: TreeNode) => Box[]} */
    const fullRow = (node) => [{ node, run: null, left: 0, right: width }];
    for (let node = focus.parent; node; node = node.parent) this.rows.push(fullRow(node));
    this.rows.reverse();
    let row = fullRow(focus);
    while (row.length > 0) {
      this.rows.push(row);
      row = row.flatMap((box) => (box.run ? [] : this.#children(box)));
    }
  }

  /**
   * @param {number} row
   * @param {number} x
   */
  hit(row, x) {
    return this.rows[row]?.find(({ left, right }) => left <= x && x < right);
  }

  /** @param {TreeNode | null} node */
  boxOf(node) {
    return node ? this.rows[node.depth]?.find((box) => box.node === node) : undefined;
  }

  /**
   * Where an arrow key leads: to the caller, the widest callee, or the next box in the row.
   * @param {Box} box
   * @param {string} key
   */
  neighbour(box, key) {
    const { node } = box;
    if (key === "ArrowUp") return this.boxOf(node.parent);
    if (key === "ArrowDown") {
      const below = this.rows[node.depth + 1]?.filter((box) => box.node.parent === node) ?? [];
      return below.sort((a, b) => this.tree.width(b.node) - this.tree.width(a.node)).at(0);
    }
    const row = this.rows[node.depth];
    return row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
  }

  /** @param {Box} parent */
  #children({ node: parent, left }) {
    const { tree } = this;
    /** @type {Box[]} */
    const boxes = [];
    for (const node of tree.children(parent)) {
      const width = tree.width(node) * this.#scale;
      if (width === 0) continue;
      const last = boxes.at(-1);
      if (width < MIN_FRAME_WIDTH && last?.run && last.right - last.left < MIN_FRAME_WIDTH) {
        last.run.push(node);
        last.right += width;
        if (tree.width(node) > tree.width(last.node)) last.node = node;
      } else {
        boxes.push({ node, run: width < MIN_FRAME_WIDTH ? [node] : null, left, right: left + width });
      }
      left += width;
    }
    return boxes;
  }
}
