"""Runs a command on a terminal, and answers its first question with a yes and its second with a no."""

import contextlib
import os
import pty
import sys
import termios

pid, master = pty.fork()
if pid == 0:
    termios.tcsetwinsize(0, (24, 120))
    os.execv(sys.argv[1], sys.argv[1:])
answers, seen = [b"y\r", b"n\r"], b""
with contextlib.suppress(OSError):
    while data := os.read(master, 65536):
        os.write(1, data)
        _, prompt, seen = (seen + data).rpartition(b"Allow it? [y/N] ")
        if prompt and answers:
            os.write(master, answers.pop(0))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
