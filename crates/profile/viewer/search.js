/* global NONE */
/* exported Matches, search */
"use strict";

/** Some functions, and where they are in each sample's stack. */
class Matches {
  /** @type {Model} */
  #model;

  /**
   * @param {Model} model
   * @param {(fn: number) => boolean} test Asked once for each function and thread name.
   */
  constructor(model, test) {
    const { data, steps, start, end, size } = model;
    this.#model = model;
    /** @type {Uint8Array} */
    this.functions = Uint8Array.from(data.functions, (_, fn) => Number(test(fn)));
    const sites = model.siteFunction.map((fn) => this.functions[fn]);

    /** The level of each sample's innermost match, where its thread is at 0 and its root function at 1. */
    this.innermost = new Int32Array(size).fill(NONE);
    this.outermost = new Int32Array(size).fill(NONE);
    for (let sample = 0; sample < size; sample++) {
      if (!model.isComparison && this.hasCaption(model.threadCaption[model.thread[sample]])) this.#found(sample, 0);
      for (let at = start[sample]; at < end[sample]; at++) {
        if (sites[steps[at]]) this.#found(sample, at - start[sample] + 1);
      }
    }
  }

  /** @param {number} caption */
  hasCaption(caption) {
    // Neither the root nor a group is among these.
    const row = this.#model.data.captions[caption];
    return row !== undefined && this.functions[row[0]] === 1;
  }

  /**
   * The cost of the samples with a match anywhere in their stack, each counted once.
   * @param {Weights} weights
   */
  cost(weights) {
    const cost = { after: 0, before: 0, variance: 0 };
    for (const sample of weights.samples) if (this.innermost[sample] !== NONE) weights.addTo(cost, sample);
    return cost;
  }

  /**
   * @param {number} sample
   * @param {number} level
   */
  #found(sample, level) {
    this.innermost[sample] = level;
    if (this.outermost[sample] === NONE) this.outermost[sample] = level;
  }
}

/**
 * Null if the text is empty or no regular expression. Case matters only if it has a capital letter.
 * @param {Model} model
 * @param {string} text
 */
function search(model, text) {
  if (text === "") return null;
  try {
    const pattern = new RegExp(text, /\p{Lu}/u.test(text.replace(/\\./g, "")) ? "" : "i");
    return new Matches(model, (fn) => pattern.test(model.functionName(fn)));
  } catch (error) {
    if (error instanceof SyntaxError) return null;
    throw error;
  }
}
