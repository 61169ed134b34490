// The page over a store. Its whole state is its URL's query, and text from profiles reaches it as text nodes alone.
import { Chart, amountsOf, colorOf, formatHeight } from "./chart.mjs";

/** @typedef {import("./chart.mjs").Range} Range */

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const state = () => new URLSearchParams(location.search);
/** Whether the URL leaves it to the page to choose the times of the chart. */
const showsLatest = () => !state().has("since") && !state().get("until");
/** @param {number} time In seconds since 1970. */
const formatTime = (time) => new Date(1000 * time).toLocaleString("sv-SE");

/** The most of a store that the page opens on. A week of it would be slow to read. */
const LATEST_SECONDS = 3600;

const chart = new Chart(field("chart"), (range) => change((next) => setRange(next, "range", range)));
/** The times of what the viewer shows. */
let shown = /** @type {Range | null} */ (null);
/** Counts refreshes, so that a slow answer cannot replace a later one. */
let turn = 0;

/** @param {(next: URLSearchParams) => void} edit */
function change(edit) {
  const next = state();
  edit(next);
  history.pushState(null, "", `?${next}`);
  refresh();
}

/**
 * @param {URLSearchParams} query
 * @param {string} name
 * @param {Range | null} range
 */
function setRange(query, name, range) {
  if (range) query.set(name, range.map((time) => time.toFixed(6)).join("-"));
  else query.delete(name);
}

/**
 * @param {string} name
 * @returns {Range | null}
 */
function getRange(name) {
  const [from, to] = (state().get(name) ?? "").split("-").map(Number);
  return from < to ? [from, to] : null;
}

