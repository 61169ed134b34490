/* exported Matches */
"use strict";

/** The nodes of a tree whose labels pass a test. */
class Matches {
  /** For each node, how many earlier nodes match, so that asking about a range takes constant time. */
  #before;

  /**
   * @param {CallTree} tree
   * @param {(name: string, kind: Kind) => boolean} test Asked once for each label, not for each node.
   */
  constructor(tree, test) {
    const passes = tree.names.map((name, label) => test(name, tree.kinds[label]));
    this.#before = new Uint32Array(tree.size + 1);
    /** The samples with a match anywhere in their stack, each counted once. */
    this.samples = 0;

    let countedUntil = 0;
    for (let node = 1; node < tree.size; node++) {
      const match = passes[tree.label[node]];
      this.#before[node + 1] = this.#before[node] + Number(match);
      if (match && node >= countedUntil) {
        this.samples += tree.total(node);
        countedUntil = tree.end[node];
      }
    }
  }

  /**
   * Whether any node from `first` up to, but not including, `end` matches.
   * @param {number} first
   * @param {number} end
   */
  within(first, end) {
    return this.#before[end] > this.#before[first];
  }
}
