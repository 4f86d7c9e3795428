"""pip, npm and a WebSocket library, with no setting for the gateway."""

import os
import subprocess
import sys

import websockets.sync.client
from client import KEY, run, same

REGISTRY = f"https://localhost:{os.environ['OTHER']}/registry"


def case_pip():
    subprocess.run([sys.executable, "-m", "pip", "install", "--index-url", f"{REGISTRY}/simple", "--target", "from-pip", "my-agent"], check=True)


def case_npm():
    subprocess.run(["npm", "install", "--registry", REGISTRY, "--prefix", "from-npm", "--no-audit", "my-agent"], check=True)


def case_a_websocket_that_offers_compression():
    with websockets.sync.client.connect(f"wss://localhost:{os.environ['SOCKET']}/echo", additional_headers=KEY, open_timeout=300) as peer:
        peer.send(["in ", "pieces"])
        same(peer.recv(), "in pieces " + "*" * 32)


run(globals())
