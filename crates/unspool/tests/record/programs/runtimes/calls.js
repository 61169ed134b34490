// Makes short calls of every kind. Each function has one caller, whose name is its own up to the last underscore.
// Usage: calls.js MILLISECONDS [worker]
const { Worker, isMainThread, workerData } = require("node:worker_threads");

let sum = 0;
const kept = new Array(1 << 14);

// (func $run_wasm_outer (param i32) (result i32) (call $run_wasm_outer_loop (local.get 0)))
// (func $run_wasm_outer_loop ...) counts its parameter down, and then calls the import.
function compile() {
  const sized = (bytes) => [bytes.length, ...bytes];
  const text = (name) => sized([...Buffer.from(name)]);
  const sections = [
    [1, [1, 0x60, 1, 0x7f, 1, 0x7f]],
    [2, [1, ...text("js"), ...text("back"), 0, 0]],
    [3, [2, 0, 0]],
    [7, [1, ...text("outer"), 0, 1]],
    [10, [2, ...sized([0, 0x20, 0, 0x10, 2, 0x41, 1, 0x6a, 0x0b]),
      ...sized([0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x20, 0, 0x10, 0, 0x41, 1, 0x6a, 0x0b])]],
    [0, [...text("name"), 1, ...sized([2, 1, ...text("run_wasm_outer"), 2, ...text("run_wasm_outer_loop")])]],
  ];
  const bytes = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, ...sections.flatMap(([id, body]) => [id, ...sized(body)])];
  const imports = { js: { back: run_wasm_outer_loop_back } };
  return new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array(bytes)), imports).exports;
}

function run_wasm_outer_loop_back(x) {
  return x + sum.toString().length;
}

const wasm = compile();

function run_wasm() {
  sum += wasm.outer(300);
}

function run_nested_middle_inner(i) {
  for (let j = 0; j < 20; j++) i = (Math.imul(i, 31) + j) | 0;
  return i;
}

function run_nested_middle(i) {
  return run_nested_middle_inner(i) & 7;
}

function run_nested(i) {
  sum += run_nested_middle(i);
}

// Each call has a new closure, which the collector soon moves or frees.
function run_closure(i) {
  const run_closure_fresh = (x) => {
    kept[(i * 7919) & (kept.length - 1)] = { x, list: [i, x] };
  };
  [1, 2, 3].forEach(run_closure_fresh);
}

function run_sorting(i) {
  sum += [5, i & 7, 3, 9].sort(function run_sorting_order(a, b) {
    return a - b;
  })[0];
}

function run_matching(i) {
  if (/^(a+|b)*c\d$/.test(`aabaaabaaaabc${i & 7}`)) sum++;
}

function run_catching_throwing() {
  throw 1;
}

function run_catching() {
  try {
    run_catching_throwing();
  } catch {
    sum++;
  }
}

function* run_iterating_generator() {
  for (let i = 0; i < 3; i++) yield i;
}

function run_iterating() {
  for (const value of run_iterating_generator()) sum += value;
}

function run() {
  for (let i = 0; i < 512; i++) {
    run_nested(i);
    run_closure(i);
    run_sorting(i);
    run_matching(i);
    run_iterating();
    run_wasm();
    if (i % 16 === 0) run_catching();
  }
  sum &= 0xffff;
}

function main(milliseconds) {
  const end = process.cpuUsage().user + 1000 * milliseconds;
  while (process.cpuUsage().user < end) run();
}

if (isMainThread && process.argv[3]) new Worker(__filename, { workerData: process.argv[2] });
else main(Number(workerData ?? process.argv[2]));
