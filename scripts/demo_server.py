"""usage: demo_server.py FOLDER

The demo's API.  It wants the key in FOLDER, and is careless enough to repeat it.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        sent = self.headers["Authorization"]
        authorized = sent == "Bearer " + (FOLDER / "api.key").read_text().strip()
        body = json.dumps({"authorized": authorized, "you_sent": sent}).encode() + b"\n"
        self.send_response_only(200 if authorized else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.send_response_only(204)
        self.end_headers()


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(FOLDER / "server.crt", FOLDER / "server.key")
server = ThreadingHTTPServer(("192.0.2.7", 443), Api)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
