"""Writes by every call that moves bytes, and splices a payload to a socket."""

import os
import socket
import time

os.writev(1, [b"one ", b"", b"two "])
with open("part.txt", "w+b", buffering=0) as part:
    part.write(b"three ")
    os.sendfile(1, part.fileno(), 0, 6)
    reader, writer = os.pipe()
    os.write(writer, b"four ")
    os.splice(reader, 1, 5)
    for byte in "caf\N{LATIN SMALL LETTER E WITH ACUTE} \N{SNOWMAN} ".encode() + b"\xff\\xff\n":
        os.write(1, bytes([byte]))
        time.sleep(0.03)

    listener = socket.create_server(("127.0.0.1", 0))
    with socket.create_connection(listener.getsockname()) as peer:
        peer.sendmsg([b"gathered ", b"bytes "])
        os.writev(peer.fileno(), [b"and ", b"more " * 2000])
        os.sendfile(peer.fileno(), part.fileno(), 0, 6)
