"""Both ends of `gateway_bench`.

`serve` prints two ports of one stand-in model, and ends with its standard input.
`measure THROUGH DIRECT REQUESTS STREAMS` prints four lines of milliseconds: requests and then tokens, each direct and through the gateway.
"""

import http.client
import json
import os
import ssl
import statistics
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The streams are short, so that the guest's clock drifts little between the two of a pair.
TOKENS, PAUSE = 5, 0.015
MESSAGE = {"type": "message", "role": "assistant", "model": "stand-in", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def log_message(self, *_):
        pass

    def event(self, kind, **members):
        data = f"event: {kind}\ndata: {json.dumps({'type': kind, **members})}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.flush()

    def do_POST(self):
        streams = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["stream"]
        self.send_response(401 if "placeholder" in self.headers["x-api-key"] else 200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        body = json.dumps(MESSAGE | {"content": [{"type": "text", "text": "Done."}]}).encode()
        self.send_header(*(("Transfer-Encoding", "chunked") if streams else ("Content-Length", len(body))))
        self.end_headers()
        if streams:
            self.event("message_start", message=MESSAGE)
            self.event("content_block_start", index=0, content_block={"type": "text", "text": ""})
            for _ in range(TOKENS):
                time.sleep(PAUSE)
                self.event("content_block_delta", index=0, delta={"type": "text_delta", "text": f" {time.monotonic()}"})
            time.sleep(PAUSE)
            self.event("content_block_stop", index=0)
            self.event("message_stop")
        self.wfile.write(b"0\r\n\r\n" if streams else body)


def serve():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server in servers:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print(*(it.server_port for it in servers), flush=True)
    sys.stdin.read()


def ask(way, streams):
    peer, key = way
    body = json.dumps({"model": "stand-in", "stream": streams, "messages": [{"role": "user", "content": "Go on. " * 100}]})
    peer.request("POST", "/v1/messages", body, {"Content-Type": "application/json", "x-api-key": key})
    response = peer.getresponse()
    assert response.status == 200, response.read()
    return response


def request(way):
    start = time.monotonic()
    ask(way, False).read()
    return time.monotonic() - start


def delays(way):
    """Each is off by the difference between the two clocks."""
    stamped = [(time.monotonic(), line) for line in ask(way, True) if b"text_delta" in line]
    return [now - float(json.loads(line[5:])["delta"]["text"]) for now, line in stamped]


def in_turns(ways, times, work):
    for number in range(times):
        step = 1 if number % 2 else -1
        yield [work(way) for way in ways[::step]][::step]


def measure(through, direct, requests, streams):
    ways = [
        (http.client.HTTPSConnection("host.porthole.internal", direct, context=ssl.create_default_context(cafile="ca.pem")), "direct"),
        (http.client.HTTPSConnection("localhost", through), os.environ["API_KEY"]),
    ]
    # The first few pay for the handshakes, and for the emulator's translation.
    waits, tokens = list(in_turns(ways, requests + 5, request))[5:], [[], []]
    for pair in list(in_turns(ways, streams + 1, delays))[1:]:
        for all_delays, own in zip(tokens, pair, strict=True):
            all_delays.extend(it - statistics.median(pair[0]) for it in own)
    for seconds in (*zip(*waits, strict=True), *tokens):
        print(*(it * 1000 for it in seconds))


if sys.argv[1] == "serve":
    serve()
else:
    measure(*map(int, sys.argv[2:]))
