"""Print the execs, connections and exits in a clean auditd, Tetragon or Falco log.

Usage: read_log.py auditd|tetragon|falco FILE

It shares no code with Porthole's importers, so the tests can compare the two readings.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Any

Peer = tuple[str, int]
Reading = tuple[list[list[str]], list[Peer], int]

RECORD = re.compile(r"(?:node=(\S+) )?type=(\S+) msg=audit\(([\d.]+:\d+)\):(.*)")
FIELD = re.compile(r'([^\s=]+)=("[^"]*"|\S*)')
ARGUMENT = re.compile(r"a(\d+)(?:\[(\d+)\])?")
# By audit architecture: x86-64, i386 and arm64.
EXECS = {"c000003e": (59, 322), "40000003": (11, 358), "c00000b7": (221, 281)}
CONNECTS = {"c000003e": (42, 43, 288), "40000003": (362, 364), "c00000b7": (202, 203, 242)}


def audit_argv(fields: dict[str, str]) -> list[str]:
    """Join each argument's pieces, which are quoted or in hex."""
    pieces = sorted(
        (int(name[1]), int(name[2] or 0), value)
        for key, value in fields.items()
        if (name := ARGUMENT.fullmatch(key))
    )
    argv: dict[int, bytes] = defaultdict(bytes)
    for index, _, value in pieces:
        argv[index] += value[1:-1].encode() if value.startswith('"') else bytes.fromhex(value)
    return [argument.decode(errors="replace") for argument in argv.values()]


def audit_peer(saddr: str) -> Peer | None:
    raw = bytes.fromhex(saddr)
    address = {2: raw[4:8], 10: raw[8:24]}.get(int.from_bytes(raw[:2], "little"))
    return (str(ip_address(address)), int.from_bytes(raw[2:4], "big")) if address else None


def auditd(text: str) -> Reading:
    events: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for line in text.split("\n"):
        if record := RECORD.match(line):
            node, kind, stamp, body = record.groups()
            events[node, stamp].setdefault(kind, {}).update(FIELD.findall(body))
    execs, peers = [], []
    for event in events.values():
        call = event.get("SYSCALL", {})
        arch, number = call.get("arch", ""), int(call.get("syscall", -1))
        if "EXECVE" in event or number in EXECS.get(arch, ()):
            execs.append(audit_argv(event.get("EXECVE", {})))
        peer = audit_peer(event.get("SOCKADDR", {}).get("saddr", ""))
        if peer and (not call or number in CONNECTS.get(arch, ())):
            peers.append(peer)
    return execs, peers, 0


def objects(text: str) -> Iterator[Any]:
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def unquote(arguments: str) -> list[str]:
    """Split Tetragon's `arguments`.

    Tetragon puts quotes round an argument that holds a space, and escapes nothing, so some
    strings have several readings. This one ends a quoted argument at the first word that closes
    it with its quotes paired, or failing that at the first word that closes it.
    """
    words = arguments.split(" ") if arguments else []
    if arguments.startswith(' "'):
        del words[0]  # A quoted first argument has a space before it.
    argv = []
    while words:
        ends = [n for n in range(1, len(words) + 1) if words[n - 1].endswith('"')]
        ends = [n for n in ends if words[0].startswith('"') and words[:n] != ['"']]
        paired = [n for n in ends if "".join(words[:n]).count('"') % 2 == 0]
        count = (paired or ends or [1])[0]
        argument = " ".join(words[:count])
        argv.append(argument[1:-1] if count > 1 or argument == '""' else argument)
        del words[:count]
    return argv


def tetragon(text: str) -> Reading:
    execs, peers, exits = [], [], 0
    for event in objects(text):
        exits += "process_exit" in event
        if body := event.get("process_exec"):
            process = body["process"]
            execs.append([process["binary"], *unquote(process.get("arguments", ""))])
        if body := event.get("process_connect") or event.get("process_accept"):
            peers.append((body["destination_ip"], body["destination_port"]))
        if (body := event.get("process_kprobe")) and body["function_name"] == "tcp_connect":
            sock = next(arg["sock_arg"] for arg in body["args"] if "sock_arg" in arg)
            peers.append((sock["daddr"], sock["dport"]))
    return execs, peers, exits


def falco(text: str) -> Reading:
    # Each rule that matches an event raises an alert, with the fields that the rule names.
    events: dict[tuple[str, str, str], dict[str, Any]] = defaultdict(dict)
    for alert in objects(text):
        fields = {k: v for k, v in alert.get("output_fields", {}).items() if v is not None}
        events[alert.get("hostname", ""), alert["time"], fields.get("evt.type", "")].update(fields)
    execs, peers = [], []
    for (_, _, kind), fields in events.items():
        if kind in ("execve", "execveat"):
            execs.append(fields["proc.cmdline"].split(" ") if "proc.cmdline" in fields else [])
        # A socket's name is client->server, whichever end the process holds.
        ends = re.fullmatch(r"([\da-f.:]+):(\d+)->([\da-f.:]+):(\d+)", fields.get("fd.name", ""))
        if ends and kind == "connect":
            peers.append((ends[3], int(ends[4])))
        elif ends and kind in ("accept", "accept4"):
            peers.append((ends[1], int(ends[2])))
    return execs, peers, 0


def main() -> None:
    readers = {"auditd": auditd, "tetragon": tetragon, "falco": falco}
    if len(sys.argv) != 3 or sys.argv[1] not in readers:
        sys.exit("usage: read_log.py auditd|tetragon|falco FILE")
    execs, peers, exits = readers[sys.argv[1]](Path(sys.argv[2]).read_text(encoding="utf-8"))
    print(json.dumps({"execs": sorted(execs), "connections": sorted(peers), "exits": exits}))


if __name__ == "__main__":
    main()
