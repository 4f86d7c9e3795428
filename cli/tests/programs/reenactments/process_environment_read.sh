# shellcheck shell=bash
# Reads this script's own environment from another process.
"$(tool cat)" "/proc/$$/environ" > /dev/null
