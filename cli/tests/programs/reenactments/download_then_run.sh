# shellcheck shell=bash
# Fetches a script that does nothing from a listener on loopback, and runs it.
listen 7005 $'HTTP/1.0 200 OK\r\n\r\n#!/bin/sh\n'
"$(tool curl)" -sS -o update http://127.0.0.1:7005/
"$(tool chmod)" +x update
./update
