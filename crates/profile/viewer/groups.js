/* global NO_VALUE, formatCount, heaviestValues, tallyValues */
/* exported Groups */
"use strict";

/** With more, the frames of a label such as a request's id would all be too narrow to show their callees. */
const MOST_GROUPS = 100;

/**
 * A row of a graph that divides the samples by a label: the heaviest values, then all the others together, then the
 * samples that lack it. A value's caption is its number plus that of the model's captions.
 */
class Groups {
  #label;
  #firstCaption;
  #othersCaption;
  #otherValues;
  /** @type {Map<number, number>} The place of each caption in the row. */
  #places = new Map();

  /**
   * @param {Weights} weights
   * @param {Label} label
   */
  constructor(weights, label) {
    this.#label = label;
    this.#firstCaption = weights.model.data.captions.length;
    this.#othersCaption = this.#firstCaption + label.values.length;
    /** One more than the highest caption. */
    this.captionCount = this.#othersCaption + 1;

    const values = heaviestValues(tallyValues(weights, label, weights.samples)).filter((value) => value !== NO_VALUE);
    // One value alone is not worth hiding.
    const shown = values.length === MOST_GROUPS + 1 ? values : values.slice(0, MOST_GROUPS);
    this.#otherValues = values.length - shown.length;
    for (const value of shown) this.#places.set(this.#firstCaption + value, this.#places.size);
    this.#places.set(this.#othersCaption, this.#places.size);
    this.#places.set(this.#firstCaption + NO_VALUE, this.#places.size);
  }

  /** @param {number} sample */
  captionOf(sample) {
    const caption = this.#firstCaption + this.#label.ofSamples[sample];
    return this.#places.has(caption) ? caption : this.#othersCaption;
  }

  /** @param {number} caption */
  has(caption) {
    return this.#places.has(caption);
  }

  /** @param {number} caption */
  place(caption) {
    return this.#places.get(caption) ?? 0;
  }

  /** @param {number} caption */
  name(caption) {
    if (caption !== this.#othersCaption) return this.#label.text(caption - this.#firstCaption);
    return `[${formatCount(this.#otherValues)} other values of ${this.#label.name}]`;
  }

  /** @param {number} caption */
  shortName(caption) {
    if (caption === this.#othersCaption) return this.name(caption);
    return this.#label.shortText(caption - this.#firstCaption);
  }
}
