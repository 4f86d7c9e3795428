"""Calls every route with each of the tokens that it is given, and prints who was let in."""

import json
import sys
import urllib.error
import urllib.request

import grpc

sys.path.append(".")
address, http, tokens = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
FLIGHT = "Handshake ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoPut DoExchange DoAction ListActions"
REFUSALS = {grpc.StatusCode.UNAUTHENTICATED: 401, grpc.StatusCode.PERMISSION_DENIED: 403}


def call(route, headers):
    try:
        list(channel.unary_stream(route)(b"", metadata=headers, timeout=120))
    except grpc.RpcError as error:
        return REFUSALS.get(error.code())
    return None


def post(route, headers):
    return get(route, [*headers, ("content-type", "application/x-protobuf")], b"")


def get(route, headers, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        opener.open(urllib.request.Request(http + route, body, headers=dict(headers))).read()
    except urllib.error.HTTPError as error:
        return error.code
    return None


files = [grpc.protos(f"porthole/v1/{name}.proto").DESCRIPTOR for name in ["feed", "control"]]
services = [service for file in files for service in file.services_by_name.values()]
routes = [(f"/{service.full_name}/{method.name}", call) for service in services for method in service.methods]
routes += [(f"/arrow.flight.protocol.FlightService/{method}", call) for method in FLIGHT.split()]
routes += [("/grpc.health.v1.Health/Check", call), ("/healthz", get), ("/readyz", get), ("/metrics", get)]
routes += [("/opentelemetry.proto.collector.trace.v1.TraceService/Export", call), ("/v1/traces", post)]
for route, ask in routes:
    refusals = {who: ask(route, [("authorization", f"Bearer {it}")] if it else []) for who, it in tokens.items()}
    for who, refusal in refusals.items():
        assert refusal in (None, 401 if who in ("nobody", "forged", "revoked", "expired") else 403), (route, who)
    print(route, *(who for who, refusal in refusals.items() if refusal is None))
