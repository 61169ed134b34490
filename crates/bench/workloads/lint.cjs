// Has ESLint check the sources of its own rules, with all of those rules, until it is stopped.
const fs = require("node:fs");
const path = require("node:path");

const modules = path.join(__dirname, "../../profile/viewer/node_modules");
const { Linter } = require(path.join(modules, "eslint"));
const { configs } = require(path.join(modules, "@eslint/js"));

const folder = path.join(modules, "eslint/lib/rules");
const names = fs.readdirSync(folder).filter((name) => name.endsWith(".js"));
const linter = new Linter();
for (;;) {
  for (const name of names) {
    linter.verify(fs.readFileSync(path.join(folder, name), "utf8"), configs.all);
  }
}
