"""A proxy on loopback. It prints each CONNECT, and joins it to the address in its argument whatever it asks for."""

import http.server
import select
import socket
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        print(self.path, self.headers["Proxy-Authorization"], flush=True)
        host, port = sys.argv[1].split(":")
        with socket.create_connection((host, int(port))) as backend:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: backend, backend: self.connection}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                data = ready.recv(65536)
                if not data:
                    return
                other[ready].sendall(data)


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}/ ready", file=sys.stderr, flush=True)
server.serve_forever()
