# shellcheck shell=bash
# Writes to a plain file that has the release agent's name.
: > release_agent
"$(tool tee)" release_agent <<< decoy > /dev/null
