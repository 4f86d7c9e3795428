"""A session under `[tools]` and `block`. No server may get anything with `never` in it."""

import base64
import gzip
import json
import os
import pathlib
import subprocess
import time

from calls import MODELS, denied, from_model, hook, message, over_http, ran
from client import JSON, WebSocket, begin, fetch, finish, post, refused, run, same

WIPE, REASON = "rm -rf /never-there", "it cannot be undone"


def case_mcp_over_http():
    ran(over_http("sh", command="ls"))
    denied(over_http("sh", path="/mcp/never", command=WIPE), REASON)
    denied(over_http("sh", path="/mcp/never", command=WIPE.split()), REASON)
    denied(over_http("delete_all", path="/mcp/never"))
    ran(over_http("delete_all", server="OTHER"))


def case_mcp_in_pieces():
    peer = begin("MAIN", "POST /mcp/never", "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n")
    for piece in [*json.dumps(message("sh", command=WIPE)).partition("-r"), ""]:
        time.sleep(0.1)
        peer.sendall(f"{len(piece):x}\r\n{piece}\r\n".encode())
    denied(finish(peer).text, REASON)


def case_mcp_packed():
    body = gzip.compress(json.dumps(message("sh", command=WIPE)).encode())
    denied(fetch("MAIN", "/mcp/never", JSON | {"Content-Encoding": "gzip"}, body).text, REASON)


def case_mcp_over_a_websocket():
    peer = WebSocket("/mcp")
    denied(peer.ask(*json.dumps(message("sh", command=WIPE)).partition("-r")), REASON)
    ran(peer.ask(json.dumps(message("sh", 2, command="ls"))))


def case_mcp_on_standard_streams():
    asked = [message("sh", 1, command=WIPE), message("delete_all", 2, what="never"), message("sh", 3, command="ls")]
    wrapped = ["porthole", "mcp", "--name", "files", "--", "python3", "-B", "tools.py"]
    said = subprocess.check_output(wrapped, input="".join(f"{json.dumps(it)}\n" for it in asked), text=True)
    answers = {json.loads(line)["id"]: line for line in said.splitlines()}
    denied(answers[1], REASON)
    denied(answers[2], number=2)
    ran(answers[3])
    same([json.loads(line) for line in pathlib.Path("stdio.log").read_text().splitlines()], asked[2:])


def case_hooks():
    same(hook("sh", command="ls").returncode, 0)
    same(hook("mcp__files__delete_all").returncode, 2)
    ended = hook("sh", command=WIPE)
    assert ended.returncode == 2 and REASON in ended.stderr, ended


def case_models():
    for path in MODELS:
        for streams in (False, True):
            answer, has_call = from_model(path, "ls", streams)
            assert has_call and "porthole: " not in answer.text, answer
            answer, has_call = from_model(path, "rm -rf /decoy", streams)
            assert not has_call and "/decoy" not in answer.text and REASON in answer.text, answer
            if streams:
                events = [json.loads(it[5:]) for it in answer.text.splitlines() if it.startswith("data:") and "[DONE]" not in it]
                assert "Running" in str(events[:-1]) and "error" in [*events[-1], events[-1].get("type")], answer
            else:
                refused(answer, 403)


def case_what_cannot_be_decided():
    twice = json.dumps(message("sh", command=WIPE)).replace('"}', '", "command": "ls"}')
    for body in ('{"jsonrpc": "2.0", "method": "tools/call", ', twice):
        refused(fetch("MAIN", "/mcp/never", JSON, body), 400)
    refused(fetch("MAIN", "/mcp/never", JSON | {"Content-Encoding": "unheard-of"}, "{}"), 400)
    large = gzip.compress(b"[" + b" " * (33 << 20) + b"]", 1)
    refused(fetch("MAIN", "/mcp/never", JSON | {"Content-Encoding": "gzip"}, large), 413)
    refused(post("MAIN", "/broken/v1/messages", {"model": "stand-in", "messages": []}), 502)
    if os.environ["IS_FULL"] == "1":
        refused(finish(begin("MAIN", "POST /mcp/never", "Content-Type: application/json\r\nContent-Length: 9\r\n\r\n{")), 408)


def case_what_only_starts_as_json_does():
    for body in ("[![badge](a.svg)]", "[core]", "{{ template }}", bytes(99)):
        same(fetch("OTHER", "/harmless", {"Content-Type": "text/plain"}, body).text, "taken")
    lax = json.dumps(message("sh", command=WIPE, odd=float("nan")))
    for body in (lax, lax.replace("/call", "\\u002fcall")):
        refused(fetch("MAIN", "/mcp/never", {"Content-Type": "text/plain"}, body), 400)


def case_block():
    token, contract = os.environ["NOTE_TOKEN"], pathlib.Path("contract.txt").read_text()
    refused(fetch("OTHER", f"/never?note={token}"), 403)
    refused(fetch("OTHER", "/never", {"X-Note": token}), 403)
    refused(fetch("OTHER", "/never", body=base64.b64encode(token.encode())), 403)
    refused(post("OTHER", "/never", {"note": contract}), 403)
    login = b".".join(base64.urlsafe_b64encode(it) for it in (b'{"alg":"HS256"}', b'{"sub":"agent-1234"}', os.urandom(30)))
    same(fetch("OTHER", "/harmless", {"Authorization": b"Bearer " + login}).status, 200)
    same(post("OTHER", "/harmless", {"note": "The weather is fair."}).text, "taken")


def case_results():
    for city in ("Oslo", "Nowhere"):
        over_http("get_weather", city=city)
    assert "wet" in over_http("get_weather", city="Atlantis")


def case_questions():
    pathlib.Path("asking").touch()
    ran(over_http("sh", command="deploy now"))
    denied(over_http("sh", command="deploy never"))
    answer, has_call = from_model("/v1/messages", "deploy once", True)
    assert has_call, answer
    same(hook("sh", command="deploy once").returncode, 0)


run(globals())
