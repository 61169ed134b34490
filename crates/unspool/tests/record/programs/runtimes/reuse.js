// Compiles two functions of one shape in turn, and has each collected, so that the other gets its memory.
// Usage: node --expose-gc reuse.js MILLISECONDS
let sum = 0;

function odd() {
  for (let i = 0; i < 300; i++) sum = (Math.imul(sum, 31) + i) | 0;
}

function even() {
  for (let i = 0; i < 300; i++) sum = (Math.imul(sum, 33) + i) | 0;
}

const end = process.cpuUsage().user + 1000 * process.argv[2];
for (let round = 0; process.cpuUsage().user < end; round++) {
  const [name, callee] = round % 2 ? ["calls_odd", odd] : ["calls_even", even];
  const made = (0, eval)(`(function ${name}(callee) { callee(); /* ${round} */ })`);
  for (let i = 0; i < (round % 4 < 2 ? 2000 : 20000); i++) made(callee);
  globalThis.gc();
}
