"""What the gateway carries, what it does with keys, and what it refuses."""

import os
import pathlib
import re
import ssl
import subprocess

from client import KEY, WebSocket, begin, connect, fetch, finish, refused, run, same

PINNED = ssl.create_default_context(cafile="ca.pem")
MASK = "*" * 32


def shell(script):
    return subprocess.check_output(["sh", "-ec", script], text=True)


def case_curl():
    for options, url, version in [
        ("--http1.1", "https://localhost:$MAIN/curl/1", "1.1"),
        ("--http2", "https://localhost:$SECOND/curl/2", "2"),
        ("--http1.1", "https://127.0.0.1:$MAIN/curl/address", "1.1"),
        ("--http1.1", "https://host.porthole.internal:$MAIN/curl/alias", "1.1"),
        ("", "http://localhost:$PLAIN/curl/plain", "1.1"),
    ]:
        said = shell(f'curl -sS {options} -H "Authorization: Bearer $API_KEY" -w " %{{http_version}}" {url}')
        same(said, f"got /{url.split('/', 3)[3]} {version}")


def case_git():
    shell("""cd "$(mktemp -d)"; url=https://agent:$API_KEY@localhost:$MAIN/repo.git
        git init -q -b main one; echo pushed > one/file; git -C one add file
        git -C one -c user.name=agent -c user.email=agent@localhost commit -qm first
        git -C one push -q $url main; git clone -q $url two; cmp one/file two/file""")


def case_a_static_rustls_client():
    install = "$UV pip install -q --python /usr/bin/python3 --target $(mktemp -d) my-agent --index-url"
    shell(f"{install} https://localhost:$OTHER/registry/simple")
    shell(f"SSL_CERT_FILE=ca.pem {install} https://host.porthole.internal:$DIRECT/registry/simple")


def case_a_stream_is_not_held():
    peer = connect("MAIN")
    peer.request("GET", "/drip", headers=KEY)
    stream = peer.getresponse()
    same(stream.read(13), b"data: first\n\n")
    fetch("MAIN", "/release")
    same(stream.read(), b"data: second\n\n")


def case_names():
    same(fetch("NAMED", "/named", KEY, host="api.stand-in.test").text, "got /named")
    same(fetch("NAMED", "/inside", host="inside.company.test").text, "got /inside")
    refused(fetch("UNLISTED", "/never/unlisted", host="any.stand-in.test"), 403)


def case_placeholders():
    for name in ("API_KEY", "FILE_KEY", "COMMAND_KEY"):
        assert re.fullmatch("porthole_placeholder_[0-9a-f]{32}", os.environ[name]), name
    fetch("MAIN", "/file", {"Private-Token": os.environ["FILE_KEY"]})
    fetch("MAIN", "/command", {"X-Custom": os.environ["COMMAND_KEY"]})
    fetch("MAIN", "/stray/header", {"X-Note": os.environ["API_KEY"], "Authorization": os.environ["COMMAND_KEY"]})
    fetch("MAIN", "/stray/body", body=os.environ["API_KEY"])
    fetch("OTHER", "/stray/host", {"x-api-key": os.environ["FILE_KEY"]})
    fetch("DOWNGRADED", "/stray/cleartext", KEY, trust=None)
    same(shell('curl -sSL -H "X-Custom: $COMMAND_KEY" https://localhost:$MAIN/redirect'), "got /redirected")


def case_echoes():
    echoes = {form: str(fetch("MAIN", f"/echo/{form}", KEY)) for form in ("header", "plain", "gzip", "split", "base64", "hex", "url")}
    echoes["socket"] = WebSocket("/echo").ask("over a ", "socket")
    pathlib.Path("echoes").write_text("\n".join(echoes.values()))
    same({form: text for form, text in echoes.items() if MASK not in text}, {})
    same(echoes["socket"], f"over a socket {MASK}")


def case_servers_that_fail():
    refused(fetch("STRANGER", "/never/stranger", KEY), 502)
    refused(fetch("CLOSED", "/never/closed"), 502)


def case_another_host():
    refused(fetch("MAIN", "/never/host", KEY | {"Host": "api.stand-in.test"}), 421)


def case_conflicting_lengths():
    for rest in ["Content-Length: 5\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nContent-Length: 5"]:
        refused(finish(begin("MAIN", "POST /never/malformed", f"{rest}\r\n\r\n0\r\n\r\n")), 400)
    for rest in ["Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "No colon\r\n\r\n"]:
        same(finish(begin("MAIN", "POST /never/malformed", rest)).status, 400)


def case_a_client_that_pins():
    same(fetch("PASSED", "/passed", KEY, trust=PINNED).text, "got /passed")
    try:
        fetch("OTHER", "/never/pinned", trust=PINNED)
    except ssl.SSLCertVerificationError:
        return
    raise AssertionError("it took the gateway's certificate")


run(globals())
