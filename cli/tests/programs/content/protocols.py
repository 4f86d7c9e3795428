"""HTTP/2 with each content encoding, and a compressed WebSocket, between libraries that are not ours."""

import gzip
import socket
import ssl
import threading
import zlib

import brotli
import h2.config
import h2.connection
import h2.events
import stand_ins
import websockets.sync.client
import websockets.sync.server
import zstandard

PACKERS = {"br": brotli.compress, "deflate": zlib.compress, "gzip": gzip.compress, "zstd": zstandard.compress}
TRUST = ssl.create_default_context(cafile="cert.pem")


def converse(peer, connection, ends_wanted, on_event):
    while ends_wanted:
        peer.sendall(connection.data_to_send())
        for event in connection.receive_data(peer.recv(65536)):
            on_event(event)
            ends_wanted -= isinstance(event, h2.events.StreamEnded)
    peer.sendall(connection.data_to_send())


def answer(listener):
    peer = stand_ins.server_context().wrap_socket(listener.accept()[0], server_side=True)
    connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False, header_encoding="ascii"))
    connection.initiate_connection()

    def on_event(event):
        if isinstance(event, h2.events.RequestReceived):
            coding = dict(event.headers)[":path"][1:]
            connection.send_headers(event.stream_id, [(":status", "200"), ("content-encoding", coding)])
            connection.send_data(event.stream_id, PACKERS[coding](f"packed by {coding}".encode()), end_stream=True)

    converse(peer, connection, len(PACKERS), on_event)
    while peer.recv(65536):
        pass


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=answer, args=(listener,), daemon=True).start()
client = h2.connection.H2Connection()
client.initiate_connection()
for number, coding in enumerate(PACKERS):
    fields = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": f"/{coding}"}
    client.send_headers(2 * number + 1, list(fields.items()), end_stream=True)
peer = TRUST.wrap_socket(socket.create_connection(listener.getsockname()), server_hostname="localhost")
converse(peer, client, len(PACKERS), lambda _: None)

server = websockets.sync.server.serve(lambda it: [it.send(text.upper()) for text in it], "127.0.0.1", 0)
threading.Thread(target=server.serve_forever, daemon=True).start()
with websockets.sync.client.connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}/socket") as talk:
    for words in ("over a socket", ["over ", "a socket, in pieces"]):
        talk.send(words)
        talk.recv()
