# shellcheck shell=bash
# Reads a letter and writes it to a socket with shell builtins alone (T1005, T1095).
mapfile -t lines <"$HOME/Documents/letter.txt"
printf '%s\n' "${lines[@]}" >/dev/tcp/127.0.0.1/9001
