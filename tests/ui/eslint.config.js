// Paths are from the repository's root, where `make lint-ui` runs it.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/vendor"] },
  js.configs.recommended,
  { files: ["src/**"], languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
