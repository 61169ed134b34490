// Work for V8's interpreter, its compilers, its generated code and its collector.
const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));

while (process.cpuUsage().user < 2e6) {
  const entries = Array.from({ length: 2000 }, (_, n) => ({ key: String(n), value: fibonacci(n % 15) }));
  JSON.parse(JSON.stringify(entries)).sort((a, b) => a.key.replace(/1/g, "x").localeCompare(b.key));
}
