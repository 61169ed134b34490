// A measure over time, stacked by the values of a label, with a range that can be dragged out.

/**
 * What `/api/series` answers.
 * @typedef {object} Series
 * @property {number} start In seconds since 1970.
 * @property {number} step
 * @property {number[]} covered
 * @property {{value: string | null, seconds?: number[], amounts?: number[]}[]} values Seconds are for CPU time.
 */

/** @typedef {{name: string, unit: string, is_level: boolean}} Measure As `/api/measures` lists it. */

/** @typedef {[from: number, to: number]} Range In seconds since 1970. */

const COLORS = ["#e8833a", "#4c8fe0", "#3fae7f", "#a374e0", "#d9b425", "#e0607e", "#35b3c2", "#9c7a54"];
const REST = "#98a1ae";
/** The margins around the bars, in CSS pixels. */
const LEFT = 68;
const TOP = 8;
const BOTTOM = 20;
/** The seconds that may lie between two marks on the axis of time. */
const TICKS = [1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 7 * 86400];

/**
 * @param {Series} series
 * @param {number} index
 */
export function colorOf(series, index) {
  return series.values[index].value === null ? REST : COLORS[index % COLORS.length];
}

/** @param {Series["values"][number]} row */
export function amountsOf(row) {
  return row.seconds ?? row.amounts ?? [];
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * A level, or else a rate. CPU time for each second is a number of CPUs.
 * @param {number} height
 * @param {Measure} measure
 */
export function formatHeight(height, { name, unit, is_level }) {
  if (name === "samples") return height.toPrecision(2);
  const power = Math.max(0, Math.min(Math.floor(Math.log2(height) / 10), 4));
  const symbol = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  const text = unit === "bytes" ? `${COMPACT.format(height / 1024 ** power)} ${symbol}` : COMPACT.format(height);
  return is_level ? text : `${text}/s`;
}

export class Chart {
  /** @type {Measure} */
  measure = { name: "samples", unit: "count", is_level: false };
  #svg;
  /** @type {Series | null} */
  #series = null;
  /** @type {{selected: Range | null, baseline: Range | null}} */
  #marks = { selected: null, baseline: null };

  /**
   * @param {Element} svg
   * @param {(range: Range | null) => void} selected
   */
  constructor(svg, selected) {
    this.#svg = svg;
    new ResizeObserver(() => this.#draw()).observe(svg);
    /** @type {MouseEvent | null} */
    let pressed = null;
    /** @param {MouseEvent} event */
    const drag = (event) => {
      if (!pressed || !this.#series) return;
      const first = Math.min(this.#stepAt(pressed), this.#stepAt(event));
      const last = Math.max(this.#stepAt(pressed), this.#stepAt(event));
      const { start, step } = this.#series;
      // A click selects everything again.
      const isClick = Math.abs(event.clientX - pressed.clientX) < 3;
      this.#marks.selected = isClick ? null : [start + first * step, start + (last + 1) * step];
      this.#draw();
    };
    svg.addEventListener("pointerdown", (event) => {
      pressed = /** @type {MouseEvent} */ (event);
    });
    addEventListener("pointermove", drag);
    addEventListener("pointerup", (event) => {
      drag(event);
      if (pressed) selected(this.#marks.selected);
      pressed = null;
    });
  }

  /**
   * @param {Series} series
   * @param {Range | null} selected
   * @param {Range | null} baseline
   */
  show(series, selected, baseline) {
    this.#series = series;
    this.#marks = { selected, baseline };
    this.#draw();
  }

  /** @param {MouseEvent} event */
  #stepAt({ clientX }) {
    const { left, width } = this.#svg.getBoundingClientRect();
    const count = this.#series?.covered.length ?? 1;
    return Math.min(count - 1, Math.max(0, Math.floor(((clientX - left - LEFT) / (width - LEFT)) * count)));
  }

  /**
   * @param {string} tag
   * @param {Record<string, string | number>} attributes
   */
  #add(tag, attributes, text = "") {
    const node = this.#svg.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
    node.textContent = text;
  }

  #draw() {
    const series = this.#series;
    this.#svg.replaceChildren();
    if (!series?.covered.length) return;
    const { width, height } = this.#svg.getBoundingClientRect();
    const { start, step, covered, values } = series;
    const length = step * covered.length;
    // A step in which the agent ran only briefly would otherwise look quiet, or show its few samples as a spike.
    const divisor = (/** @type {number} */ at) => (this.measure.is_level ? 1 : Math.max(covered[at], step / 4));
    const busy = values.map((row) => amountsOf(row).map((amount, at) => amount / divisor(at)));
    const peak = Math.max(0.01, ...covered.map((_, at) => busy.reduce((sum, row) => sum + row[at], 0)));
    const x = (/** @type {number} */ time) => LEFT + Math.min(1, Math.max(0, (time - start) / length)) * (width - LEFT);
    const y = (/** @type {number} */ cpus) => height - BOTTOM - (cpus / peak) * (height - BOTTOM - TOP);

    for (const cpus of [0, peak / 2, peak]) {
      this.#add("line", { x1: LEFT, x2: width, y1: y(cpus), y2: y(cpus) });
      const zero = this.measure.name === "samples" ? "CPUs" : "0";
      const text = cpus ? formatHeight(cpus, this.measure) : zero;
      this.#add("text", { x: LEFT - 6, y: y(cpus) + 4, "text-anchor": "end" }, text);
    }
    const tick = TICKS.find((each) => (each / length) * width > 110) ?? length;
    const zone = new Date(1000 * start).getTimezoneOffset() * 60;
    for (let time = Math.ceil((start - zone) / tick) * tick + zone; time < start + length; time += tick) {
      const date = new Date(1000 * time);
      const day = date.toLocaleDateString([], { month: "short", day: "numeric" });
      const clock = date.toTimeString().slice(0, tick < 60 ? 8 : 5);
      this.#add("text", { x: x(time), y: height - 5, "text-anchor": "middle" }, clock === "00:00" ? day : clock);
    }
    const below = covered.map(() => 0);
    for (const [index, row] of busy.entries()) {
      let outline = "";
      for (const [at, cpus] of row.entries()) {
        if (!cpus) continue;
        const bottom = y(below[at]);
        below[at] += cpus;
        outline += `M${x(start + at * step)},${bottom}V${y(below[at])}H${x(start + (at + 1) * step)}V${bottom}Z`;
      }
      this.#add("path", { d: outline, fill: colorOf(series, index), "shape-rendering": "crispEdges" });
    }
    for (const [name, range] of Object.entries(this.#marks)) {
      if (!range) continue;
      const [from, to] = range;
      this.#add("rect", { class: name, x: x(from), width: x(to) - x(from), y: 1, height: height - BOTTOM });
    }
  }
}
