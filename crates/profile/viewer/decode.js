/* exported decodeNumbers, decodeStacks */
"use strict";

/** @param {string} text Numbers in unsigned LEB128, in base64. */
function decodeNumbers(text) {
  const bytes = atob(text);
  const numbers = new Float64Array(bytes.length);
  let length = 0;
  for (let at = 0; at < bytes.length; ) {
    let byte = bytes.charCodeAt(at++);
    let number = byte & 0x7f;
    for (let scale = 0x80; byte >= 0x80; scale *= 0x80) {
      byte = bytes.charCodeAt(at++);
      number += (byte & 0x7f) * scale;
    }
    numbers[length++] = number;
  }
  return numbers.subarray(0, length);
}

/**
 * The sites of all stacks in one array, and where each stack starts in it.
 * @param {Float64Array} coded As `ProfileData.stacks` describes.
 */
function decodeStacks(coded) {
  const starts = [0];
  let length = 0;
  for (let at = 0; at < coded.length; ) {
    const shared = coded[at++];
    const added = coded[at++];
    length += shared + added;
    starts.push(length);
    at += added;
  }

  const steps = new Int32Array(length);
  for (let stack = 0, at = 0, next = 0; at < coded.length; stack++) {
    const shared = coded[at++];
    const added = coded[at++];
    for (let step = 0; step < shared; step++) steps[next++] = steps[starts[stack - 1] + step];
    for (let step = 0; step < added; step++) steps[next++] = coded[at++];
  }
  return { steps, starts };
}
