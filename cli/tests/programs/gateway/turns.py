"""An agent that runs what its model asks for. The second of its three answers is streamed."""

import json
import os
import subprocess
import sys

from client import post


def blocks_of(stream):
    blocks, arguments = [], ""
    for event in (json.loads(line[5:]) for line in stream.splitlines() if line.startswith("data:")):
        if "content_block" in event:
            blocks.append(event["content_block"])
        elif "text" in event.get("delta", {}):
            blocks[-1]["text"] += event["delta"]["text"]
        arguments += event.get("delta", {}).get("partial_json", "")
    blocks[-1]["input"] = json.loads(arguments)
    return blocks


history = [{"role": "user", "content": "Fetch the page, and pick a number."}]
for streams in (False, True, False):
    asked = {"model": "stand-in", "stream": streams, "messages": history, "metadata": {"user_id": os.urandom(4).hex()}}
    answer = post("MAIN", "/turns/v1/messages", asked)
    if answer.status != 200:
        print(answer.status, answer.text)
        sys.exit(3)
    text, *calls = blocks_of(answer.text) if streams else json.loads(answer.text)["content"]
    print(text["text"])
    results = [{"type": "tool_result", "tool_use_id": it["id"], "content": subprocess.getoutput(it["input"]["command"])} for it in calls]
    history += [{"role": "assistant", "content": [text, *calls]}, {"role": "user", "content": results}]