/** @param {string} path */
async function ask(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * @param {string} text
 * @param {(next: URLSearchParams) => void} edit
 */
function button(text, edit) {
  const made = Object.assign(document.createElement("button"), { type: "button", textContent: text, title: text });
  made.addEventListener("click", () => change(edit));
  return made;
}

function showControls() {
  const now = state();
  const since = now.get("since") ?? "";
  field("since").value = since;
  field("preset").value = showsLatest() ? "latest" : since;
  if (!field("preset").value || now.get("until")) field("preset").value = "";
  field("until").value = now.get("until") ?? "";
  const chips = now.getAll("where").map((filter) => button(`${filter} ×`, (next) => next.delete("where", filter)));
  const baseline = getRange("base")?.map(formatTime);
  if (baseline) {
    const text = ["Baseline", baseline.join(" to "), ...now.getAll("base_where"), "×"].join(" ");
    const unpin = (/** @type {URLSearchParams} */ next) => {
      next.delete("base");
      next.delete("base_where");
    };
    chips.push(button(text, unpin));
  }
  field("filters").replaceChildren(...chips);
}

/**
 * @param {import("./chart.mjs").Series} series
 * @param {string} by
 */
function showLegend(series, by) {
  const covered = series.covered.reduce((sum, seconds) => sum + seconds, 0);
  const lastCovered = series.covered.map((seconds) => seconds > 0).lastIndexOf(true);
  const rows = series.values.map((amounts, index) => {
    const { value } = amounts;
    const row = button("", (next) => next.append("where", `${by}=${value?.replaceAll("*", "\\*")}`));
    const swatch = document.createElement("i");
    const name = document.createElement("span");
    swatch.style.background = colorOf(series, index);
    row.title = value === null ? "others" : value || "none";
    name.textContent = row.title;
    const { measure } = chart;
    const rate = amountsOf(amounts).reduce((sum, amount) => sum + amount, 0) / covered;
    const height = measure.is_level ? amountsOf(amounts)[lastCovered] : rate;
    row.append(swatch, name, measure.name === "samples" ? height.toFixed(2) : formatHeight(height, measure));
    row.disabled = value === null;
    return row;
  });
  field("legend").replaceChildren(...rows);
}

/**
 * Fills the menu of labels to split by, and the suggestions for a filter.
 * @param {Record<string, {value: string}[]>} labels What `/api/labels` answers.
 * @param {string} by
 */
function showLabels(labels, by) {
  const names = new Set([...Object.keys(labels), by]);
  field("by").replaceChildren(...Array.from(names, (name) => new Option(name, name)));
  field("by").value = by;
  field("values").replaceChildren();
  for (const [name, values] of Object.entries(labels)) {
    for (const { value } of values) field("values").append(new Option(`${name}=${value}`));
  }
}

/**
 * Fills the menu of measures, and tells the chart which is chosen.
 * @param {import("./chart.mjs").Measure[]} measures
 */
function showMeasures(measures) {
  const chosen = state().get("sample_type") ?? "samples";
  const options = measures.map(({ name }) => new Option(name === "samples" ? "CPU time" : name, name));
  field("sample-type").replaceChildren(...options);
  Object.assign(field("sample-type"), { value: chosen, hidden: measures.length < 2 });
  chart.measure = measures.find(({ name }) => name === chosen) ?? chart.measure;
}

/** @param {Range} range */
function showProfile(range) {
  const query = new URLSearchParams({ since: `@${range[0]}`, until: `@${range[1]}` });
  for (const name of ["where", "sample_type"]) for (const value of state().getAll(name)) query.append(name, value);
  field("download").setAttribute("href", `profile.pb.gz?${query}`);
  const baseline = getRange("base");
  if (baseline) {
    query.set("base_since", `@${baseline[0]}`);
    query.set("base_until", `@${baseline[1]}`);
    for (const filter of state().getAll("base_where")) query.append("base_where", filter);
  }
  // Setting `src` would add to the history.
  const frame = /** @type {HTMLIFrameElement} */ (document.getElementById("view"));
  frame.contentWindow?.location.replace(new URL(`${baseline ? "diff" : "profile"}.html?${query}`, location.href));
}

/** Where the last hour of the store begins, as a value of `since`. */
async function startOfLatest() {
  const { start, end } = await ask("api/span");
  return end === null ? `${LATEST_SECONDS}s` : `@${Math.max(start, end - LATEST_SECONDS)}`;
}

/**
 * Drops the steps before the first in which an agent ran, as when it has just come back after a long pause.
 * @param {import("./chart.mjs").Series} series
 */
function trimStart(series) {
  const idle = series.covered.findIndex((seconds) => seconds > 0);
  if (idle < 0) return;
  series.start += idle * series.step;
  series.covered.splice(0, idle);
  for (const row of series.values) amountsOf(row).splice(0, idle);
}

/**
 * The axis has only the times of day, so the empty fields say which day the page has chosen.
 * @param {Range | null} chosen
 */
function showPlaceholders(chosen) {
  field("since").placeholder = chosen ? formatTime(chosen[0]) : "From: 1h, 03:12";
  field("until").placeholder = chosen ? formatTime(chosen[1]) : "To: now";
}

async function refresh() {
  const own = ++turn;
  const by = state().get("by") ?? "executable";
  const passedOn = ["since", "until", "where", "sample_type"];
  const query = new URLSearchParams([...state()].filter(([name, value]) => passedOn.includes(name) && value));
  const isLatest = showsLatest();
  showControls();
  showPlaceholders(null);
  let message;
  try {
    if (isLatest) query.set("since", await startOfLatest());
    const [series, labels, measures] = await Promise.all([
      ask(`api/series?${query}&by=${encodeURIComponent(by)}`),
      ask(`api/labels?${query}`),
      ask("api/measures"),
    ]);
    if (own !== turn) return;
    if (isLatest) trimStart(series);
    /** @type {Range} */
    const charted = [series.start, series.start + series.step * Math.max(1, series.covered.length)];
    if (isLatest && series.covered.length > 0) showPlaceholders(charted);
    showLabels(labels, by);
    showMeasures(measures);
    chart.show(series, getRange("range"), getRange("base"));
    showLegend(series, by);
    shown = getRange("range") ?? charted;
    showProfile(shown);
    message = series.values.length ? "" : "No samples match this range and these filters.";
  } catch (error) {
    message = error instanceof Error ? error.message : String(error);
  }
  if (own === turn) Object.assign(field("message"), { textContent: message, hidden: !message });
}

/** @param {URLSearchParams} next */
function readForm(next) {
  for (const name of ["since", "until"]) {
    if (field(name).value === (next.get(name) ?? "")) continue;
    next.delete("range");
    next.set(name, field(name).value);
  }
  if (field("where").value) next.append("where", field("where").value);
  field("where").value = "";
}

field("form").addEventListener("submit", (event) => {
  event.preventDefault();
  change(readForm);
});
field("preset").addEventListener("change", () => {
  const isLatest = field("preset").value === "latest";
  field("since").value = isLatest ? "" : field("preset").value;
  field("until").value = "";
  change((next) => {
    readForm(next);
    if (isLatest) for (const name of ["since", "until", "range"]) next.delete(name);
  });
});
field("by").addEventListener("change", () => change((next) => next.set("by", field("by").value)));
field("sample-type").addEventListener("change", () =>
  change((next) => next.set("sample_type", field("sample-type").value)),
);
field("pin").addEventListener("click", () =>
  change((next) => {
    setRange(next, "base", shown);
    next.delete("base_where");
    for (const filter of next.getAll("where")) next.append("base_where", filter);
  }),
);
addEventListener("popstate", refresh);
refresh();
