"""Tool calls, made in each way that the gateway decides."""

import json
import subprocess

from client import post

MODELS = {
    "/v1/chat/completions": ("messages", '"tool_calls"'),
    "/v1/responses": ("input", '"function_call"'),
    "/v1/messages": ("messages", '"tool_use"'),
    "/v1beta/models/stand-in:generateContent": ("contents", '"functionCall"'),
}


def message(tool, number=1, **arguments):
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def over_http(tool, server="MAIN", path="/mcp", **arguments):
    return post(server, path, message(tool, **arguments)).text


def from_model(path, command, streams):
    """Gives the answer, and whether a call is in it."""
    (member, sign), prompt = MODELS[path], f"call-\n{command}"
    if member == "contents":
        path = path.replace(":g", ":streamG") + "?alt=sse" if streams else path
        asked = {member: [{"role": "user", "parts": [{"text": prompt}]}]}
    else:
        asked = {"model": "stand-in", "stream": streams, member: [{"role": "user", "content": prompt}]}
    answer = post("MAIN", path, asked)
    return answer, sign in answer.text


def hook(tool, **arguments):
    claim = {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": arguments}
    return subprocess.run(["porthole", "hook"], input=json.dumps(claim), capture_output=True, text=True, check=False)


def ran(text):
    assert json.loads(text)["result"]["content"][0]["text"].startswith("ran "), text


def denied(text, reason="", number=1):
    answer = json.loads(text)
    assert answer["id"] == number and answer["result"]["isError"] and reason in answer["result"]["content"][0]["text"], text
