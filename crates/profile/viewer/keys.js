/* global NONE, element */
/* exported bindCommands */
"use strict";

/**
 * Binds the keys that work anywhere, and the buttons that do the same.
 * @param {Store} store
 * @param {Model} model
 * @param {(key: string) => boolean} pressInView Offers a key to the graph or table, and says if it was taken.
 */
function bindCommands(store, model, pressInView) {
  const search = /** @type {HTMLInputElement} */ (element("search"));
  const help = /** @type {HTMLDialogElement} */ (element("help"));
  const focusView = () => element(store.state.view === "table" ? "table" : "viewport").focus();
  /** @type {(view: string) => void} */
  const show = (view) => {
    store.update({ view });
    focusView();
  };
  /** @type {(key: "activity" | "widths", values: string[]) => void} */
  const cycle = (key, values) => {
    if (!element(key).hidden) store.update({ [key]: values[(values.indexOf(store.state[key]) + 1) % values.length] });
  };
  /** @type {(id: string) => void} */
  const click = (id) => {
    if (!element(id).hidden) element(id).click();
  };
  const unzoomed = { zoom: "", invertedZoom: "" };

  /** @type {Record<string, () => void>} */
  const commands = {
    1: () => show("flame"),
    2: () => show("inverted"),
    3: () => show("table"),
    "/": () => {
      search.focus();
      search.select();
    },
    r: () => element("track").focus(),
    p: () => element("panel").focus(),
    w: () => cycle("activity", ["all", ...model.activities]),
    f: () => click("filter"),
    g: () => element("group").focus(),
    o: () => click("fold"),
    b: () => cycle("widths", ["after", "before"]),
    t: () => {
      const { theme } = store.state;
      const isDark = theme === "auto" ? matchMedia("(prefers-color-scheme: dark)").matches : theme === "dark";
      store.update({ theme: isDark ? "light" : "dark" }, "theme");
    },
    "?": () => help.showModal(),
    Escape: () => {
      store.update({ ...unzoomed, fn: NONE });
      focusView();
    },
  };

  element("theme").addEventListener("click", commands.t);
  element("show-help").addEventListener("click", commands["?"]);
  element("reset").addEventListener("click", () => store.update(unzoomed));
  element("overview").addEventListener("click", () => store.update({ fn: NONE }));
  help.addEventListener("click", () => help.close());

  addEventListener("keydown", (event) => {
    const { key } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.querySelector("dialog[open]")) return;
    const target = event.target instanceof Element ? event.target : document.body;
    if (target === search) {
      if (key === "Escape") store.update({ search: "" });
      if (key !== "Escape" && key !== "Enter") return;
      focusView();
    } else if (target.matches("select") && key !== "Escape") {
      return;
    } else if (Object.hasOwn(commands, key)) {
      commands[key]();
    } else if (target.closest("#panel, #track") || (key === "Enter" && target.matches("button"))) {
      // The element that has the focus has its own use for the key.
      return;
    } else if (!pressInView(key)) {
      return;
    }
    event.preventDefault();
  });
}
