# shellcheck shell=bash
# Opens this script's own memory from another process, and reads none of it.
"$(tool head)" -c 0 "/proc/$$/mem"
