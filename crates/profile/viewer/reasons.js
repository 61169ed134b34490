/* exported explainCut, reasonOf */
"use strict";

/** Why a stack is cut, after the table in `docs/accuracy.md`. */
const CUT_REASONS = new Map([
  ["no unwind information", "Nothing describes the code, and the frame pointer failed its checks."],
  ["unsupported unwind rule", "The file's rule has a form that unspool cannot express; unspool inspect counts them."],
  ["invalid unwind rule", "The file's rule is damaged or cannot be true."],
  ["register not recovered", "The rule needs a register that a callee did not give back."],
  ["unreadable stack", "The rule points to memory that is not there, or is swapped out."],
  [
    "non-local jump",
    "The code is in longjmp, a switch of fibers or the last step of a throw, and has let go of its caller.",
  ],
  ["interpreter lost its callers", "Python's list of frames ends before the native stack does."],
  ["callers on the heap", "A virtual thread's callers are on the Java heap, and could not be read."],
  ["bad return address", "The rule gave something that no call pushed."],
  ["over 1024 frames", "The stack is deeper than that."],
  ["32-bit process", "Only its leaf is kept."],
  ["stack not copied", "The rule points outside the user walker's copy of the stack."],
  ["unknown mapping", "The sampled code is in no known mapping."],
  ["mapping changed", "The kernel walked with mappings that had just changed."],
  ["unreadable file", "The code's file could not be opened or read."],
  ["half-built frame", "Generated code was making or leaving its frame, and its caller cannot be found."],
  ["profiler overloaded", "The sample had no room to wait for a table; see --memory-limit."],
  ["wait not sampled", "The wait's length is known, but no stack was taken."],
]);

/** @param {string} marker */
function reasonOf(marker) {
  return marker.slice("[truncated: ".length, -1);
}

/** @param {string} marker */
function explainCut(marker) {
  return CUT_REASONS.get(reasonOf(marker)) ?? "The stack could not be walked to its root.";
}
