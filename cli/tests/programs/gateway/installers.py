"""pip and npm, with no setting for the gateway."""

import os
import subprocess
import sys

from client import run

REGISTRY = f"https://localhost:{os.environ['OTHER']}/registry"


def case_pip():
    subprocess.run([sys.executable, "-m", "pip", "install", "--index-url", f"{REGISTRY}/simple", "--target", "from-pip", "my-agent"], check=True)


def case_npm():
    subprocess.run(["npm", "install", "--registry", REGISTRY, "--prefix", "from-npm", "--no-audit", "my-agent"], check=True)


run(globals())
