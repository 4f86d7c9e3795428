"""receivers.py MOOD [CERTIFICATE KEY]: OTLP over HTTP and gRPC, a stand-in for Splunk's HEC, and a webhook, on loopback.

It prints its two ports, and adds what it takes to NAME.jsonl, where NAME is the request's `x-name` header and its signal.
`moody` fails and stalls by turns. `counting` only decodes logs, and prints how many so far.
Whatever has /bin/poison is refused, and OTLP drops what has /bin/partial, and fails on what has /bin/crash.
While a file `locked` exists, OTLP turns down every request, and adds its size to locked.jsonl.
"""

import base64
import collections
import gzip
import json
import ssl
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from standardwebhooks import Webhook, WebhookVerificationError

SIGNALS = {
    "logs": (logs_service_pb2, "Logs", "logs", "log_records"),
    "traces": (trace_service_pb2, "Trace", "spans", "spans"),
    "metrics": (metrics_service_pb2, "Metrics", "metrics", "metrics"),
}
SECRET = "whsec_" + base64.b64encode(b"the secret of the tests' webhook").decode()
# Longer than the timeout that the tests give.
STALL = 2.5
mood, *identity = sys.argv[1:]
lock, turns, unindexed = threading.Lock(), collections.Counter(), collections.defaultdict(list)


def keep(name, items):
    with lock, open(f"{name}.jsonl", "a") as file:
        file.write("".join(json.dumps(it) + "\n" for it in items))


def misbehaviour(name):
    with lock:
        turns[name] += 1
        return {1: "busy", 3: "stall", 5: "hang up", 7: "slow down"}.get(turns[name] % 12) if mood == "moody" else None


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "kvlist_value":
        return pairs(value.kvlist_value.values)
    return [plain(it) for it in value.array_value.values] if kind == "array_value" else getattr(value, kind)


def pairs(attributes):
    return {it.key: plain(it.value) for it in attributes}


def described(item, resource):
    fields = json_format.MessageToDict(item, preserving_proto_field_name=True) | {"resource": pairs(resource.attributes)}
    fields |= {key: base64.b64decode(value).hex() for key, value in fields.items() if key.endswith("_id")}
    fields |= {"attributes": pairs(item.attributes)} if "attributes" in fields else {}
    return fields | ({"body": plain(item.body)} if "body" in fields else {})


def take_otlp(name, signal, request):
    """Gives the response, or a refusal as HTTP and gRPC have it."""
    if Path("locked").exists():
        keep("locked", [{"name": name, "bytes": request.ByteSize()}])
        return 401, grpc.StatusCode.UNAUTHENTICATED
    module, kind, plural, field = SIGNALS[signal]
    scopes = [(it.resource, scope) for it in getattr(request, f"resource_{plural}") for scope in getattr(it, f"scope_{plural}")]
    response = getattr(module, f"Export{kind}ServiceResponse")()
    if mood == "counting":
        with lock:
            turns["records"] += sum(len(getattr(scope, field)) for _, scope in scopes)
            print(turns["records"], flush=True)
        return response
    items = [described(it, resource) for resource, scope in scopes for it in getattr(scope, field)]
    if "/bin/poison" in str(items):
        return 400, grpc.StatusCode.INVALID_ARGUMENT
    if "/bin/crash" in str(items):
        keep("crashed", [{"request": f"{name} {[it['attributes']['log.record.uid'] for it in items]}"}])
        return 500, grpc.StatusCode.INTERNAL
    kept = [it for it in items if "/bin/partial" not in str(it)]
    if len(kept) < len(items):
        setattr(response.partial_success, f"rejected_{field}", len(items) - len(kept))
    keep(f"{name}.{signal}", kept)
    return response


