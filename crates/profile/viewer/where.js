/* exported formatWhere, parseWhere, withFilter */
"use strict";

// The filters by label are kept as the part of the address that has them, `where.route=%2Fcart&where.tenant=acme`, so
// that equal filters are equal strings. A label's name is in the key because it may itself hold an equals sign.
const WHERE_PREFIX = "where.";

/**
 * The value that each label must have, by its name. An empty value asks for the samples that lack the label.
 * @param {string} where Or a whole fragment.
 */
function parseWhere(where) {
  /** @type {Map<string, string>} */
  const filters = new Map();
  for (const [key, value] of new URLSearchParams(where)) {
    if (key.startsWith(WHERE_PREFIX)) filters.set(key.slice(WHERE_PREFIX.length), value);
  }
  return filters;
}

/** @param {Iterable<[name: string, value: string]>} filters */
function formatWhere(filters) {
  const fields = new URLSearchParams();
  for (const [name, value] of filters) fields.append(WHERE_PREFIX + name, value);
  return String(fields);
}

/**
 * @param {string} where
 * @param {string} name
 * @param {string | null} value Replaces any other of that label. Null removes its filter.
 */
function withFilter(where, name, value) {
  const filters = parseWhere(where);
  if (value === null) filters.delete(name);
  else filters.set(name, value);
  return formatWhere(filters);
}
