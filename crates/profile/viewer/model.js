/* global Label, Noise, decodeNumbers, decodeStacks */
/* exported ACTIVITIES, Model, NONE */
"use strict";

/** @typedef {"label" | "thread" | "native" | "inlined" | "jit" | "interpreted" | "kernel" | "truncated"} Kind */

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
 * @property {LabelData[]} labels
 * @property {string} stacks Stacks of sites, root first, one after another. Each is the number of sites that it
 *   shares with the stack before, the number that follow, and those sites.
 * @property {string} samples Six numbers each: a stack; 1 more than the stack that is left when its runtime is folded
 *   away, or 0 if that is the same; a thread; a set of labels; 1 if it is charged to own code; and a count.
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
 * @property {number | null} seconds The length of a unit of time.
 * @property {number} period The seconds of CPU time that a sample stands for, or 0.
 * @property {number} parts How many counts make one of what is shown.
 */

/**
 * @typedef {object} TimelineData
 * @property {number} microseconds The length of a slice.
 * @property {number} start When the first slice begins, in microseconds. The agent's first interval fills only its end.
 * @property {number} slices
 * @property {boolean} isLevel A count is what is held in its slice, so those of successive slices do not add up.
 * @property {string} runs Four numbers each: a sample, a first slice, a number of slices, and the count in each.
 */

/** In place of an index. */
const NONE = -1;
const NUMBERS_PER_SAMPLE = 6;
/** Each has a button and a colour. A wait is runnable where its thread lacked only a CPU. */
const ACTIVITIES = ["running", "runnable", "waiting"];

/** The profile in flat arrays. In a comparison the baseline's samples follow the others. */
class Model {
  #recorded;
  /** Where each stack starts in `steps`. */
  #starts;
  #stack;
  #foldedStack;
  #isChargedToOwn;
  #isFolded = false;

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
    this.#starts = starts;
    this.size = samples.length / NUMBERS_PER_SAMPLE;
    this.#stack = new Int32Array(this.size);
    this.#foldedStack = new Int32Array(this.size);
    this.start = new Int32Array(this.size);
    this.end = new Int32Array(this.size);
    this.thread = new Int32Array(this.size);
    this.labelSet = new Int32Array(this.size);
    this.#isChargedToOwn = new Uint8Array(this.size);
    /** The site that takes each sample's self cost. */
    this.selfSite = new Int32Array(this.size);
    /** The site whose line does. */
    this.lineSite = new Int32Array(this.size);
    this.after = new Float64Array(this.size);
    this.before = new Float64Array(this.size);
    for (let sample = 0, at = 0; sample < this.size; sample++, at += NUMBERS_PER_SAMPLE) {
      const stack = samples[at];
      const folded = samples[at + 1];
      const count = samples[at + 5];
      this.#stack[sample] = stack;
      this.#foldedStack[sample] = folded === 0 ? stack : folded - 1;
      this.thread[sample] = samples[at + 2];
      this.labelSet[sample] = samples[at + 3];
      this.#isChargedToOwn[sample] = samples[at + 4];
      if (baseline && at >= own.length) this.before[sample] = count * baseline.scale;
      else this.after[sample] = count;
    }
    this.#useStacks(this.#stack);
    this.canFold = this.#stack.some((stack, sample) => stack !== this.#foldedStack[sample]);

    /** @type {Map<string, Label>} By name. */
    this.labels = new Map(data.labels.map((label) => [label.name, new Label(label, this)]));
    /** For each sample, an index into `ACTIVITIES`. */
    this.activity = this.#findActivities();
    /** Those that some sample has. */
    this.activities = ACTIVITIES.filter((_, index) => this.activity.includes(index));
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

  /** @param {boolean} isFolded Gives each sample its stack without the frames of its runtime, or with them. */
  fold(isFolded) {
    if (isFolded === this.#isFolded) return;
    this.#isFolded = isFolded;
    this.#useStacks(isFolded ? this.#foldedStack : this.#stack);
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
   * @param {number} caption Those past the model's own belong to `Groups`.
   * @returns {Kind}
   */
  captionKind(caption) {
    if (caption >= this.data.captions.length) return "label";
    return caption === NONE ? "thread" : this.data.captions[caption][1];
  }

  /** @param {number} caption A thread, a group or a root has no function. */
  captionFunction(caption) {
    const kind = this.captionKind(caption);
    return kind === "thread" || kind === "label" ? NONE : this.data.captions[caption][0];
  }

  /** @param {Int32Array} stacks One for each sample. */
  #useStacks(stacks) {
    for (let sample = 0; sample < this.size; sample++) {
      this.start[sample] = this.#starts[stacks[sample]];
      this.end[sample] = this.#starts[stacks[sample] + 1];
      this.#findSelfSites(sample);
    }
  }

  #findActivities() {
    const activity = new Uint8Array(this.size);
    const state = this.labels.get("state");
    if (!state) return activity;
    const wait = this.labels.get("wait");
    for (let sample = 0; sample < this.size; sample++) {
      if (state.values[state.ofSamples[sample]] !== "waiting") continue;
      const isRunnable = wait?.values[wait.ofSamples[sample]] === "runnable";
      activity[sample] = ACTIVITIES.indexOf(isRunnable ? "runnable" : "waiting");
    }
    return activity;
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
    this.selfSite[sample] = this.#isChargedToOwn[sample] ? own : leaf;
    this.lineSite[sample] = own;
  }
}
