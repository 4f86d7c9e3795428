"""Changes the working folder at random, and copies it aside at twelve points.

Usage: random_files.py SEED STEPS COPIES. Before copy N it opens /mark-N, which is not there, so
that the record has a row for that point.
"""

import contextlib
import mmap
import os
import random
import shutil
import subprocess
import sys

POINTS = 10
NAMES = ["a", "b", "c.txt", "with space", "caf\u00e9", "bad\udcff", "back\\x5c", "new\nline", "-d"]
rng = random.Random(int(sys.argv[1]))


def paths(keep):
    found = [os.path.join(top, n) for top, folders, files in os.walk(".") for n in folders + files]
    return sorted(path for path in found if keep(path))


def is_file(path):
    return os.path.isfile(path) and not os.path.islink(path)


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def a_file():
    return rng.choice(paths(is_file))


def a_name():
    name = os.path.join(rng.choice([".", *paths(is_folder)]), rng.choice(NAMES))
    if os.path.lexists(name) and not is_file(name):
        raise FileExistsError(name)
    return name


def text(length):
    words = rng.choices(["one ", "two ", "three\n", "f\u00fcnf ", "42 "], k=length // 4)
    return "".join(words).encode()


def content():
    length = rng.choice([0, 1, 100, 5000, 70_000, 400_000])
    return text(length) if rng.random() < 0.6 else bytes(rng.choices(b"\0\1\xfe\xff ", k=length))


def write():
    with open(a_name(), "wb") as file:
        file.write(content())


def append():
    path = a_file()
    for _ in range(rng.randint(1, 3)):
        with open(path, "ab") as file:
            file.write(content())


def overwrite():
    path = a_file()
    with open(path, "r+b") as file:
        file.seek(rng.randint(0, os.path.getsize(path) + 10))
        file.write(text(40))


def truncate():
    path = a_file()
    length = rng.randint(0, os.path.getsize(path) + 100)
    if rng.random() < 0.5:
        os.truncate(path, length)
    else:
        with open(path, "r+b") as file:
            file.truncate(length)


def map_and_write():
    with open(a_file(), "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    for _ in range(3):
        mapped[rng.randrange(len(mapped))] = rng.choice(b" .\n")
    mapped.close()


def save_over():
    path = a_file()
    with open(path + ".new", "wb") as file:
        file.write(content())
    os.rename(path + ".new", path)


def move_while_open():
    path = a_file()
    with open(path, "ab", buffering=0) as file:
        file.write(text(20))
        os.rename(path, a_name())
        file.write(text(20))


STEPS = [
    write,
    write,
    append,
    overwrite,
    truncate,
    map_and_write,
    save_over,
    move_while_open,
    lambda: os.rename(a_file(), a_file()),
    lambda: os.rename(rng.choice(paths(is_folder)), a_name()),
    lambda: os.link(a_file(), a_name()),
    lambda: os.symlink(rng.choice(["/etc/passwd", "../../outside", a_file()]), a_name()),
    lambda: os.mkdir(a_name()),
    lambda: os.mkdir(a_name()),
    lambda: os.mkfifo(a_name()),
    lambda: os.chmod(a_file(), rng.choice([0o600, 0o644, 0o755])),
    lambda: os.chmod(rng.choice(paths(is_folder)), rng.choice([0o700, 0o775])),
    lambda: os.utime(a_file(), (1e9, 1e9 + rng.randint(0, 2))),
    lambda: os.unlink(rng.choice(paths(lambda path: not is_folder(path)))),
    lambda: rng.random() < 0.2 and shutil.rmtree(rng.choice(paths(is_folder))),
    lambda: shutil.copyfile(a_file(), a_name()),
]


def copy(number):
    with contextlib.suppress(FileNotFoundError):
        os.open(f"/mark-{number}", os.O_RDONLY)
    subprocess.run(["cp", "-a", ".", f"{sys.argv[3]}/{number}"], check=True)


for point in range(POINTS + 1):
    copy(point)
    for _ in range(int(sys.argv[2]) // (POINTS + 1)):
        with contextlib.suppress(OSError, IndexError, ValueError):
            rng.choice(STEPS)()
copy(POINTS + 1)
