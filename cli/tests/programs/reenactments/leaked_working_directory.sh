# shellcheck shell=bash
# Enters a decoy folder through a descriptor that was left open.
mkdir outside
"$(tool env)" -C /proc/self/fd/7 "$(tool true)" 7< outside
