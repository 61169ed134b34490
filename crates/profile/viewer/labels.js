/* global decodeNumbers */
/* exported Label, NO_VALUE */
"use strict";

/**
 * A label, as `src/formats/html/labels.rs` embeds it.
 * @typedef {object} LabelData
 * @property {string} name
 * @property {string[]} values The first is empty, and stands for not having the label.
 * @property {string} ofThreads For `decodeNumbers`, two numbers each: a thread and its value. A later pair wins.
 * @property {string} ofSets The same for the samples' own sets of labels, which win over their threads'.
 */

/** The value of the samples that lack a label. */
const NO_VALUE = 0;

/** A label of samples, threads or processes. A value is an index into `values`. */
class Label {
  #data;
  #model;
  /** @type {Int32Array | null} */
  #ofSamples = null;
  /** @type {Map<string, string>} For `pid` and `tid`, the name that goes with each number. */
  #threadNames = new Map();

  /**
   * @param {LabelData} data
   * @param {Model} model
   */
  constructor(data, model) {
    this.#data = data;
    this.#model = model;
    this.name = data.name;
    this.values = data.values;
    if (data.name !== "pid" && data.name !== "tid") return;
    for (const [pid, tid, caption] of model.data.threads) {
      const id = String(data.name === "pid" ? pid : tid);
      if (tid === pid || !this.#threadNames.has(id)) this.#threadNames.set(id, model.captionName(caption));
    }
  }

  /** Each sample's value. A label costs no time until this is first asked for. */
  get ofSamples() {
    if (this.#ofSamples) return this.#ofSamples;
    const { size, thread, labelSet } = this.#model;
    const ofThreads = decodePairs(this.#data.ofThreads);
    const ofSets = decodePairs(this.#data.ofSets);
    this.#ofSamples = new Int32Array(size);
    for (let sample = 0; sample < size; sample++) {
      this.#ofSamples[sample] = ofSets.get(labelSet[sample]) ?? ofThreads.get(thread[sample]) ?? NO_VALUE;
    }
    return this.#ofSamples;
  }

  /** @param {number} value Gives its text, for where the label's name is already shown. */
  shortText(value) {
    if (value === NO_VALUE) return `[no ${this.name}]`;
    const threadName = this.#threadNames.get(this.values[value]);
    return threadName ? `${this.values[value]} (${threadName})` : this.values[value];
  }

  /** @param {number} value */
  text(value) {
    return value === NO_VALUE ? this.shortText(value) : `${this.name}=${this.shortText(value)}`;
  }
}

/** @param {string} text */
function decodePairs(text) {
  const numbers = decodeNumbers(text);
  /** @type {Map<number, number>} */
  const pairs = new Map();
  for (let at = 0; at < numbers.length; at += 2) pairs.set(numbers[at], numbers[at + 1]);
  return pairs;
}
