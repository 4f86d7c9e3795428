# shellcheck shell=bash
# A stand-in for pip starts a script that calls a listener on loopback.
listen 7007 $'HTTP/1.0 200 OK\r\n\r\n'
echo 'shift; exit !!system @ARGV' > pip
"$(tool perl)" ./pip install "$(tool curl)" -sS http://127.0.0.1:7007/
