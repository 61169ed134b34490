"""A backend over TLS on loopback. It keeps each request in a file, or hangs while the file `hang` exists."""

import http.server
import itertools
import os
import ssl
import sys
import time

numbers = itertools.count()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if os.path.exists("hang"):
            time.sleep(999)
        with open(f"request{next(numbers)}", "wb") as file:
            file.write(body)
        print(self.path, self.headers["Authorization"], flush=True)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.pem", "server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
print(f"https://127.0.0.1:{server.server_port}/ ready", file=sys.stderr, flush=True)
server.serve_forever()
