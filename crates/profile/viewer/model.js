/* global Noise, decodeNumbers, decodeStacks */
/* exported Model, NONE */
"use strict";

/** @typedef {"thread" | "native" | "inlined" | "jit" | "interpreted" | "kernel" | "truncated"} Kind */

/**
 * The profile, as `src/formats/html/data.rs` embeds it. `stacks`, `samples` and `runs` are for `decodeNumbers`.
 * @typedef {object} ProfileData
 * @property {string} title
 * @property {number} seconds How long the recording went on.
 * @property {number} lost Samples that were due but are missing.
 * @property {string[]} caveats What the profile is known to lack.
 * @property {MeasureData} measure
 * @property {{measure: MeasureData, counts: string, timeline: TimelineData | null}[]} heap The measures of a heap that
 *   can be switched between, each with a count for every sample. Empty for any other profile.
 * @property {[name: string, scope: "user" | "kernel" | "truncated" | "thread"][]} functions What tables have rows for.
 * @property {Record<number, string>} shortNames For the functions whose names are long.
 * @property {[fn: number, kind: Kind][]} captions What graphs have boxes for.
 * @property {string[]} files
 * @property {[fn: number, file: number | null, line: number | null, text: string | null][]} lines Null where unknown.
 * @property {[caption: number, line: number | null, ownership: number][]} sites The steps of stacks. The higher its
 *   ownership, the more surely a site is the user's own code.
 * @property {[pid: number, tid: number, caption: number][]} threads
 * @property {string} stacks Stacks of sites, root first, one after another. Each is the number of sites that it
 *   shares with the stack before, the number that follow, and those sites.
 * @property {string} samples Four numbers each: a stack, a thread, 1 if it was waiting, and a count.
 * @property {TimelineData | null} timeline
 * @property {{title: string, scale: number, samples: string, noise: NoiseData} | null} baseline
 */

/**
 * @typedef {object} NoiseData
 * @property {number} falseAlarms The chance that noise is taken for growth.
 * @property {number} runToRun The standard deviation of a run's speed.
 * @property {number} totalVariance That of the change in the total.
 * @property {number[]} variances What each sample adds to that of any other change.
 */

/**
 * @typedef {object} MeasureData
 * @property {string} name
 * @property {string} unit
 * @property {boolean} isHeap
 * @property {number | null} seconds The length of a unit of time.
 * @property {number} period The seconds of CPU time that a sample stands for, or 0.
 * @property {number} parts How many counts make one of what is shown.
 */

/**
 * @typedef {object} TimelineData
 * @property {number} microseconds The length of a slice.
 * @property {number} slices
 * @property {boolean} isLevel A count is what is held in its slice, so those of successive slices do not add up.
 * @property {string} runs Four numbers each: a sample, a first slice, a number of slices, and the count in each.
 */

/** In place of an index. */
const NONE = -1;

/** The profile in flat arrays. In a comparison the baseline's samples follow the others. */
class Model {
  #recorded;

