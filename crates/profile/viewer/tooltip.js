/* global NONE, element, make, memoize */
/* exported Tooltip, describeCost */
"use strict";

/** The tooltip's distance from the pointer, and its least distance from the window's edge. */
const POINTER_GAP = 14;
const WINDOW_MARGIN = 8;

/**
 * The terms and values of a description list, for a total and a self cost.
 * @param {Weights} weights
 * @param {Units} units
 * @param {Cost} total
 * @param {Cost | null} self
 */
function describeCost({ model, whole }, units, total, self) {
  /** @type {(term: string, value: string, className?: string) => HTMLElement[]} */
  const entry = (term, value, className = "") => [make("dt", "", term), make("dd", className, value)];
  if (!model.isComparison) {
    const own = self ? entry("Self", units.describe(self.after, whole.after)) : [];
    return [...entry("Total", units.describe(total.after, whole.after)), ...own];
  }
  const own = self && `${units.short(self.before)} → ${units.short(self.after)}, ${units.describeChange(self)}`;
  return [
    ...entry("Before", units.describe(total.before, whole.before)),
    ...entry("After", units.describe(total.after, whole.after)),
    ...entry("Change", units.describeChange(total), units.trend(total)),
    ...(own ? entry("Self", own) : []),
  ];
}

/** A frame's figures, beside the pointer or the keyboard's cursor. */
class Tooltip {
  #element = element("details");
  #fill;

  /** @param {Units} units */
  constructor(units) {
    this.#fill = memoize((/** @type {CallTree} */ tree, /** @type {TreeNode} */ node) => {
      const kind = tree.model.captionKind(node.caption);
      const figures = describeCost(tree.weights, units, node, tree.isInverted ? null : tree.self(node));
      if (node.caption !== NONE) figures.push(make("dt", "", "Kind"), make("dd", `swatch ${kind}`, kind));
      element("details-name").textContent = tree.name(node);
      element("details-figures").replaceChildren(...figures);
    });
  }

  hide() {
    this.#element.hidden = true;
  }

  /**
   * @param {CallTree} tree
   * @param {TreeNode} node
   * @param {number} x
   * @param {number} y
   */
  show(tree, node, x, y) {
    this.#fill(tree, node);
    this.#element.hidden = false;
    const { offsetWidth: width, offsetHeight: height, style } = this.#element;
    const fitsBelow = y + POINTER_GAP + height + WINDOW_MARGIN <= innerHeight;
    style.left = `${Math.min(x + POINTER_GAP, innerWidth - width - WINDOW_MARGIN)}px`;
    style.top = `${Math.max(fitsBelow ? y + POINTER_GAP : y - POINTER_GAP - height, WINDOW_MARGIN)}px`;
  }
}
