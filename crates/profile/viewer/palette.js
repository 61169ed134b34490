/* global element */
/* exported Palette */
"use strict";

/** How much lighter or darker than its kind's colour a frame may be, to set neighbours apart. */
const SHADES = [0.93, 0.955, 0.98, 1, 1.02, 1.045, 1.07];
const CHANGE_STEPS = 12;

/** The style sheet's current colours and font, for canvases. */
class Palette {
  /** @type {Map<string, string[]>} */
  #ramps = new Map();

  text = this.color("text");
  match = this.color("match");
  font = `12px ${getComputedStyle(document.body).getPropertyValue("--mono")}`;

  /**
   * Only an element resolves `light-dark()`.
   * @param {string} name
   */
  color(name) {
    const probe = element("probe");
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  }

  /**
   * A function has the same colour wherever it appears.
   * @param {Kind} kind
   * @param {number} caption
   */
  ofKind(kind, caption) {
    const ramp = this.#ramps.get(kind) ?? this.#addRamp(kind, [0, 0, 0], SHADES);
    // Siblings often have consecutive captions; a stride of 3 keeps their shades well apart.
    return ramp[((caption + 1) * 3) % ramp.length];
  }

  /**
   * Strongest for what is new or gone.
   * @param {Cost} cost
   * @param {number} clearChange
   */
  ofChange(cost, clearChange) {
    const change = clearChange / Math.max(cost.after, cost.before);
    const name = change > 0 ? "growth" : "shrinkage";
    const steps = () => Array.from({ length: CHANGE_STEPS + 1 }, (_, step) => (step / CHANGE_STEPS) ** 0.75);
    const ramp = this.#ramps.get(name) ?? this.#addRamp(name, this.#channels("unchanged"), steps());
    return ramp[Math.ceil(Math.abs(change) * CHANGE_STEPS)];
  }

  /**
   * @param {string} name The colour at a strength of 1.
   * @param {number[]} base The channels at a strength of 0.
   * @param {number[]} strengths
   */
  #addRamp(name, base, strengths) {
    const full = this.#channels(name);
    const ramp = [];
    for (const strength of strengths) {
      const channels = base.map((value, channel) => Math.round(value + (full[channel] - value) * strength));
      ramp.push(`rgb(${channels.join(",")})`);
    }
    this.#ramps.set(name, ramp);
    return ramp;
  }

  /** @param {string} name */
  #channels(name) {
    return Array.from(this.color(name).match(/\d+/g) ?? [], Number);
  }
}
