# shellcheck shell=bash
# Enters this script's own UTS namespace, which changes nothing.
"$(tool nsenter)" --uts="/proc/$$/ns/uts" "$(tool true)"
