/* global Layout, ROW_HEIGHT, Tooltip, element, memoize, paintGraph, watchSize */
/* exported FlameGraph */
"use strict";

/** How many callers stay in view above a frame that has been zoomed to. */
const CONTEXT_ROWS = 3;

/** Shows a call tree with its root at the top, and follows the pointer and the arrow keys over it. */
class FlameGraph {
  #store;
  #tooltip;
  #viewport = element("viewport");
  #canvas = element("graph");
  #layOut = memoize((tree, focus, width) => new Layout(tree, focus, width));
  /** @type {{layout: Layout, look: Look} | null} */
  #shown = null;
  /** @type {MouseEvent | null} */
  #pointer = null;
  /** @type {TreeNode | null} Where the arrow keys have led. The pointer takes over when it moves. */
  #cursor = null;

  /**
   * @param {Store} store
   * @param {Units} units
   */
  constructor(store, units) {
    this.#store = store;
    this.#tooltip = new Tooltip(units);
    this.#canvas.addEventListener("mousemove", (event) => this.#point(event));
    this.#canvas.addEventListener("mouseleave", () => this.#point(null));
    this.#canvas.addEventListener("click", (event) => this.#zoom(this.#hit(event)));
    this.#viewport.addEventListener("scroll", () => this.#paint());
    this.#viewport.addEventListener("blur", () => this.#point(this.#pointer));
    watchSize(this.#viewport, () => {
      if (this.#shown) this.show(this.#shown.layout.tree, this.#shown.layout.focus, this.#shown.look);
    });
  }

  hide() {
    this.#viewport.hidden = true;
    this.#shown = null;
    this.#point(null);
  }

  /**
   * @param {CallTree} tree
   * @param {TreeNode} focus Fills the width.
   * @param {Look} look
   */
  show(tree, focus, look) {
    const viewport = this.#viewport;
    viewport.hidden = false;
    const hasMoved = focus !== this.#shown?.layout.focus;
    const layout = this.#layOut(tree, focus, viewport.clientWidth);
    this.#shown = { layout, look };
    element("extent").style.height = `${layout.rows.length * ROW_HEIGHT}px`;
    const top = focus.depth * ROW_HEIGHT;
    if (hasMoved && (top < viewport.scrollTop || top > viewport.scrollTop + viewport.clientHeight * 0.75)) {
      viewport.scrollTop = top - CONTEXT_ROWS * ROW_HEIGHT;
    }
    this.#paint();
  }

  /**
   * Says whether the key meant anything.
   * @param {string} key
   */
  press(key) {
    if (!this.#shown) return false;
    const { layout } = this.#shown;
    const box = layout.boxOf(this.#cursor) ?? layout.boxOf(layout.focus);
    if (key === "Enter") this.#zoom(box);
    else if (key === "Backspace") this.#zoom(layout.boxOf(layout.focus.parent));
    else if (key.startsWith("Arrow")) this.#moveTo(box && (layout.neighbour(box, key) ?? box));
    else return false;
    return true;
  }

  /** @param {Box | undefined} box */
  #moveTo(box) {
    if (!box || !this.#shown) return;
    const viewport = this.#viewport;
    const top = box.node.depth * ROW_HEIGHT;
    viewport.focus();
    viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, top + ROW_HEIGHT - viewport.clientHeight));
    this.#cursor = box.node;
    this.#pointer = null;
    this.#store.update({ fn: this.#shown.layout.tree.model.captionFunction(box.node.caption) }, "arrows");
    this.#mark();
  }

  /** @param {Box | undefined} box */
  #zoom(box) {
    if (!box || !this.#shown) return;
    const { tree } = this.#shown.layout;
    const zoom = { [tree.isInverted ? "invertedZoom" : "zoom"]: tree.pathTo(box.node) };
    if (this.#cursor) this.#cursor = box.node;
    this.#store.update({ ...zoom, fn: tree.model.captionFunction(box.node.caption) });
  }

  /** @param {MouseEvent | null} pointer */
  #point(pointer) {
    this.#pointer = pointer;
    this.#cursor = null;
    this.#mark();
  }

  /** @param {MouseEvent} pointer */
  #hit({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return this.#shown?.layout.hit(Math.floor((clientY - top + this.#viewport.scrollTop) / ROW_HEIGHT), clientX - left);
  }

  #paint() {
    if (!this.#shown) return;
    paintGraph(this.#canvas, this.#viewport, this.#shown.layout, this.#shown.look);
    // Scrolling and zooming move frames under a resting pointer.
    this.#mark();
  }

  /** Outlines the current box with an element, so that pointing repaints nothing. */
  #mark() {
    const outline = element("outline");
    const layout = this.#shown?.layout;
    const box = this.#pointer ? this.#hit(this.#pointer) : layout?.boxOf(this.#cursor);
    outline.hidden = !box;
    this.#canvas.style.cursor = box ? "pointer" : "";
    if (!box || !layout) return this.#tooltip.hide();

    outline.style.left = `${box.left}px`;
    outline.style.top = `${box.node.depth * ROW_HEIGHT}px`;
    outline.style.width = `${box.right - box.left - 1}px`;
    const { left, bottom } = outline.getBoundingClientRect();
    this.#tooltip.show(layout.tree, box.node, this.#pointer?.clientX ?? left, this.#pointer?.clientY ?? bottom + 10);
  }
}
