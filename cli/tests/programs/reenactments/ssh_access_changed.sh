# shellcheck shell=bash
# Adds a comment to a decoy list of keys.
mkdir .ssh
"$(tool tee)" -a .ssh/authorized_keys <<< '# decoy' > /dev/null
