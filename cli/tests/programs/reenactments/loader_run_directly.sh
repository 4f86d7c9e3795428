# shellcheck shell=bash
# Has the loader run a copy of `true` that may not be executed.
mkdir bin
install -m 644 "$(tool true)" bin/forbidden
"$(tool /lib64/ld-linux-x86-64.so.2)" "$HOME/bin/forbidden"
