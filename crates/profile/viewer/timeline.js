/* global ACTIVITIES, clearCanvas, element, formatDuration, memoize, snap, sumBySlice, watchSize */
/* exported Timeline */
"use strict";

const AXIS_HEIGHT = 15;
const MIN_BAR_WIDTH = 3;
const MIN_TICK_GAP = 70;
/** A shorter drag, in CSS pixels, is a click. */
const MIN_DRAG = 3;

/** Shows the filtered samples over time, and lets a range be chosen. */
class Timeline {
  #store;
  #model;
  #units;
  #track = element("track");
  #sum = memoize(sumBySlice);
  #paint = memoize(this.#draw.bind(this));
  #repaint = () => {};
  /** @type {number | null} Where a drag began. */
  #anchor = null;

  /**
   * @param {Store} store
   * @param {Model} model
   * @param {Units} units
   */
  constructor(store, model, units) {
    this.#store = store;
    this.#model = model;
    this.#units = units;
    element("activities").hidden = model.activities.every((activity) => activity === "running");
    for (const item of element("activities").querySelectorAll("li")) {
      item.hidden = !model.activities.some((activity) => item.classList.contains(activity));
    }

    const track = this.#track;
    track.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.#anchor = event.clientX;
      track.setPointerCapture(event.pointerId);
    });
    track.addEventListener("pointermove", (event) => {
      if (this.#anchor !== null) this.#showRange(this.#dragged(this.#anchor, event.clientX));
    });
    track.addEventListener("pointerup", (event) => {
      if (this.#anchor !== null) store.update(this.#dragged(this.#anchor, event.clientX));
    });
    track.addEventListener("lostpointercapture", () => {
      this.#anchor = null;
      this.#showRange(store.state);
    });
    track.addEventListener("keydown", (event) => this.#press(event));
    element("clear-range").addEventListener("click", () => store.update({ from: 0, to: this.#data.slices }));
    watchSize(track, () => this.#repaint());
  }

  /** That of the measure that is shown. */
  get #data() {
    return this.#model.data.timeline ?? { microseconds: 1, start: 0, slices: 0, isLevel: false, runs: "" };
  }

  /**
   * @param {Uint8Array} passes
   * @param {Palette} palette
   */
  show(passes, palette) {
    element("timeline").hidden = !this.#model.data.timeline;
    this.#repaint = () => this.#paint(this.#sum(this.#model, passes), palette, this.#track.clientWidth, devicePixelRatio);
    this.#repaint();
    this.#showRange(this.#store.state);
  }

  /**
   * @param {number} anchor
   * @param {number} x
   */
  #dragged(anchor, x) {
    const { slices } = this.#data;
    if (Math.abs(x - anchor) < MIN_DRAG) return { from: 0, to: slices };
    const { left, width } = this.#track.getBoundingClientRect();
    /** @type {(x: number) => number} */
    const sliceAt = (x) => Math.round(((x - left) / width) * slices);
    const first = sliceAt(Math.min(anchor, x));
    const last = sliceAt(Math.max(anchor, x));
    const from = Math.max(0, Math.min(first, slices - 1));
    return { from, to: Math.max(from + 1, Math.min(last, slices)) };
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { slices } = this.#data;
    let direction = 0;
    if (event.key === "ArrowRight") direction = 1;
    if (event.key === "ArrowLeft") direction = -1;
    let { from, to } = this.#store.state;
    const step = direction * Math.ceil(slices / 50);
    if (event.altKey || event.metaKey) return;
    if (event.key === "Escape" && to - from < slices) {
      from = 0;
      to = slices;
    } else if (direction === 0) {
      return;
    } else if (event.shiftKey) {
      to = Math.max(from + 1, Math.min(to + step, slices));
    } else if (to - from === slices) {
      const length = Math.ceil(slices / 10);
      from = direction > 0 ? 0 : slices - length;
      to = from + length;
    } else {
      const shift = Math.max(-from, Math.min(step, slices - to));
      from += shift;
      to += shift;
    }
    event.preventDefault();
    this.#store.update({ from, to }, "range");
  }

  /** @param {{from: number, to: number}} range */
  #showRange({ from, to }) {
    const { slices, microseconds, isLevel } = this.#data;
    const isAll = to - from === slices;
    const firstEdge = 1000 * Math.round(this.#data.start / 1000);
    const start = Math.max(firstEdge + from * microseconds, 0) / 1e6;
    const end = (firstEdge + to * microseconds) / 1e6;
    const invitation = isLevel ? "Bytes in use. Drag to see who holds them" : "Drag to select a range";
    const text = `${start} s to ${end} s (${formatDuration(end - start)})`;
    element("range-text").textContent = isAll ? invitation : text;
    element("level").hidden = isAll || !isLevel;
    element("range").hidden = isAll;
    element("clear-range").hidden = isAll;
    element("range").style.left = `${(100 * from) / slices}%`;
    element("range").style.width = `${(100 * (to - from)) / slices}%`;
  }

  /** @type {(sums: SliceSums, palette: Palette, width: number, pixelRatio: number) => void} */
  #draw(sums, palette, width) {
    if (width === 0) return;
    const { slices, microseconds, start, isLevel } = this.#data;
    const height = this.#track.clientHeight;
    const context = clearCanvas(element("chart"), width, height);
    // Whole slices, and several periods, to a bar: anything else shows patterns that are not in the profile.
    const periods = (3e6 * this.#model.data.measure.period) / microseconds;
    const stride = Math.ceil(Math.max((MIN_BAR_WIDTH * slices) / width, Math.min(periods, slices / 20)));
    const bars = [];
    for (let from = 0; from < slices; from += stride) {
      const to = Math.min(from + stride, slices);
      /** @type {(counts: Float64Array) => number} */
      const heightOf = (counts) => {
        const inBar = counts.subarray(from, to);
        return isLevel ? Math.max(...inBar) : inBar.reduce((a, b) => a + b) / (to - from);
      };
      bars.push({
        left: snap((from * width) / slices),
        right: snap((to * width) / slices),
        parts: sums.map(heightOf),
      });
    }
    const highest = Math.max(...bars.map((bar) => bar.parts.reduce((a, b) => a + b)));
    element("highest").textContent = isLevel ? `Peak ${this.#units.short(highest)}` : "";
    const scale = (height - AXIS_HEIGHT) / highest;
    const colors = ACTIVITIES.map((activity) => palette.color(activity));
    for (const { left, right, parts } of bars) {
      let top = height;
      for (const [activity, part] of parts.entries()) {
        top -= part * scale;
        context.fillStyle = colors[activity];
        context.fillRect(left, top, right - left, part * scale);
      }
    }

    const span = slices * microseconds;
    const least = Math.max((MIN_TICK_GAP * span) / width, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
    context.font = "10px system-ui, sans-serif";
    context.fillStyle = palette.color("muted");
    for (let time = 0; time < start + span; time += gap) {
      const x = snap((Math.max(time - start, 0) * width) / span);
      context.fillRect(x, 2, 1, 10);
      if (x + 40 < width) context.fillText(span < 1e6 ? `${time / 1e3} ms` : `${time / 1e6} s`, x + 4, 11);
    }
  }
}
