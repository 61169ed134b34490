/* global NONE, clearCanvas, snap */
/* exported ROW_HEIGHT, paintGraph */
"use strict";

const ROW_HEIGHT = 20;
const TEXT_PADDING = 4;
const FADED = 0.38;

/**
 * @typedef {object} Look
 * @property {Palette} palette
 * @property {Matches | null} matches
 * @property {number} selected A function, which is outlined wherever it appears.
 */

/**
 * Draws the rows that are in view. The canvas is only as tall as the viewport: browsers limit a canvas's size, and a
 * deep stack would exceed it.
 * @param {HTMLElement} canvas
 * @param {HTMLElement} viewport
 * @param {Layout} layout
 * @param {Look} look
 */
function paintGraph(canvas, { clientWidth, clientHeight, scrollTop }, { tree, focus, rows }, look) {
  const { palette, matches, selected } = look;
  const { model } = tree;
  const context = clearCanvas(canvas, clientWidth, clientHeight);
  context.font = palette.font;
  context.textBaseline = "middle";
  context.strokeStyle = palette.text;
  const characterWidth = context.measureText("m").width;
  const height = ROW_HEIGHT - 1;

  /** @type {(box: Box) => boolean} */
  const isMatch = ({ node, run }) => {
    if (!matches) return false;
    return run ? run.some((node) => tree.leadsTo(node, matches)) : matches.hasCaption(node.caption);
  };

  /** @type {(box: Box, top: number) => void} */
  const paintBox = (box, top) => {
    const { node, run } = box;
    const left = snap(box.left);
    const span = snap(box.right) - left;
    const matched = isMatch(box);
    // A match stays visible however few its samples.
    const width = Math.max(span > 3 ? span - 1 : span, matched ? 1 : 0);

    context.globalAlpha = !matched && (matches || run || node.depth < focus.depth) ? FADED : 1;
    // In a comparison the colour is the point, so a match only stays unfaded.
    if (model.isComparison) context.fillStyle = palette.ofChange(node, model.clearChange(node));
    else if (matched) context.fillStyle = palette.match;
    else context.fillStyle = palette.ofKind(model.captionKind(node.caption), node.caption);
    if (width > 8) {
      context.beginPath();
      context.roundRect(left, top, width, height, 2);
      context.fill();
    } else {
      context.fillRect(left, top, width, height);
    }
    context.globalAlpha = matches && !matched ? 0.6 : 1;
    if (selected !== NONE && !run && model.captionFunction(node.caption) === selected) {
      context.strokeRect(left + 0.5, top + 0.5, Math.max(width - 1, 0), height - 1);
    }

    const room = width - 2 * TEXT_PADDING;
    const fits = Math.floor(room / characterWidth);
    if (fits < 3) return;
    const whole = tree.name(node);
    const name = whole.length > fits ? tree.shortName(node) : whole;
    context.fillStyle = palette.text;
    // Passing `room` squeezes the few scripts whose characters are wider than the font's.
    context.fillText(name.length > fits ? `${name.slice(0, fits - 1)}…` : name, left + TEXT_PADDING, top + 10, room);
  };

  const endRow = Math.min(rows.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
  for (let row = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT)); row < endRow; row++) {
    for (const box of rows[row]) paintBox(box, snap(row * ROW_HEIGHT - scrollTop));
  }
}
