"""What the cases in a guest share. Each server's port is in the variable of its name."""

import gzip
import http.client
import json
import os
import socket
import ssl
import sys
import traceback
import types

# Shared, since loading the system's bundle is slow in an emulated guest.
TRUST = ssl.create_default_context()
KEY = {"x-api-key": os.environ.get("API_KEY", "")}
JSON = {"Content-Type": "application/json"}


def connect(server, host="localhost", trust=TRUST):
    port = int(os.environ[server])
    if trust:
        return http.client.HTTPSConnection(host, port, context=trust, timeout=300)
    return http.client.HTTPConnection(host, port, timeout=300)


def read(response):
    body = response.read()
    text = (gzip.decompress(body) if response.headers["Content-Encoding"] == "gzip" else body).decode()
    return types.SimpleNamespace(status=response.status, headers=dict(response.headers), text=text)


def fetch(server, path, headers=(), body=None, **how):
    peer = connect(server, **how)
    peer.request("GET" if body is None else "POST", path, body, dict(headers))
    return read(peer.getresponse())


def post(server, path, value):
    return fetch(server, path, JSON | (KEY if server == "MAIN" else {}), json.dumps(value))


def begin(server, line, rest):
    """Sends a request as it is spelled."""
    peer = TRUST.wrap_socket(socket.create_connection(("localhost", int(os.environ[server])), 300), server_hostname="localhost")
    peer.sendall(f"{line} HTTP/1.1\r\nHost: localhost:{os.environ[server]}\r\n{rest}".encode())
    return peer


def finish(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return read(response)


def same(got, wanted):
    assert got == wanted, f"{got!r} is not {wanted!r}"


def refused(answer, *statuses):
    assert answer.status in statuses, answer
    assert json.loads(answer.text)["error"]["message"].startswith("porthole: "), answer


class WebSocket:
    """Only for texts of less than 64 KiB."""

    def __init__(self, path):
        fields = KEY | {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": 13, "Sec-WebSocket-Key": "A" * 22 + "=="}
        self.peer = begin("SOCKET", f"GET {path}", "".join(f"{name}: {value}\r\n" for name, value in fields.items()) + "\r\n")
        self.input = self.peer.makefile("rb")
        head = list(iter(lambda: self.input.readline().strip(), b""))
        assert b" 101 " in head[0], head

    def ask(self, *pieces):
        for number, piece in enumerate(pieces, 1):
            size = bytes([0x80 | len(piece)]) if len(piece) < 126 else b"\xfe" + len(piece).to_bytes(2)
            self.peer.sendall(bytes([(number == len(pieces)) << 7 | (number == 1)]) + size + bytes(4) + piece.encode())
        text = b""
        while True:
            first, size = self.input.read(2)
            text += self.input.read(int.from_bytes(self.input.read(2)) if size == 126 else size)
            if first & 0x80:
                return text.decode()


def run(cases):
    """Runs every `case_…`, even after one has failed."""
    failed = []
    for name, case in list(cases.items()):
        if name.startswith("case_"):
            try:
                case()
            except Exception:  # noqa: BLE001
                traceback.print_exc()
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
