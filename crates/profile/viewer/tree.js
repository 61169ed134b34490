/* exported CallTree, ROOT */
"use strict";

/** @typedef {"thread" | "native" | "inlined" | "jit" | "interpreted" | "kernel" | "truncated"} Kind */

/**
 * The profile, as `src/html.rs` embeds it.
 * @typedef {object} ProfileData
 * @property {string} title
 * @property {number} seconds How long the recording went on.
 * @property {number} lost Samples that were due but are missing.
 * @property {string[]} names The name of each label.
 * @property {Kind[]} kinds The kind of each label.
 * @property {number[]} stacks Sorted stacks of labels, root first, one after another. Each is its sample count, the
 *   number of labels that it shares with the stack before, the number of labels that follow, and those labels.
 */

/** The node above every thread. */
const ROOT = 0;

/**
 * Stacks merged by common prefix.
 *
 * A node is an index into parallel arrays, in preorder: its subtree is the range from `node` to `end[node]`, its first
 * child is `node + 1`, and its next sibling is `end[node]`. No walk needs recursion.
 */
class CallTree {
  /** @param {ProfileData} data */
  constructor({ names, kinds, stacks }) {
    this.names = names;
    this.kinds = kinds;
    this.size = 1;
    for (let at = 0; at < stacks.length; at += 3 + stacks[at + 2]) this.size += stacks[at + 2];

    /** An index into `names` and `kinds`, or -1 for the root. */
    this.label = new Int32Array(this.size).fill(-1);
    this.parent = new Uint32Array(this.size);
    this.end = new Uint32Array(this.size);
    /** The samples of all earlier nodes: the node's left edge. A last entry holds the samples of all. */
    this.before = new Float64Array(this.size + 1);

    const open = [ROOT];
    let next = ROOT + 1;
    for (let at = 0; at < stacks.length; ) {
      const count = stacks[at++];
      const shared = stacks[at++];
      const added = stacks[at++];
      for (const node of open.splice(shared + 1)) this.end[node] = next;
      for (const stop = next + added; next < stop; next++) {
        this.label[next] = stacks[at++];
        this.parent[next] = open[open.length - 1];
        this.before[next + 1] = this.before[next];
        open.push(next);
      }
      // Stacks are distinct and sorted, so each ends in the newest node.
      this.before[next] += count;
    }
    for (const node of open) this.end[node] = next;
  }

  /** @param {number} node */
  name(node) {
    return node === ROOT ? "all" : this.names[this.label[node]];
  }

  /**
   * @param {number} node
   * @returns {Kind}
   */
  kind(node) {
    return node === ROOT ? "thread" : this.kinds[this.label[node]];
  }

  /**
   * The samples in a node and all that it calls.
   * @param {number} node
   */
  total(node) {
    return this.before[this.end[node]] - this.before[node];
  }

  /**
   * The samples in the node itself.
   * @param {number} node
   */
  self(node) {
    return this.before[node + 1] - this.before[node];
  }

  /**
   * The nodes above one, root first.
   * @param {number} node
   */
  ancestors(node) {
    const nodes = [];
    for (; node !== ROOT; node = this.parent[node]) nodes.push(this.parent[node]);
    return nodes.reverse();
  }
}
