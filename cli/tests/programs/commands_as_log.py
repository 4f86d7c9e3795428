"""Prints harmless shell commands as a Tetragon log: an exec for the shell, and one for each program.

Nothing is run. A command's processes have the pids 1000 * N and up, and come an hour after the last.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

KEYWORDS = {"if", "then", "else", "elif", "fi", "do", "done", "while", "until", "!", "{", "}", "time"}
WRAPPERS = {"sudo", "xargs", "nohup", "nice", "env", "watch", "exec"}


def commands(folder: Path) -> Iterator[str]:
    yield from (folder / "nl2bash.txt").read_text().splitlines()
    for line in (folder / "intercode.jsonl").read_text().splitlines():
        yield from json.loads(line)["commands"]


def words(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("`", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def with_inner(argv: list[str]) -> Iterator[list[str]]:
    """A program, and those that it would start."""
    while argv and (argv[0] in KEYWORDS or re.match(r"\w+=", argv[0])):
        argv = argv[1:]
    if not argv or argv[0] in ("for", "case"):
        return
    yield argv
    if argv[0] in WRAPPERS:
        start = next((at for at, word in enumerate(argv[1:], 1) if word[:1].isalpha()), len(argv))
        yield from with_inner(argv[start:])
    for at, word in enumerate(argv):
        if argv[0] == "find" and word in ("-exec", "-execdir", "-ok"):
            yield from with_inner(argv[at + 1 :])


def programs(command: str) -> Iterator[list[str]]:
    argv: list[str] = []
    is_redirected = False
    for word in [*words(command), ";"]:
        is_sign = bool(word) and not word.strip("();<>|&")
        if is_sign and word.strip("<>&") == "" and word.strip("&"):
            is_redirected = True
        elif is_sign:
            yield from with_inner(argv)
            argv, is_redirected = [], False
        elif is_redirected:
            is_redirected = False
        else:
            argv.append(word)


def process(pid: int, argv: list[str]) -> dict[str, object]:
    return {
        "exec_id": str(pid),
        "pid": pid,
        "uid": 1000,
        "cwd": "/workspace",
        "flags": "execve clone",
        "binary": str(Path("/workspace" if "/" in argv[0] else "/usr/bin") / argv[0]),
        "arguments": " ".join(f'"{word}"' if " " in word else word for word in argv[1:]),
    }


def main() -> None:
    for number, command in enumerate(commands(Path(sys.argv[1])), 1):
        time = (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=number)).isoformat()
        shell = process(1000 * number, ["bash", "-c", command])
        print(json.dumps({"process_exec": {"process": shell}, "time": time}))
        for pid, argv in enumerate(programs(command), 1000 * number + 1):
            event = {"process": process(pid, argv), "parent": shell}
            print(json.dumps({"process_exec": event, "time": time}))


if __name__ == "__main__":
    main()
