/* global NONE, element, formatShare, memoize */
/* exported Controls, fillLabelMenu */
"use strict";

/** A menu lists no more, since browsers are slow with a long one. */
const MOST_OPTIONS = 1000;

/** @typedef {{value: number, text: string, count: number}} Choice */

/** The toolbar: views, search, filters and grouping. */
class Controls {
  #model;
  #search = /** @type {HTMLInputElement} */ (element("search"));
  #fillMenus = memoize(this.#fill.bind(this));
  #showGroup = memoize(this.#fillGroupMenu.bind(this));

  /**
   * @param {Store} store
   * @param {Model} model
   */
  constructor(store, model) {
    this.#model = model;
    element("measure").hidden = model.data.heap.length === 0;
    for (const button of element("measure").querySelectorAll("button")) {
      button.hidden = !model.data.heap.some((view) => view.measure.name === button.value);
    }
    element("activity").hidden = model.activities.length < 2;
    for (const button of element("activity").querySelectorAll("button")) {
      button.hidden = button.value !== "all" && !model.activities.includes(button.value);
    }
    element("group").hidden = model.labels.size === 0;
    element("fold").hidden = !model.canFold;
    element("widths").hidden = !model.isComparison;

    for (const button of stateButtons()) {
      button.addEventListener("click", () => store.update({ [button.name]: button.value }));
    }
    this.#search.addEventListener("input", () => store.update({ search: this.#search.value }, "typing"));
    const processMenu = menu("process");
    const threadMenu = menu("thread");
    processMenu.addEventListener("change", () => store.update({ pid: Number(processMenu.value), thread: NONE }));
    threadMenu.addEventListener("change", () => store.update({ thread: Number(threadMenu.value) }));
    menu("group").addEventListener("change", () => store.update({ group: menu("group").value }));
    element("fold").addEventListener("click", () => {
      store.update({ runtime: store.state.runtime === "folded" ? "shown" : "folded" });
    });
  }

  /** @param {State} state */
  show(state) {
    for (const button of stateButtons()) {
      button.ariaPressed = String(state[/** @type {keyof State} */ (button.name)] === button.value);
    }
    if (this.#search.value !== state.search) this.#search.value = state.search;
    this.#fillMenus(this.#model.after, state.pid, state.thread);
    this.#showGroup(state.group);
    element("fold").ariaPressed = String(state.runtime === "folded");
  }

  /** @param {string} group */
  #fillGroupMenu(group) {
    const select = menu("group");
    fillLabelMenu(select, this.#model, group);
    for (const option of select.options) option.text = `By ${option.value}`;
    select.prepend(new Option("No grouping", ""));
    select.value = group;
    select.classList.toggle("active", group !== "");
  }

  /**
   * @param {Float64Array} counts
   * @param {number} pid
   * @param {number} thread
   */
  #fill(counts, pid, thread) {
    const model = this.#model;
    const all = model.data.threads.map(([, tid, caption], value) => {
      return { value, text: `${model.captionName(caption)} ${tid}`, count: 0 };
    });
    for (let sample = 0; sample < model.size; sample++) all[model.thread[sample]].count += counts[sample];
    const whole = all.reduce((sum, { count }) => sum + count, 0);
    // A thread that holds nothing at the end may have held much before.
    const threads = all.filter(({ count }) => count > 0 || model.data.heap.length > 0).sort((a, b) => b.count - a.count);
    const processes = processesOf(model, threads);
    element("process").hidden = processes.length < 2;
    element("thread").hidden = threads.length < 2;
    fillMenu(menu("process"), "All processes", processes, pid, whole);
    const inProcess = threads.filter(({ value }) => pid === NONE || model.data.threads[value][0] === pid);
    fillMenu(menu("thread"), "All threads", inProcess, thread, whole);
  }
}

/**
 * @param {HTMLSelectElement} select
 * @param {string} all
 * @param {Choice[]} choices Busiest first.
 * @param {number} chosen
 * @param {number} whole
 */
function fillMenu(select, all, choices, chosen, whole) {
  const options = choices
    .filter(({ value }, at) => at < MOST_OPTIONS || value === chosen)
    .map(({ value, text, count }) => new Option(`${text} (${formatShare(count, whole)})`, String(value)));
  select.replaceChildren(new Option(all, String(NONE)), ...options);
  select.value = String(chosen);
  select.classList.toggle("active", chosen !== NONE);
}

/**
 * @param {HTMLSelectElement} select
 * @param {Model} model
 * @param {string} chosen
 */
function fillLabelMenu(select, model, chosen) {
  const names = [...model.labels.keys()].filter((name, at) => at < MOST_OPTIONS || name === chosen);
  select.replaceChildren(...names.map((name) => new Option(name, name)));
  select.value = chosen;
}

/** The buttons whose name is a field of the state. */
function stateButtons() {
  return /** @type {NodeListOf<HTMLButtonElement>} */ (document.querySelectorAll("button[name]"));
}

/** @param {string} id */
function menu(id) {
  return /** @type {HTMLSelectElement} */ (element(id));
}

/**
 * A process takes the name of its main thread, or else of its busiest.
 * @param {Model} model
 * @param {Choice[]} threads Busiest first.
 */
function processesOf(model, threads) {
  /** @type {Map<number, Choice & {hasMain: boolean}>} */
  const processes = new Map();
  for (const { value, count } of threads) {
    const [pid, tid, caption] = model.data.threads[value];
    const process = processes.get(pid) ?? { value: pid, text: "", count: 0, hasMain: false };
    if (!process.text || (tid === pid && !process.hasMain)) process.text = `${model.captionName(caption)} ${pid}`;
    process.hasMain ||= tid === pid;
    process.count += count;
    processes.set(pid, process);
  }
  return [...processes.values()].sort((a, b) => b.count - a.count);
}
