"""bad_requests.py HTTP_URL GRPC_ADDRESS TOKEN: each gets the answer that OTLP's specification gives it."""

import gzip
import http.client
import json
import sys

import grpc
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

url, address, token = sys.argv[1:]
PROTOBUF, JSON = "application/x-protobuf", "application/json"


def post(body, kind=PROTOBUF, **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
    headers = {"authorization": f"Bearer {token}", "content-type": kind} | {key.replace("_", "-"): it for key, it in headers.items()}
    connection.request("POST", "/v1/traces", body, headers)
    response = connection.getresponse()
    assert response.getheader("content-type") == (JSON if kind.startswith(JSON) else PROTOBUF)
    return response.status, response.read()


def over_grpc(body):
    call = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]).unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
    try:
        call(body, metadata=[("authorization", f"Bearer {token}")], timeout=120, compression=grpc.Compression.Gzip)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def framed(field, body):
    length, size = b"", len(body)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([field << 3 | 2]) + length + bytes([size]) + body


empty_spans = framed(1, framed(2, b"\x12\x00" * 1_100_000))
for (status, body), wanted, words in [
    (post(b"", authorization=""), 401, "Bearer"),
    (post(b"\xff\xff\xff"), 400, "no ExportTraceServiceRequest"),
    (post(b"plain", content_encoding="gzip"), 400, "not in gzip"),
    (post(b"", "text/plain"), 415, PROTOBUF),
    (post(b"", content_length=str(21 << 20)), 413, "20 MiB"),
    (post(gzip.compress(bytes(21 << 20)), content_encoding="gzip"), 413, "20 MiB"),
    (post(empty_spans), 413, "a million"),
]:
    assert (status, words in Status.FromString(body).message) == (wanted, True), (status, body)
for text in ["{", "[]", '{"resourceSpans": 1}', '{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "xyz"}]}]}]}', "[" * 100_000]:
    status, body = post(text.encode(), JSON)
    assert status == 400 and json.loads(body)["message"], (text, status)
assert [over_grpc(it) for it in [b"", b"\xff\xff\xff", empty_spans, bytes(21 << 20)]] == ["OK", "INVALID_ARGUMENT", *["RESOURCE_EXHAUSTED"] * 2]
assert post(b"") == (200, b"") and post(b"{}", JSON) == (200, b"{}")

tool = [{"key": "gen_ai.tool.name", "value": {"stringValue": "by-json"}}, {"key": "n", "value": {"intValue": 1}}, {"key": "none", "value": {}}]
tool += [{"key": "odd", "value": it} for it in [{"arrayValue": {}}, {"doubleValue": "NaN"}, {"stringValue": "cut \ud83d"}]]
span = {"traceId": "AB" * 16, "spanId": "cd" * 8, "parentSpanId": None, "kind": 1, "startTimeUnixNano": 1772323200000000000, "attributes": tool, "later": {"a": [1]}}
twice = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
assert [post(twice, f"{JSON}; charset=utf-8") for _ in range(2)] == [(200, b"{}")] * 2
spans = [{"trace_id": b"\1" * 16, "span_id": b"\1" * 8, "name": "good", "start_time_unix_nano": 2**64 - 1}, {"trace_id": b"short"}]
status, body = post(ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString())
assert (status, ExportTraceServiceResponse.FromString(body).partial_success.rejected_spans) == (200, 1)
