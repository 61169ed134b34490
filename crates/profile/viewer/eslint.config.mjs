import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  // The files are joined into one classic script. Each declares what it takes from the others and what it gives them.
  { files: ["*.js"], languageOptions: { ecmaVersion: 2022, sourceType: "script", globals: globals.browser } },
  { files: ["store/*.mjs"], languageOptions: { globals: globals.browser } },
];
