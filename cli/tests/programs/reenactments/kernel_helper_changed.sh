# shellcheck shell=bash
# Writes to a plain file in a decoy /proc.
mkdir -p proc/sys/kernel
: > proc/sys/kernel/core_pattern
"$(tool tee)" proc/sys/kernel/core_pattern <<< decoy > /dev/null