def with_base64_ids(fields):
    """OTLP's JSON has them in hexadecimal, unlike protobuf's own."""
    return fields | {key: base64.b64encode(bytes.fromhex(it)).decode() for key, it in fields.items() if key.endswith("Id")}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"content_length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["content-length"])), self.path.split("?")[0]
        body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        match misbehaviour((self.headers["x-name"], path)):
            case "busy":
                self.answer(503, {"text": "Server is busy", "code": 9})
            case "slow down":
                self.answer(429, retry_after=1)
            case "stall" | "hang up" as how:
                time.sleep(STALL if how == "stall" else 0)
                self.close_connection = True
            case _ if path.removeprefix("/v1/") in SIGNALS:
                self.otlp(path.removeprefix("/v1/"), body)
            case _ if path.startswith("/services/collector/"):
                self.hec(path, body)
            case _ if path == "/hook":
                self.hook(body)
            case _:
                self.answer(404)

    def otlp(self, signal, body):
        request = getattr(SIGNALS[signal][0], f"Export{SIGNALS[signal][1]}ServiceRequest")()
        is_json = self.headers["content-type"] == "application/json"
        if is_json:
            json_format.ParseDict(json.loads(body, object_hook=with_base64_ids), request, ignore_unknown_fields=True)
        else:
            request.ParseFromString(body)
        if isinstance(response := take_otlp(self.headers["x-name"], signal, request), tuple):
            self.answer(response[0], status_pb2.Status(message="poison").SerializeToString())
        else:
            self.answer(200, json_format.MessageToDict(response) if is_json else response.SerializeToString())

    def hec(self, path, body):
        waiting = unindexed[uuid.UUID(self.headers["x-splunk-request-channel"])]
        if self.headers["authorization"] != "Splunk the-token":
            return self.answer(403, {"text": f"Invalid token in {self.headers['authorization']}", "code": 4})
        if path.endswith("/ack"):
            # Nothing is indexed until now, and a moody indexer loses the first request that it ever takes.
            acks = {str(it): waiting[it] is not None for it in json.loads(body)["acks"]}
            keep(self.headers["x-name"], [event for it in acks for event in waiting[int(it)] or []])
            return self.answer(200, {"acks": acks})
        events = [json.loads(line) for line in body.split(b"\n") if line]
        for number, event in enumerate(events):
            if event.get("index", "main") != "main":
                return self.answer(400, {"text": "Incorrect index", "code": 7, "invalid-event-number": number + 1})
            if "/bin/poison" in str(event):
                return self.answer(400, {"text": "Invalid data format", "code": 6, "invalid-event-number": number})
        turns["taken"] += 1
        waiting.append(None if mood == "moody" and turns["taken"] == 1 else events)
        return self.answer(200, {"text": "Success", "code": 0, "ackId": len(waiting) - 1})

    def hook(self, body):
        try:
            message = Webhook(SECRET).verify(body, dict(self.headers))
        except WebhookVerificationError:
            return self.answer(400)
        if "/bin/poison" in str(message):
            return self.answer(422)
        keep(self.headers["x-name"], [message | {"id": self.headers["webhook-id"]}])
        return self.answer(204)


def service(signal):
    module, kind, *_ = SIGNALS[signal]

    def export(request, context):
        name = dict(context.invocation_metadata())["x-name"]
        match misbehaviour((name, signal)):
            case "stall":
                time.sleep(STALL)
                context.abort(grpc.StatusCode.UNAVAILABLE, "late")
            case "slow down":
                status = status_pb2.Status(code=8)
                status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": 300_000_000}))
                context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "")
            case str():
                context.abort(grpc.StatusCode.UNAVAILABLE, "busy")
        if isinstance(response := take_otlp(name, signal, request), tuple):
            context.abort(response[1], "poison")
        return response.SerializeToString()

    handler = grpc.unary_unary_rpc_method_handler(export, getattr(module, f"Export{kind}ServiceRequest").FromString)
    return grpc.method_handlers_generic_handler(module.DESCRIPTOR.services_by_name[f"{kind}Service"].full_name, {"Export": handler})


http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
rpc = grpc.server(ThreadPoolExecutor(8), handlers=[service(it) for it in SIGNALS])
if identity:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*identity)
    http.socket = tls.wrap_socket(http.socket, server_side=True)
    port = rpc.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([[Path(it).read_bytes() for it in reversed(identity)]]))
else:
    port = rpc.add_insecure_port("127.0.0.1:0")
rpc.start()
Path("hook.secret").write_text(SECRET + "\n")
Path("hec.token").write_text("\ufeffthe-token\r\n")
print(http.server_port, port, flush=True)
http.serve_forever()
