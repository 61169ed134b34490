/* global Layout, Palette, ROOT */
/* exported FlameGraph */
"use strict";

const ROW_HEIGHT = 20;
const TEXT_PADDING = 4;
/** How many callers stay in view above a frame that has been zoomed to. */
const CONTEXT_ROWS = 3;
const FADED = 0.4;

/**
 * @typedef {object} GraphElements
 * @property {HTMLElement} viewport Scrolls.
 * @property {HTMLElement} extent Is as tall as all the rows.
 * @property {HTMLCanvasElement} canvas Is only as tall as the viewport: browsers limit a canvas's size, and a deep
 *   stack would exceed it.
 */

/**
 * @typedef {object} GraphListener
 * @property {(node: number | null, x: number, y: number) => void} hovered
 * @property {(node: number) => void} zoomed
 */

/** Draws a call tree with its root at the top, and follows the pointer over it. */
class FlameGraph {
  #tree;
  #elements;
  #listener;
  #context;
  #layout;
  #palette = new Palette();
  #focus = ROOT;
  /** @type {Matches | null} */
  #matches = null;
  /** @type {MouseEvent | null} */
  #pointer = null;
  #paintPending = false;

  /**
   * @param {CallTree} tree
   * @param {GraphElements} elements
   * @param {GraphListener} listener
   */
  constructor(tree, elements, listener) {
    const { viewport, canvas } = elements;
    this.#tree = tree;
    this.#elements = elements;
    this.#listener = listener;
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.#layout = this.#layOut();

    canvas.addEventListener("mousemove", (event) => this.#point(event));
    canvas.addEventListener("mouseleave", () => this.#point(null));
    canvas.addEventListener("click", (event) => {
      const hit = this.#hit(event);
      if (hit) this.zoom(hit.node);
    });
    viewport.addEventListener("scroll", () => this.#schedulePaint());
    new ResizeObserver(() => {
      this.#layout = this.#layOut();
      this.#schedulePaint();
    }).observe(viewport);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      this.#palette = new Palette();
      this.#schedulePaint();
    });
    this.#watchPixelRatio();
  }

  /**
   * Makes a node fill the width.
   * @param {number} node
   */
  zoom(node) {
    const { viewport } = this.#elements;
    this.#focus = node;
    this.#layout = this.#layOut();
    const top = this.#layout.focusRow * ROW_HEIGHT;
    if (top < viewport.scrollTop || top > viewport.scrollTop + viewport.clientHeight * 0.75) {
      viewport.scrollTop = top - CONTEXT_ROWS * ROW_HEIGHT;
    }
    this.#listener.zoomed(node);
    this.#schedulePaint();
  }

  /** @param {Matches | null} matches */
  highlight(matches) {
    this.#matches = matches;
    this.#schedulePaint();
  }

  /** Moving to another screen can change the ratio without changing any size. */
  #watchPixelRatio() {
    const changed = () => {
      this.#watchPixelRatio();
      this.#schedulePaint();
    };
    matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", changed, { once: true });
  }

  #layOut() {
    const { viewport, extent, canvas } = this.#elements;
    const layout = new Layout(this.#tree, this.#focus, viewport.clientWidth);
    extent.style.height = `${layout.rows.length * ROW_HEIGHT}px`;
    canvas.style.width = `${viewport.clientWidth}px`;
    canvas.style.height = `${viewport.clientHeight}px`;
    return layout;
  }

  /** @param {MouseEvent | null} pointer */
  #point(pointer) {
    this.#pointer = pointer;
    this.#schedulePaint();
  }

  /** @param {MouseEvent} pointer */
  #hit({ clientX, clientY }) {
    const { viewport, canvas } = this.#elements;
    const { left, top } = canvas.getBoundingClientRect();
    return this.#layout.hit(Math.floor((clientY - top + viewport.scrollTop) / ROW_HEIGHT), clientX - left);
  }

  #schedulePaint() {
    if (this.#paintPending) return;
    this.#paintPending = true;
    requestAnimationFrame(() => {
      this.#paintPending = false;
      this.#paint();
    });
  }

  #paint() {
    const { viewport, canvas } = this.#elements;
    const { clientWidth, clientHeight, scrollTop } = viewport;
    // Scrolling and zooming move frames under a resting pointer, so what it is over is decided here.
    const hit = this.#pointer && this.#hit(this.#pointer);
    canvas.style.cursor = hit ? "pointer" : "";
    this.#listener.hovered(hit?.node ?? null, this.#pointer?.clientX ?? 0, this.#pointer?.clientY ?? 0);

    // Setting the size also clears the canvas and its state.
    canvas.width = Math.round(clientWidth * devicePixelRatio);
    canvas.height = Math.round(clientHeight * devicePixelRatio);
    const context = this.#context;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = this.#palette.font;
    context.textBaseline = "middle";
    context.strokeStyle = this.#palette.text;
    const characterWidth = context.measureText("m").width;

    const { rows } = this.#layout;
    const endRow = Math.min(rows.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
    for (let row = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT)); row < endRow; row++) {
      const top = snap(row * ROW_HEIGHT - scrollTop);
      for (const box of rows[row]) this.#paintBox(box, top, characterWidth, box === hit?.box);
    }
  }

  /**
   * @param {Box} box
   * @param {number} top
   * @param {number} characterWidth
   * @param {boolean} hovered
   */
  #paintBox({ node, end, role, ...edges }, top, characterWidth, hovered) {
    const tree = this.#tree;
    const context = this.#context;
    const left = snap(edges.left);
    const span = snap(edges.right) - left;
    const matched = this.#matches?.within(node, end) ?? false;
    // A match stays visible however few its samples.
    const width = Math.max(span > 3 ? span - 1 : span, Number(matched));
    const height = ROW_HEIGHT - 1;

    context.globalAlpha = !matched && (this.#matches || role !== "frame") ? FADED : 1;
    context.fillStyle = matched ? this.#palette.match : this.#palette.fill(tree.kind(node), tree.label[node]);
    context.beginPath();
    context.roundRect(left, top, width, height, width > 8 ? 2 : 0);
    context.fill();
    context.globalAlpha = 1;
    if (hovered) context.strokeRect(left + 0.5, top + 0.5, Math.max(width - 1, 0), height - 1);

    const room = width - 2 * TEXT_PADDING;
    const fits = Math.floor(room / characterWidth);
    if (fits < 3) return;
    const name = tree.name(node);
    context.fillStyle = this.#palette.text;
    // Passing `room` squeezes the few scripts whose characters are wider than the font's.
    context.fillText(name.length > fits ? `${name.slice(0, fits - 1)}…` : name, left + TEXT_PADDING, top + 10, room);
  }
}

/**
 * The nearest edge of a device pixel, so that boxes are sharp.
 * @param {number} position In CSS pixels.
 */
function snap(position) {
  return Math.round(position * devicePixelRatio) / devicePixelRatio;
}
