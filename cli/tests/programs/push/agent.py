"""agent.py HTTP_URL GRPC_URL TOKEN SECRET: sends an agent's spans with OpenTelemetry's own SDK, in several conventions."""

import json
import sys

from grpc import Compression as GrpcCompression
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import (
    OTLPSpanExporter as OverGrpc,
)
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import (
    OTLPSpanExporter as OverHttp,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

http, rpc, token, secret = sys.argv[1:]
headers = {"authorization": f"Bearer {token}"}


def provider(name, processor):
    made = TracerProvider(resource=Resource({"service.name": name, "service.version": "2"}))
    made.add_span_processor(processor)
    return made


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": it} if isinstance(it, str) else it for it in parts]}


def chat(tracer, history, answer):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "c-1",
        "gen_ai.request.model": "m",
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief"}]),
        "gen_ai.input.messages": json.dumps(history),
        "gen_ai.output.messages": json.dumps([answer]),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
    }
    tracer.start_span("chat m", attributes=attributes).end()
    history.append(answer)


def current(tracer):
    history = [said("user", "Deploy")]
    with tracer.start_as_current_span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"}) as agent:
        chat(tracer, history, said("assistant", {"type": "tool_call", "id": "c1", "name": "read", "arguments": {"path": ".env"}}))
        call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "read", "gen_ai.tool.call.id": "c1"}
        tracer.start_span("execute_tool read", attributes=call | {"gen_ai.tool.call.result": f"KEY={secret}"}).end()
        history.append(said("tool", {"type": "tool_call_response", "id": "c1", "response": f"KEY={secret}"}))
        chat(tracer, history, said("assistant", "Done"))
        summary = {"gen_ai.input.messages": json.dumps(history[:1]), "gen_ai.output.messages": json.dumps(history[-1:])}
        agent.set_attributes(summary | {"gen_ai.usage.input_tokens": 20})
    history.append(said("user", "Deploy"))
    chat(tracer, history, said("assistant", "Again"))


def others(tracer):
    with tracer.start_as_current_span("run", attributes={"url.full": f"https://api.example/?key={secret}"}):
        flat = {f"gen_ai.prompt.{it}.{key}": value for it in range(11) for key, value in [("role", "user"), ("content", f"line {it}")]}
        tracer.start_span("openai.chat", attributes=flat | {"gen_ai.completion.0.content": "one", "gen_ai.usage.completion_tokens": 1}).end()
        answer = "llm.output_messages.0.message"
        inference = {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": "Search",
            f"{answer}.role": "assistant",
            f"{answer}.content": "two",
            f"{answer}.tool_calls.0.tool_call.function.name": "search",
            f"{answer}.tool_calls.0.tool_call.function.arguments": '{"q": "x"}',
        }
        tracer.start_span("llm", attributes=inference).end()
        tool = tracer.start_span("search", attributes={"openinference.span.kind": "TOOL", "tool.name": "search"})
        tool.set_status(StatusCode.ERROR, "timed out")
        tool.end()
        tracer.start_span("ai.toolCall", attributes={"ai.toolCall.name": "add", "ai.toolCall.args": "[1,2]", "ai.toolCall.result": "3"}).end()
        span = tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat"})
        span.add_event("gen_ai.user.message", {"content": "By event"})
        span.add_event("gen_ai.choice", {"message": json.dumps({"content": "three"})})
        span.end()


def awkward(tracer):
    def run(path, **more):
        call = {"gen_ai.tool.name": "cat", "gen_ai.tool.call.arguments": json.dumps(path), "gen_ai.tool.call.result": f"of {path}"}
        tracer.start_span("tool", attributes=call | {f"gen_ai.tool.call.{key}": it for key, it in more.items()}).end()

    with tracer.start_as_current_span("run"):
        run("early", id="early")
        asked = [{"toolCallId": it, "toolName": "cat", "input": json.dumps(it)} for it in ["early", "a", "b", "honest"]]
        tracer.start_span("ai.streamText.doStream", attributes={"ai.response.toolCalls": json.dumps(asked)}).end()
        run("b")
        run("a")
        run("other", id="honest")


for name, processor, work in [
    ("over-http", SimpleSpanProcessor(OverHttp(f"{http}/v1/traces", headers=headers, compression=Compression.Gzip, timeout=120)), current),
    ("over-grpc", BatchSpanProcessor(OverGrpc(rpc, headers=headers, compression=GrpcCompression.Gzip, timeout=120)), others),
    ("awkward", BatchSpanProcessor(OverHttp(f"{http}/v1/traces", headers=headers, timeout=120)), awkward),
]:
    made = provider(name, processor)
    work(made.get_tracer("test"))
    made.shutdown()
