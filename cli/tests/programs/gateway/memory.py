"""Prints each text, of those given after the pid of a `porthole run`, that is in its guest's memory."""

import contextlib
import os
import pathlib
import sys

parent, *texts = sys.argv[1:]
children = [pid for it in pathlib.Path(f"/proc/{parent}/task").iterdir() for pid in (it / "children").read_text().split()]
(qemu,) = (pid for pid in children if pathlib.Path(f"/proc/{pid}/comm").read_text().startswith("qemu"))
shared = [it for it in pathlib.Path(f"/proc/{qemu}/fd").iterdir() if "memfd:" in os.readlink(it)]
memory, found, start = os.open(max(shared, key=os.path.getsize), os.O_RDONLY), set(), 0
# Seeking passes over the pages that the guest never touched, and fails after the last one that it did.
with contextlib.suppress(OSError):
    while True:
        start = os.lseek(memory, start, os.SEEK_DATA)
        piece = os.pread(memory, (1 << 20) + 100, start)
        found.update(text for text in texts if text.encode() in piece)
        start += 1 << 20
print(*sorted(found))
