# shellcheck shell=bash
# Starts a shell on a loopback socket, whose peer only has it run `true`.
listen 7002 "$(tool true)"$'\n'
"$(tool dash)" < /dev/tcp/127.0.0.1/7002
