// Serves a compressed list on the loopback port that is its argument.
const http = require("node:http");
const zlib = require("node:zlib");

function answer(request, response) {
  const path = request.url.replace(/[^a-z0-9]+/g, "-");
  const list = Array.from({ length: 300 }, (_, i) => ({ path, key: (i * 7919).toString(16) }));
  list.sort((a, b) => a.key.localeCompare(b.key));
  zlib.gzip(JSON.stringify(list), (_, body) => response.end(body));
}

http.createServer(answer).listen(Number(process.argv[2]), "127.0.0.1");
