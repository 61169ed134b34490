/* global NONE */
/* exported Costs, Neighbours, heaviestValues, tallyValues */
"use strict";

/** Costs by function, by line or by a label's value. A sample counts once for a key, however deep the recursion. */
class Tally {
  #weights;
  #lastSample;
  #after;
  #before;
  #variance;
  /** @type {number[]} Those with any cost. */
  keys = [];

  /**
   * @param {Weights} weights
   * @param {number} size
   */
  constructor(weights, size) {
    this.#weights = weights;
    this.#lastSample = new Int32Array(size).fill(NONE);
    this.#after = new Float64Array(size);
    this.#before = new Float64Array(size);
    this.#variance = new Float64Array(size);
  }

  /**
   * @param {number} key
   * @param {number} sample All additions of one sample must be made together.
   */
  add(key, sample) {
    if (key === NONE || this.#lastSample[key] === sample) return;
    if (this.#lastSample[key] === NONE) this.keys.push(key);
    this.#lastSample[key] = sample;
    this.#after[key] += this.#weights.after[sample];
    this.#before[key] += this.#weights.before[sample];
    this.#variance[key] += this.#weights.model.variance[sample];
  }

  /**
   * `add` for every function of a sample's stack. This is the viewer's hottest loop.
   * @param {number} sample
   */
  addStack(sample) {
    const { steps, start, end, siteFunction } = this.#weights.model;
    const lastSample = this.#lastSample;
    const after = this.#weights.after[sample];
    const before = this.#weights.before[sample];
    const variance = this.#weights.model.variance[sample];
    for (let at = start[sample], stop = end[sample]; at < stop; at++) {
      const fn = siteFunction[steps[at]];
      const last = lastSample[fn];
      if (last === sample) continue;
      if (last === NONE) this.keys.push(fn);
      lastSample[fn] = sample;
      this.#after[fn] += after;
      if (before > 0) this.#before[fn] += before;
      if (variance > 0) this.#variance[fn] += variance;
    }
  }

  /**
   * @param {number} key
   * @returns {Cost}
   */
  get(key) {
    return { after: this.#after[key], before: this.#before[key], variance: this.#variance[key] };
  }
}

/** The self and total cost of every function, and the self cost of every line. */
class Costs {
  /** @param {Weights} weights */
  constructor(weights) {
    const { data, selfSite, lineSite, siteFunction, siteLine } = weights.model;
    this.weights = weights;
    this.self = new Tally(weights, data.functions.length);
    this.total = new Tally(weights, data.functions.length);
    this.lines = new Tally(weights, data.lines.length);
    for (const sample of weights.samples) {
      if (selfSite[sample] === NONE) continue;
      this.self.add(siteFunction[selfSite[sample]], sample);
      this.lines.add(siteLine[lineSite[sample]], sample);
      this.total.addStack(sample);
    }
  }
}

/** The total cost of one function, by caller, by callee and by line. */
class Neighbours {
  /**
   * @param {Weights} weights
   * @param {number} fn
   */
  constructor(weights, fn) {
    const { data, steps, start, end, siteFunction, siteLine } = weights.model;
    this.callers = new Tally(weights, data.functions.length);
    this.callees = new Tally(weights, data.functions.length);
    this.lines = new Tally(weights, data.lines.length);
    /** @type {number[]} Those that have the function. */
    this.samples = [];
    for (const sample of weights.samples) {
      for (let at = start[sample], last = end[sample] - 1; at <= last; at++) {
        if (siteFunction[steps[at]] !== fn) continue;
        if (this.samples.at(-1) !== sample) this.samples.push(sample);
        this.lines.add(siteLine[steps[at]], sample);
        if (at > start[sample]) this.callers.add(siteFunction[steps[at - 1]], sample);
        if (at < last) this.callees.add(siteFunction[steps[at + 1]], sample);
      }
    }
  }
}

/**
 * The cost of some samples by their values of a label.
 * @param {Weights} weights
 * @param {Label} label
 * @param {Iterable<number>} samples
 */
function tallyValues(weights, { values, ofSamples }, samples) {
  const tally = new Tally(weights, values.length);
  for (const sample of samples) tally.add(ofSamples[sample], sample);
  return tally;
}

/** @param {Tally} tally Gives its keys, by falling cost on both sides of a comparison together. */
function heaviestValues(tally) {
  const ranked = [];
  for (const value of tally.keys) {
    const { after, before } = tally.get(value);
    ranked.push({ value, weight: after + before });
  }
  ranked.sort((a, b) => b.weight - a.weight || a.value - b.value);
  return ranked.map(({ value }) => value);
}
