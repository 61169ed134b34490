/* global CallTree, Controls, Costs, FlameGraph, FunctionTable, LabelPicker, Matches, Model, NONE, Palette,
   SidePanel, Store, Timeline, Units, Weights, bindCommands, element, filterSamples, memoize, search, showMatched,
   showTitle, showTotals */
"use strict";

function main() {
  const model = new Model(JSON.parse(element("profile").textContent ?? ""));
  const units = new Units(model);
  const store = new Store(model);
  const controls = new Controls(store, model);
  const timeline = new Timeline(store, model, units);
  const graph = new FlameGraph(store, units);
  const table = new FunctionTable(store, model, units, reveal);
  const picker = new LabelPicker(store, model, units, (where) => {
    const { pid, thread, activity, from, to, level } = store.state;
    return new Weights(model, filterSamples(model, pid, thread, activity, where), from, to, level);
  });
  const systemTheme = matchMedia("(prefers-color-scheme: dark)");

  // Each stage runs again only when its own inputs change.
  const passesOf = memoize((pid, thread, activity, where, measure) => {
    model.choose(measure);
    return filterSamples(model, pid, thread, activity, where);
  });
  const weightsOf = memoize((passes, from, to, level, runtime) => {
    model.fold(runtime === "folded");
    return new Weights(model, passes, from, to, level);
  });
  const costsOf = memoize((weights) => new Costs(weights));
  const treeOf = memoize((weights, view, widths, label) => new CallTree(weights, view, widths, label));
  const matchesOf = memoize((text, runtime) => {
    model.fold(runtime === "folded");
    return search(model, text);
  });
  const paletteOf = memoize((/** @type {string} */ theme) => {
    document.documentElement.style.colorScheme = theme;
    return new Palette();
  });
  const updateTotals = memoize(showTotals);
  const updateMatched = memoize(showMatched);
  const updatePanel = memoize((costs, label, fn) => new SidePanel(store, units, costs, label).show(fn));
  const updateFilters = memoize((where) => picker.showFilters(where));

  /** @param {State} state */
  function filter({ pid, thread, activity, where, measure, from, to, level, runtime }) {
    const passes = passesOf(pid, thread, activity, where, measure);
    return { passes, weights: weightsOf(passes, from, to, level, runtime) };
  }

  /** Zooms the flame graph to the selected function. */
  function reveal() {
    const { fn, widths, group } = store.state;
    if (fn === NONE) return;
    const tree = treeOf(filter(store.state).weights, "flame", widths, model.labels.get(group));
    const node = tree.heaviest(new Matches(model, (other) => other === fn));
    // In a comparison it may have a width on the other side only.
    const other = widths === "after" ? "before" : "after";
    const side = model.isComparison && tree.width(node) === 0 ? other : widths;
    store.update({ view: "flame", zoom: tree.pathTo(node), widths: side });
    element("viewport").focus();
  }

  /** @param {State} state */
  function render(state) {
    const { passes, weights } = filter(state);
    const costs = costsOf(weights);
    const matches = matchesOf(state.search, state.runtime);
    const group = model.labels.get(state.group);
    const preferredTheme = systemTheme.matches ? "dark" : "light";
    const palette = paletteOf(state.theme === "auto" ? preferredTheme : state.theme);
    controls.show(state);
    updateTotals(costs, units);
    updateMatched(weights, units, state.search, matches);
    updateFilters(state.where);
    updatePanel(costs, group, state.fn);
    timeline.show(passes, palette);

    const tree = state.view === "table" ? null : treeOf(weights, state.view, state.widths, group);
    const focus = tree?.find(tree.isInverted ? state.invertedZoom : state.zoom);
    element("reset").toggleAttribute("disabled", !focus?.parent);
    element("empty").hidden = tree ? tree.width(tree.root) > 0 : weights.samples.length > 0;
    element("empty").textContent = model.size > 0 ? "No samples are in this selection." : "No samples were recorded.";
    if (tree && focus) {
      table.hide();
      graph.show(tree, focus, { palette, matches, selected: state.fn });
    } else {
      graph.hide();
      table.show(costs, matches, state);
    }
  }

  showTitle(model);
  document.body.classList.toggle("comparison", model.isComparison);
  bindCommands(store, model, (key) => graph.press(key) || table.press(key));
  element("reveal").addEventListener("click", reveal);
  systemTheme.addEventListener("change", () => render(store.state));
  store.watch(render);
}

main();
