/* global Groups, NONE */
/* exported CallTree */
"use strict";

/**
 * The samples whose stacks begin with the same captions.
 * @typedef {object} TreeNode
 * @property {number} caption
 * @property {TreeNode | null} parent
 * @property {number} depth
 * @property {number} start Where its samples begin in the tree's order.
 * @property {number} end
 * @property {number} after
 * @property {number} before
 * @property {number} variance
 * @property {TreeNode[] | null} children Null until they are asked for.
 */

/**
 * Stacks merged from the root, or from the leaf. A node is a range of a permutation of the samples, and gets its
 * children by grouping that range on the next caption, so only what is drawn is ever built.
 */
class CallTree {
  #order;
  #unordered;
  #nextCaptions;
  /** For each caption, its place among the children being made. It is indexed by the caption plus 1, to hold `NONE`. */
  #slots;
  /** A comparison's one thread is left out. */
  #firstLevel;
  /** The row below the root, if the samples are grouped by a label. */
  #groups;

  /**
   * @param {Weights} weights
   * @param {string} view `flame` or `inverted`.
   * @param {string} widths
   * @param {Label | undefined} label What to group by.
   */
  constructor(weights, view, widths, label) {
    const { model, samples, whole } = weights;
    this.weights = weights;
    this.model = model;
    this.isInverted = view === "inverted";
    /** @type {(cost: Cost) => number} */
    this.width = widths === "before" ? (cost) => cost.before : (cost) => cost.after;
    /** @type {TreeNode} */
    this.root = { caption: NONE, parent: null, depth: 0, start: 0, end: samples.length, ...whole, children: null };
    this.#order = samples.slice();
    this.#unordered = new Int32Array(samples.length);
    this.#nextCaptions = new Int32Array(samples.length);
    this.#groups = label && new Groups(weights, label);
    this.#slots = new Int32Array((this.#groups?.captionCount ?? model.data.captions.length) + 1).fill(NONE);
    this.#firstLevel = model.isComparison ? 1 : 0;
  }

  /** @param {TreeNode} node */
  name({ caption }) {
    return this.#groups?.has(caption) ? this.#groups.name(caption) : this.model.captionName(caption);
  }

  /** @param {TreeNode} node */
  shortName(node) {
    if (this.#groups?.has(node.caption)) return this.#groups.shortName(node.caption);
    const fn = this.model.captionFunction(node.caption);
    return fn === NONE ? this.name(node) : this.model.shortName(fn);
  }

  /**
   * By name, or widest first if inverted. Groups have an order of their own.
   * @param {TreeNode} node
   */
  children(node) {
    if (node.children) return node.children;
    /** @type {(a: TreeNode, b: TreeNode) => number} */
    const byName = (a, b) => (this.name(a) < this.name(b) ? -1 : 1);
    /** @type {(a: TreeNode, b: TreeNode) => number} */
    const widestFirst = (a, b) => this.width(b) - this.width(a) || byName(a, b);
    node.children = this.#divide(node).filter((child) => child.caption !== NONE);
    const groups = this.#groups;
    if (groups && node.depth === 0) node.children.sort((a, b) => groups.place(a.caption) - groups.place(b.caption));
    else node.children.sort(this.isInverted ? widestFirst : byName);
    return node.children;
  }

  /**
   * The cost of the stacks that end at a node.
   * @param {TreeNode} node
   */
  self(node) {
    const cost = { after: 0, before: 0, variance: 0 };
    for (const sample of this.#samples(node)) {
      if (this.#caption(sample, node.depth) === NONE) this.weights.addTo(cost, sample);
    }
    return cost;
  }

  /**
   * Whether a node or anything below it matches.
   * @param {TreeNode} node
   * @param {Matches} matches
   */
  leadsTo(node, { innermost, outermost }) {
    for (let at = node.start; at < node.end; at++) {
      const sample = this.#order[at];
      if (innermost[sample] === NONE) continue;
      const level = this.#level(sample, node.depth - 1);
      if (this.isInverted ? outermost[sample] <= level : innermost[sample] >= level) return true;
    }
    return false;
  }

  /**
   * The first match on the way that most of the matching samples take, or else the root.
   * @param {Matches} matches
   */
  heaviest(matches) {
    const { after, before } = this.weights;
    let node = this.root;
    while (!matches.hasCaption(node.caption)) {
      let most = 0;
      for (const child of this.children(node)) {
        let sum = 0;
        for (const at of this.#samples(child)) if (matches.innermost[at] !== NONE) sum += after[at] + before[at];
        if (sum > most) {
          node = child;
          most = sum;
        }
      }
      if (most === 0) return this.root;
    }
    return node;
  }

  /** @param {TreeNode} node */
  pathTo(node) {
    const captions = [];
    for (; node.parent; node = node.parent) captions.push(node.caption);
    return captions.reverse().join(".");
  }

  /**
   * Follows a path for as long as it has any width.
   * @param {string} path
   */
  find(path) {
    let node = this.root;
    for (const caption of path.split(".")) {
      const child = this.children(node).find((child) => child.caption === parseInt(caption));
      if (!child || this.width(child) === 0) break;
      node = child;
    }
    return node;
  }

  /** @param {TreeNode} node */
  #samples({ start, end }) {
    return this.#order.subarray(start, end);
  }

  /**
   * The level in a sample's stack, as `Matches` counts them, that comes after a node of some depth.
   * @param {number} sample
   * @param {number} depth
   */
  #level(sample, depth) {
    if (this.#groups) depth--;
    return this.isInverted ? this.model.end[sample] - this.model.start[sample] - depth : depth + this.#firstLevel;
  }

  /**
   * @param {number} sample
   * @param {number} depth
   */
  #caption(sample, depth) {
    if (this.#groups && depth === 0) return this.#groups.captionOf(sample);
    const { model } = this;
    const level = this.#level(sample, depth);
    const at = model.start[sample] + level - 1;
    if (level < this.#firstLevel || at >= model.end[sample]) return NONE;
    return level === 0 ? model.threadCaption[model.thread[sample]] : model.siteCaption[model.steps[at]];
  }

  /**
   * A counting sort of a node's samples. Those that end at it make a part with no caption.
   * @param {TreeNode} parent
   */
  #divide(parent) {
    const { start, end, depth } = parent;
    const order = this.#order;
    const unordered = this.#unordered;
    const captions = this.#nextCaptions;
    const slots = this.#slots;
    /** @type {TreeNode[]} */
    const parts = [];
    // First each part's `end` counts its samples.
    for (let at = start; at < end; at++) {
      const caption = this.#caption(order[at], depth);
      unordered[at] = order[at];
      captions[at] = caption;
      if (slots[caption + 1] === NONE) {
        slots[caption + 1] = parts.length;
        const cost = { after: 0, before: 0, variance: 0 };
        parts.push({ caption, parent, depth: depth + 1, start: 0, end: 0, ...cost, children: null });
      }
      parts[slots[caption + 1]].end++;
    }
    // Then each gets its part of the range, and its `end` moves on as its samples are put there.
    let next = start;
    for (const part of parts) {
      part.start = next;
      next += part.end;
      part.end = part.start;
    }
    for (let at = start; at < end; at++) {
      const part = parts[slots[captions[at] + 1]];
      order[part.end++] = unordered[at];
      this.weights.addTo(part, unordered[at]);
    }
    for (const part of parts) slots[part.caption + 1] = NONE;
    return parts;
  }
}
