// Blocks until its standard input ends, and prints the stack that V8 itself sees there.
const fs = require("node:fs");

function announce() {
  Error.prepareStackTrace = (_, sites) => sites.slice(1, 4);
  const frames = new Error().stack.map((site) => `${site.getFunctionName()}:${site.getLineNumber()}`);
  fs.writeSync(1, `node ${frames.join(" ")}\nready\n`);
  return 0;
}

function inner() {
  fs.readSync(announce(), Buffer.alloc(1));
}

function middle() {
  inner();
}

function outer() {
  middle();
}

outer();
