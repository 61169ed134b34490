/* global ACTIVITIES, NONE, parseWhere */
/* exported Weights, filterSamples, sumBySlice */
"use strict";

/**
 * For each sample, 1 if it passes the filters.
 * @param {Model} model
 * @param {number} pid
 * @param {number} thread
 * @param {string} activity
 * @param {string} where
 */
function filterSamples(model, pid, thread, activity, where) {
  const threadPasses = model.data.threads.map(([ownPid], index) => {
    return (pid === NONE || pid === ownPid) && (thread === NONE || thread === index);
  });
  const passes = new Uint8Array(model.size);
  for (let sample = 0; sample < model.size; sample++) {
    const ownActivity = ACTIVITIES[model.activity[sample]];
    if (threadPasses[model.thread[sample]] && (activity === "all" || activity === ownActivity)) passes[sample] = 1;
  }
  for (const [name, text] of parseWhere(where)) {
    const label = model.labels.get(name);
    if (!label && text !== "") passes.fill(0);
    if (!label) continue;
    const { ofSamples } = label;
    const value = label.values.indexOf(text);
    for (let sample = 0; sample < model.size; sample++) if (ofSamples[sample] !== value) passes[sample] = 0;
  }
  return passes;
}

/** How much of each sample the filters and the range leave. Every view is computed from this. */
class Weights {
  /**
   * @param {Model} model
   * @param {Uint8Array} passes
   * @param {number} from
   * @param {number} to
   * @param {string} level
   */
  constructor(model, passes, from, to, level) {
    const { timeline } = model.data;
    this.model = model;
    this.after = model.after;
    if (timeline && to - from < timeline.slices) {
      this.after = timeline.isLevel ? levelsInRange(model, passes, from, to, level) : countsInRange(model, from, to);
    }
    this.isOfRange = this.after !== model.after;
    this.before = model.before;
    /** @type {Cost} */
    this.whole = { after: 0, before: 0, variance: 0 };

    const samples = new Int32Array(model.size);
    let length = 0;
    for (let sample = 0; sample < model.size; sample++) {
      if (!passes[sample] || this.after[sample] + this.before[sample] === 0) continue;
      samples[length++] = sample;
      this.addTo(this.whole, sample);
    }
    /** The samples that are left. The counts of the others mean nothing. */
    this.samples = samples.subarray(0, length);
  }

  /**
   * @param {Cost} cost
   * @param {number} sample
   */
  addTo(cost, sample) {
    cost.after += this.after[sample];
    cost.before += this.before[sample];
    cost.variance += this.model.variance[sample];
  }
}

/**
 * What each sample holds where the range is highest, or has gained by then.
 * @param {Model} model
 * @param {Uint8Array} passes
 * @param {number} from
 * @param {number} to
 * @param {string} level
 */
function levelsInRange(model, passes, from, to, level) {
  const [running] = sumBySlice(model, passes);
  let highest = from;
  for (let slice = from; slice < to; slice++) if (running[slice] >= running[highest]) highest = slice;
  const held = countsInRange(model, highest, highest + 1);
  if (level === "held") return held;
  const before = countsInRange(model, from - 1, from);
  return held.map((bytes, sample) => Math.max(0, bytes - before[sample]));
}

/** @typedef {Float64Array[]} SliceSums For each of `ACTIVITIES`, the counts in each slice. */

/**
 * @param {Model} model
 * @param {Uint8Array} passes
 * @returns {SliceSums}
 */
function sumBySlice(model, passes) {
  const slices = model.data.timeline?.slices ?? 0;
  const { runs } = model;
  const sums = ACTIVITIES.map(() => new Float64Array(slices + 1));
  // Each slice first holds how it differs from the one before, so that a long run is no more work than a short one.
  for (let at = 0; at < runs.length; at += 4) {
    const sample = runs[at];
    if (!passes[sample]) continue;
    const firstSlice = runs[at + 1];
    const endSlice = firstSlice + runs[at + 2];
    const countInEach = runs[at + 3];
    const differences = sums[model.activity[sample]];
    differences[firstSlice] += countInEach;
    differences[endSlice] -= countInEach;
  }
  for (const counts of sums) {
    for (let slice = 1; slice <= slices; slice++) counts[slice] += counts[slice - 1];
  }
  return sums;
}

/**
 * @param {Model} model
 * @param {number} from
 * @param {number} to
 */
function countsInRange({ runs, size }, from, to) {
  const counts = new Float64Array(size);
  for (let at = 0; at < runs.length; at += 4) {
    const sample = runs[at];
    const firstSlice = runs[at + 1];
    const endSlice = firstSlice + runs[at + 2];
    const countInEach = runs[at + 3];
    const overlap = Math.min(endSlice, to) - Math.max(firstSlice, from);
    if (overlap > 0) counts[sample] += overlap * countInEach;
  }
  return counts;
}
