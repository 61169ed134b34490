/* global NONE, formatWhere, parseWhere */
/* exported Store */
"use strict";

/**
 * All that the URL's fragment keeps.
 * @typedef {object} State
 * @property {string} view `flame`, `inverted` or `table`.
 * @property {string} zoom The captions on the way to the frame that fills the flame graph, joined by dots.
 * @property {string} invertedZoom The same for the inverted graph.
 * @property {number} fn The selected function.
 * @property {string} search
 * @property {number} pid
 * @property {number} thread
 * @property {string} activity `all`, or one of `ACTIVITIES`.
 * @property {string} where The filters by label, for `parseWhere`.
 * @property {string} group The name of the label that divides the graphs, or empty.
 * @property {string} runtime `shown` or `folded`.
 * @property {string} measure The name of the one that is shown.
 * @property {string} level What a range of a level shows: `held` at its highest point, or `gained` up to there.
 * @property {number} from The first slice of the range.
 * @property {number} to The slice after its last.
 * @property {string} widths `after` or `before`.
 * @property {string} sort The key of the table's sorted column.
 * @property {string} order `usual` or `reversed`.
 * @property {string} theme `auto`, `light` or `dark`.
 */

/** Every sample has these, but the page leaves one out if they all agree in it. */
const IMPLIED_LABELS = ["thread", "pid", "tid", "state"];

/** Holds the state, and keeps it and the browser's history in step. */
class Store {
  #model;
  /** @type {string | undefined} */
  #gesture;
  /** @type {(state: State) => void} */
  #listener = () => {};

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
    this.defaults = this.#parse("");
    this.state = this.#parse(location.hash.slice(1));
    addEventListener("hashchange", () => {
      this.#gesture = undefined;
      this.state = this.#parse(location.hash.slice(1));
      this.#listener(this.state);
    });
  }

  /** @param {(state: State) => void} listener Is called now and after every change. */
  watch(listener) {
    this.#listener = listener;
    listener(this.state);
  }

  /**
   * @param {Partial<State>} changes
   * @param {string} [gesture] Changes in a row with one gesture, such as typing, are one step for Back.
   */
  update(changes, gesture) {
    const previous = this.#format();
    if (changes.measure && changes.measure !== this.state.measure) {
      // Each measure has slices of its own.
      changes = { ...changes, from: 0, to: this.#model.timelineOf(changes.measure)?.slices ?? 0 };
    }
    const { group = this.state.group, runtime = this.state.runtime } = changes;
    if (group !== this.state.group || runtime !== this.state.runtime) {
      // A zoom is a path, and would lead elsewhere through another label's values or without the runtime's frames.
      changes = { ...changes, zoom: "", invertedZoom: "" };
    }
    this.state = { ...this.state, ...changes };
    const fragment = this.#format();
    if (fragment === previous) return;
    const method = gesture && gesture === this.#gesture ? "replaceState" : "pushState";
    this.#gesture = gesture;
    try {
      history[method](null, "", `${location.href.split("#")[0]}#${fragment}`);
    } catch {
      // Some browsers throw when a held key changes the URL too often. The next change catches up.
    }
    this.#listener(this.state);
  }

  #format() {
    const { where, ...others } = this.state;
    const entries = Object.entries(others);
    const defaults = { ...this.defaults, to: this.#model.timelineOf(this.state.measure)?.slices ?? 0 };
    const changed = entries.filter(([key, value]) => value !== defaults[/** @type {keyof State} */ (key)]);
    const fields = String(new URLSearchParams(changed.map(([key, value]) => [key, String(value)])));
    return fields && where ? `${fields}&${where}` : fields + where;
  }

  /**
   * Whatever makes no sense for this profile takes its default.
   * @param {string} fragment
   * @returns {State}
   */
  #parse(fragment) {
    const { data, isComparison, activities, labels, canFold } = this.#model;
    const fields = new URLSearchParams(fragment);
    /** @type {(key: keyof State, pattern: RegExp) => string} */
    const text = (key, pattern) => fields.get(key)?.match(pattern)?.[0] ?? "";
    /** @type {(key: keyof State, choices: string[]) => string} The first choice is the default. */
    const choice = (key, choices) => choices.find((choice) => choice === fields.get(key)) ?? choices[0];
    /** @type {(key: keyof State, isValid: (value: number) => boolean) => number} */
    const index = (key, isValid) => {
      const value = parseInt(text(key, /^\d+$/));
      return value >= 0 && isValid(value) ? value : NONE;
    };

    const measure = choice("measure", [this.#model.firstMeasure, ...data.heap.map((view) => view.measure.name)]);
    const slices = this.#model.timelineOf(measure)?.slices ?? 0;
    const from = Math.max(index("from", (slice) => slice < slices), 0);
    const to = index("to", (slice) => from < slice && slice <= slices);
    const pid = index("pid", (pid) => data.threads.some((thread) => thread[0] === pid));
    /** @type {(thread: number) => boolean} */
    const isInProcess = (thread) => pid === NONE || data.threads[thread][0] === pid;
    // A label or a value that no sample has stays, so that a link to another profile's request does not show all work.
    const filters = [...parseWhere(fragment)].filter(([name]) => labels.has(name) || !IMPLIED_LABELS.includes(name));
    return {
      view: choice("view", ["flame", "inverted", "table"]),
      zoom: text("zoom", /^[\d.]+$/),
      invertedZoom: text("invertedZoom", /^[\d.]+$/),
      fn: index("fn", (fn) => fn < data.functions.length && data.functions[fn][1] !== "thread"),
      search: fields.get("search") ?? "",
      pid,
      thread: index("thread", (at) => at < data.threads.length && isInProcess(at)),
      activity: activities.length > 1 ? choice("activity", ["all", ...activities]) : "all",
      where: formatWhere(filters),
      group: choice("group", ["", ...labels.keys()]),
      runtime: canFold ? choice("runtime", ["shown", "folded"]) : "shown",
      measure,
      level: choice("level", ["held", "gained"]),
      from,
      to: to === NONE ? slices : to,
      widths: isComparison ? choice("widths", ["after", "before"]) : "after",
      sort: text("sort", /^[a-z-]+$/),
      order: choice("order", ["usual", "reversed"]),
      theme: choice("theme", ["auto", "light", "dark"]),
    };
  }
}
