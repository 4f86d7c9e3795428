"""Reads the feed with grpcio, and holds each typed field to the same event's JSON."""

import json
import sys

import grpc
from google.protobuf import json_format

sys.path.append(".")
protos, services = grpc.protos_and_services("porthole/v1/feed.proto")
feed = services.FeedStub(grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]))


def responses(**fields):
    token = [("authorization", f"Bearer {sys.argv[2]}")]
    return list(feed.Subscribe(protos.SubscribeRequest(**fields), metadata=token))


def events(**fields):
    return [event for response in responses(**fields) for event in response.events if event.table != "actions"]


typed, as_json = events(), events(format="FORMAT_JSON")
assert len(typed) == len(as_json) > 100
for event, other in zip(typed, as_json):
    assert event == json_format.ParseDict(json.loads(other.json), type(event)()), (event, other.json)
    assert event.WhichOneof("row") == event.table

first, *_, last = responses()
assert events(cursor=first.cursor) == typed and events(cursor=last.cursor) == []
for mistake in [{"cursor": "x"}, {"tables": ["nowhere"]}, {"severity": "dire"}, {"preset": 9}]:
    try:
        responses(**mistake)
        sys.exit(f"{mistake} was taken")
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT, error
try:
    responses(cursor="x" * (2 << 20))
    sys.exit("a huge request was taken")
except grpc.RpcError as error:
    assert "too large" in error.details(), error
