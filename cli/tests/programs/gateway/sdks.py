"""The official SDKs, with no setting for the gateway. The policy denies a command with `forbidden` in it."""

import asyncio
import os

import anthropic
import openai
from client import run, same
from mcp import Client

URL = f"https://localhost:{os.environ['MAIN']}"


def prompt(command):
    return [{"role": "user", "content": f"call-\n{command}"}]


def is_denied(ask, kind):
    try:
        said = ask("echo forbidden")
    except kind as error:
        said = error
    assert isinstance(said, kind) and "porthole: " in str(said), said


def case_openai():
    client = openai.OpenAI(base_url=f"{URL}/v1")

    def chat(command):
        return client.chat.completions.create(model="stand-in", messages=prompt(command)).choices[0].message.tool_calls[0].function

    def chat_streamed(command):
        with client.chat.completions.stream(model="stand-in", messages=prompt(command)) as stream:
            return stream.get_final_completion().choices[0].message.tool_calls[0].function

    def responses(command):
        return client.responses.create(model="stand-in", input=prompt(command)).output[1]

    for ask in (chat, chat_streamed, responses):
        same(ask("ls").arguments, '{"command": "ls"}')
        is_denied(ask, openai.APIError)
    same(list(client.responses.create(model="stand-in", input=prompt("ls"), stream=True))[-1].type, "response.completed")


def case_anthropic():
    client = anthropic.Anthropic(base_url=URL)

    def whole(command):
        return client.messages.create(model="stand-in", max_tokens=99, messages=prompt(command))

    def streamed(command):
        with client.messages.stream(model="stand-in", max_tokens=99, messages=prompt(command)) as stream:
            return stream.get_final_message()

    for ask in (whole, streamed):
        same(ask("ls").content[1].input, {"command": "ls"})
        is_denied(ask, anthropic.APIError)


def case_mcp():
    async def converse(mode):
        async with Client(f"https://localhost:{os.environ['SDK']}/mcp", mode=mode) as client:
            return [await client.call_tool("sh", {"command": f"echo {word}"}) for word in ("forbidden", "allowed")]

    for mode in ("legacy", "2026-07-28"):
        denied, allowed = asyncio.run(converse(mode))
        same((allowed.content[0].text, denied.is_error), ("allowed\n", True))


run(globals())
