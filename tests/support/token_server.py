"""An API, a git server and a package index over TLS, which want $TOKEN. Also a plain proxy that leads to them.

It serves the folder it runs in until its input ends, and adds each request's head to the file `heard`.
"""

import base64
import gzip
import http.server
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
import zipfile
import zlib
from pathlib import Path

TOKEN = os.environ["TOKEN"]
ISSUED = "issued-Jt5Wq8Zr3Lk7Nx2Vb9Hc"
released = threading.Event()


class Noting(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def note(self):
        with open("heard", "a") as heard:
            heard.write(f"{self.requestline}\n{self.headers}")

    def log_message(self, *_):
        pass


class Proxy(Noting):
    def do_CONNECT(self):
        self.note()
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", api.server_port)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: server, server: self.connection}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class Api(Noting):
    def head(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, body, status=200, **headers):
        self.head(status, Content_Length=len(body), **headers)
        self.wfile.write(body)

    def chunks(self, pieces, **headers):
        self.head(200, Transfer_Encoding="chunked", **headers)
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def has_token(self):
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            given = base64.b64decode(given).decode().partition(":")[2]
        given = given.removeprefix("token=").strip('"')
        # A test renews the token by writing this file.
        current = Path("current").read_text() if Path("current").exists() else TOKEN
        return bool({current, ISSUED} & {given, self.headers["X-Api-Key"], self.headers["X-Own"]})

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += piece
        return body

    def events(self):
        yield b"data: first\n\n"
        released.wait()
        yield b"data: second\n\n"

    def git(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        backend = ["git", "http-backend"]
        printed = subprocess.check_output(backend, input=body, env=os.environ | variables)
        head, _, content = printed.partition(b"\r\n\r\n")
        self.reply(content, **dict(line.split(": ") for line in head.decode().splitlines()))

    def answer(self):
        self.note()
        body = self.body()
        if self.path.startswith("/echo"):
            echo = f"{self.requestline}\n{self.headers}".encode() + body
            pieces = (echo[at : at + 7] for at in range(0, len(echo), 7))
            self.chunks(pieces, X_Heard=self.headers.get("Authorization", ""))
        elif not self.has_token():
            self.reply(b"", 401, WWW_Authenticate='Basic realm="api"')
        elif self.path == "/gzip":
            self.reply(gzip.compress(TOKEN[:9].encode()) + gzip.compress(TOKEN[9:].encode()), Content_Encoding="gzip")
        elif self.path == "/deflate":
            self.chunks([zlib.compress(TOKEN.encode())], Content_Encoding="deflate")
        elif self.path == "/packed":
            self.reply(TOKEN.encode(), Content_Encoding="unheard-of")
        elif self.path in ("/me/token", "/me/item"):
            text = json.dumps({"token": ISSUED if self.path == "/me/token" else "just-a-long-piece-of-data"}).encode()
            pieces = (text[at : at + 7] for at in range(0, len(text), 7))
            copies = {"Set_Cookie": "session=cookie-value", "X_Copy": ISSUED} if self.path == "/me/token" else {}
            self.chunks(pieces, Content_Type="application/json", **copies)
        elif self.path == "/events":
            self.chunks(self.events(), Content_Type="text/event-stream")
        elif self.path == "/release":
            released.set()
            self.reply(b"")
        elif self.path == "/socket":
            self.head(101, Connection="Upgrade", Upgrade="websocket")
            self.wfile.write(bytes([0x81, len(TOKEN)]) + TOKEN.encode())
            self.wfile.write(b"\x81\x02" + self.rfile.read(8)[6:])
            self.close_connection = True
        elif self.path.startswith("/zeros/"):
            mebibytes = int(self.path.split("/")[2])
            self.head(200, Content_Length=mebibytes << 20)
            for _ in range(mebibytes):
                self.wfile.write(bytes(1 << 20))
        elif self.path.startswith("/repo.git/"):
            self.git(body)
        elif self.path.startswith("/simple/"):
            super().do_GET()
        else:
            self.reply(b"hello")

    do_GET = do_POST = do_DELETE = do_TRACE = answer


os.makedirs("simple/demo")
with zipfile.ZipFile("simple/demo/demo-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
    wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("demo-1.0.dist-info/RECORD", "")

api, proxy, plain = (http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) for handler in (Api, Proxy, Api))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.pem", "server.key")
api.socket = context.wrap_socket(api.socket, server_side=True, do_handshake_on_connect=False)
for server in api, proxy, plain:
    threading.Thread(target=server.serve_forever, daemon=True).start()
with open("ports", "w") as ports:
    print(api.server_port, proxy.server_port, plain.server_port, file=ports)
print("ready", flush=True)
sys.stdin.read()
