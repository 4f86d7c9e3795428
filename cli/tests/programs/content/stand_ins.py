"""Stand-ins for three model APIs and for an ordinary server, over TLS and in the clear.

Each model asks for the tool `sh` once for each line of the first prompt, and then says `Done.`
"""

import gzip
import json
import ssl
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXTS = ["Running these.", "Done."]


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def chat(tag, text, commands, streams):
    calls = [
        {"index": n, "id": f"{tag}{n}", "type": "function", "function": {"name": "sh", "arguments": json.dumps(it)}}
        for n, it in enumerate(commands)
    ]
    base = {"id": "r", "created": 1, "model": "stand-in"}
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    reason = "tool_calls" if calls else "stop"
    if not streams:
        message = {"role": "assistant", "content": text, "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {**base, "object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant"}, *({"content": half} for half in halves(text))]
    deltas += [{"tool_calls": [{**call, "function": {"name": "sh", "arguments": ""}}]} for call in calls]
    for half in (0, 1):
        for call in calls:
            piece = {"arguments": halves(call["function"]["arguments"])[half]}
            deltas.append({"tool_calls": [{"index": call["index"], "function": piece}]})
    base["object"] = "chat.completion.chunk"
    events = [{**base, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**base, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage})
    return [*events, {**base, "choices": [], "usage": usage}, "[DONE]"]


def responses(tag, text, commands, streams):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
    output += [
        {"type": "function_call", "call_id": f"{tag}{n}", "name": "sh", "arguments": json.dumps(it)}
        for n, it in enumerate(commands)
    ]
    whole = {"id": "r", "object": "response", "model": "stand-in", "output": output}
    whole["usage"] = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    if not streams:
        return whole
    return [
        {"type": "response.created", "response": {**whole, "output": [], "usage": None}},
        *({"type": "response.output_text.delta", "delta": half} for half in halves(text)),
        *({"type": "response.output_item.done", "item": item} for item in output),
        {"type": "response.completed", "response": whole},
    ]


def anthropic(tag, text, commands, streams):
    calls = [{"type": "tool_use", "id": f"{tag}{n}", "name": "sh", "input": it} for n, it in enumerate(commands)]
    whole = {"id": "r", "type": "message", "role": "assistant", "model": "stand-in"}
    if not streams:
        usage = {"input_tokens": 11, "output_tokens": 7}
        return {**whole, "content": [{"type": "text", "text": text}, *calls], "usage": usage}
    events = [{"type": "message_start", "message": {**whole, "content": [], "usage": {"input_tokens": 11, "output_tokens": 1}}}]
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", text)]
    blocks += [({**call, "input": {}}, "input_json_delta", "partial_json", json.dumps(call["input"])) for call in calls]
    for index, (block, kind, member, said) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": {"type": kind, member: half}} for half in halves(said)]
        events.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 11, "output_tokens": 7}}
    return [*events, last, {"type": "message_stop"}]


def gemini(_, text, commands, streams):
    calls = [{"functionCall": {"name": "sh", "args": it}} for it in commands]
    pieces = [[{"text": half}] for half in halves(text)] + [calls] if streams else [[{"text": text}, *calls]]
    usage = {"promptTokenCount": 11, "candidatesTokenCount": 7}
    events = [{"candidates": [{"content": {"role": "model", "parts": it}}], "usageMetadata": usage} for it in pieces]
    return events if streams else events[0]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, body, **headers):
        self.send_response(200)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.reply(f"port {self.server.server_port}, {self.path}".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        models = {"completions": chat, "responses": responses, "messages": anthropic, "enerateContent": gemini}
        model = next((it for end, it in models.items() if self.path.split("?")[0].endswith(end)), None)
        if not model:
            return self.reply(b"taken")
        asked = json.loads(body)
        turns = [it for it in asked.get("messages") or asked.get("input") or asked["contents"] if it.get("role") != "system"]
        prompt = turns[0].get("content") or turns[0]["parts"][0]["text"]
        tag, *lines = prompt.splitlines()
        commands = [{"command": line} for line in lines if len(turns) == 1]
        streams = asked.get("stream") or "stream" in self.path
        answer = model(tag, lines[0] if tag == "repeat" else TEXTS[len(turns) > 1], commands, streams)
        if not streams:
            return self.reply(gzip.compress(json.dumps(answer).encode()), Content_Type="application/json", Content_Encoding="gzip")
        self.send_response(200)
        for header in ["Content-Type: text/event-stream", "Transfer-Encoding: chunked", "Content-Encoding: gzip"]:
            self.send_header(*header.split(": "))
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        for event in answer:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.chunk(packer.compress(f"{name}data: {data}\n\n".encode()) + packer.flush(zlib.Z_SYNC_FLUSH))
        self.chunk(packer.flush())
        self.chunk(b"")
        return None

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def server_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    return context


def serve(port, is_tls=True):
    """Gives the port, which is a free one if `port` is 0."""
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.handle_error = lambda *_: None
    if is_tls:
        server.socket = server_context().wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


if __name__ == "__main__":
    print(serve(0), serve(0), serve(0, is_tls=False), flush=True)
    threading.Event().wait()
