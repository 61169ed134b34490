// Makes, runs and drops about 100 functions a second, each with a name of its own, until it is stopped.
let count = 0;
setInterval(() => {
  const name = `made${count++}`;
  (0, eval)(`(function ${name}() { let sum = 0; for (let i = 0; i < 1e5; i++) sum ^= i * ${count}; return sum; })`)();
}, 8);