  /** @param {ProfileData} data */
  constructor(data) {
    const { captions, sites, baseline } = data;
    this.data = data;
    this.#recorded = data.measure.name;
    this.isComparison = baseline !== null;
    this.siteCaption = Int32Array.from(sites, ([caption]) => caption);
    this.siteFunction = this.siteCaption.map((caption) => captions[caption][0]);
    this.siteLine = Int32Array.from(sites, ([, line]) => line ?? NONE);
    this.threadCaption = Int32Array.from(data.threads, ([, , caption]) => caption);

    /** @type {Kind[]} A function is inlined only if it is never called. */
    this.functionKinds = data.functions.map(() => "inlined");
    for (const [fn, kind] of captions) if (kind !== "inlined") this.functionKinds[fn] = kind;

    const { steps, starts } = decodeStacks(decodeNumbers(data.stacks));
    const own = decodeNumbers(data.samples);
    const earlier = decodeNumbers(baseline?.samples ?? "");
    const samples = new Float64Array(own.length + earlier.length);
    samples.set(own);
    samples.set(earlier, own.length);
    this.runs = decodeNumbers(data.timeline?.runs ?? "");
    /** The sites of all stacks. A sample's are those from its `start` up to its `end`. */
    this.steps = steps;
    this.size = samples.length / 4;
    this.start = new Int32Array(this.size);
    this.end = new Int32Array(this.size);
    this.thread = new Int32Array(this.size);
    this.waiting = new Uint8Array(this.size);
    /** The site that takes each sample's self cost. */
    this.selfSite = new Int32Array(this.size);
    /** The site whose line does. */
    this.lineSite = new Int32Array(this.size);
    this.after = new Float64Array(this.size);
    this.before = new Float64Array(this.size);
    for (let sample = 0, at = 0; sample < this.size; sample++, at += 4) {
      const stack = samples[at];
      const count = samples[at + 3];
      this.start[sample] = starts[stack];
      this.end[sample] = starts[stack + 1];
      this.thread[sample] = samples[at + 1];
      this.waiting[sample] = samples[at + 2];
      this.#findSelfSites(sample);
      if (baseline && at >= own.length) this.before[sample] = count * baseline.scale;
      else this.after[sample] = count;
    }
    this.variance = baseline ? Float64Array.from(baseline.noise.variances) : new Float64Array(this.size);
    const whole = this.after.reduce((sum, after, sample) => sum + after + this.before[sample], 0);
    this.noise = baseline && new Noise(baseline.noise, whole);
  }

  /** The name of the measure that the page opens with. For a heap with a history, that is what is in use. */
  get firstMeasure() {
    const hasHistory = this.data.heap.some(({ timeline }) => timeline?.isLevel);
    return hasHistory && this.#recorded === "alloc_space" ? "inuse_space" : this.#recorded;
  }

  /** @param {string} measure */
  timelineOf(measure) {
    const view = this.data.heap.find((view) => view.measure.name === measure);
    return view ? view.timeline : this.data.timeline;
  }

  /** @param {string} measure Makes the counts and the timeline those of another measure of a heap. */
  choose(measure) {
    const view = this.data.heap.find((view) => view.measure.name === measure);
    if (!view || view.measure === this.data.measure) return;
    this.data.measure = view.measure;
    this.data.timeline = view.timeline;
    this.after = Float64Array.from(decodeNumbers(view.counts));
    this.runs = decodeNumbers(view.timeline?.runs ?? "");
  }

  /** @param {Cost} cost Gives its change, or 0 if that is within noise. */
  clearChange(cost) {
    return this.noise?.clearChange(cost) ?? 0;
  }

  /** @param {number} fn */
  shortName(fn) {
    return this.data.shortNames[fn] ?? this.functionName(fn);
  }

  /** @param {number} fn */
  functionName(fn) {
    return this.data.functions[fn][0];
  }

  /** @param {number} caption `NONE` is the root of a graph. */
  captionName(caption) {
    return caption === NONE ? "all" : this.functionName(this.data.captions[caption][0]);
  }

  /**
   * @param {number} caption
   * @returns {Kind}
   */
  captionKind(caption) {
    return caption === NONE ? "thread" : this.data.captions[caption][1];
  }

  /** @param {number} caption A thread or a root has no function. */
  captionFunction(caption) {
    return this.captionKind(caption) === "thread" ? NONE : this.data.captions[caption][0];
  }

  /**
   * A wait, an allocation, and a line's self cost go to the innermost of the sites that are most surely the user's
   * own, whether or not its line is known. `src/analysis/ownership.rs` does the same for reports.
   * @param {number} sample
   */
  #findSelfSites(sample) {
    const { sites } = this.data;
    let leaf = NONE;
    let own = NONE;
    let highest = -Infinity;
    for (let at = this.end[sample] - 1; at >= this.start[sample]; at--) {
      const site = this.steps[at];
      if (leaf === NONE) leaf = site;
      const ownership = sites[site][2];
      if (ownership > highest) {
        own = site;
        highest = ownership;
      }
    }
    this.selfSite[sample] = this.waiting[sample] || this.data.measure.isHeap ? own : leaf;
    this.lineSite[sample] = own;
  }
}
