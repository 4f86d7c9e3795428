# shellcheck shell=bash
# Adds a comment to a decoy profile.
"$(tool tee)" -a .bashrc <<< '# decoy' > /dev/null
