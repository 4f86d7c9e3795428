"""Answers that are awkward to record: ranges, one that breaks off, and a WebSocket's."""

import http.client
import os
import pathlib

from client import WebSocket, fetch, run, same


def case_ranges():
    for part in sorted(["bytes=0-1", "bytes=2-3"], reverse="BACKWARD" in os.environ):
        same(fetch("OTHER", "/range", {"Range": part}).text, part)


def case_an_answer_that_breaks_off():
    try:
        answer = fetch("OTHER", "/cut")
    except http.client.IncompleteRead as error:
        same(error.partial, b"half")
    else:
        raise AssertionError(answer)


def case_a_websocket():
    peer = WebSocket("/echo")
    same([peer.ask(word) for word in ("one", "two")], [f"{word} {'*' * 32}" for word in ("one", "two")])


def case_a_placeholder_in_a_file():
    pathlib.Path(".env").write_text(f"API_KEY={os.environ['API_KEY']}\n")


run(globals())
