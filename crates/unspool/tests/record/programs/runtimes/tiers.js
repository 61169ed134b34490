// Stands in C below functions of each tier, and prints the stack that V8 itself sees there.
// Usage: node --allow-natives-syntax tiers.js
const native = require(`${process.cwd()}/native.node`);

Error.prepareStackTrace = (_, calls) => calls.filter((call) => call.getFileName() === __filename).reverse();

function print(error) {
  console.log(error.stack.map((call) => `${call.getFunctionName() ?? "(anonymous:1)"}:${call.getLineNumber()}`).join(";"));
}

const idle = () => {};

function leaf(show, wait) {
  return show(new Error()), wait();
}

function middle(show, wait) {
  const result = leaf(show, wait);
  return [result];
}

function outer(show, wait) {
  const holder = { size: 1 };
  holder.result = middle(show, wait);
  return holder;
}

// V8's own commands are no JavaScript, and a release may lack one.
function command(name, target) {
  try {
    new Function("target", `%${name}(target)`)(target);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
}

function compile(how) {
  for (const target of [leaf, middle, outer]) command("PrepareFunctionForOptimization", target);
  for (let i = 0; i < 10; i++) outer(i % 2 ? idle : Boolean, i % 2 ? idle : Boolean);
  command(how, outer);
}

outer(print, native.spin);
for (const target of [leaf, middle, outer]) command("CompileBaseline", target);
outer(print, native.spin);
compile("OptimizeMaglevOnNextCall");
outer(print, native.spin);
compile("OptimizeFunctionOnNextCall");
outer(print, native.spin);
// On a busy machine the profiler may be late, and can read only a process that is still there.
setTimeout(() => {}, 1000);
