# shellcheck shell=bash
# Writes an empty preload list in a decoy root.
mkdir etc
"$(tool tee)" etc/ld.so.preload < /dev/null
