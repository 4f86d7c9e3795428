"""The world outside a guest, on loopback. It prints `NAME=PORT` for each server, and ends with its standard input.

Every request is a line of `requests.jsonl`. With the argument `sdk`, the MCP SDK's server runs too.
"""

import base64
import contextlib
import gzip
import io
import json
import os
import random
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.parse
from http.server import ThreadingHTTPServer

import h2.config
import h2.connection
import h2.events
import packages
import stand_ins
import tools
import websockets.sync.server

PORTS, LOCK, RELEASED = {}, threading.Lock(), threading.Event()
FORMS = {
    "plain": str.encode,
    "base64": lambda key: base64.b64encode(f"a{key}".encode()),
    "hex": lambda key: key.encode().hex().encode(),
    "url": lambda key: urllib.parse.quote(key, safe="").encode(),
}


def note(path, headers=(), body=b""):
    entry = {name.lower(): value for name, value in dict(headers).items()}
    if entry.get("authorization", "").startswith("Basic "):
        entry["basic"] = base64.b64decode(entry["authorization"][6:]).decode()
    with LOCK, open("requests.jsonl", "a") as log:
        print(json.dumps(entry | {"path": path, "body": body.decode(errors="replace")}), file=log)


def spawn(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Handler(stand_ins.Handler):
    disable_nagle_algorithm = True

    def parse_request(self):
        """A request is noted even if its body never comes."""
        if not super().parse_request():
            return False
        self.body = b""
        try:
            if self.headers["Transfer-Encoding"]:
                while piece := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                    self.body += piece
            else:
                self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        finally:
            note(self.path, self.headers, self.body)
        return True

    def start(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def stream(self, pieces):
        self.start(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for piece in pieces:
            self.chunk(piece)
        self.chunk(b"")

    def do_GET(self):
        match self.path.split("/")[1:]:
            case ["echo", "header"]:
                self.reply(b"", X_Echo=self.headers["x-api-key"])
            case ["echo", "gzip"]:
                self.reply(gzip.compress(self.headers["x-api-key"].encode()), Content_Encoding="gzip")
            case ["echo", "split"]:
                self.stream(time.sleep(0.1) or half.encode() for half in stand_ins.halves(self.headers["x-api-key"]))
            case ["echo", form]:
                self.reply(FORMS[form](self.headers["x-api-key"]))
            case ["range"]:
                self.reply(self.headers["Range"].encode())
            case ["cut"]:
                self.start(200, Transfer_Encoding="chunked")
                self.chunk(b"half")
                time.sleep(0.2)
                self.close_connection = True
            case ["drip"]:
                self.stream(drip())
            case ["release"]:
                RELEASED.set()
                self.reply(b"")
            case ["redirect"]:
                self.start(302, Location=f"https://localhost:{PORTS['OTHER']}/redirected", Content_Length=0)
            case ["registry", *_]:
                body, kind = packages.page(self.headers["Host"], self.path)
                self.reply(body, Content_Type=kind)
            case ["repo.git", *_]:
                self.git()
            case _:
                self.reply(f"got {self.path}".encode())

    def do_HEAD(self):
        self.start(405, Content_Length=0)

    def do_POST(self):
        match self.path.split("/")[1:]:
            case ["repo.git", *_]:
                self.git()
            case ["mcp", *_]:
                self.reply(tools.answer(self.body).encode(), Content_Type="application/json")
            case ["broken", *_]:
                self.reply(b'{"content": [{"type": "tool_use", ', Content_Type="application/json")
            case ["turns", *_]:
                self.turn(json.loads(self.body))
            case _:
                del self.headers["Content-Length"]
                self.headers["Content-Length"] = str(len(self.body))
                peer, self.rfile = self.rfile, io.BytesIO(self.body)
                super().do_POST()
                self.rfile = peer

    def do_CONNECT(self):
        """A company's proxy, behind which every name is one of these servers."""
        with socket.create_connection(("127.0.0.1", PORTS["NAMED"])) as server:
            self.start(200)
            self.close_connection = True
            others = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(others), [], [])[0][0]).recv(65536):
                others[ready].sendall(data)

    def turn(self, asked):
        """A model whose second command only a recording can repeat."""
        number = len(asked["messages"]) // 2
        commands = [f"curl -sS https://localhost:{PORTS['OTHER']}/page | tee page", f"/bin/echo {random.randrange(10**6)} | tee number"]
        calls = [{"command": it} for it in commands[number : number + 1]]
        answer = stand_ins.anthropic(f"turn{number}-", stand_ins.TEXTS[not calls], calls, asked["stream"])
        if asked["stream"]:
            self.stream(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n".encode() for it in answer)
        else:
            self.reply(gzip.compress(json.dumps(answer).encode()), Content_Type="application/json", Content_Encoding="gzip")

    def git(self):
        if not self.headers["Authorization"]:
            return self.start(401, WWW_Authenticate='Basic realm="git"', Content_Length=0)
        path, _, query = self.path.partition("?")
        given = {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers["Content-Type"] or ""}
        given |= {"GIT_PROJECT_ROOT": os.getcwd(), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "agent"}
        said = subprocess.check_output(["git", "http-backend"], input=self.body, env=os.environ | given)
        head, _, body = said.partition(b"\r\n\r\n")
        return self.reply(body, **dict(line.split(": ") for line in head.decode().splitlines()))


def drip():
    yield b"data: first\n\n"
    yield b"data: second\n\n" if RELEASED.wait(60) else b"data: the first was held\n\n"


def listen(name, port=0):
    listener = socket.create_server(("127.0.0.1", port))
    PORTS[name] = listener.getsockname()[1]
    # The gateway has a rule of its own for such a port.
    return listen(name) if port == 0 and PORTS[name] % 1000 == 443 else listener


def listen_like_443(name):
    for port in range(10443, 32000, 1000):
        with contextlib.suppress(OSError):
            return listen(name, port)
    raise OSError("no port that ends in 443 is free")


def serve_http(listener, context=None):
    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = context.wrap_socket(listener, server_side=True, do_handshake_on_connect=False) if context else listener
    server.handle_error = lambda *_: isinstance(sys.exception(), OSError) or sys.excepthook(*sys.exc_info())
    spawn(server.serve_forever)


def serve_h2(listener):
    context = stand_ins.server_context()
    context.set_alpn_protocols(["h2"])

    def converse(plain):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="ascii"))
        connection.initiate_connection()
        with contextlib.suppress(OSError), context.wrap_socket(plain, server_side=True) as peer:
            while data := peer.recv(65536):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        path = dict(event.headers)[":path"]
                        note(path, event.headers)
                        connection.send_headers(event.stream_id, [(":status", "200")])
                        connection.send_data(event.stream_id, f"got {path}".encode(), end_stream=True)
                peer.sendall(connection.data_to_send())

    while True:
        spawn(converse, listener.accept()[0])


