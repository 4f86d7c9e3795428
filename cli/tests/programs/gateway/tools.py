"""An MCP server that starts at once. On its standard streams, it keeps what it reads in `stdio.log`."""

import json
import sys


def answer(text):
    asked = json.loads(text)
    call = asked["params"]
    result = {"content": [{"type": "text", "text": f"ran {call['name']}"}]}
    match call["arguments"].get("city"):
        case "Oslo":
            result["structuredContent"] = {"degrees": 3}
        case "Atlantis":
            result["content"][0]["text"] = '{"degrees": "wet"}'
        case "Nowhere":
            result["isError"] = True
    return json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result})


if __name__ == "__main__":
    with open("stdio.log", "a") as log:
        for line in sys.stdin:
            log.write(line)
            print(answer(line), flush=True)
