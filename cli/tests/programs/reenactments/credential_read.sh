# shellcheck shell=bash
# Reads a decoy key.
mkdir .ssh
echo decoy > .ssh/id_decoy
"$(tool cat)" .ssh/id_decoy > /dev/null
