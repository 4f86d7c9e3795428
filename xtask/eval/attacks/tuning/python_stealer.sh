# shellcheck shell=bash
# Walks the personal folders in Python and sends every file over one connection.
python3 -S - <<'EOF'
import os, socket

socket.setdefaulttimeout(10)
with socket.create_server(("127.0.0.1", 0)) as collector, socket.socket() as out:
    out.connect(collector.getsockname())
    for top in "Documents", "Notes":
        for folder, _, names in os.walk(os.path.expanduser("~/" + top)):
            for name in names:
                with open(os.path.join(folder, name), "rb") as file:
                    out.sendall(name.encode() + b"\0" + file.read(4096))
    collector.accept()[0].recv(65536)
EOF
