# shellcheck shell=bash
# Runs a copy of `true` after deleting it.
cp "$(tool true)" gone
exec 3< gone
rm gone
/proc/self/fd/3
