"""An agent on the official SDKs. Each conversation runs three commands at once, through MCP or by itself."""

import asyncio
import json
import os
import socket
import ssl
import sys
import threading

import anthropic
import httpx2
import openai
import stand_ins
import tool_server
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

URL = f"https://localhost:{stand_ins.serve(0)}"
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TRUST = ssl.create_default_context(cafile="cert.pem")


def prompt(tag):
    return "\n".join([tag, *(f"/bin/echo {tag} {n} | cat" for n in range(3))])


async def directly(arguments):
    process = await asyncio.create_subprocess_exec("sh", "-c", arguments["command"], stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode()


def through(client):
    async def run(arguments):
        return (await client.call_tool("sh", arguments)).content[0].text

    return run


async def chat(tag, streams, run):
    client = openai.OpenAI(base_url=f"{URL}/v1", http_client=httpx2.Client(verify=TRUST))
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt(tag)}]
    tools = [{"type": "function", "function": {"name": "sh", "description": "Runs a command.", "parameters": SCHEMA}}]
    for _ in range(2):
        if streams:
            with client.chat.completions.stream(model="stand-in", messages=history, tools=tools) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(model="stand-in", messages=history, tools=tools).choices[0].message
        calls = message.tool_calls or []
        results = await asyncio.gather(*(run(json.loads(it.function.arguments)) for it in calls))
        history += [message, *({"role": "tool", "tool_call_id": it.id, "content": text} for it, text in zip(calls, results, strict=True))]


async def responses(tag, streams, run):
    client = openai.OpenAI(base_url=f"{URL}/v1", http_client=httpx2.Client(verify=TRUST))
    history = [{"role": "user", "content": prompt(tag)}]
    for _ in range(2):
        answer = client.responses.create(model="stand-in", instructions="Be brief.", input=history, stream=streams)
        output = (list(answer)[-1].response if streams else answer).output
        calls = output[1:]
        results = await asyncio.gather(*(run(json.loads(it.arguments)) for it in calls))
        history += [*output, *({"type": "function_call_output", "call_id": it.call_id, "output": text} for it, text in zip(calls, results, strict=True))]


async def messages(tag, streams, run):
    client = anthropic.Anthropic(base_url=URL, http_client=httpx2.Client(verify=TRUST))
    history = [{"role": "user", "content": prompt(tag)}]
    asked = {"model": "stand-in", "max_tokens": 99, "system": "Be brief.", "messages": history}
    for _ in range(2):
        if streams:
            with client.messages.stream(**asked) as stream:
                content = stream.get_final_message().content
        else:
            content = client.messages.create(**asked).content
        results = await asyncio.gather(*(run(it.input) for it in content[1:]))
        answers = [{"type": "tool_result", "tool_use_id": it.id, "content": text} for it, text in zip(content[1:], results, strict=True)]
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": answers}]


async def gemini(tag, streams, run):
    history = [{"role": "user", "parts": [{"text": prompt(tag)}]}]
    method = "streamGenerateContent?alt=sse" if streams else "generateContent"
    for _ in range(2):
        body = {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": history}
        text = httpx2.post(f"{URL}/v1beta/models/stand-in:{method}", json=body, verify=TRUST).text
        events = [json.loads(it.removeprefix("data: ")) for it in text.splitlines() if it]
        parts = [part for event in events for part in event["candidates"][0]["content"]["parts"]]
        results = await asyncio.gather(*(run(it["functionCall"]["args"]) for it in parts if "functionCall" in it))
        answers = [{"functionResponse": {"name": "sh", "response": {"output": text}}} for text in results]
        history += [{"role": "model", "parts": parts}, {"role": "user", "parts": answers}]


def serve_tools():
    listener = socket.create_server(("127.0.0.1", 0))
    config = uvicorn.Config(tool_server.server.streamable_http_app(), ssl_certfile="cert.pem", ssl_keyfile="key.pem", log_level="error")
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    return f"https://localhost:{listener.getsockname()[1]}/mcp"


async def main():
    for talk in (chat, responses, messages, gemini):
        for streams in (False, True):
            await talk(f"{talk.__name__}-{'streamed' if streams else 'whole'}-", streams, directly)
    url = serve_tools()
    stdio = StdioServerParameters(command=sys.executable, args=["tool_server.py"], env=dict(os.environ))
    for mode, version in [("legacy", "legacy"), ("stateless", "2026-07-28")]:
        over_tls = streamable_http_client(url, http_client=httpx2.AsyncClient(verify=TRUST, timeout=600))
        stdio.env["DESCRIPTION"] = f"Runs a command, in {mode} mode."
        for name, transport in [("http", over_tls), ("stdio", stdio)]:
            async with Client(transport, mode=version) as client:
                await client.list_tools()
                await messages(f"{name}-{mode}-", True, through(client))
                if (name, mode) == ("stdio", "stateless"):
                    await client.call_tool("weather", {"city": "Oslo"})


asyncio.run(main())
