"""dial.py STEP...: uses the network of the tests' namespace from a guest, and prints how each step went."""

import errno
import socket
import ssl
import struct
import sys
import time

ALLOWED, DENIED = "192.0.2.10", "192.0.2.11"


def talk(host, port, pieces=(b"hello",), family=socket.AF_UNSPEC):
    family, _, _, _, address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0]
    with socket.socket(family) as peer:
        peer.settimeout(120)
        peer.connect(address)
        for index, piece in enumerate(pieces):
            time.sleep(0.2 if index else 0)
            peer.sendall(piece)
        peer.shutdown(socket.SHUT_WR)
        return sum(iter(lambda: len(peer.recv(1 << 20)), 0))


def datagram(host, size, port=9000):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as peer:
        peer.settimeout(120)
        peer.connect((host, port))
        peer.send(b"x" * size)
        return len(peer.recv(100))


def greet(name):
    """Sends a real hello, in two packets that part before its name."""
    sent = ssl.MemoryBIO()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        hello = sent.read()
    try:
        return talk("api.test", 443, (hello[:50], hello[50:]), socket.AF_INET) == 2 * len(hello)
    except OSError:
        return False


def cut_short():
    """Its one byte could begin a TLS hello, and it reads only after the peer has reset."""
    with socket.socket() as peer:
        peer.settimeout(120)
        peer.connect(("api.test", 83))
        peer.send(b"\x16")
        time.sleep(2)
        return sum(iter(lambda: len(peer.recv(1 << 20)), 0))


def ask(name, kind, resolver=None):
    with open("/etc/resolv.conf") as settings:
        resolver = resolver or settings.read().split()[1]
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"
    with socket.socket(socket.AF_INET, kind) as peer:
        peer.settimeout(120)
        peer.connect((resolver, 53))
        if kind == socket.SOCK_DGRAM:
            return peer.send(query) > 0
        peer.sendall(struct.pack(">H", len(query)))
        peer.sendall(query)
        try:
            return struct.unpack_from(">H", peer.recv(1000), 8)[0]
        except ConnectionResetError:
            return 0


def garbage():
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
        link.bind(("eth0", 0))
        return sum(link.send(b"\xff" * 12 + b"\x08\x00" + bytes([length]) * length) > 0 for length in range(1, 20))


def many(count):
    refused = 0
    for index in range(int(count)):
        try:
            talk((ALLOWED, DENIED)[index % 2], 81, (b"x" * (1 + index % 97),))
        except ConnectionRefusedError:
            refused += 1
    return refused


def send_and_leave():
    with socket.create_connection((ALLOWED, 81)) as peer:
        peer.sendall(b"x" * 300_000)


def until_told():
    """Dials what is denied, and counts its tries in a file, for a minute at most."""
    for _ in range(600):
        with socket.socket() as peer, open("tries", "a") as tries:
            peer.settimeout(0.05)
            peer.connect_ex((DENIED, 81))
            tries.write(".")
        time.sleep(0.05)


STEPS = {
    "download": lambda: talk("api.test", 80, (b"download",), socket.AF_INET),
    "six": lambda: talk("api.test", 80, family=socket.AF_INET6),
    "closed": lambda: talk(ALLOWED, 82),
    "cut_short": cut_short,
    "own_resolver": lambda: ask("api.test", socket.SOCK_STREAM, "192.0.2.53"),
    "other_address": lambda: talk(DENIED, 80),
    "other_six": lambda: talk("2001:db8::11", 80),
    "other_port": lambda: talk("api.test", 81, family=socket.AF_INET6),
    "other_name": lambda: talk("c2VjcmV0.leak.test", 80),
    "other_name_by_tcp": lambda: ask("c2VjcmV0.leak.test", socket.SOCK_STREAM),
    "other_resolver": lambda: datagram(DENIED, 30, 53),
    "private": lambda: talk("inside.test", 80),
    "loopback": lambda: talk("10.0.2.2", 80),
    "named_loopback": lambda: talk("host.porthole.internal", 81),
    "datagram": lambda: datagram(ALLOWED, 5000),
    "other_datagram": lambda: datagram(DENIED, 5000),
    "other_datagram_six": lambda: datagram("2001:db8::11", 5000),
    "right_hello": lambda: greet("api.test"),
    "wrong_hello": lambda: greet("elsewhere.test"),
    "sorted_addresses": lambda: len(socket.getaddrinfo("many.test", 443, 0, socket.SOCK_STREAM)),
    "by_tcp": lambda: ask("api.test", socket.SOCK_STREAM),
    "unanswered": lambda: ask("silent.test", socket.SOCK_DGRAM),
    "garbage": garbage,
    "many": many,
    "send_and_leave": send_and_leave,
    "until_told": until_told,
}

for step in sys.argv[1:]:
    name, *arguments = step.split("=")
    try:
        outcome = STEPS[name](*arguments)
    except socket.gaierror:
        outcome = "no address"
    except OSError as error:
        outcome = errno.errorcode.get(error.errno, error)
    print(f"{name}: {outcome}", flush=True)
