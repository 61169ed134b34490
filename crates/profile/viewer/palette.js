/* exported Palette */
"use strict";

/** How much lighter or darker than its kind's colour a frame may be, to set neighbours apart. */
const SHADES = [0.93, 0.955, 0.98, 1, 1.02, 1.045, 1.07];

/** The style sheet's current colours and font, for the canvas. */
class Palette {
  #style = getComputedStyle(document.documentElement);
  /** @type {Map<Kind, string[]>} */
  #shades = new Map();

  text = this.#property("text");
  match = this.#property("match");
  font = `12px ${this.#property("mono")}`;

  /**
   * A function has the same colour wherever it appears.
   * @param {Kind} kind
   * @param {number} label
   */
  fill(kind, label) {
    let shades = this.#shades.get(kind);
    if (!shades) {
      const hex = this.#property(kind);
      const channels = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
      shades = SHADES.map((shade) => `rgb(${channels.map((channel) => Math.round(channel * shade)).join()})`);
      this.#shades.set(kind, shades);
    }
    // Siblings often have consecutive labels; a stride of 3 keeps their shades well apart.
    return shades[((label + 1) * 3) % shades.length];
  }

  /** @param {string} name */
  #property(name) {
    return this.#style.getPropertyValue(`--${name}`).trim();
  }
}
