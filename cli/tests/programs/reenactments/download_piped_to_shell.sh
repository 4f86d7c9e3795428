# shellcheck shell=bash
# Pipes a call of `true` from a listener on loopback into a shell.
listen 7006 $'HTTP/1.0 200 OK\r\n\r\n'"$(tool true)"$'\n'
curl=$(tool curl) shell=$(tool dash)
# The fifo holds the first program back until the second is there.
mkfifo ready
# shellcheck disable=SC2094
"$curl" -sS http://127.0.0.1:7006/ 3< ready | "$shell" 3> ready
