/* exported Units, changeOf, formatCount, formatDuration, formatShare */
"use strict";

/**
 * An amount of the profile's measure. `before`, and the `variance` of the change, are zero except in a comparison.
 * @typedef {{after: number, before: number, variance: number}} Cost
 */

const COUNT_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const FRACTION_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });

/** @param {number} count A scaled baseline's need not be whole. */
function formatCount(count) {
  return COUNT_FORMAT.format(count < 100 ? count : Math.round(count));
}

/**
 * @param {number} part
 * @param {number} whole
 */
function formatShare(part, whole) {
  if (part === 0) return "0%";
  if (part === whole) return "100%";
  // Rounding must not make some look like none, or most like all.
  const percent = (100 * part) / whole;
  if (percent < 0.01) return "<0.01%";
  return percent > 99.99 && percent < 100 ? ">99.99%" : `${percent.toFixed(2)}%`;
}

/** @param {number} value Is given three significant digits, or all of its whole part. */
function formatDigits(value) {
  return value < 99.95 ? value.toPrecision(3) : formatCount(Math.round(value));
}

/** @param {number} seconds */
function formatDuration(seconds) {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995e-6) return `${formatDigits(seconds * 1e9)} ns`;
  if (seconds < 0.9995e-3) return `${formatDigits(seconds * 1e6)} µs`;
  return seconds < 0.9995 ? `${formatDigits(seconds * 1e3)} ms` : `${formatDigits(seconds)} s`;
}

/** @param {number} bytes */
function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), 4);
  return power < 1 ? `${formatCount(bytes)} B` : `${formatDigits(bytes / 1024 ** power)} ${"KMGT"[power - 1]}iB`;
}

/** @param {Cost} cost A scaled baseline's rounding error is no change. */
function changeOf({ after, before }) {
  return Math.abs(after - before) <= 1e-9 * before ? 0 : after - before;
}

/** Writes amounts of one measure. */
class Units {
  #model;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  get #measure() {
    return this.#model.data.measure;
  }

  get name() {
    return this.#measure.name;
  }

  get hasCpuTime() {
    return this.#measure.period > 0;
  }

  /** What a bare number counts. Empty for times and bytes, which carry a symbol. */
  get noun() {
    const { name, unit, seconds, parts } = this.#measure;
    if (seconds !== null || unit === "bytes") return "";
    return unit === "count" || parts > 1 ? name : unit;
  }

  /** @param {number} count For a column whose heading has the noun. */
  short(count) {
    const { seconds, unit, parts } = this.#measure;
    if (parts > 1) return FRACTION_FORMAT.format(count / parts);
    if (seconds !== null) return formatDuration(count * seconds);
    return unit === "bytes" ? formatBytes(count) : formatCount(count);
  }

  /** @param {number} count */
  long(count) {
    const noun = count === 1 && this.noun === "samples" ? "sample" : this.noun;
    return `${this.short(count)} ${noun}`.trim();
  }

  /** @param {number} count */
  cpuTime(count) {
    return formatDuration(count * this.#measure.period);
  }

  /**
   * @param {number} count
   * @param {number} whole
   */
  describe(count, whole) {
    const cpu = this.hasCpuTime ? `, ${this.cpuTime(count)} CPU` : "";
    return `${this.long(count)} (${formatShare(count, whole)})${cpu}`;
  }

  /** @param {Cost} cost Gives the class that colours its change. */
  trend(cost) {
    const change = this.#model.clearChange(cost);
    if (change === 0) return "noise";
    return change > 0 ? "grew" : "shrank";
  }

  /** @param {Cost} cost A change that is within noise is marked with `~`. */
  change(cost) {
    return `${this.#isNoise(cost) ? "~" : ""}${this.#signed(changeOf(cost))}`;
  }

  /** @param {Cost} cost */
  describeChange(cost) {
    const change = changeOf(cost);
    if (change === 0) return "unchanged";
    const amount = `${this.#signed(change)} ${this.noun}`.trim();
    const noise = this.#isNoise(cost) ? ", within noise" : "";
    if (cost.before === 0 || cost.after === 0) return `${amount} (${change > 0 ? "new" : "gone"})${noise}`;
    return `${amount} (${amount[0]}${((100 * Math.abs(change)) / cost.before).toFixed(1)}%)${noise}`;
  }

  /** @param {Cost} cost */
  #isNoise(cost) {
    return changeOf(cost) !== this.#model.clearChange(cost);
  }

  /** @param {number} change */
  #signed(change) {
    const amount = this.short(Math.abs(change));
    if (change === 0) return amount;
    return change > 0 ? `+${amount}` : `−${amount}`;
  }
}
