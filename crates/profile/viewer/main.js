/* global CallTree, FlameGraph, Matches, ROOT, describeSamples, element, showDetails, showHeader */
"use strict";

function main() {
  /** @type {ProfileData} */
  const data = JSON.parse(element("profile").textContent ?? "");
  const tree = new CallTree(data);
  showHeader(data, tree);

  const reset = /** @type {HTMLButtonElement} */ (element("reset"));
  const search = /** @type {HTMLInputElement} */ (element("search"));
  const canvas = /** @type {HTMLCanvasElement} */ (element("graph"));
  const graph = new FlameGraph(
    tree,
    { viewport: element("viewport"), extent: element("extent"), canvas },
    {
      hovered: (node, x, y) => showDetails(tree, node, x, y),
      zoomed: (node) => (reset.disabled = node === ROOT),
    },
  );

  reset.addEventListener("click", () => graph.zoom(ROOT));
  search.addEventListener("input", () => graph.highlight(runSearch(tree, search)));
  addEventListener("keydown", (event) => {
    // In the search box, `/` is text and Escape clears it.
    if (event.target === search) return;
    if (event.key === "Escape") graph.zoom(ROOT);
    if (event.key === "/") {
      event.preventDefault();
      search.focus();
      search.select();
    }
  });
}

/**
 * Matches the search box's pattern against the tree, and reports the outcome beside the box.
 * @param {CallTree} tree
 * @param {HTMLInputElement} search
 */
function runSearch(tree, search) {
  const outcome = element("matched");
  outcome.textContent = "";
  search.setAttribute("aria-invalid", "false");
  if (search.value === "") return null;

  /** @type {RegExp} */
  let pattern;
  try {
    pattern = new RegExp(search.value);
  } catch {
    search.setAttribute("aria-invalid", "true");
    outcome.textContent = "Not a valid regular expression";
    return null;
  }
  const matches = new Matches(tree, (name) => pattern.test(name));
  outcome.textContent = `Matched ${describeSamples(tree, matches.samples)}`;
  return matches;
}

main();
