"""Records vi and top on a terminal, and sets the replay beside what pyte draws from the live bytes.

Usage: screens.py PORTHOLE. It exits 1 at the first difference.
"""

import datetime
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time

import pyte

PORTHOLE = sys.argv[1]
HOSTILE = r"\033]52;c;c3RvbGVu\007\033]0;owned\007\033P$q\033\\\033[21t\033[6n"
SCRIPT = f"""
printf 'first line\\n' > notes.txt
vim.tiny -u NONE notes.txt
top -d 1000
cat ~/.aws/credentials 2> /dev/null
echo finished; read -r key; printf '{HOSTILE}goodbye\\n'
"""


class Window:
    """A program on a terminal that pyte draws."""

    def __init__(self, arguments, columns, lines):
        self.screen = pyte.Screen(columns, lines)
        self.stream, self.raw = pyte.ByteStream(self.screen), b""
        self.pid, self.master = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
            os.execve(PORTHOLE, [PORTHOLE, *arguments], {**os.environ, "TERM": "linux"})

    def read(self, seconds):
        if not select.select([self.master], [], [], seconds)[0]:
            return False
        data = os.read(self.master, 1 << 16)
        self.raw += data
        self.stream.feed(data)
        return True

    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    def wait_for(self, words, keys=b""):
        os.write(self.master, keys)
        deadline = time.monotonic() + 600
        while words not in "\n".join(self.lines()):
            assert time.monotonic() < deadline, f"no {words!r} in {self.lines()}"
            self.read(1)
        while self.read(0.7):
            pass

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def end(self, keys):
        os.write(self.master, keys)
        try:
            while self.read(600):
                pass
        except OSError:
            pass
        assert os.waitpid(self.pid, 0)[1] == 0, self.lines()


def porthole(*arguments):
    return subprocess.run([PORTHOLE, *arguments], check=True, stdout=subprocess.PIPE).stdout


def same(what, got, wanted):
    assert got == wanted, f"{what}:\n" + "\n".join(got) + "\n-- live --\n" + "\n".join(wanted)


def record():
    command = f"mkdir -p ~/.aws; echo x > ~/.aws/credentials; {SCRIPT}"
    live, seen = Window(["run", "-q", "--workspace", ".", "--", "sh", "-c", command], 90, 25), []

    def look(words, keys=b""):
        live.wait_for(words, keys)
        seen.append((time.time(), live.lines()))
        time.sleep(0.1)

    look("first line")
    look("line 40", b"o" + b"\r".join(b"this is line %d" % n for n in range(1, 41)) + b"\x1b")
    look("changed", b"gg5ddicaf\xc3\xa9 changed \x1b")
    live.resize(100, 30)
    look("line 33", b"\x0c")
    look("PID", b":wq\r")
    look("finished", b"q")
    live.end(b"\r")
    assert b"]52;" in live.raw
    return seen


def as_point(moment):
    return datetime.datetime.fromtimestamp(moment, datetime.UTC).isoformat()


def check_screens(seen):
    for moment, lines in seen:
        drawn = porthole("replay", "last", "--screen", "--at", as_point(moment))
        same("replay --screen", drawn.decode().split("\n")[:-1], lines)


def check_cast(seen):
    cast = porthole("export", "last", "--format", "asciicast", "-o", "-")
    header, *events = map(json.loads, cast.splitlines())
    start = porthole("sql", "select started_at from sessions", "--format", "json")
    start = datetime.datetime.fromisoformat(json.loads(start)[0]["started_at"]).timestamp()
    assert [e[0] for e in events] == sorted(e[0] for e in events)
    assert {code for _, code, _ in events} == set("oirm")
    for moment, lines in seen:
        screen = pyte.Screen(header["width"], header["height"])
        stream = pyte.Stream(screen)
        for _, code, data in (e for e in events if start + e[0] <= moment):
            if code == "o":
                stream.feed(data)
            elif code == "r":
                screen.resize(*reversed([int(side) for side in data.split("x")]))
        same("asciicast", [line.rstrip() for line in screen.display], lines)
    check_harmless("".join(data for _, code, data in events if code == "o").encode())


def check_harmless(data):
    assert b"goodbye" in data
    for command in (b"\x1b]", b"\x1bP", b"\x1b[21t", b"\x1b[6n", b"\x07"):
        assert command not in data, command


def check_player(seen):
    moment, lines = seen[1]
    player = Window(["replay", "last", "--paused", "--at", as_point(moment)], 200, 32)
    player.wait_for("paused")
    same("the player", [line[:90].rstrip() for line in player.screen.display[:25]], lines)
    assert any("exec vim.tiny" in line[90:] for line in player.screen.display)
    player.wait_for("paused 0:00:00.0", b"g")
    player.wait_for("session_start", b".,")
    player.wait_for("FINDING", b"n")
    player.wait_for("x4  skipping idle", b"++i")
    player.wait_for("ended", b" ")
    player.end(b"q")
    check_harmless(player.raw)
    check_harmless(porthole("replay", "last"))


screens = record()
check_screens(screens)
check_cast(screens)
check_player(screens)
