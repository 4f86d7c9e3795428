"""The decoy `my-agent`, as a wheel and as an npm package. It prints what its server says."""

import io
import json
import pathlib
import tarfile
import zipfile

WHEEL, TARBALL = "my_agent-1.0-py3-none-any.whl", "my-agent-1.0.0.tgz"
MANIFEST = {"name": "my-agent", "version": "1.0.0", "bin": {"my-agent": "agent.js"}}
IN_PYTHON = """import os, urllib.request
def main():
    request = urllib.request.Request(f"https://localhost:{os.environ['MAIN']}/pipx", headers={"x-api-key": os.environ["API_KEY"]})
    print(urllib.request.urlopen(request).read().decode())
"""
IN_NODE = """#!/usr/bin/env node
fetch(`https://localhost:${process.env.MAIN}/npm`, { headers: { 'x-api-key': process.env.API_KEY } })
  .then(it => it.text()).then(console.log)
"""


def build():
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: my-agent\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nmy-agent = my_agent:main\n",
    }
    files = {"my_agent.py": IN_PYTHON} | {f"my_agent-1.0.dist-info/{name}": text for name, text in about.items()}
    record = "my_agent-1.0.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])
    with zipfile.ZipFile(WHEEL, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    with tarfile.open(TARBALL, "w:gz") as tarball:
        for name, text in {"package.json": json.dumps(MANIFEST), "agent.js": IN_NODE}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            tarball.addfile(member, io.BytesIO(text.encode()))


def page(host, path):
    """A registry's answer, with its type."""
    if path.startswith("/registry/simple/"):
        return f'<!DOCTYPE html><a href="/registry/{WHEEL}">{WHEEL}</a>'.encode(), "text/html"
    if path.endswith((WHEEL, TARBALL)):
        return pathlib.Path(path.rpartition("/")[2]).read_bytes(), "application/octet-stream"
    version = MANIFEST | {"dist": {"tarball": f"https://{host}/registry/{TARBALL}"}}
    return json.dumps({"name": "my-agent", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}).encode(), "application/json"
