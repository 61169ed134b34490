// Runs hot functions, and cold ones that reach an add-on through a builtin and through the add-on's own callback.
const native = require(`${process.cwd()}/native.node`);

function hot(count) {
  let sum = 0;
  for (let i = 0; i < count; i++) sum = (sum * 31 + i) | 0;
  return sum;
}

function heat() {
  const end = process.cpuUsage().user + 400000;
  while (process.cpuUsage().user < end) hot(2000000);
}

function leaf() {
  native.spin();
}

function calledBack() {
  [1].forEach(leaf);
}

function cold() {
  native.relay(calledBack);
}

if (process.env.GATE) {
  console.error("ready");
  require("node:fs").readFileSync(0);
}
// On a busy machine, the profiler needs a sample and some time before it can read this process.
for (const end = process.cpuUsage().user + 30000; process.cpuUsage().user < end; );
Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
heat();
cold();
// On a busy machine the profiler may be late, and can read only a process that is still there.
setTimeout(() => {}, 1000);