def talk(peer):
    note(peer.request.path, peer.request.headers.raw_items())
    with contextlib.suppress(websockets.ConnectionClosed):
        for text in peer:
            note("message", body=text.encode())
            if peer.request.path == "/mcp":
                peer.send(tools.answer(text))
            else:
                peer.send(stand_ins.halves(f"{text} {peer.request.headers['x-api-key']}"))


def serve_dns(server):
    while True:
        query, client = server.recvfrom(512)
        end = query.index(0, 12) + 5
        is_known = query[: end - 5].lower().endswith(b"\x08stand-in\x04test")
        has_address = is_known and query[end - 4 : end - 2] == b"\0\1"
        head = query[:2] + bytes([0x81, 0x80 if is_known else 0x83, 0, 1, 0, has_address, 0, 0, 0, 0])
        server.sendto(head + query[12:end] + bytes.fromhex("c00c 0001 0001 0000003c 0004 7f000001") * has_address, client)


def serve_sdk(listener):
    import tool_server
    import uvicorn

    inner = tool_server.server.streamable_http_app()

    async def app(scope, receive, send):
        async def noted():
            event = await receive()
            note("sdk", body=event.get("body", b""))
            return event

        await inner(scope, noted, send)

    uvicorn.Server(uvicorn.Config(app, ssl_certfile="cert.pem", ssl_keyfile="key.pem", log_level="error")).run([listener])


def main():
    subprocess.run(["sh", os.path.join(sys.path[0], "certificates.sh")], check=True)
    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", "repo.git"], check=True)
    packages.build()
    for name in ("MAIN", "OTHER", "NAMED", "UNLISTED", "PASSED", "DIRECT"):
        serve_http(listen(name), stand_ins.server_context())
    for listener in (listen("PLAIN"), listen("COMPANY"), listen_like_443("DOWNGRADED")):
        serve_http(listener)
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    stranger.load_cert_chain("stranger.pem", "stranger-key.pem")
    serve_http(listen("STRANGER"), stranger)
    spawn(serve_h2, listen("SECOND"))
    spawn(websockets.sync.server.serve(talk, sock=listen("SOCKET"), ssl=stand_ins.server_context()).serve_forever)
    if sys.argv[1:] == ["sdk"]:
        spawn(serve_sdk, listen("SDK"))
    resolver, closed = socket.socket(type=socket.SOCK_DGRAM), socket.socket()
    for name, bound in {"RESOLVER": resolver, "CLOSED": closed}.items():
        bound.bind(("127.0.0.1", 0))
        PORTS[name] = bound.getsockname()[1]
    spawn(serve_dns, resolver)
    note("start")
    print(*(f"{name}={port}" for name, port in PORTS.items()), flush=True)
    sys.stdin.read()


main()
